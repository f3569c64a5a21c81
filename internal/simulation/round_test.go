package simulation

import (
	"crypto/x509"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// round records the faults and counters since the last convergence.
type round struct {
	// faulty indicates that a fault was injected, so a replica may report a problem.
	faulty bool
	// latentFault indicates a fault that takes longer to detect: an unresponsive watch, a wrong name or clock
	// skew.
	latentFault bool
	// callsMayFail indicates that a condition of the availability guarantee was violated.
	callsMayFail bool
	// revokingRoots are the roots that were published when a revocation was requested.
	revokingRoots []*x509.Certificate
	// otherSource indicates that a pod has run whose root is not in the managed Secret.
	otherSource bool
	// secretLost indicates that the Secret was lost, possibly with a request annotation. targetStateLost
	// indicates that a target's annotations were lost.
	secretLost, targetStateLost bool
	// nodeClockSkewed and dateSkewed indicate that a node's clock, or the Date header, has been skewed.
	nodeClockSkewed, dateSkewed bool
	// hasParentController indicates that another controller resets the Secret's annotations.
	hasParentController bool
	// caChangeCount counts the times that the Secret's CA has changed.
	caChangeCount int
	// targetWritesFailed indicates that a target was temporarily unwritable.
	targetWritesFailed bool

	// generatedCACount counts the distinct new CAs, and caTriggerCount the events that may each require one.
	generatedCACount, caTriggerCount int
	// writeAttempts contains the times of the recent writes. problemCounts counts each pod's opened problems.
	writeAttempts map[attemptKey][]time.Time
	problemCounts map[*pod]int
}

func (sim *simulator) annotateSecret(key string) {
	sim.round.caTriggerCount++
	sim.cluster.editSecret(func(s *corev1.Secret) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, strconv.Itoa(sim.cluster.revision))
	})
}

func (sim *simulator) requestRotation() { sim.annotateSecret(resource.RotateAnnotation) }

func (sim *simulator) requestRevocation() {
	sim.annotateSecret(resource.RevokeAnnotation)
	if sim.cluster.getSecret() != nil && sim.round.revokingRoots == nil {
		sim.round.revokingRoots = sim.listPublishedRoots()
	}
}

// listPublishedRoots returns the installation's owned roots in the bundle of the first target.
func (sim *simulator) listPublishedRoots() []*x509.Certificate {
	return pki.Filter(sim.cluster.getWebhook(targetRefs[0]).roots(), isOwnedRoot)
}

func isOwnedRoot(root *x509.Certificate) bool {
	return pki.IsOwnedBy(root.Subject, "ns/"+secretRef.Name)
}

// rollOut replaces each pod with one of version v.
func (sim *simulator) rollOut(v version) {
	sim.version = v
	sim.round.caTriggerCount++
	for _, p := range sim.pods {
		sim.scheduleAfter(sim.randomDuration(2*settlePeriod), func() { sim.replacePod(p) })
	}
}

// reinstall deletes the operator's pods and its Secret, and retains the targets.
func (sim *simulator) reinstall() {
	for _, p := range slices.Clone(sim.pods) {
		sim.replacePod(p)
	}
	sim.recordSecretLoss()
	sim.cluster.put(secretRef, nil)
}

func (sim *simulator) overwriteSecret(secret *corev1.Secret) {
	sim.recordSecretLoss()
	sim.cluster.put(secretRef, encode(secret))
}

func (p *pod) disconnect() {
	p.wasDisconnected = true
	for _, s := range p.streams {
		s.terminate(errUnreachable)
	}
}

func (sim *simulator) recordSecretLoss() {
	sim.round.caTriggerCount++
	sim.round.secretLost = true
	sim.resetRevocationsIfLost()
}

// resetRevocationsIfLost clears revokedKeys once both the Secret and a target have lost their revocation
// lists.
func (sim *simulator) resetRevocationsIfLost() {
	if sim.round.secretLost && sim.round.targetStateLost {
		sim.revokedKeys = pki.KeyTimes{}
	}
}
