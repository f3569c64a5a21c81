package simulation

import (
	"context"
	"crypto"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/status"
)

// pod is one process. It implements reconcile.Loop for its controller, without a periodic resync, so a missing
// requeue fails the simulation.
type pod struct {
	sim        *simulator
	name       string
	controller *controller.Controller
	*kube.Clock
	version version
	names   []string
	// observeMount is nil unless its source reads files.
	observeMount func(source.MountContent)
	// snapshot is the result of the latest reconciliation.
	snapshot *status.Snapshot

	// skew is the offset of the node's clock.
	skew                 time.Duration
	watchLag, maxLatency time.Duration
	reconcileCount       int
	// pendingEvents are the events that arrived while the pod was suspended.
	pendingEvents []func()
	// streams are the open watches. ctx is the parent context of the tasks, and stopFuncs stop the tasks.
	streams   []*watchStream
	ctx       context.Context
	stopFuncs []func()

	killed, suspended, crashAfterWrite bool
	// The end times of the active faults: network partition, dropped watch events and slow key generation.
	partitionedUntil, dropEventsUntil, cpuStarvedUntil time.Time
	// wasDisconnected indicates that the pod could not observe the API server at some time in this round.
	wasDisconnected bool
	// failingSince is, per callPath, the time since which calls have been failing.
	failingSince map[callPath]time.Time
	// degradedAt is the last time at which the pod had an open problem of error severity.
	degradedAt time.Time
}

func (sim *simulator) startPod() *pod {
	sim.startedPodCount++
	p := &pod{
		sim:             sim,
		name:            fmt.Sprintf("pod-%d", sim.startedPodCount),
		snapshot:        &status.Snapshot{NotReady: &reconcile.Problem{}},
		watchLag:        1 + sim.randomDuration(time.Second),
		maxLatency:      time.Millisecond + sim.randomDuration(200*time.Millisecond),
		wasDisconnected: sim.now.Before(sim.cluster.downUntil),
		version:         sim.version,
		failingSince:    map[callPath]time.Time{},
	}
	switch {
	case !sim.randomBool(0.3):
	case sim.round.faulty:
		p.skewClock(sim.randomDuration(20*time.Hour) - 10*time.Hour)
	default:
		p.skew = sim.randomDuration(time.Minute) - 30*time.Second
	}
	p.Clock = kube.NewClock(func() time.Time { return sim.now.Add(p.skew) }, func() time.Time { return sim.now })
	ctx, cancel := context.WithCancel(context.Background())
	p.ctx = ctx
	p.stopFuncs = []func(){cancel}
	p.controller = p.newController()
	sim.pods = append(sim.pods, p)
	sim.logf("%s starts as %+v, with clock skew %s", p.name, sim.version, p.skew.Round(time.Second))
	p.dispatch(func() {})
	return p
}

// skewClock offsets the node's clock by skew for a random duration.
func (p *pod) skewClock(skew time.Duration) {
	p.skew = skew
	p.sim.round.nodeClockSkewed = true
	p.sim.round.caTriggerCount++
	p.sim.scheduleAfter(p.sim.randomDuration(longFaultDuration), func() {
		p.skew = 0
		p.dispatch(func() {})
	})
}

func (sim *simulator) killPod(p *pod) {
	if p.killed {
		return
	}
	sim.logf("%s is killed", p.name)
	p.killed = true
	sim.pods = slices.DeleteFunc(sim.pods, func(other *pod) bool { return other == p })
	for _, stop := range p.stopFuncs {
		stop()
	}
}

// replacePod kills p, and starts a new pod within a settle period.
func (sim *simulator) replacePod(p *pod) {
	if !p.killed {
		sim.killPod(p)
		sim.scheduleAfter(sim.randomDuration(settlePeriod), func() { sim.startPod() })
	}
}

func (p *pod) randomLatency() time.Duration { return 1 + p.sim.randomDuration(p.maxLatency) }

// dispatch runs event and then reconciles. A suspended pod queues event instead.
func (p *pod) dispatch(event func()) {
	switch {
	case p.killed:
	case p.suspended:
		p.pendingEvents = append(p.pendingEvents, event)
	default:
		event()
		p.reconcile()
	}
}

func (p *pod) reconcile() {
	p.reconcileCount++
	before := p.snapshot
	result := reconcile.NewResult(p)
	p.snapshot = p.controller.Reconcile(result) // With few targets it is never nil.
	p.sim.checkProblems(p, before.Persistent)
	for _, entry := range result.Events {
		if entry.Action != reconcile.Published {
			p.sim.logf("%s: %s: %s", p.name, entry.Action, entry.Message)
		}
	}
	if ready := p.snapshot.NotReady == nil; ready != (before.NotReady == nil) {
		p.sim.logf("%s: ready=%t", p.name, ready)
	}
	if count := p.reconcileCount; !result.RequeueTime().IsZero() {
		p.sim.scheduleAt(result.RequeueTime(), func() {
			if p.reconcileCount == count {
				p.dispatch(func() {})
			}
		})
	}
}

func (p *pod) resume() {
	pendingEvents := p.pendingEvents
	p.suspended = false
	p.pendingEvents = nil
	for _, event := range pendingEvents {
		p.dispatch(event)
	}
}

func (p *pod) Jitter(d time.Duration) time.Duration { return d - p.sim.randomDuration(d/2) }

func (p *pod) Enqueue(event func()) { p.dispatch(event) }

func (p *pod) sleep(ctx context.Context, d time.Duration) bool {
	return pauseTask(ctx, func(resume func()) { p.sim.scheduleAfter(d, resume) })
}

// newKey takes no simulated time, unless the pod is CPU-starved.
func (p *pod) newKey(ctx context.Context) (crypto.Signer, error) {
	if sim := p.sim; sim.now.Before(p.cpuStarvedUntil) && !p.sleep(ctx, sim.randomDuration(time.Minute)) {
		return nil, context.Canceled
	}
	return newKey(), nil
}

// resumeScheduler is yielded by a paused task. It schedules the call of resume.
type resumeScheduler func(resume func())

type yieldKey struct{}

// pauseTask pauses the task that ctx belongs to until it is resumed. It reports whether the task may continue.
func pauseTask(ctx context.Context, schedule resumeScheduler) bool {
	return ctx.Err() == nil && ctx.Value(yieldKey{}).(func(resumeScheduler) bool)(schedule) && ctx.Err() == nil
}

// StartTask runs task as a coroutine, so that a history depends only on its seed.
func (p *pod) StartTask(task func(context.Context)) func() {
	ctx, cancel := context.WithCancel(p.ctx)
	next, stop := iter.Pull(func(yield func(resumeScheduler) bool) { task(context.WithValue(ctx, yieldKey{}, yield)) })
	p.stopFuncs = append(p.stopFuncs, stop)
	var resume func()
	resume = func() {
		if schedule, paused := next(); paused {
			schedule(resume)
		}
	}
	p.sim.scheduleAfter(0, resume)
	return cancel
}
