package library

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestSecretMetadata_ReconcilesLabelsAndAnnotations(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	startReplica := func(team string) *operator.InProcess {
		opts := in.Options()
		opts.Certs.SecretLabels = map[string]string{"team": team}
		opts.Certs.SecretAnnotations = map[string]string{"note": "$(a), \"b\"\nc: d"}
		r := operator.StartInProcess(in, opts, operator.Options{})
		r.WaitReady()
		return r
	}
	checkMetadata := func(team string) func() error {
		return func() error {
			secret, err := in.LookupSecret()
			if err == nil && (secret.Labels["team"] != team || secret.Annotations["note"] != "$(a), \"b\"\nc: d") {
				return fmt.Errorf("the Secret has labels %v and annotations %v", secret.Labels, secret.Annotations)
			}
			return err
		}
	}
	oldReplica := startReplica("shop")
	scope.Must(t, checkMetadata("shop")())
	leaf := oldReplica.Leaf()

	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"team":null,"admin":"kept"}}}`))
	scope.Must(t, sharedCluster.Client.Patch(t.Context(), in.Secret(), patch))
	wait.Until(t, "the removed label is restored", checkMetadata("shop"))

	// A new version of the operator sets another label value, and the old version does not revert it.
	newReplica := startReplica("bank")
	wait.Until(t, "the new label value is set", checkMetadata("bank"))
	wait.CheckInvariant(t, 2*time.Second, "the new label value is not reverted", checkMetadata("bank"))
	if in.Secret().Labels["admin"] != "kept" || !newReplica.Leaf().Equal(leaf) {
		t.Errorf("the admin label was removed or the certificate was replaced; labels are %v", in.Secret().Labels)
	}

	scope.Must(t, oldReplica.Stop())
	scope.Must(t, sharedCluster.Client.Delete(t.Context(), in.Secret()))
	wait.Until(t, "the restored Secret has the labels and annotations", checkMetadata("bank"))
}

// An admission policy that requires a label also evaluates the first write, which creates the Secret.
func TestSecretMetadata_SatisfiesAdmissionPolicy(t *testing.T) {
	t.Parallel()
	sharedCluster.RequireVersion(t, "1.30", "ValidatingAdmissionPolicy is not served")
	in := fixture.New(t, sharedCluster, fixture.Validating)
	objectMeta := metav1.ObjectMeta{Name: "labels-" + in.Namespace}
	policy := &admissionregistrationv1.ValidatingAdmissionPolicy{
		ObjectMeta: objectMeta,
		Spec: admissionregistrationv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionregistrationv1.MatchResources{
				NamespaceSelector: &metav1.LabelSelector{
					MatchLabels: map[string]string{corev1.LabelMetadataName: in.Namespace},
				},
				ResourceRules: []admissionregistrationv1.NamedRuleWithOperations{{
					Operations: []admissionregistrationv1.OperationType{
						admissionregistrationv1.Create,
						admissionregistrationv1.Update,
					},
					APIGroups:   []string{""},
					APIVersions: []string{"v1"},
					Resources:   []string{"secrets"},
				}},
			},
			Validations: []admissionregistrationv1.Validation{
				{Expression: "has(object.metadata.labels) && 'team' in object.metadata.labels"},
			},
		},
	}
	scope.Must(t, sharedCluster.Client.Create(t.Context(), policy))
	binding := &admissionregistrationv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: objectMeta,
		Spec: admissionregistrationv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName:        objectMeta.Name,
			ValidationActions: []admissionregistrationv1.ValidationAction{admissionregistrationv1.Deny},
		},
	}
	scope.Must(t, sharedCluster.Client.Create(t.Context(), binding))
	wait.Until(t, "the policy is in effect", func() error {
		unlabeled := &corev1.Secret{Namespace: in.Namespace, Name: "bare"}
		if sharedCluster.Client.Create(t.Context(), unlabeled, client.DryRunAll) == nil {
			return errors.New("a Secret without labels is admitted")
		}
		return nil
	})

	opts := in.Options()
	opts.Certs.SecretLabels = map[string]string{"team": "shop"}
	r := operator.StartInProcess(in, opts, operator.Options{})
	r.WaitReady()
	scope.Must(t, r.CheckNoProblem())
	if !bytes.Equal(in.Secret().Data["tls.crt"], testpki.EncodePEM(r.Leaf())) {
		t.Error("the served certificate differs from the Secret's tls.crt")
	}
}

// helm install fails if an existing Secret is missing Helm's ownership label and annotations.
func TestSecretMetadata_PreservedOnRestore(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	in.CreateManagedSecret(&corev1.Secret{
		Labels: map[string]string{"app.kubernetes.io/managed-by": "Helm"},
		Annotations: map[string]string{
			"meta.helm.sh/release-name":      "operator",
			"meta.helm.sh/release-namespace": in.Namespace,
		},
		Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{"tls.crt": {}, "tls.key": {}},
	})
	operator.StartInProcess(in, fixture.WithLongSettle(newShortSettleOptions(in)), operator.Options{}).WaitReady()
	before := in.Secret()

	scope.Must(t, sharedCluster.Client.Delete(t.Context(), before))
	in.WaitForEvents("Restored", 1)
	after := in.Secret()
	if !maps.Equal(after.Labels, before.Labels) || !maps.Equal(after.Annotations, before.Annotations) ||
		after.Type != before.Type {
		t.Errorf("the restored Secret has type %s, labels %v and annotations %v",
			after.Type, after.Labels, after.Annotations)
	}
	if !maps.EqualFunc(after.Data, before.Data, bytes.Equal) {
		t.Error("the restored Secret's data differs from the original")
	}
}
