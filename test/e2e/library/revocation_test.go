package library

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestRevocation_ProcessedOnceIfWebhookStripsAnnotation(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})
	pod.WaitReady()
	leakedCA := in.CA()

	fake.StartAnnotationStripper(in, "hookcert.io/last-revoke")
	in.AnnotateSecret("hookcert.io/revoke", "X")
	waitForSingleRotation(t, pod.Pod)
	ca := in.CA()
	in.WaitForRootRemoval(leakedCA)
	checkRestartRetainsCA(in, pod, ca)
}

func TestRevocation_NotPostponedByLaterRequests(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	// Long enough for the later revocations to overflow a key list before the first takes effect.
	opts.Certs.Settle = 10 * time.Second
	operator.StartInProcess(in, opts, operator.Options{}).WaitReady()
	leakedCA := in.CA()

	var firstDeadline time.Time
	for request := 1; request <= 70 && (firstDeadline.IsZero() || time.Now().Before(firstDeadline)); request++ {
		before := in.CA()
		in.AnnotateSecret("hookcert.io/revoke", fmt.Sprint(request))
		wait.Until(t, "the request is processed", func() error {
			if in.CA().Equal(before) {
				return errors.New("the stored CA is unchanged")
			}
			return nil
		})
		for entry := range strings.SplitSeq(in.Secret().Annotations[fixture.RevokedKeysAnnotation], ",") {
			if timestamp, found := strings.CutPrefix(entry, testpki.ComputeKeyID(leakedCA)+"="); found {
				deadline, err := time.Parse(time.RFC3339, timestamp)
				scope.Must(t, err)
				if firstDeadline = cmp.Or(firstDeadline, deadline); deadline.After(firstDeadline) {
					t.Fatalf("after %d requests the first revocation is postponed by %s", request,
						deadline.Sub(firstDeadline))
				}
			}
		}
	}
	in.WaitForRootRemoval(leakedCA)
}

func TestRevocation_KeyListFullOfFutureEntries(t *testing.T) {
	t.Parallel()
	var entries []string
	for i := range 128 {
		entries = append(entries, fmt.Sprintf("%064x=2999-01-01T00:00:00Z", i))
	}
	list := strings.Join(entries, ",")
	for name, fillKeyList := range map[string]func(*fixture.Installation){
		"OnSecret": func(in *fixture.Installation) { in.AnnotateSecret(fixture.RevokedKeysAnnotation, list) },
		"OnTarget": func(in *fixture.Installation) {
			in.Patch(fixture.Validating,
				fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, fixture.RevokedKeysAnnotation, list))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
			operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{}).WaitReady()
			leakedCA := in.CA()

			fillKeyList(in)
			in.AnnotateSecret("hookcert.io/revoke", "1")
			in.WaitForRootRemoval(leakedCA)
			in.WaitServing()
			for _, kind := range in.Kinds() {
				if !strings.Contains(in.Get(kind).GetAnnotations()[fixture.RevokedKeysAnnotation], testpki.ComputeKeyID(leakedCA)) {
					t.Errorf("%s does not record the revoked key", kind)
				}
			}
		})
	}
}

// checkOnlyRevokedRootRemoved waits until the validating configuration, which initially contains
// externalRoot and revoked, has the managed root instead of revoked. externalRoot must be retained.
func checkOnlyRevokedRootRemoved(in *fixture.Installation, externalRoot, revoked *x509.Certificate) {
	in.T.Helper()
	checkBundle := func() error {
		roots := in.Roots(fixture.Validating)
		if !slices.ContainsFunc(roots, externalRoot.Equal) {
			in.T.Fatalf("the external root was removed")
		}
		if !slices.ContainsFunc(roots, in.CA().Equal) {
			return errors.New("the managed root is missing")
		}
		return in.CheckRootRemoved(revoked)
	}
	wait.Until(in.T, "the managed root has replaced the revoked root", checkBundle)
	// A revocation prunes other roots three settle periods after that write, so this observes twice as long.
	wait.CheckInvariant(in.T, 6*in.Options().Certs.Settle, "the external root is retained", checkBundle)
	in.WaitServing()
}

func TestRevocation_NewTargetRetainsExternalRoots(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Mutating)
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.Targets = in.Targets(fixture.Mutating, fixture.Validating)
	operator.StartInProcess(in, opts, operator.Options{}).WaitReady()
	leakedCA := in.CA()
	externalRoot := testpki.NewCA(t, testpki.Spec{}).Certificate
	in.AnnotateSecret("hookcert.io/revoke", "1")
	in.WaitForRootRemoval(leakedCA)
	// Write timestamps and a replica's clock offset both have a resolution of one second.
	wait.Sleep(t, 3*time.Second)

	config := in.NewValidatingManifest()
	config.Webhooks[0].ClientConfig.CABundle = testpki.EncodePEM(externalRoot, leakedCA)
	in.CreateFrom(fixture.Validating, config)
	checkOnlyRevokedRootRemoved(in, externalRoot, leakedCA)
}

