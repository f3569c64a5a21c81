package library

import (
	"net/http"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestExternalSource_CAChangeReachesAllTargetKinds(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"files", "secret"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.AllKinds...)
			opts := in.NewSourceOptions(source)
			d := operator.NewDeployment(in)
			d.StartReplica(opts).WaitUnready("Waiting")
			d.StartReplica(opts)
			oldCA := testpki.NewCA(t, testpki.Spec{}).IssueIntermediate(t, testpki.Spec{})
			in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(oldCA)))
			d.StartLoadWhenReady()

			newCA := testpki.NewCA(t, testpki.Spec{}).IssueIntermediate(t, testpki.Spec{})
			in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(newCA)))
			d.WaitSignedBy(newCA.Certificate)
			d.StopLoadAndCheck()
			in.ExpectRoots(oldCA.Parent.Certificate, newCA.Parent.Certificate)
			checkNoSecretWritten(in)
		})
	}
}

func TestSecretSource_UnwritableTargetDefersNewKeyPair(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	opts := in.NewSourceOptions("secret")
	oldCA := testpki.NewCA(t, testpki.Spec{})
	newCA := testpki.NewCA(t, testpki.Spec{})
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(oldCA)))
	d := operator.StartUnderLoad(in, opts)

	in.DenyWrites(fixture.Mutating)
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(newCA)))
	d.Pods[0].WaitProblem("Forbidden", "MutatingWebhookConfiguration")
	wait.CheckInvariant(t, 2*opts.Certs.Settle, "the old key pair is served", func() error {
		return d.Pods[0].Leaf().CheckSignatureFrom(oldCA.Certificate)
	})
	in.AllowWrites(fixture.Mutating)
	d.WaitSignedBy(newCA.Certificate)
	d.Traffic.StopAndCheck()
}

func TestKeyPairWithoutRoot_NeedsNoTargetAccess(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ca := testpki.NewCA(t, testpki.Spec{})
	in.SetBundle(fixture.Validating, ca.PEM())
	opts := in.NewSourceOptions("secret")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(ca)))
	in.GrantPermissions(opts.Certs)
	in.Account.Deny(fixture.Validating.Resource(), "list", "watch", "patch")
	pod := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true})
	pod.WaitReady()
	in.WaitServing()
	wait.CheckInvariant(t, 3*opts.Certs.Settle, "the replica reports no problems", pod.CheckNoProblem)
}

func TestKeyPairWithoutRoot_PreservesBundle(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ca := testpki.NewCA(t, testpki.Spec{})
	in.SetBundle(fixture.Validating, testpki.EncodePEM(ca.Certificate, testpki.NewCA(t, testpki.ExpiredSpec).Certificate))
	opts := in.NewSourceOptions("secret")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(ca)))
	in.GrantPermissions(opts.Certs)
	in.Account.Deny(fixture.Validating.Resource(), "patch")
	pod := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true})
	pod.WaitReady()
	wait.CheckInvariant(t, 3*opts.Certs.Settle, "the replica reports no problems", pod.CheckNoProblem)
	in.Account.CheckNothingForbidden()
}

func TestKeyPairWithoutRoot_ListErrorDelaysReadinessUntilTimeout(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	in.SetBundle(fixture.Validating, testpki.NewCA(t, testpki.Spec{}).PEM())
	opts := in.NewSourceOptions("files")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(testpki.NewCA(t, testpki.Spec{}))))
	proxy := controlplane.StartProxy(t, in.Account.Config())
	proxy.Intercept(func(c *controlplane.ProxyRequest) {
		if c.Resource == fixture.Validating.Resource() {
			c.Fail(http.StatusInternalServerError)
		}
	})
	shortSettlePod := operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()})
	shortSettlePod.WaitReady()
	shortSettlePod.WaitProblem("APIError")

	longSettlePod := operator.StartInProcess(in, fixture.WithLongSettle(opts), operator.Options{API: proxy.Config()})
	longSettlePod.WaitUnready("APIError", in.Name(fixture.Validating))
	proxy.Intercept(func(*controlplane.ProxyRequest) {})
	longSettlePod.WaitUnready("Untrusted")
}

func TestKeyPairWithoutRoot_DeferredUntilTrusted(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	oldCA := testpki.NewCA(t, testpki.Spec{})
	newCA := testpki.NewCA(t, testpki.Spec{})
	in.SetBundle(fixture.Validating, oldCA.PEM())
	opts := in.NewSourceOptions("secret")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(oldCA)))
	d := operator.StartUnderLoad(in, opts)

	in.WriteSourceFiles(opts, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(newCA)))
	d.Pods[0].WaitProblem("HeldBack")
	in.SetBundle(fixture.Validating, testpki.EncodePEM(oldCA.Certificate, newCA.Certificate))
	d.WaitSignedBy(newCA.Certificate)
	d.StopLoadAndCheck()
}

// cert-manager renews a CA with the same key, and does not update ca.crt in the Secrets of existing leaves.
func TestSecretSource_ExpiredCAFileIsNonBlockingIfBundleHasRenewedCA(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	renewedCA := testpki.NewCA(t, testpki.Spec{})
	in.SetBundle(fixture.Validating, renewedCA.PEM())
	staleCA := testpki.NewCA(t, testpki.Spec{
		CommonName: renewedCA.Subject.CommonName,
		Key:        renewedCA.Key,
		NotAfter:   time.Now().Add(10 * time.Second),
	})
	opts := in.NewSourceOptions("secret")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(staleCA)))
	d := operator.StartUnderLoad(in, opts)

	wait.Sleep(t, time.Until(staleCA.NotAfter))
	d.Pods[0].WaitProblem("InvalidSource", "ca.crt")
	wait.CheckInvariant(t, 2*opts.Certs.Settle, "the running replica is ready", d.Pods[0].CheckReady)
	d.RollOut(opts)
	d.Pods[0].WaitProblem("InvalidSource", "ca.crt")
	d.StopLoadAndCheck()
}
