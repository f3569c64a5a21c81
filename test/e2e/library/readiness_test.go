package library

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestReadiness_EmptySourceDoesNotSelfSign(t *testing.T) {
	t.Parallel()
	for source, expected := range map[string]string{
		"ca":           "create it with the CA's certificate and key",
		"files":        "has no tls.crt and tls.key",
		"secret":       "does not exist",
		"service-ca":   "only OpenShift provides",
		"cert-manager": "cert-manager",
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			pod := operator.StartInProcess(in, in.NewSourceOptions(source), operator.Options{})
			pod.WaitUnready(expected)
			wait.CheckInvariant(t, 1500*time.Millisecond, "the replica runs and serves no certificate", func() error {
				if _, err := pod.Chain(); err == nil || pod.CheckReady() == nil || pod.Exited() {
					return fmt.Errorf("handshake error %w, exited %t", err, pod.Exited())
				}
				return nil
			})
			if _, err := in.LookupSecret(); !apierrors.IsNotFound(err) || len(in.Bundle(fixture.Validating)) > 0 {
				t.Errorf(
					"expected no managed Secret and no caBundle, got error %v and caBundle %q", err,
					in.Bundle(fixture.Validating),
				)
			}
		})
	}
}

func TestReadiness_ErrorMatchesReadyCondition(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	opts := newShortSettleOptions(in)
	opts.Certs.Source = "secret"
	opts.Certs.SourceSecret = "supplied"
	pod := operator.StartInProcess(in, opts, operator.Options{})
	checkConditions := func(conditions ...string) {
		t.Helper()
		ready := waitForConditions(t, pod, conditions...).Conditions[0]
		if err := pod.CheckReady(); err == nil || !strings.HasSuffix(err.Error(), ready.Reason+": "+ready.Message) ||
			!strings.Contains(ready.Message, "/supplied") {
			t.Errorf(
				"readiness error %v does not match the Ready condition %+v, or does not name the Secret", err, ready,
			)
		}
	}
	checkConditions("Ready=False/Waiting", "Trusted=Unknown/NoTargets", "Degraded=False/AsExpected")
	in.WriteSecret("supplied", map[string][]byte{"tls.crt": []byte("malformed")})
	checkConditions("Ready=False/InvalidSource", "Trusted=Unknown/NoTargets", "Degraded=True/InvalidSource")
}

func TestReadiness_ReportsCauseBeforeProblemDelay(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	annotateForInjector(in, fixture.Validating)
	pod := operator.StartInProcess(in, fixture.WithLongSettle(newShortSettleOptions(in)), operator.Options{}).Pod
	pod.WaitUnready("Untrusted", in.Name(fixture.Validating))

	status := pod.Status()
	gauge, _ := pod.Metric("hookcert_problems")
	degraded := meta.IsStatusConditionTrue(status.Conditions, bootstrap.ConditionDegraded)
	logged := strings.Contains(pod.Logs(), `"error"=`)
	if len(status.Problems) > 0 || gauge > 0 || degraded || logged {
		t.Errorf(
			"expected no reported problem, got %d problems, gauge value %v, degraded: %t, error logged: %t",
			len(status.Problems), gauge, degraded, logged,
		)
	}
}

func TestReadiness_MissingPermissionOnOneTarget(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	in.DenyWrites(fixture.Mutating)
	pod := operator.StartInProcess(in, in.Options(), operator.Options{})
	expected := "MutatingWebhookConfiguration " + in.Name(fixture.Mutating) + ": no permission to patch"
	wait.Until(t, "readiness names the verb and the object, and the other target is written", func() error {
		if err := pod.CheckUnready(expected); err != nil {
			return err
		}
		chain, err := pod.Chain()
		return errors.Join(err, in.VerifyChain(chain, fixture.Validating))
	})
	in.AllowWrites(fixture.Mutating)
	pod.WaitReady()

	// After initial readiness, drift on one target must not remove the replica from the Service's endpoints.
	in.DenyWrites(fixture.Mutating)
	in.ClearBundle(fixture.Mutating)
	waitForTargetState(t, pod.Pod, in.Name(fixture.Mutating), "Untrusted")
	scope.Must(t, errors.Join(pod.CheckReady(), in.Call(fixture.Validating)))
}

func TestReadiness_CRDAtAnnotationSizeLimit(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	const key = "hookcert.test/filler"
	crd := in.Manifest(fixture.CRD)
	crd.SetAnnotations(map[string]string{key: strings.Repeat("x", apivalidation.TotalAnnotationSizeLimitB-len(key)-60)})
	in.CreateFrom(fixture.CRD, crd)
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{}).Pod
	wait.Until(t, "calls succeed, or the replica is unready and reports the cause", func() error {
		if pod.CheckReady() != nil {
			return pod.CheckUnready("Refused", "annotations")
		}
		if len(in.Bundle(fixture.CRD)) == 0 {
			t.Fatal("the replica is ready, and the CRD has no bundle")
		}
		return in.Call()
	})
}

