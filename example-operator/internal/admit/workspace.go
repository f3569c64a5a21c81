// Package admit implements the admission and conversion webhooks of Workspace.
package admit

import (
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/internal/approval"
	"github.com/hookcert/hookcert/webhookserver"
)

// +kubebuilder:webhookconfiguration:mutating=true,name=workspace-operator
// +kubebuilder:webhook:mutating=true,name=creator.example.hookcert.io,path=/mutate-example-hookcert-io-v1-workspace,groups=example.hookcert.io,versions=v1,resources=workspaces,verbs=create;update,reinvocationPolicy=IfNeeded,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1

// +kubebuilder:webhookconfiguration:mutating=false,name=workspace-operator
// +kubebuilder:webhook:mutating=false,name=guard.example.hookcert.io,path=/validate-example-hookcert-io-v1-workspace,groups=example.hookcert.io,versions=v1,resources=workspaces,verbs=create;update,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1

// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Setup registers the mutating, validating and conversion webhooks.
//
// An operator would usually register the last two with ctrl.NewWebhookManagedBy. The example does not, because
// that function changed in controller-runtime v0.23 and the example compiles with every version that hookcert
// supports.
func Setup(mgr ctrl.Manager, key approval.Key) {
	server := mgr.GetWebhookServer()
	v := validator{mgr.GetClient()}
	// controller-runtime's defaulter would also add `"resources": {}` to the patch, which a later webhook
	// would treat as set by the user.
	server.Register("/mutate-example-hookcert-io-v1-workspace",
		webhookserver.WithDefaulter(mgr.GetScheme(), defaulter{v, key}))
	server.Register("/validate-example-hookcert-io-v1-workspace",
		admission.WithCustomValidator(mgr.GetScheme(), &v1.Workspace{}, v))
	server.Register("/convert", newConversionHandler(mgr))
}

// defaulter sets the creator and approval annotations, and overwrites any values that the request supplies.
type defaulter struct {
	validator validator
	key       approval.Key
}

func (d defaulter) Default(ctx context.Context, w *v1.Workspace) error {
	req, err := admission.RequestFromContext(ctx)
	if err != nil {
		return err
	}
	// The approval covers the namespace and the name, which the API server may not have set yet.
	w.Namespace = req.Namespace
	if w.Name == "" && w.GenerateName != "" {
		w.Name = fmt.Sprintf("%.58s%s", w.GenerateName, rand.String(5))
	}

	if req.Operation == admissionv1.Create {
		metav1.SetMetaDataAnnotation(&w.ObjectMeta, v1.CreatorAnnotation, req.UserInfo.Username)
	} else {
		old := &v1.Workspace{}
		if err := json.Unmarshal(req.OldObject.Raw, old); err != nil {
			return fmt.Errorf("decoding the stored Workspace: %w", err)
		}
		// Only a change of spec.pod gets a new approval. Otherwise an admin, or a controller that adds a
		// label, would approve a pod without reviewing it.
		if d.key.Sign(w) == d.key.Sign(old) {
			if d.key.Verify(old) {
				metav1.SetMetaDataAnnotation(&w.ObjectMeta, v1.ApprovalAnnotation, d.key.Sign(w))
			}
			return nil
		}
	}
	// The validating webhook repeats this check, but its configuration may not exist yet.
	if err := d.validator.authorize(ctx, req.UserInfo, w); err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&w.ObjectMeta, v1.ApprovalAnnotation, d.key.Sign(w))
	return nil
}

// validator rejects an incorrect creator annotation, and prevents privilege escalation through the controller
// to a ServiceAccount that the user may not use.
type validator struct {
	client client.Client
}

func (v validator) ValidateCreate(ctx context.Context, obj runtime.Object) (admission.Warnings, error) {
	w := obj.(*v1.Workspace)
	req, err := admission.RequestFromContext(ctx)
	if err != nil {
		return nil, err
	}
	// Another mutating webhook may have changed the annotation after defaulter set it.
	if w.Annotations[v1.CreatorAnnotation] != req.UserInfo.Username {
		return nil, fmt.Errorf("annotation %s must be %q", v1.CreatorAnnotation, req.UserInfo.Username)
	}
	return nil, v.authorize(ctx, req.UserInfo, w)
}

func (v validator) ValidateUpdate(ctx context.Context, oldObj, obj runtime.Object) (admission.Warnings, error) {
	old := oldObj.(*v1.Workspace)
	w := obj.(*v1.Workspace)
	req, err := admission.RequestFromContext(ctx)
	if err != nil {
		return nil, err
	}
	if w.Annotations[v1.CreatorAnnotation] != old.Annotations[v1.CreatorAnnotation] {
		return nil, fmt.Errorf("annotation %s is immutable", v1.CreatorAnnotation)
	}
	// A new image or command runs with the ServiceAccount's permissions, so any change of spec.pod requires
	// authorization.
	if equality.Semantic.DeepEqual(w.Spec.Pod, old.Spec.Pod) {
		return nil, nil
	}
	return nil, v.authorize(ctx, req.UserInfo, w)
}

func (validator) ValidateDelete(context.Context, runtime.Object) (admission.Warnings, error) {
	return nil, nil
}

// authorize returns nil only if w has no ServiceAccount, or a SubjectAccessReview allows user the verb "use"
// on it.
func (v validator) authorize(ctx context.Context, user authenticationv1.UserInfo, w *v1.Workspace) error {
	account := w.Spec.Pod.ServiceAccountName
	if account == "" {
		return nil
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   user.Username,
		UID:    user.UID,
		Groups: user.Groups,
		Extra:  map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "use", Resource: "serviceaccounts", Namespace: w.Namespace, Name: account,
		},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if err := v.client.Create(ctx, review); err != nil {
		// Without the wrapper, the status of the failed review would be returned as the status of the user's
		// request.
		return apierrors.NewInternalError(
			fmt.Errorf("checking whether %s may use ServiceAccount %s: %w", user.Username, account, err))
	}
	if !review.Status.Allowed {
		return fmt.Errorf("%s may not use ServiceAccount %s: the verb \"use\" on it is required",
			user.Username, account)
	}
	return nil
}