func TestRevocation_ReplacedTargetRetainsExternalRoots(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	leakedCA := testpki.NewCA(t, testpki.Spec{}).Certificate
	externalRoot := testpki.NewCA(t, testpki.Spec{}).Certificate
	in.CreateManagedSecret(&corev1.Secret{Annotations: map[string]string{
		fixture.RevokedKeysAnnotation: testpki.ComputeKeyID(leakedCA) + "=" + time.Now().AddDate(-2, 0,
			0).Format(time.RFC3339),
	}})
	operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{}).WaitReady()

	// As kubectl replace does, this drops the target's record of the revocation.
	wait.Until(t, "the configuration is replaced", func() error {
		config := in.NewValidatingManifest()
		config.Webhooks[0].ClientConfig.CABundle = testpki.EncodePEM(externalRoot, leakedCA)
		config.ResourceVersion = in.Get(fixture.Validating).GetResourceVersion()
		return sharedCluster.Client.Update(t.Context(), config)
	})
	checkOnlyRevokedRootRemoved(in, externalRoot, leakedCA)
}

func TestRevocation_DoesNotAffectOtherInstallation(t *testing.T) {
	t.Parallel()
	first := fixture.New(t, sharedCluster, fixture.Validating)
	second := fixture.New(t, sharedCluster, fixture.Mutating)
	first.Patch(fixture.Validating,
		fmt.Sprintf(`[{"op":"add","path":"/webhooks/-","value":{"name":"second.hookcert.test",
		"sideEffects":"None","admissionReviewVersions":["v1"],"clientConfig":{"service":{"namespace":%q,"name":"webhook"}}}}]`,
			second.Namespace))
	externalRoot := testpki.NewCA(t, testpki.Spec{})
	second.SetBundle(fixture.Mutating, externalRoot.PEM())
	opts := second.Options()
	opts.Certs.Targets = append(opts.Certs.Targets, first.Target(fixture.Validating))
	operator.StartInProcess(second, opts, operator.Options{}).WaitReady()
	operator.StartInProcess(first, first.Options(), operator.Options{}).WaitReady()

	first.AnnotateSecret("hookcert.io/revoke", "1")
	wait.Until(t, "the shared target records the revocation", func() error {
		if first.Get(fixture.Validating).GetAnnotations()["hookcert.io/revoked-keys"] == "" {
			return errors.New("the revoked-keys annotation is empty")
		}
		return nil
	})
	wait.CheckInvariant(t, 2*time.Second, "the other installation retains its roots", func() error {
		if !bytes.Contains(second.Bundle(fixture.Mutating), externalRoot.PEM()) {
			return errors.New("the external root was removed")
		}
		return nil
	})
}

func TestRevocation_OverlapStartsWhenNewCAIsStored(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	_, proxy := startReplicaBehindProxy(in)
	leakedCA := in.CA()
	// The Secret write takes longer than the overlap, as generating a large key does under a low CPU limit.
	var storedAt atomic.Pointer[time.Time]
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == "secrets" {
			time.Sleep(3 * time.Second)
			storedAt.CompareAndSwap(nil, new(time.Now()))
		}
	})
	in.AnnotateSecret("hookcert.io/revoke", "1")
	in.WaitForRootRemoval(leakedCA)
	if overlap := time.Since(*storedAt.Load()); overlap < 2*in.Options().Certs.Settle {
		t.Errorf("the root was removed %s after the new CA was stored, expected two settle periods", overlap)
	}
}

func TestRevocation_DuringSecretRenameUnderLoad(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	renamedOpts := in.NewSourceOptions("self-signed")
	renamedOpts.Certs.Secret = "renamed"
	d := operator.StartUnderLoad(in, in.NewSourceOptions("self-signed"), renamedOpts)
	leakedCA := in.CA()
	otherSecretRoot := slices.DeleteFunc(in.Roots(fixture.Validating), leakedCA.Equal)[0]
	wait.Sleep(t, 5*time.Second) // so that neither root is new

	// A root that is removed and added again may be absent for only milliseconds, so use a watch.
	configs := admissionclient.NewForConfigOrDie(sharedCluster.API.Config()).ValidatingWebhookConfigurations()
	watcher, err := configs.Watch(t.Context(), metav1.ListOptions{
		FieldSelector:  "metadata.name=" + in.Name(fixture.Validating),
		TimeoutSeconds: new(int64(8)),
	})
	scope.Must(t, err)
	in.AnnotateSecret("hookcert.io/revoke", "1")
	for event := range watcher.ResultChan() {
		config := event.Object.(*admissionregistrationv1.ValidatingWebhookConfiguration)
		bundle := config.Webhooks[0].ClientConfig.CABundle
		if !slices.ContainsFunc(testpki.DecodePEM(bundle), otherSecretRoot.Equal) {
			t.Error("the other Secret's root was removed")
		}
	}
	in.WaitForRootRemoval(leakedCA)
	d.StopLoadAndCheck()
}

func TestRevocation_UndoneByUnrevokeAnnotation(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	ca := testpki.NewCA(t, testpki.Spec{})
	opts := in.NewSourceOptions("ca")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(ca))
	in.Patch(fixture.Mutating,
		fmt.Sprintf(`{"metadata":{"annotations":{%q:"%s=2020-01-01T00:00:00Z"}}}`, fixture.RevokedKeysAnnotation,
			testpki.ComputeKeyID(ca.Certificate)))
	pod := operator.StartInProcess(in, opts, operator.Options{})
	pod.WaitUnready(fixture.RevokedKeysAnnotation)

	in.Patch(fixture.Validating,
		fmt.Sprintf(`{"metadata":{"annotations":{"hookcert.io/unrevoke":%q}}}`, testpki.ComputeKeyID(ca.Certificate)))
	pod.WaitReady()
	in.WaitServing()
}