func TestWaitReady_ReportsCauseAndReturnsAfterExport(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	in.DenyWrites(fixture.Validating)
	opts := in.Options()
	opts.Certs.ExportDir = t.TempDir()
	r := operator.StartInProcess(in, opts, operator.Options{})
	certs := r.Server.Certs()

	waitForChange(t, certs, "the status reports the missing rule", func() bool {
		return slices.ContainsFunc(certs.Status().Problems, func(p bootstrap.Problem) bool {
			return p.Reason == bootstrap.ReasonForbidden && strings.Contains(
				p.Rule, "validatingwebhookconfigurations",
			) && strings.Contains(p.Rule, "patch")
		})
	})
	shortCtx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := certs.WaitReady(shortCtx); !errors.Is(err, context.DeadlineExceeded) ||
		!strings.Contains(err.Error(), "no permission to patch") {
		t.Errorf("WaitReady while bundle writes are denied: expected DeadlineExceeded with the cause, got %v", err)
	}

	in.AllowWrites(fixture.Validating)
	longCtx, cancel := context.WithTimeout(t.Context(), wait.DefaultTimeout)
	defer cancel()
	scope.Must(t, certs.WaitReady(longCtx))
	keyPair, err := tls.LoadX509KeyPair(
		filepath.Join(opts.Certs.ExportDir, "tls.crt"), filepath.Join(opts.Certs.ExportDir, "tls.key"),
	)
	scope.Must(t, err)
	scope.Must(t, in.VerifyChain([]*x509.Certificate{keyPair.Leaf}))

	scope.Must(t, r.Stop())
	if err := certs.WaitReady(longCtx); err == nil || longCtx.Err() != nil {
		t.Errorf("WaitReady after shutdown: expected an immediate error, got %v", err)
	}
}

// matchTargetUpdates labels the target of the given kind, and returns the rule and object selector that match its
// updates in a policy or a webhook.
func matchTargetUpdates(
	in *fixture.Installation, kind fixture.Kind,
) (admissionregistrationv1.RuleWithOperations, *metav1.LabelSelector) {
	const label = "hookcert.test/frozen"
	in.Patch(kind, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, label, in.Namespace))
	rule := admissionregistrationv1.RuleWithOperations{
		Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Update},
		APIGroups:  []string{"*"}, APIVersions: []string{"*"}, Resources: []string{kind.Resource()},
	}
	return rule, &metav1.LabelSelector{MatchLabels: map[string]string{label: in.Namespace}}
}

func newDenyPolicy(in *fixture.Installation, kind fixture.Kind) []client.Object {
	rule, selector := matchTargetUpdates(in, kind)
	name := metav1.ObjectMeta{Name: "freeze-" + in.Namespace}
	return []client.Object{
		&admissionregistrationv1.ValidatingAdmissionPolicy{
			ObjectMeta: name,
			Spec: admissionregistrationv1.ValidatingAdmissionPolicySpec{
				MatchConstraints: &admissionregistrationv1.MatchResources{
					ResourceRules: []admissionregistrationv1.NamedRuleWithOperations{
						{RuleWithOperations: rule},
					}, ObjectSelector: selector,
				},
				Validations: []admissionregistrationv1.Validation{{Expression: "false", Message: "changes are frozen"}},
			},
		},
		&admissionregistrationv1.ValidatingAdmissionPolicyBinding{
			ObjectMeta: name,
			Spec: admissionregistrationv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: name.Name, ValidationActions: []admissionregistrationv1.ValidationAction{
					admissionregistrationv1.Deny,
				},
			},
		},
	}
}

// newUnreachableWebhook returns a third-party webhook that fails closed, and whose Service does not exist.
func newUnreachableWebhook(in *fixture.Installation, kind fixture.Kind) []client.Object {
	rule, selector := matchTargetUpdates(in, kind)
	return []client.Object{&admissionregistrationv1.ValidatingWebhookConfiguration{
		Name: "third-party-" + in.Namespace,
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "third-party.hookcert.test",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				Service: &admissionregistrationv1.ServiceReference{Namespace: in.Namespace, Name: "missing"},
			},
			Rules: []admissionregistrationv1.RuleWithOperations{rule}, ObjectSelector: selector,
			SideEffects: new(admissionregistrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}}
}

func TestReadiness_BlockedWhileAdmissionDeniesTargetWrite(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind                fixture.Kind
		newAdmissionObjects func(*fixture.Installation, fixture.Kind) []client.Object
	}{
		"AdmissionPolicy": {fixture.Validating, newDenyPolicy},
		// The API server never calls a webhook for a webhook configuration.
		"ThirdPartyWebhook": {fixture.CRD, newUnreachableWebhook},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "AdmissionPolicy" {
				sharedCluster.RequireVersion(
					t, "1.30", "only a ValidatingAdmissionPolicy can deny a write to a webhook configuration",
				)
			}
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
			d := operator.StartUnderLoad(in, in.NewSourceOptions("self-signed"))
			admissionObjects := c.newAdmissionObjects(in, c.kind)
			for _, object := range admissionObjects {
				scope.Must(t, sharedCluster.Client.Create(t.Context(), object))
			}
			wait.Until(t, "writes are denied", func() error {
				patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`))
				if sharedCluster.Client.Patch(t.Context(), in.Get(c.kind), patch, client.DryRunAll) == nil {
					return errors.New("the dry-run patch succeeded")
				}
				return nil
			})

			opts := in.NewSourceOptions("secret")
			in.WriteSourceFiles(opts, newKeyPairFiles(in, testpki.Spec{}))
			pod := d.StartReplica(opts)
			checkUnready := func() error { return pod.CheckUnready("Refused", in.Name(c.kind)) }
			wait.Until(t, "the new replica is unready and reports the cause", checkUnready)
			pod.WaitProblem("Refused", in.Name(c.kind))
			wait.CheckInvariant(t, 2*opts.Certs.Settle, "the new replica remains unready", checkUnready)

			for _, object := range admissionObjects {
				scope.Must(t, sharedCluster.Client.Delete(t.Context(), object))
			}
			pod.WaitReady()
			d.StopOldest()
			d.StopLoadAndCheck()
		})
	}
}
