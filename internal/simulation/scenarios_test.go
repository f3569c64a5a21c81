package simulation

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// These scenarios script races and faults that occur once in thousands of random histories. The simulator
// checks the same invariants on every call and write. Each scenario also asserts that its race occurred.

// newScenario returns a simulator without randomness, whose invariant violations fail t. Its slower API server
// lags by three seconds.
func newScenario(t *testing.T) *simulator {
	sim := newSimulator(nil)
	sim.round.faulty = true
	sim.cluster.servers[1].lag = 3 * time.Second
	t.Cleanup(func() {
		sim.awaitConvergence()
		for _, p := range slices.Clone(sim.pods) {
			sim.killPod(p)
		}
		if sim.failure != nil || t.Failed() {
			t.Errorf("%v\n%s", sim.failure, strings.Join(sim.trace, "\n"))
		}
	})
	return sim
}

// startFastPod starts a pod whose request latency and watch lag are about a millisecond.
func (sim *simulator) startFastPod() *pod {
	p := sim.startPod()
	p.watchLag = time.Millisecond
	p.maxLatency = time.Millisecond
	return p
}

// No call may fail. The revocation schedules the removal of the root that it generated, which the regenerated
// Secret no longer lists. The pod that still serves under that root cancels the removal.
func TestRevocation_SecretRegenerated(t *testing.T) {
	sim := newScenario(t)
	old := sim.startFastPod()
	sim.runFor(time.Minute)
	sim.requestRevocation()
	sim.runFor(7 * time.Second)
	inUse := old.snapshot.Serving.CA

	old.watchLag = time.Second
	old.maxLatency = time.Second
	sim.overwriteSecret(&corev1.Secret{})
	newPod := sim.startFastPod()
	sim.runFor(5 * time.Second)
	if newPod.snapshot.Serving.CA.Equal(inUse) || !old.snapshot.Serving.CA.Equal(inUse) ||
		pki.Contains(sim.listPublishedRoots(), sim.round.revokingRoots[0]) {
		t.Error("the revoked root was not pruned while the pods served under different CAs")
	}
}

// No call may fail. The backup's CA is rotated immediately. The new chain verifies through a cross-certificate
// that expires before the slower API server observes the new root.
func TestBackupRestore_CAAboutToExpire(t *testing.T) {
	sim := newScenario(t)
	p := sim.startFastPod()
	sim.runFor(time.Minute)
	backup := sim.cluster.getSecret()
	expiring := p.snapshot.Serving.CA
	sim.runFor(expiring.NotAfter.Sub(sim.now) - 2*time.Second)
	before := p.snapshot.Serving

	sim.overwriteSecret(backup)
	sim.runFor(time.Minute)
	after := p.snapshot.Serving
	if after.ID == before.ID || len(after.Chain) < 2 || after.Chain[1].CheckSignatureFrom(expiring) != nil {
		t.Error("the pod did not switch to a chain that the backup's CA cross-signed")
	}
}

// No call may fail. One pod's write that prunes the old root is in flight when the other pod observes that
// root's CA in the restored Secret.
func TestBackupRestore_RootBeingPruned(t *testing.T) {
	sim := newScenario(t)
	slow, fast := sim.startFastPod(), sim.startFastPod()
	sim.runFor(time.Minute)
	backup := sim.cluster.getSecret()
	old := fast.snapshot.Serving.CA
	sim.requestRotation()
	sim.runFor(55*time.Minute - time.Second)

	// The slow pod's latency is two seconds in each direction. It reads the Secret, and then writes the
	// targets.
	slow.maxLatency = 4 * time.Second
	fast.suspended = true
	sim.runFor(6 * time.Second)
	sim.overwriteSecret(backup)
	fast.maxLatency = 3 * time.Second
	sim.runFor(10 * time.Millisecond)
	fast.resume()
	removed := false
	for range 3000 {
		sim.runFor(time.Millisecond)
		removed = removed || !pki.Contains(sim.listPublishedRoots(), old)
	}
	if !removed {
		t.Error("the backup's root was not pruned")
	}
}

// Pods of two sources retain both roots for days. A root is pruned once no pod uses it.
func TestPruning_MixedSources(t *testing.T) {
	sim := newScenario(t)
	selfSigned := sim.startFastPod()
	sim.runFor(time.Minute)
	sim.version = version{source: "ca", names: []string{serviceHost}, lifetime: 240 * day}
	sim.startFastPod()
	sim.runFor(2 * day)
	if len(sim.listPublishedRoots()) != 1 {
		t.Error("the self-signed root was pruned while a pod served under it")
	}
	sim.killPod(selfSigned)
	sim.runFor(time.Hour)
	if len(sim.listPublishedRoots()) != 0 {
		t.Error("the self-signed root is still published an hour after its last pod was killed")
	}
}

