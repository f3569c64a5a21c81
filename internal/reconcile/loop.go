// Package reconcile is the event loop of a controller, and the contract of its components.
//
// One goroutine owns all state, so no component needs a lock. Anything that can block runs as a
// task, which enqueues a callback with its outcome. After any callback the loop reconciles: each
// component computes its desired state from its input, starts the tasks that are due, and adds to
// a [Result]. That method always has the form
//
//	Reconcile(input, *reconcile.Result) output
//
// and never blocks. A component reports its problems and blockers again in each reconciliation
// for as long as they apply, and requests a requeue for each time at which its result can change.
package reconcile

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// ResyncPeriod is the maximum interval between reconciliations. Timers stop while a VM is
// suspended, so a longer one could fire late.
const ResyncPeriod = time.Second

// Clock provides wall and monotonic time. It is safe for concurrent use.
type Clock interface {
	// Now returns the wall time, by which certificates are validated. It can jump.
	Now() pki.Clocks
	// Monotonic returns a time that never jumps, for timeouts. It is meaningful only in this process.
	Monotonic() time.Time
}

// Loop runs tasks and their callbacks. [EventLoop] implements it, and so does the simulation.
type Loop interface {
	Clock
	// Jitter returns a random duration between d/2 and d.
	Jitter(d time.Duration) time.Duration
	// StartTask runs task, which may block. Its context ends with the loop, or when cancel is called.
	StartTask(task func(ctx context.Context)) (cancel func())
	// Enqueue makes the loop run callback and then reconcile. Tasks call it.
	Enqueue(callback func())
}

// WithListener returns a Loop that calls listener after each callback that is enqueued through it.
func WithListener(loop Loop, listener func()) Loop { return listeningLoop{loop, listener} }

type listeningLoop struct {
	Loop
	listener func()
}

func (l listeningLoop) Enqueue(callback func()) {
	l.Loop.Enqueue(func() {
		callback()
		l.listener()
	})
}

// EventLoop implements Loop with goroutines and timers.
type EventLoop struct {
	Clock
	ctx       context.Context
	cancel    func()
	callbacks chan func()
	tasks     sync.WaitGroup
}

// NewEventLoop returns a loop that runs until ctx ends.
func NewEventLoop(ctx context.Context, clock Clock) *EventLoop {
	ctx, cancel := context.WithCancel(ctx)
	return &EventLoop{Clock: clock, ctx: ctx, cancel: cancel, callbacks: make(chan func(), 256)}
}

// Jitter implements Loop.
func (r *EventLoop) Jitter(d time.Duration) time.Duration { return d - rand.N(d/2+1) }

// StartTask implements Loop.
func (r *EventLoop) StartTask(task func(ctx context.Context)) func() {
	ctx, cancel := context.WithCancel(r.ctx)
	r.tasks.Go(func() {
		defer cancel()
		task(ctx)
	})
	return cancel
}

// Enqueue implements Loop.
func (r *EventLoop) Enqueue(callback func()) {
	select {
	case r.callbacks <- callback:
	case <-r.ctx.Done():
	}
}

// Run calls reconcile after each batch of callbacks, at the requeue time of the last result, and
// at least once per ResyncPeriod. It returns when the context has ended and all tasks have returned.
func (r *EventLoop) Run(reconcile func(*Result)) {
	defer r.tasks.Wait()
	// If reconcile panics, the tasks must end, or waiting for them would hide the panic.
	defer r.cancel()
	timer := time.NewTimer(ResyncPeriod)
	defer timer.Stop()
	for r.ctx.Err() == nil {
		result := NewResult(r)
		result.RequeueAfter(ResyncPeriod)
		reconcile(result)
		timer.Reset(result.RequeueTime().Sub(r.Monotonic()))
		select {
		case <-r.ctx.Done():
		case <-timer.C:
		case callback := <-r.callbacks:
			callback()
		}
		for range len(r.callbacks) {
			(<-r.callbacks)()
		}
	}
}
