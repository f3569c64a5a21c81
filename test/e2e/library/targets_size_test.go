package library

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// createValidatingWithWebhooks creates a validating configuration with webhookCount webhooks that
// call the Service. Only the first has rules.
func createValidatingWithWebhooks(in *fixture.Installation, webhookCount int) {
	in.T.Helper()
	config := in.NewValidatingManifest()
	first := config.Webhooks[0]
	for i := 1; i < webhookCount; i++ {
		config.Webhooks = append(config.Webhooks, admissionregistrationv1.ValidatingWebhook{
			Name: fmt.Sprintf("w%d.hookcert.test", i), ClientConfig: first.ClientConfig,
			SideEffects: first.SideEffects, AdmissionReviewVersions: first.AdmissionReviewVersions,
		})
	}
	in.CreateFrom(fixture.Validating, config)
}

// newPaddedCA returns a root that is larger than usual by about size bytes of DER.
func newPaddedCA(t scope.T, size int) *testpki.Cert {
	t.Helper()
	return testpki.NewCA(t, testpki.Spec{Edit: func(c *x509.Certificate) {
		c.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 999, 1}, Value: make([]byte, size)}}
	}})
}

// reinstallRetainingTargets stops pod, deletes its Secret and starts a new replica.
func reinstallRetainingTargets(
	in *fixture.Installation, pod *operator.InProcess, opts webhookserver.Options,
) *operator.InProcess {
	in.T.Helper()
	scope.Must(in.T, pod.Stop())
	scope.Must(in.T, in.Cluster.Client.Delete(in.T.Context(), in.Secret()))
	return operator.StartInProcess(in, opts, operator.Options{})
}

func TestTargetSize_600WebhooksAcrossRotationsAndReinstalls(t *testing.T) {
	t.Parallel()
	// Loading so many webhooks would delay the requests of other tests.
	c := controlplane.Start(t)
	for _, operation := range []string{"rotation", "reinstall"} {
		t.Run(operation, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, c)
			createValidatingWithWebhooks(in, 600)
			opts := newShortSettleOptions(in)
			opts.Certs.Settle = 500 * time.Millisecond
			pod := operator.StartInProcess(in, opts, operator.Options{})
			waitForStoredCAInUse(t, in, pod, "the installation")
			for i := range 6 {
				if operation == "rotation" {
					rotateAndWaitForNewCA(in, fmt.Sprint(i), pod.Addr)
				} else {
					pod = reinstallRetainingTargets(in, pod, opts)
				}
				waitForStoredCAInUse(t, in, pod, fmt.Sprint(operation, " ", i+1))
			}
			in.WaitServing()
		})
	}
}

func TestTargetSize_ReinstallsLimitManagedRoots(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	externalRoot := testpki.NewCA(t, testpki.Spec{})
	in.SetBundle(fixture.Validating, externalRoot.PEM())
	opts := newShortSettleOptions(in)
	pod := operator.StartInProcess(in, opts, operator.Options{})
	waitForStoredCAInUse(t, in, pod, "the installation")
	for i := range 12 {
		pod = reinstallRetainingTargets(in, pod, opts)
		waitForStoredCAInUse(t, in, pod, fmt.Sprint("reinstall ", i+1))
	}
	wait.Until(t, "old managed roots are pruned", func() error {
		roots := in.Roots(fixture.Validating)
		if !slices.ContainsFunc(roots, externalRoot.Equal) {
			t.Fatal("the external root was removed")
		}
		// A replica whose first write is slow also publishes an in-memory root.
		// That root is valid for one hour and does not count toward the limit.
		roots = slices.DeleteFunc(roots, func(root *x509.Certificate) bool {
			return externalRoot.Equal(root) || time.Until(root.NotAfter) <= time.Hour
		})
		if managedCount := len(roots); managedCount > 8 {
			return fmt.Errorf("%d managed roots are published, expected at most 8", managedCount)
		}
		return nil
	})
	in.WaitServing()
}

func TestTargetSize_OversizedConfigurationSuggestsSplit(t *testing.T) {
	t.Parallel()
	// Each size limit produces a different error.
	for limit, padding := range map[string]int{"EtcdServer": 12500, "EtcdClient": 15500, "RequestBody": 30000} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster)
			createValidatingWithWebhooks(in, 100)
			in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(in.IssueLeaf(newPaddedCA(t, padding))))
			pod := operator.StartInProcess(in, in.NewSourceOptions("secret"), operator.Options{})
			pod.WaitProblem("Refused", "split")
		})
	}
}

func TestTargetSize_LargeTrustStorePublishesOnlyRequiredRoot(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	createValidatingWithWebhooks(in, 8)
	ca := testpki.NewCA(t, testpki.Spec{})
	files := fixture.EncodeKeyPair(in.IssueLeaf(ca.IssueIntermediate(t, testpki.Spec{})))
	for len(files["ca.crt"]) < 220<<10 {
		files["ca.crt"] = slices.Concat(newPaddedCA(t, 700).PEM(), files["ca.crt"], newPaddedCA(t, 700).PEM())
	}
	in.WriteSecret(fixture.SourceSecretName, files)

	pod := operator.StartInProcess(in, in.NewSourceOptions("secret"), operator.Options{})
	pod.WaitReady()
	in.WaitServing()
	in.ExpectRoots(ca.Certificate)
	pod.WaitNoProblem()
}

// An unused root may be the next CA, which an administrator publishes before it signs a leaf.
func TestTargetSize_SmallTrustStorePublishesAllRoots(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	createValidatingWithWebhooks(in, 8)
	previousCA := newPaddedCA(t, 1000)
	ca := newPaddedCA(t, 1000)
	nextCA := newPaddedCA(t, 1000)
	files := fixture.EncodeKeyPair(in.IssueLeaf(ca))
	files["ca.crt"] = slices.Concat(previousCA.PEM(), ca.PEM(), nextCA.PEM())
	in.WriteSecret(fixture.SourceSecretName, files)

	operator.StartInProcess(in, in.NewSourceOptions("secret"), operator.Options{}).WaitReady()
	in.ExpectRoots(previousCA.Certificate, ca.Certificate, nextCA.Certificate)
}
