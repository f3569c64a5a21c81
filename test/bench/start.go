package main

import (
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The limits for hookcert's start time, relative to the floor's and to the fastest peer's.
const (
	maxColdStartRatio     = 2
	maxColdStartPeerRatio = 0.25
	maxWarmRestartRatio   = 1.5
)

// idleDelay is how long the API server is idle before a start is timed.
const idleDelay = 150 * time.Millisecond

// measureStart measures a cold start of a new installation, and a warm restart of the same one.
func (b *benchmark) measureStart(t scope.T) {
	n := newNamespace(t)
	cold := b.table.add("Cold start to first admitted call, ms", 1)
	warm := b.table.add("Warm restart to first admitted call, ms", 1)

	// The API server's first webhook call, and the first exec of a binary, are slower.
	runScoped(t, func(t scope.T) {
		for _, s := range n.installAll(t, b.contenders) {
			s.startPod().waitUntilAdmitted()
		}
	})
	interleave(b.extendedRunCount(), b.contenders, func(c *contender) {
		runScoped(t, func(t scope.T) {
			s := n.install(t, c)
			wait.Sleep(t, idleDelay)
			first := s.startPod()
			cold.recordMillis(c, first.waitUntilAdmitted())
			first.waitUntilReady()
			first.stop()

			wait.Sleep(t, idleDelay)
			warm.recordMillis(c, s.startPod().waitUntilAdmitted())
		})
	})
	cold.compareRatio(cold.samples[floor], floor, maxColdStartRatio)
	cold.compareWithFastestPeer(maxColdStartPeerRatio)
	warm.compareRatio(warm.samples[floor], floor, maxWarmRestartRatio)
}
