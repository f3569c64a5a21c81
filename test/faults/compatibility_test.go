package faults

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// releases are the commits whose binaries and stored formats must keep working,
// each with the path at which its binary serves conversion.
var releases = []struct{ commit, convertPath string }{{"ee5d119", "/convert"}, {"d8a28e7", "/versions"}}

// TestCompatibility_UpgradeAndRollback verifies both compatibility guarantees: the API and flags, and the stored
// formats. The operator is the release's own source, built once against the release and once against the work
// tree, and both binaries get the same flags.
func TestCompatibility_UpgradeAndRollback(t *testing.T) {
	t.Parallel()
	for _, release := range releases {
		released, upgraded := process.BuildRelease(t, release.commit, "test/cmd/probe-operator")
		d := newTestDeploymentWithBinary(t, sharedCluster, released, release.convertPath, nil)
		d.StartCalls(fixture.LoadOptions{Interval: callInterval}, d.Calls()...)
		leaked := d.Secret()
		d.rotate()
		d.revoke()

		d.switchBinary(upgraded, 0)
		// Each version in turn makes every write, and the other version must accept the result.
		for _, writers := range [][]int{{0}, {1, 2}} {
			d.runWithWriters(writers, func() {
				d.rotate()
				d.revoke()
				d.rotate()
			})
		}
		d.rotate()
		d.revoke()

		d.switchBinary(upgraded, 1, 2)
		d.rotate()
		ca := d.revoke()
		d.switchBinary(released, 0, 1, 2)

		// The release still enforces every revocation.
		d.overwriteSecret(leaked)
		d.stopLoadAndVerify()
		scope.Must(t, d.CheckRoots(ca))
	}
}

// runWithWriters calls action while only the replicas at indexes can write.
func (d *testDeployment) runWithWriters(indexes []int, action func()) {
	for i, p := range d.Pods {
		if !slices.Contains(indexes, i) {
			p.API.Intercept(func(call *controlplane.ProxyRequest) {
				if call.IsWrite() {
					call.Drop()
				}
			})
			defer p.API.Intercept(nil)
		}
	}
	action()
}

// switchBinary restarts the replicas at indexes with binary, and verifies that this changes neither the Secret nor
// a target.
func (d *testDeployment) switchBinary(binary string, indexes ...int) {
	d.T.Helper()
	d.waitForConvergence()
	wait.Sleep(d.T, 2*settleDelay) // for a write that forces a reload
	secret := d.Secret()
	targets := d.readTargetState()

	d.binary = binary
	d.restartReplicas(indexes...)
	if after := d.Secret(); !maps.EqualFunc(after.Data, secret.Data, bytes.Equal) ||
		!maps.Equal(after.Annotations, secret.Annotations) {
		d.T.Errorf("the Secret changed; its annotations were %v and are %v", secret.Annotations, after.Annotations)
	}
	if after := d.readTargetState(); !maps.Equal(after, targets) {
		d.T.Errorf("the targets changed from %v to %v", targets, after)
	}
}

func (d *testDeployment) readTargetState() map[fixture.Kind]string {
	stored := map[fixture.Kind]string{}
	for _, kind := range fixture.AllKinds {
		stored[kind] = d.Get(kind).GetAnnotations()["hookcert.io/revoked-keys"] + "\n" + string(d.Bundle(kind))
	}
	return stored
}
