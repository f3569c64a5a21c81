// Package approval lets the controller distinguish a Workspace that admission approved from one that was
// written while the webhooks were not registered.
//
// A CRD is served before its webhooks are registered, and after they are removed. At those times a user can
// write any annotation, including the creator. The mutating webhook therefore signs each Workspace that it
// approves, with a key that users cannot read.
package approval

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
)

const (
	secretName = "workspace-approval-key"
	secretKey  = "key"
)

// +kubebuilder:rbac:namespace=workspace-system,groups="",resources=secrets,resourceNames=workspace-approval-key,verbs=get;create;patch

// Key signs and verifies approvals. All replicas share one Key.
type Key []byte

// LoadKey reads the key from its Secret in namespace, and creates the Secret if it does not exist. The Secret
// has no owner reference, so that approvals stay valid after a reinstall.
func LoadKey(ctx context.Context, mgr ctrl.Manager, namespace string) (Key, error) {
	if namespace == "" {
		return nil, errors.New("loading the approval key: the operator's namespace is not known; set POD_NAMESPACE")
	}
	name := client.ObjectKey{Namespace: namespace, Name: secretName}
	secret := &corev1.Secret{}
	err := mgr.GetAPIReader().Get(ctx, name, secret)
	if apierrors.IsNotFound(err) {
		// RBAC can restrict a creation by resourceNames only if it is a server-side apply. The Secret is
		// immutable, so the apply of a second replica is rejected, and that replica reads the first one's key.
		clientset, clientErr := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
		if clientErr != nil {
			return nil, fmt.Errorf("loading the approval key: %w", clientErr)
		}
		desired := corev1apply.Secret(secretName, namespace).
			WithImmutable(true).
			WithData(map[string][]byte{secretKey: []byte(rand.Text())})
		opts := metav1.ApplyOptions{FieldManager: "workspace-operator"}
		_, err = clientset.Secrets(namespace).Apply(ctx, desired, opts)
		if err == nil || apierrors.IsInvalid(err) {
			err = mgr.GetAPIReader().Get(ctx, name, secret)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("loading the approval key from Secret %s: %w", name, err)
	}
	if len(secret.Data[secretKey]) == 0 {
		return nil, fmt.Errorf("loading the approval key: Secret %s has no %q; delete the Secret to get a new key",
			name, secretKey)
	}
	return secret.Data[secretKey], nil
}

// Sign returns the approval of w.Spec.Pod. It covers the namespace and the name, so that it cannot be copied
// to another Workspace.
func (k Key) Sign(w *v1.Workspace) string {
	content, _ := json.Marshal([]any{w.Namespace, w.Name, w.Spec.Pod}) // Marshaling these types cannot fail.
	mac := hmac.New(sha256.New, k)
	mac.Write(content)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// Verify reports whether the approval annotation of w matches its current w.Spec.Pod.
func (k Key) Verify(w *v1.Workspace) bool {
	return hmac.Equal([]byte(w.Annotations[v1.ApprovalAnnotation]), []byte(k.Sign(w)))
}
