package kube

import (
	"fmt"

	"github.com/hookcert/hookcert/internal/reconcile"
)

const (
	// maxStaleWrites is the number of consecutive stale writes that are not reported as a failure.
	maxStaleWrites = 3
	// stalledFailureCount is the number of consecutive transient failures from which writes count as stalled.
	stalledFailureCount = 3
	// stalledStaleWriteCount is the same for stale writes. Replicas that start together can have several in a row.
	stalledStaleWriteCount = 8
)

// reportWrites reports a write that fails or has timed out, and a conflicting field manager.
func (r *Resource[T]) reportWrites(result *reconcile.Result) {
	w := &r.writes
	// A write that only waits for the rate limit is reported as a conflict below.
	timedOut := r.hasWriteTimedOut(result) && !w.conflicts.isRateLimited(result)
	switch {
	case r.WriteErr() != nil, timedOut && w.retrier.Err() != nil:
		problem := reconcile.NewErrorProblem(r.Ref, w.retrier.Err(), w.retrier.FailureCount())
		if timedOut {
			problem.Debounce = reconcile.DebounceNone
		}
		result.AddProblem(problem)
	case timedOut:
		result.AddProblem(reconcile.Problem{
			Reason: reconcile.APIError,
			Object: r.Ref.String(),
			Message: fmt.Sprintf("patch: no response from the API server within %s; "+
				"check the API server, its admission webhooks and any proxy in front of it",
				r.client.Timing.ProblemDelay()),
			Debounce: reconcile.DebounceNone,
		})
	}
	w.conflicts.report(r.Ref, result)
}

func (r *Resource[T]) hasWriteTimedOut(result *reconcile.Result) bool {
	return result.HasTimedOut(r.writes.pendingSince, r.client.Timing.ProblemDelay())
}

// WriteErr returns the error of the last write while a write is still required. It ignores
// stale writes, unless there were more than maxStaleWrites in a row.
func (r *Resource[T]) WriteErr() error {
	err := r.writes.retrier.Err()
	if isStaleWrite(err) && r.FailureCount() <= maxStaleWrites {
		return nil
	}
	return err
}

// FailureCount returns the number of consecutive failed writes.
func (r *Resource[T]) FailureCount() int { return r.writes.retrier.FailureCount() }

// IsStalled reports whether a required write is unlikely to succeed soon.
func (r *Resource[T]) IsStalled(result *reconcile.Result) bool {
	switch err := r.WriteErr(); {
	case r.writes.conflicts.isRateLimited(result), r.hasWriteTimedOut(result):
		return true
	case err == nil:
		return false
	case isStaleWrite(err):
		return r.FailureCount() >= stalledStaleWriteCount
	default:
		return r.FailureCount() >= stalledFailureCount || reconcile.AsError(err).Reason != reconcile.APIError
	}
}

// IsWriting reports whether a write is in flight or waits for a Retry-After delay.
func (r *Resource[T]) IsWriting(result *reconcile.Result) bool {
	return r.writes.retrier.InFlight() || r.writes.retrier.IsThrottled(result)
}

// IsReverted reports whether the object had reached goal and has changed since.
func (r *Resource[T]) IsReverted(goal string) bool {
	return r.writes.conflicts.isReverted(goal, r.cache.generation)
}

// HasReachedGoal reports whether the object has been in sync, or has been written, since the process started.
func (r *Resource[T]) HasReachedGoal() bool { return r.writes.conflicts.reached != nil }

// HasWritten reports whether a write has succeeded, which proves the permission to write.
func (r *Resource[T]) HasWritten() bool { return r.writes.hasSucceeded }

// CanDiscard reports whether a new Resource could replace r without losing a write or resetting the rate limit.
func (r *Resource[T]) CanDiscard(result *reconcile.Result) bool {
	return !r.writes.retrier.InFlight() && result.HasReached(r.writes.conflicts.timeOfTokens(repairBurst, result))
}
