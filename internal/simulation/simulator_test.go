package simulation

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

const (
	settlePeriod = 5 * time.Second
	day          = 24 * time.Hour
	serviceHost  = "webhook.ns.svc"
)

// simulator is the state of one history: a fake clock, an event queue, the cluster and the pods.
type simulator struct {
	// rand is nil in a scripted scenario.
	rand       *rand.Rand
	now        time.Time
	queue      eventQueue
	eventCount int
	trace      []string
	failure    error

	cluster         *cluster
	issuer          *externalIssuer
	pods            []*pod
	startedPodCount int
	// version is the version that new pods run.
	version version

	round round
	// revokedKeys are keys whose revocation has been completed.
	revokedKeys pki.KeyTimes
	verifyCache map[verifyCacheKey]verifyResult
	// caKeys is the set of CA keys that the Secret has contained.
	caKeys map[string]bool
	// callCount counts the verified calls, and longFailureCount those that were failing beyond the report
	// timeout.
	callCount, longFailureCount int
}

func newSimulator(random *rand.Rand) *simulator {
	sim := &simulator{
		rand:        random,
		now:         time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		verifyCache: map[verifyCacheKey]verifyResult{},
		caKeys:      map[string]bool{},
	}
	sim.cluster = newCluster(sim)
	sim.issuer = newExternalIssuer(sim)
	sim.version = versions[0]
	return sim
}

func (sim *simulator) logf(format string, args ...any) {
	sim.trace = append(sim.trace, sim.now.Format("2006-01-02 15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (sim *simulator) failf(format string, args ...any) {
	if sim.failure == nil {
		sim.failure = fmt.Errorf(format, args...)
		sim.logf("FAILED: %v", sim.failure)
	}
}

// randomDuration returns a random duration below limit. In a scripted scenario it returns limit/2.
func (sim *simulator) randomDuration(limit time.Duration) time.Duration {
	if sim.rand == nil {
		return limit / 2
	}
	return time.Duration(sim.rand.Int64N(int64(limit)))
}

func (sim *simulator) randomBool(probability float64) bool {
	return sim.rand != nil && sim.rand.Float64() < probability
}

func (sim *simulator) scheduleAfter(d time.Duration, handler func()) {
	sim.scheduleAt(sim.now.Add(d), handler)
}

func (sim *simulator) scheduleAt(t time.Time, handler func()) {
	sim.eventCount++
	heap.Push(&sim.queue, event{at: pki.MaxTime(t, sim.now), sequence: sim.eventCount, handler: handler})
}

// maxEvents is far above the event count of any history. Exceeding it indicates a busy loop.
const maxEvents = 500_000

// runFor advances the clock by d, and runs the events that are scheduled in that interval.
func (sim *simulator) runFor(d time.Duration) {
	end := sim.now.Add(d)
	for sim.failure == nil && len(sim.queue) > 0 && !sim.queue[0].at.After(end) {
		next := heap.Pop(&sim.queue).(event)
		sim.now = next.at
		sim.checkCalls() // a certificate may have expired since the previous event
		next.handler()
		sim.checkCalls()
		if sim.eventCount > maxEvents {
			sim.failf("more than %d events: a replica is in a busy loop", maxEvents)
		}
	}
	sim.now = end
}

type event struct {
	at       time.Time
	sequence int
	handler  func()
}

// eventQueue is a min-heap of events, ordered by time and then by sequence.
type eventQueue []event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q eventQueue) Less(i, j int) bool {
	return q[i].at.Before(q[j].at) || q[i].at.Equal(q[j].at) && q[i].sequence < q[j].sequence
}
func (q *eventQueue) Push(e any) { *q = append(*q, e.(event)) }
func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