// Slow key generation and a slow write must not shorten the overlap of the old and new roots.
func TestRevocation_SlowKeyGenerationAndWrite(t *testing.T) {
	sim := newScenario(t)
	p := sim.startFastPod()
	sim.runFor(time.Minute)
	leaked := p.snapshot.Serving.CA
	p.cpuStarvedUntil = sim.now.Add(time.Hour)
	p.maxLatency = 16 * time.Second
	sim.requestRevocation()
	for oldKey := sim.cluster.getSecret().Data["ca.key"]; bytes.Equal(oldKey, sim.cluster.getSecret().Data["ca.key"]); {
		sim.runFor(100 * time.Millisecond)
	}
	p.maxLatency = time.Millisecond
	sim.runFor(2*settlePeriod - 200*time.Millisecond)
	if !pki.Contains(sim.listPublishedRoots(), leaked) {
		t.Error("the old root was pruned within two settle periods after the new CA was stored")
	}
}

// No call may fail. A new pod regenerates the Secret, and rotates the CA until ca.crt has four roots. The old
// pod must wait a settle period before it switches from its CA, which ca.crt has never listed.
func TestRotation_RepeatedAfterSecretRegenerated(t *testing.T) {
	sim := newScenario(t)
	old := sim.startFastPod()
	sim.runFor(time.Minute)
	inUse := old.snapshot.Serving.CA

	old.watchLag = time.Second
	old.maxLatency = time.Second
	sim.overwriteSecret(&corev1.Secret{})
	newPod := sim.startFastPod()
	for range 3 {
		sim.runFor(100 * time.Millisecond)
		sim.requestRotation()
	}
	sim.runFor(time.Second)
	if len(newPod.snapshot.Roots) != 4 || !old.snapshot.Serving.CA.Equal(inUse) {
		t.Error("ca.crt did not reach four roots while the old pod served under its old CA")
	}
}

// A pod that observes a revocation only on a target must not add the root again, although by its clock the
// revocation is not yet effective.
func TestRevocation_PodClockBehind(t *testing.T) {
	sim := newScenario(t)
	ahead, stale := sim.startFastPod(), sim.startFastPod()
	sim.runFor(time.Minute)
	leaked := stale.snapshot.Serving.CA
	// The Date header cannot correct a skew of less than a second.
	ahead.skew = 900 * time.Millisecond
	restoreWatch := stale.dropWatchEvents(secretRef)
	stale.wasDisconnected = true
	sim.requestRevocation()

	sim.runFor(2*settlePeriod + 500*time.Millisecond)
	if pki.Contains(sim.listPublishedRoots(), leaked) {
		t.Error("the revoked root is still published")
	}
	restoreWatch()
}

// A replica cannot inject a target that is not in its configuration. It must report the failing calls.
func TestProblemReporting_WrongTargetName(t *testing.T) {
	sim := newScenario(t)
	correct := sim.version
	sim.version.wrongTarget = true
	sim.round.latentFault = true
	sim.round.callsMayFail = true
	sim.startFastPod()
	sim.runFor(3 * time.Minute)
	sim.checkCalls()
	sim.rollOut(correct)
	if sim.longFailureCount == 0 {
		t.Error("no call failed for longer than the report timeout")
	}
}

// A pod with a misspelled Service name never becomes ready.
func TestReadiness_WrongServiceName(t *testing.T) {
	for _, byKind := range []bool{false, true} {
		sim := newScenario(t)
		correct := sim.version
		sim.version.wrongService = true
		sim.version.byKind = byKind
		p := sim.startFastPod()
		sim.runFor(3 * time.Minute)
		sim.rollOut(correct)
		if sim.callCount > 0 || p.snapshot.NotReady.Reason != reconcile.NotCalled {
			t.Errorf("byKind=%t: got %d calls and readiness problem %v, expected no call and NotCalled",
				byKind, sim.callCount, p.snapshot.NotReady)
		}
	}
}

func TestRotation_WriterCrashes(t *testing.T) {
	sim := newScenario(t)
	first, other := sim.startFastPod(), sim.startFastPod()
	sim.runFor(time.Minute)
	old := first.snapshot.Serving.CA

	// The first pod writes the Secret first, and crashes before it publishes the new root.
	first.crashAfterWrite = true
	other.watchLag = time.Second
	sim.requestRotation()
	sim.runFor(2 * time.Second)
	served := other.snapshot.Serving.CA
	if !first.killed || served.Equal(old) || !pki.Contains(sim.listPublishedRoots(), served) {
		t.Error("the first pod did not crash after its write, or the other did not publish its CA")
	}
}

func TestColdStart_WritesSecretOnce(t *testing.T) {
	sim := newScenario(t)
	sim.startFastPod()
	sim.runFor(time.Minute)
	if got := len(sim.cluster.getObject(secretRef).changes); got != 1 {
		t.Errorf("the Secret was written %d times, expected once", got)
	}
}

// Nodes with opposite clock skews must not replace each other's CA in a loop.
func TestRotation_OppositeNodeClockSkews(t *testing.T) {
	sim := newScenario(t)
	behind, ahead := sim.startFastPod(), sim.startFastPod()
	sim.runFor(time.Minute)
	behind.skew = -6 * time.Hour
	ahead.skew = 1000 * day
	sim.round.nodeClockSkewed = true
	sim.round.caTriggerCount = 2
	behind.dispatch(func() {})
	ahead.dispatch(func() {})
	sim.runFor(5 * time.Minute)
	behind.skew, ahead.skew = 0, 0
	if n := sim.round.generatedCACount; n < 2 || n > 4 {
		t.Errorf("%d CAs were generated, expected 2 to 4", n)
	}
}
