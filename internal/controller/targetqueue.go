package controller

import (
	"reflect"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/registration"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/trust"
)

const (
	// maxWritesPerKind limits the writes to one kind of target that are in flight or throttled by the API
	// server. The limit is per kind, so that a webhook configuration never waits behind CRDs.
	maxWritesPerKind = 16
	// clockJumpTolerance is how far a wall clock may move against the monotonic clock before the targets' requeue times
	// are recomputed.
	clockJumpTolerance = 10 * time.Millisecond
)

// targetInput is everything outside a target that its reconciliation depends on.
// With the zero value only the watches run.
type targetInput struct {
	desired trust.DesiredBundle
	// revokedNow is the part of desired.Revoked that has taken effect.
	revokedNow pki.KeyTimes
	secret     source.ManagedSecret
	// serving is nil until there is a serving certificate. next is nil unless another candidate is preferred.
	serving *pki.KeyPair
	next    *pki.KeyPair
	access  accessRequirement
	// registration is nil while the registrars must not run.
	registration *registration.Input

	underOLM   bool
	isReady    bool
	isDraining bool
	// isReferenced indicates that some target references this server. Reconcile sets it.
	isReferenced bool
}

// Reconcile reconciles the targets that are due. Their events go to result, and their problems and blockers wait for
// report.
func (s *targetSet) Reconcile(in targetInput, result *reconcile.Result) {
	in.isReferenced = s.index.referenceCount > 0
	s.needsResync = s.needsResync || !reflect.DeepEqual(in, s.input) || s.hasClockJumped(result)
	s.input = in
	for _, kind := range s.kinds {
		if kind.watch != nil {
			s.reconcileKindWatch(kind, result)
		}
	}
	if s.needsResync {
		s.needsResync = false
		s.lastResync = result.NewChild()
		for _, t := range s.items {
			s.enqueue(t)
		}
	}

	var due []*targetState
	for s.queue.Len() > 0 && !s.queue.NextTime().After(result.Monotonic) {
		due = append(due, s.queue.Pop())
	}
	// No new write starts in the first pass, so that the free slots go to the first targets in kindState.waiting.
	planner := trust.NewPlanner(in.desired, s.verifier, s.client.Timing, result.Now)
	for _, t := range due {
		s.reconcileTarget(t, planner, t.holdsWriteSlot && t.object.IsWriting(result), result)
	}
	for _, kind := range s.kinds {
		for kind.writeCount < maxWritesPerKind && kind.waiting.Len() > 0 {
			s.reconcileTarget(kind.waiting.Pop(), planner, true, result)
		}
	}

	result.RequeueAtMonotonic(s.queue.NextTime())
	if s.index.isStale && len(due) > 0 {
		result.Requeue() // A past bundle has expired, which can allow another serving certificate.
	}
}

// hasClockJumped reports whether a wall clock has moved against the monotonic clock since the last resync.
func (s *targetSet) hasClockJumped(result *reconcile.Result) bool {
	last := s.lastResync
	if last == nil {
		return true
	}
	elapsed := result.Monotonic.Sub(last.Monotonic)
	return (result.Now.API.Sub(last.Now.API)-elapsed).Abs() > clockJumpTolerance ||
		(result.Now.Node.Sub(last.Now.Node)-elapsed).Abs() > clockJumpTolerance
}

func (s *targetSet) reconcileKindWatch(kind *kindState, parent *reconcile.Result) {
	result := parent.NewChild()
	s.reconcileWatch(kind.watch, result)
	state := watchState{
		hasSynced:  kind.watch.HasSynced(),
		isDown:     kind.watch.Err() != nil,
		isOptional: isWatchOptional(kind.watch, s.input.access, result),
	}
	s.needsResync = s.needsResync || state != kind.watchState
	kind.watchState = state
	kind.result = result
	parent.RequeueAtMonotonic(result.RequeueTime())
}

// reconcileTarget reconciles t and caches the result. A caBundle write can start only if mayWrite is set.
func (s *targetSet) reconcileTarget(t *targetState, planner *trust.Planner, mayWrite bool, parent *reconcile.Result) {
	result := parent.NewChild()
	result.RequeueAtMonotonic(t.history.Expire(result.Monotonic))
	s.index.update(t)
	s.requeueAtValidityChanges(t, result)
	if t.kind.watch == nil {
		s.reconcileWatch(t.object.Watch(), result)
	}
	t.object.Refresh(result)
	if t.registrar != nil && s.input.registration != nil {
		t.registrar.Reconcile(*s.input.registration, result)
	}

	// Whoever supplies a key pair with no root may also choose the names of the targets, as OLM does.
	isExpected := t.isNamed && s.input.access != accessOptional
	isListed := t.object.HasSynced() && (isExpected || t.object.Object().CallsServer())
	injected := result.NewChild()
	s.injectBundle(t, planner, mayWrite, injected)
	t.status = nil
	if isListed {
		result.Merge(injected)
		t.status = s.evaluateTarget(t, result)
	} else {
		result.RequeueAtMonotonic(injected.RequeueTime())
	}
	s.explainBlockers(t, result)

	t.result = result
	parent.Events = append(parent.Events, result.Events...)
	switch {
	case !t.isNamed && !t.object.Object().CallsServer() && t.history.IsSettled() && t.object.CanDiscard(result):
		s.remove(t)
	case result.RequeueTime().IsZero():
		s.queue.Remove(t)
	default:
		s.queue.Set(t, result.RequeueTime())
	}
}
