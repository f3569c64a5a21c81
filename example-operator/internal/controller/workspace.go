// Package controller runs each Workspace as a Deployment.
package controller

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/internal/approval"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	managedBy      = "workspace-operator"
	// workspaceLabel contains the Workspace's UID, because a name may be too long for a label value.
	workspaceLabel = "example.hookcert.io/workspace"
)

// +kubebuilder:rbac:groups=example.hookcert.io,resources=workspaces,verbs=get;list;watch
// +kubebuilder:rbac:groups=example.hookcert.io,resources=workspaces/status,verbs=patch
// +kubebuilder:rbac:groups=example.hookcert.io,resources=workspaces/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;update

// CacheOptions restricts the manager's cache to the Deployments that this operator manages.
func CacheOptions() cache.Options {
	return cache.Options{ByObject: map[client.Object]cache.ByObject{
		&appsv1.Deployment{}: {Label: labels.SelectorFromSet(labels.Set{managedByLabel: managedBy})},
	}}
}

// Setup adds the controller to the manager.
func Setup(ctx context.Context, mgr ctrl.Manager, key approval.Key) error {
	// Creating the informer here makes every replica sync its cache at start-up, so that a new leader can
	// reconcile immediately. The manager waits for that cache, and listing a Workspace that is stored as
	// v1alpha1 requires this operator's conversion webhook.
	if _, err := mgr.GetCache().GetInformer(ctx, &v1.Workspace{}); err != nil {
		return fmt.Errorf("watching Workspaces: %w", err)
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1.Workspace{}).
		Owns(&appsv1.Deployment{}).
		Complete(reconciler{mgr.GetClient(), key})
}

type reconciler struct {
	client client.Client
	key    approval.Key
}

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	w := &v1.Workspace{}
	if err := r.client.Get(ctx, req.NamespacedName, w); err != nil || !w.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	// An existing Deployment retains the last approved pod spec.
	if !r.key.Verify(w) {
		return ctrl.Result{}, r.updateCondition(ctx, w, metav1.Condition{
			Type:               v1.ConditionReady,
			Status:             metav1.ConditionFalse,
			Reason:             "NotApproved",
			ObservedGeneration: w.Generation,
			Message: "Admission has not approved spec.pod, so the Workspace is ignored. " +
				"Review it, and then change spec.pod or create the Workspace again.",
		})
	}

	deployment := &appsv1.Deployment{Namespace: w.Namespace, Name: w.Name}
	_, err := ctrl.CreateOrUpdate(ctx, r.client, deployment, func() error { return r.mutateDeployment(deployment, w) })
	if apierrors.IsConflict(err) {
		// The cache is stale. The watch event of the newer Deployment triggers another reconciliation.
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, errors.Join(err, r.updateCondition(ctx, w, computeReadyCondition(w, deployment, err)))
}

// updateCondition patches the status of w with ready, if that condition has changed.
func (r reconciler) updateCondition(ctx context.Context, w *v1.Workspace, ready metav1.Condition) error {
	before := w.DeepCopy()
	if !meta.SetStatusCondition(&w.Status.Conditions, ready) {
		return nil
	}
	return client.IgnoreNotFound(r.client.Status().Patch(ctx, w, client.MergeFrom(before)))
}

// mutateDeployment sets the fields of d that derive from w, and retains the API server's defaults.
func (r reconciler) mutateDeployment(d *appsv1.Deployment, w *v1.Workspace) error {
	if d.UID != "" && !metav1.IsControlledBy(d, w) {
		return fmt.Errorf("deployment %s already exists and is not controlled by this Workspace", d.Name)
	}
	selector := map[string]string{workspaceLabel: string(w.UID)}
	metav1.SetMetaDataLabel(&d.ObjectMeta, managedByLabel, managedBy)
	d.Spec.Selector = &metav1.LabelSelector{MatchLabels: selector}
	d.Spec.Template.Labels = selector
	d.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	d.Spec.Replicas = new(int32(1))
	if w.Spec.State == v1.Stopped {
		d.Spec.Replicas = new(int32(0))
	}

	pod := &d.Spec.Template.Spec
	pod.ServiceAccountName = w.Spec.Pod.ServiceAccountName
	// A stale DeprecatedServiceAccount would restore a ServiceAccountName that was removed.
	pod.DeprecatedServiceAccount = pod.ServiceAccountName
	// Admission has not authorized the namespace's default ServiceAccount, so its token is not mounted.
	pod.AutomountServiceAccountToken = new(pod.ServiceAccountName != "")
	if len(pod.Containers) == 0 {
		pod.Containers = []corev1.Container{{Name: "workspace"}}
	}
	container := &pod.Containers[0]
	container.Image = w.Spec.Pod.Image
	container.Command = w.Spec.Pod.Command
	container.Resources = w.Spec.Pod.Resources

	return ctrl.SetControllerReference(w, d, r.client.Scheme())
}

// computeReadyCondition returns the Ready condition for the status of d, or for writeErr if that is not nil.
func computeReadyCondition(w *v1.Workspace, d *appsv1.Deployment, writeErr error) metav1.Condition {
	newCondition := func(status metav1.ConditionStatus, reason, message string) metav1.Condition {
		return metav1.Condition{
			Type:               v1.ConditionReady,
			Status:             status,
			Reason:             reason,
			Message:            message,
			ObservedGeneration: w.Generation,
		}
	}
	switch {
	case writeErr != nil:
		return newCondition(metav1.ConditionFalse, "Failed", writeErr.Error())
	case w.Spec.State == v1.Stopped:
		return newCondition(metav1.ConditionFalse, "Stopped", "The Workspace is stopped.")
	case d.Status.ObservedGeneration < d.Generation:
		// The status describes an earlier spec.
	case d.Status.UpdatedReplicas > 0 && d.Status.AvailableReplicas > 0:
		return newCondition(metav1.ConditionTrue, "Available", "The pod is available.")
	default:
		for _, c := range d.Status.Conditions {
			if (c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue) ||
				(c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse) {
				return newCondition(metav1.ConditionFalse, "Failed", c.Message)
			}
		}
	}
	return newCondition(metav1.ConditionFalse, "Starting", "The pod is not available yet.")
}
