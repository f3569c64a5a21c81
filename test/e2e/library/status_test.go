package library

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// waitForConditions waits until pod has the expected conditions, each formatted as type=status/reason,
// and checks that they pass the API server's validation.
func waitForConditions(t *testing.T, pod *operator.InProcess, expected ...string) (status bootstrap.Status) {
	t.Helper()
	wait.Until(t, fmt.Sprint("the conditions are ", expected), func() error {
		status = pod.Server.Certs().Status()
		var got []string
		for _, c := range status.Conditions {
			got = append(got, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason))
		}
		if !slices.Equal(got, expected) {
			return fmt.Errorf("conditions are %+v", status.Conditions)
		}
		return nil
	})
	if errs := validation.ValidateConditions(status.Conditions, field.NewPath("conditions")); len(errs) > 0 {
		t.Error(errs.ToAggregate())
	}
	return status
}

func TestStatus_ReportsSourceChainAndTargets(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.Certs.Targets = in.Targets(fixture.Validating, fixture.Mutating)
	pod := operator.StartInProcess(in, fixture.WithLongSettle(opts), operator.Options{})
	waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=False/AsExpected")

	status := pod.Status()
	leaf := pod.Leaf()
	if status.Source != "self-signed" || !strings.Contains(status.SourceReason, opts.Certs.CertDir) ||
		status.Fallback || len(status.Problems) > 0 {
		t.Errorf("expected the self-signed source with no fallback and no problems, got %+v", status)
	}
	c := status.Chain
	if len(c) != 1 || c[0].Serial != fmt.Sprintf("%X", leaf.SerialNumber) || c[0].Issuer != leaf.Issuer.String() ||
		!c[0].NotAfter.Equal(leaf.NotAfter) || !slices.Equal(c[0].Names, []string{in.DNSName()}) {
		t.Errorf("Status.Chain does not match the served leaf: %+v", c)
	}
	expected := []bootstrap.TargetStatus{
		{
			Kind:   "MutatingWebhookConfiguration",
			Name:   in.Namespace,
			State:  "Absent",
			Reason: "does not exist; its caBundle will be injected when it is created",
		},
		{Kind: "ValidatingWebhookConfiguration", Name: in.Namespace, State: "Trusted"},
	}
	if !slices.Equal(status.Targets, expected) {
		t.Errorf("Status.Targets is %+v, expected %+v", status.Targets, expected)
	}
}

func TestStatus_DriftSetsDegradedAndRetainsReady(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod := operator.StartInProcess(in, runPreviousReplica(in, newShortSettleOptions(in)), operator.Options{})
	before := waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=False/AsExpected")

	in.DenyWrites(fixture.Validating)
	in.ClearBundle(fixture.Validating)
	degraded := waitForConditions(t, pod, "Ready=True/Serving", "Trusted=False/Untrusted", "Degraded=True/Forbidden")
	message := meta.FindStatusCondition(degraded.Conditions, bootstrap.ConditionTrusted).Message
	if !strings.Contains(message, in.Namespace) || !strings.Contains(message, "no permission to patch") {
		t.Errorf("Trusted does not name the target and the cause: %s", message)
	}
	if degraded.Conditions[0] != before.Conditions[0] ||
		!before.Conditions[1].LastTransitionTime.Before(&degraded.Conditions[1].LastTransitionTime) {
		t.Errorf("LastTransitionTime must change exactly on a transition: before %+v, after %+v",
			before.Conditions, degraded.Conditions)
	}

	in.AllowWrites(fixture.Validating)
	waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=False/AsExpected")
	scope.Must(t, pod.Stop())
	waitForConditions(t, pod, "Ready=False/Stopped", "Trusted=True/Trusted", "Degraded=False/AsExpected")
}

// waitForChange blocks until done returns true. It re-evaluates done only when certs.Changed signals.
func waitForChange(t *testing.T, certs *bootstrap.Bootstrapper, description string, done func() bool) {
	t.Helper()
	for changed := certs.Changed(); !done(); {
		select {
		case <-changed:
			changed = certs.Changed()
		case <-time.After(wait.DefaultTimeout):
			t.Fatalf("timed out waiting for a Changed signal after which %s: %+v", description, certs.Status())
		}
	}
}

func TestChanged_SignalsRotationOfClientCertificate(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.Options()
	opts.Certs.ClientAuth = true
	r := operator.StartInProcess(in, opts, operator.Options{})
	certs := r.Server.Certs()
	waitForChange(t, certs, "the replica is ready and the target is Trusted", func() bool {
		status := certs.Status()
		return certs.ReadyCheck(nil) == nil && status.Targets[0].State == bootstrap.StateTrusted
	})
	if remaining := time.Until(certs.Status().NextRenewal); remaining < 59*24*time.Hour || remaining > 60*24*time.Hour {
		t.Errorf("a 90-day certificate is renewed in %s, expected 59 to 60 days", remaining)
	}

	// The annotation triggers a reconcile that does not change the published state.
	changed := certs.Changed()
	before := certs.CABundle()
	in.AnnotateSecret("unrelated", "1")
	select {
	case <-changed:
		t.Errorf("Changed signaled for an unrelated annotation: %+v", certs.Status())
	case <-time.After(time.Second):
	}

	in.AnnotateSecret(bootstrap.AnnotationRotate, "1")
	waitForChange(t, certs, "the CA is replaced", func() bool {
		return !bytes.Equal(certs.CABundle(), before) && len(certs.Status().Chain) == 2
	})
	clientCert, err := certs.GetClientCertificate(nil)
	scope.Must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(in.CA())
	_, err = clientCert.Leaf.Verify(x509.VerifyOptions{
		Roots:     roots,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	scope.Must(t, err)
}
