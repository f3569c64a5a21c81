package reconcile

import (
	"fmt"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// Result collects the outcome of one reconciliation from all components.
type Result struct {
	// Now and Monotonic are the start of the reconciliation. All its decisions use these times.
	Now       pki.Clocks
	Monotonic time.Time

	// Problems are in the order of reporting. The first error is the reason of the condition Degraded.
	Problems []Problem
	Blockers []Blocker
	Events   []Event

	requeueTime time.Time
}

// NewResult returns an empty result for a reconciliation that starts now.
func NewResult(clock Clock) *Result {
	return &Result{Now: clock.Now(), Monotonic: clock.Monotonic()}
}

// NewChild returns an empty result with the times of r, for a caller that filters or caches
// a component's result before it calls Merge.
func (r *Result) NewChild() *Result { return &Result{Now: r.Now, Monotonic: r.Monotonic} }

// Merge adds the contents and the requeue time of child to r.
func (r *Result) Merge(child *Result) {
	r.Problems = append(r.Problems, child.Problems...)
	r.Blockers = append(r.Blockers, child.Blockers...)
	r.Events = append(r.Events, child.Events...)
	r.requeueTime = pki.MinNonZeroTime(r.requeueTime, child.requeueTime)
}

// AddProblem reports problem. A Forbidden problem is also a PermissionDenied blocker.
func (r *Result) AddProblem(problem Problem) {
	r.Problems = append(r.Problems, problem)
	if problem.Reason == Forbidden {
		r.AddBlocker(PermissionDenied, problem)
	}
}

// AddBlocker reports that the replica is not ready. cause becomes the readiness message.
func (r *Result) AddBlocker(kind BlockerKind, cause Problem) {
	r.Blockers = append(r.Blockers, Blocker{Kind: kind, Cause: cause})
}

// AddEvent records a completed action on object.
func (r *Result) AddEvent(action Action, object, format string, args ...any) {
	r.Events = append(r.Events, Event{Action: action, Object: object, Message: fmt.Sprintf(format, args...)})
}

// Requeue requests another reconciliation immediately after this one.
func (r *Result) Requeue() { r.requeueTime = r.Monotonic }

// RequeueAfter requests a reconciliation after delay. It ignores a delay that is not positive.
func (r *Result) RequeueAfter(delay time.Duration) {
	if delay > 0 {
		r.requeueTime = pki.MinNonZeroTime(r.requeueTime, r.Monotonic.Add(delay))
	}
}

// RequeueAt requests a reconciliation when either wall clock reaches t. It ignores a past or zero t.
func (r *Result) RequeueAt(t time.Time) {
	r.RequeueAfter(t.Sub(r.Now.API))
	r.RequeueAfter(t.Sub(r.Now.Node))
}

// RequeueAtMonotonic is RequeueAt for a monotonic time.
func (r *Result) RequeueAtMonotonic(t time.Time) { r.RequeueAfter(t.Sub(r.Monotonic)) }

// HasReached reports whether deadline, a monotonic time, has been reached. Otherwise it requests a requeue for it.
func (r *Result) HasReached(deadline time.Time) bool {
	r.RequeueAtMonotonic(deadline)
	return !r.Monotonic.Before(deadline)
}

// HasTimedOut is HasReached for start plus timeout. A zero start never times out.
func (r *Result) HasTimedOut(start time.Time, timeout time.Duration) bool {
	return !start.IsZero() && r.HasReached(start.Add(timeout))
}

// RequeueTime returns the earliest requested monotonic time, or zero if there is none.
func (r *Result) RequeueTime() time.Time { return r.requeueTime }
