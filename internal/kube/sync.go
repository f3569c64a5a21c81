package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/target"
)

// Outcome is what one call of Sync did.
type Outcome int

// The outcomes of Sync.
const (
	// NoWrite indicates that no write is required, or that one is in flight, in backoff or rate-limited.
	NoWrite Outcome = iota
	// WriteStarted indicates that a write has started.
	WriteStarted
	// WriteDeferred indicates that only Desired.Defer prevented a write.
	WriteDeferred
)

// writeState is the state of the writes to one resource.
type writeState struct {
	retrier   *reconcile.Retrier
	conflicts conflictDetector
	// pendingSince is the monotonic time since which a write has been required, or zero.
	pendingSince time.Time
	// plannedGeneration is the cache's generation when the last write started.
	plannedGeneration int
	// reloadTime is the earliest monotonic time for the reload write, or zero if none is required.
	reloadTime time.Time
	// onSuccess is the Patch.OnSuccess that the next Refresh runs.
	onSuccess    func(*reconcile.Result)
	hasSucceeded bool
}

func newWriteState(client Client) writeState {
	return writeState{retrier: client.NewRetrier(), conflicts: newConflictDetector()}
}

func (w *writeState) skip() {
	w.pendingSince = time.Time{}
	w.retrier.Reset()
}

func (w *writeState) runOnSuccess(result *reconcile.Result) {
	if w.onSuccess != nil {
		w.onSuccess(result)
		w.onSuccess = nil
	}
}

// Sync applies desired, and adds the problems of the resource's writes to result. It runs one write
// at a time, backs off after a failure, and rate-limits the writes that follow a revert.
func (r *Resource[T]) Sync(desired Desired, result *reconcile.Result) Outcome {
	defer r.reportWrites(result)
	switch {
	case desired.Skip:
		r.writes.skip()
		return NoWrite
	case desired.Write != nil:
		return r.tryWrite(desired, result)
	}

	if !r.writes.retrier.InFlight() {
		r.writes.conflicts.recordGoal(desired.Goal, r.cache.generation)
	}
	if desired.Reload == nil {
		r.writes.reloadTime = time.Time{}
	}
	if reloadTime := r.writes.reloadTime; reloadTime.IsZero() ||
		!result.HasReached(reloadTime) || !result.HasReached(desired.Reload.NotBefore) {
		r.writes.pendingSince = time.Time{}
		if !r.writes.retrier.InFlight() {
			r.writes.retrier.Reset()
		}
		return NoWrite
	}
	return r.tryWrite(desired, result)
}

// tryWrite starts desired.Write, or desired.Reload if that is nil, unless the write must wait.
func (r *Resource[T]) tryWrite(desired Desired, result *reconcile.Result) Outcome {
	w := &r.writes
	isFirstAttempt := w.pendingSince.IsZero()
	if isFirstAttempt && desired.Defer {
		return WriteDeferred // The timeout measures the API server, so it does not start yet.
	}
	isReload := desired.Write == nil
	isRepair := !isReload && r.IsReverted(desired.Goal)
	if isRepair {
		w.conflicts.recordRevert(desired.Write.LastFieldManager,
			isFirstAttempt && desired.Write.FixesCalls, result.Monotonic)
	}
	if isFirstAttempt {
		w.pendingSince = result.Monotonic
	}
	r.cancelStaleWrite(result)
	if !w.retrier.CanStart(result) || isRepair && !w.conflicts.allowsRepair(result) {
		return NoWrite
	}
	if desired.Defer {
		return WriteDeferred
	}

	if isReload {
		r.startWrite(&Write{BuildPatch: desired.Reload.Patch.Build}, func() { w.reloadTime = time.Time{} })
	} else {
		r.startWrite(desired.Write, func() {
			w.conflicts.recordWrite(desired.Goal, isRepair, r.client.Loop.Monotonic())
		})
	}
	return WriteStarted
}

// cancelStaleWrite cancels a write that has been in flight for a settle period, if the object has changed
// since. That write has either succeeded or can no longer succeed, so its response must not delay the next one.
func (r *Resource[T]) cancelStaleWrite(result *reconcile.Result) {
	retrier := r.writes.retrier
	if retrier.InFlight() && r.cache.generation != r.writes.plannedGeneration &&
		result.HasTimedOut(retrier.StartTime(), r.client.Timing.Settle) {
		retrier.Stop()
	}
}

// startWrite runs write as a task. The loop calls recordSuccess if it succeeds.
func (r *Resource[T]) startWrite(write *Write, recordSuccess func()) {
	w := &r.writes
	generation := r.cache.generation
	// A second stale write in a row suggests that the watch is behind.
	rereadIfStale := isStaleWrite(w.retrier.Err())
	w.plannedGeneration = generation
	w.retrier.Start(func(ctx context.Context) (func(), error) {
		patch, err := r.prepareWrite(ctx, write)
		var written *T
		if err == nil {
			written, err = r.sendPatch(ctx, patch)
			// A request that timed out or lost its response may have been processed.
			mayBeStored := err == nil || reconcile.AsError(err).Reason == reconcile.APIError && !isStaleWrite(err)
			if write.RequiresReload && mayBeStored {
				// This is not in the callback, which is dropped if cancelStaleWrite has canceled the task.
				r.client.Loop.Enqueue(func() { w.reloadTime = r.client.Loop.Monotonic().Add(target.ReloadWriteDelay) })
			}
		}
		switch {
		case err == nil:
			return func() {
				w.pendingSince = time.Time{}
				w.hasSucceeded = true
				w.onSuccess = patch.OnSuccess
				recordSuccess()
				r.cache.observe(written, getResourceVersion(written))
			}, nil
		case rereadIfStale && isStaleWrite(err):
			// A list by name requires no permission beyond that of the watch.
			items, listErr := List(ctx, r.client.API, r.Ref, "", r.decode)
			if listErr != nil {
				return nil, listErr
			}
			return func() { r.cache.observeRead(cmp.Or(items...), generation) }, err
		}
		return nil, err
	})
}

func (r *Resource[T]) prepareWrite(ctx context.Context, write *Write) (Patch, error) {
	if write.Precondition != nil {
		if err := write.Precondition(ctx); err != nil {
			// The problem is reported for the object that is not written, and not for the one that was read.
			return Patch{}, newRequestError("patch", r.Ref, err)
		}
	}
	return write.BuildPatch(ctx)
}

func (r *Resource[T]) sendPatch(ctx context.Context, patch Patch) (*T, error) {
	body, err := json.Marshal(patch.Body)
	if err != nil {
		return nil, newRequestError("patch", r.Ref, err)
	}
	return send(ctx, r.client.API, Request{Verb: "patch", Ref: r.Ref, PatchType: patch.Type, Body: body}, r.decode)
}
