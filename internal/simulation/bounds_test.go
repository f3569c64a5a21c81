package simulation

import (
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// This file checks that a replica's writes, problems and stored data stay bounded under every fault.

const (
	// In a write conflict loop, each of three pods makes 12 repairs per minute, and each repair can cause up
	// to three conflicts for a slower pod.
	maxAttemptsPerMinute = 12 + 2*12*3
	maxProblemsPerRound  = 30
	// A bundle retains eight owned roots, and more only while they have no established successor.
	maxOwnedRoots     = 8 + 6
	maxAnnotationSize = 13 << 10
)

type attemptKey struct {
	pod    *pod
	object resource.Ref
}

func (sim *simulator) checkWriteRate(p *pod, ref resource.Ref) {
	if sim.round.writeAttempts == nil {
		sim.round.writeAttempts = map[attemptKey][]time.Time{}
	}
	key := attemptKey{p, ref}
	recent := slices.DeleteFunc(append(sim.round.writeAttempts[key], sim.now), func(attempt time.Time) bool {
		return sim.now.Sub(attempt) > time.Minute
	})
	sim.round.writeAttempts[key] = recent
	if len(recent) > maxAttemptsPerMinute {
		sim.failf("%s attempted %d writes to %s within a minute", p.name, len(recent), ref)
	}
}

// checkProblemCount bounds the Events and logged errors of p. Each problem causes one of each.
func (sim *simulator) checkProblemCount(p *pod) {
	if sim.round.problemCounts == nil {
		sim.round.problemCounts = map[*pod]int{}
	}
	sim.round.problemCounts[p]++
	if sim.round.problemCounts[p] > maxProblemsPerRound {
		sim.failf("%s opened %d problems in one round", p.name, sim.round.problemCounts[p])
	}
}

func (sim *simulator) checkBundleSize(hook webhook) {
	// An in-memory root expires and is pruned within an hour, so it is not counted.
	isLongLived := func(root *x509.Certificate) bool {
		return isOwnedRoot(root) && root.NotAfter.Sub(pki.IssuedAt(root)) > time.Hour
	}
	if owned := pki.Filter(hook.roots(), isLongLived); len(owned) > maxOwnedRoots {
		sim.failf("bundle contains %d owned roots, expected at most %d", len(owned), maxOwnedRoots)
	}
}

// checkSecret checks that each new CA has a trigger, and that no annotation exceeds maxAnnotationSize.
func (sim *simulator) checkSecret(secret *corev1.Secret) {
	if key := string(secret.Data["ca.key"]); !sim.caKeys[key] {
		sim.caKeys[key] = true
		// One trigger may require two CAs, such as a lost Secret whose request is repeated. Up to three
		// scheduled rotations occur in the months between rounds.
		sim.round.generatedCACount++
		if sim.round.generatedCACount > 2*sim.round.caTriggerCount+3 {
			sim.failf("%d CAs were generated for %d triggers", sim.round.generatedCACount, sim.round.caTriggerCount)
		}
	}
	for key, value := range secret.Annotations {
		if len(value) > maxAnnotationSize {
			sim.failf("annotation %s has %d bytes, expected at most %d", key, len(value), maxAnnotationSize)
		}
	}
}

// checkNames checks that each served leaf issued after since has only names that a running pod requires.
func (sim *simulator) checkNames(since time.Time) {
	for _, p := range sim.pods {
		if p.snapshot.Serving == nil || !pki.IssuedAt(p.snapshot.Serving.Leaf()).After(since) {
			continue
		}
		for _, name := range pki.NewLeafSpec(p.snapshot.Serving.Leaf()).Names {
			if !slices.ContainsFunc(sim.pods, func(other *pod) bool { return slices.Contains(other.names, name) }) {
				sim.failf("%s still serves the name %s, which no pod requires", p.name, name)
			}
		}
	}
}
