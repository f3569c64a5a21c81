package reconcile

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/resource"
)

const (
	initialBackoff = 50 * time.Millisecond
	// maxRetryAfter limits the delay that a Retry-After header can impose.
	maxRetryAfter = 5 * time.Minute
)

// Task is a blocking operation. It must not access the loop's state. It may return a callback,
// which the loop runs whether or not err is nil.
type Task func(ctx context.Context) (callback func(), err error)

// Retrier runs one Task at a time, with exponential backoff after a failure.
type Retrier struct {
	loop       Loop
	maxBackoff time.Duration

	// cancel ends the task in flight. It is nil if there is none.
	cancel func()
	// epoch is incremented by Stop, so that the callbacks of a stopped task can be dropped.
	epoch        int
	err          error
	failureCount int
	// startTime and retryTime are monotonic.
	startTime time.Time
	retryTime time.Time
}

// NewRetrier returns a Retrier whose backoff is at most maxBackoff, plus any Retry-After delay.
func NewRetrier(loop Loop, maxBackoff time.Duration) *Retrier {
	return &Retrier{loop: loop, maxBackoff: maxBackoff}
}

// CanStart reports whether no task is in flight and the backoff has elapsed. During the backoff it requests a requeue.
func (r *Retrier) CanStart(result *Result) bool {
	return !r.InFlight() && result.HasReached(r.retryTime)
}

// Start runs task. A success resets the backoff.
func (r *Retrier) Start(task Task) {
	enqueue := r.NewEnqueuer()
	r.startTime = r.loop.Monotonic()
	r.cancel = r.loop.StartTask(func(ctx context.Context) {
		callback, err := task(ctx)
		enqueue(func() {
			r.cancel = nil
			if callback != nil {
				callback()
			}
			r.recordOutcome(err)
		})
	})
}

// NewEnqueuer returns Loop.Enqueue for the next task. Its callbacks are dropped once that task is stopped.
func (r *Retrier) NewEnqueuer() func(callback func()) {
	epoch := r.epoch
	return func(callback func()) {
		r.loop.Enqueue(func() {
			if r.epoch == epoch {
				callback()
			}
		})
	}
}

func (r *Retrier) recordOutcome(err error) {
	if err == nil {
		r.Reset()
		return
	}
	backoff := min(initialBackoff<<min(r.failureCount, 16), r.maxBackoff)
	r.err = err
	r.failureCount++
	r.retryTime = r.loop.Monotonic().Add(parseRetryAfter(err) + r.loop.Jitter(backoff))
}

func parseRetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

// Reset clears the last error and the backoff.
func (r *Retrier) Reset() {
	r.err = nil
	r.failureCount = 0
	r.retryTime = time.Time{}
}

// Stop cancels the task in flight, if any, and calls Reset.
func (r *Retrier) Stop() {
	if r.InFlight() {
		r.cancel()
		r.cancel = nil
		r.epoch++
	}
	r.Reset()
}

// InFlight reports whether a task is running.
func (r *Retrier) InFlight() bool { return r.cancel != nil }

// IsThrottled reports whether the delay from a Retry-After header is still in effect.
func (r *Retrier) IsThrottled(result *Result) bool {
	return r.err != nil && parseRetryAfter(r.err) > 0 && !result.HasReached(r.retryTime)
}

// StartTime returns the monotonic time at which the last task started, or zero.
func (r *Retrier) StartTime() time.Time { return r.startTime }

// Err returns the last error since Reset.
func (r *Retrier) Err() error { return r.err }

// FailureCount returns the number of failures since Reset.
func (r *Retrier) FailureCount() int { return r.failureCount }

// ReportError adds the last error since Reset, if any, to result as a problem of ref.
func (r *Retrier) ReportError(ref resource.Ref, result *Result) {
	if r.err != nil {
		result.AddProblem(NewErrorProblem(ref, r.err, r.failureCount))
	}
}

// ReportPending is ReportError for a task that readiness waits for. message describes the task.
func (r *Retrier) ReportPending(ref resource.Ref, message string, result *Result) {
	cause := NewStartingCause(ref.String(), message)
	if r.err != nil {
		cause = NewErrorProblem(ref, r.err, r.failureCount)
		result.AddProblem(cause)
	}
	result.AddBlocker(NotSynced, cause)
}
