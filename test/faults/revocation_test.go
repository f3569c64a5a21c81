package faults

import (
	"crypto/x509"
	"slices"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// revoke requests a revocation, waits until the new root is the only one, and returns it.
func (d *testDeployment) revoke() *x509.Certificate {
	d.T.Helper()
	ca := d.requestNewCA("revoke")
	wait.Until(d.T, "every other root is removed", func() error { return d.CheckRoots(ca) })
	return ca
}

func TestRevocation_RemovesOtherRootsUnderLoad(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, nil)
	d.SetBundle(fixture.Mutating, slices.Concat(d.Bundle(fixture.Mutating), testpki.NewCA(t, testpki.Spec{}).PEM()))
	backup := d.Secret()
	d.rotate()
	ca := d.revoke()

	d.overwriteSecret(backup)
	d.stopLoadAndVerify()
	if !d.CA().Equal(ca) {
		t.Error("a restored backup replaced the CA")
	}
	scope.Must(t, d.CheckRoots(ca))
}

func TestRevocation_PersistsAfterStaleReplicaAndRestoredBackup(t *testing.T) {
	t.Parallel()
	d := newTestDeployment(t, sharedCluster, nil)
	backup := d.Secret()
	leaked := d.CA()
	stale := d.Pods[0]
	stale.API.Intercept((*controlplane.ProxyRequest).Drop)
	stale.API.CloseWatches()
	ca := d.revoke()
	for _, p := range d.Pods[1:] {
		p.Process.Kill()
	}
	for _, kind := range fixture.AllKinds {
		d.Patch(kind, `{"metadata":{"annotations":null}}`)
		d.ClearBundle(kind)
	}
	// The stale replica reconnects to targets that have no record of the revocation, and still cannot watch the
	// Secret.
	stale.API.Intercept(func(call *controlplane.ProxyRequest) {
		if call.Resource == "secrets" && call.Verb != "get" {
			call.Drop()
		}
	})
	wait.Until(t, "the stale replica publishes the new root", func() error {
		for _, kind := range fixture.AllKinds {
			if slices.ContainsFunc(d.Roots(kind), leaked.Equal) {
				t.Fatalf("the stale replica restored the revoked root to %s", kind)
			}
		}
		return d.CheckRoots(ca)
	})

	// From here on, only the targets record the revocation.
	stale.Process.Kill()
	d.overwriteSecret(backup)
	wait.Sleep(t, settleDelay) // otherwise the lagging API server would still return the previous Secret
	for i := range d.Pods {
		d.Pods[i] = d.startReplica(i)
	}
	d.waitForConvergence()
	d.WaitServing()
	for _, kind := range fixture.AllKinds {
		if slices.ContainsFunc(d.Roots(kind), leaked.Equal) {
			t.Errorf("the backup restored the revoked root to %s", kind)
		}
	}
}
