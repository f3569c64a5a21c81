package status

import (
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// InstallDelay is how long Helm or Argo CD may take to create an object after the operator has started.
const InstallDelay = time.Minute

// transientReasons are the errors that a healthy replica also sees briefly.
var transientReasons = []reconcile.Reason{
	reconcile.APIError, reconcile.Refused, reconcile.Untrusted, reconcile.HeldBack,
	reconcile.NotCalled, reconcile.ClockSkew, reconcile.OwnerMissing,
}

// Debounced is the problems of one reconciliation, classified by how long they have persisted.
type Debounced struct {
	// Problems are open, so they appear in Status, the metrics and the log. An error opens after its
	// delay, and an informational problem immediately.
	Problems []reconcile.Problem
	// Pending are the errors whose delay has not elapsed.
	Pending []reconcile.Problem
	// Persistent are the Problems whose delay has elapsed. Each gets a Warning Event.
	Persistent []reconcile.Problem
}

// Debouncer keeps a healthy replica from reporting the errors that it sees briefly. The zero value is ready for use.
type Debouncer struct {
	states map[debounceKey]debounceState
}

// debounceKey omits the reason and the message: an object whose error changes has been failing throughout.
type debounceKey struct {
	object        string
	isError       bool
	awaitsInstall bool
}

type debounceState struct {
	// since is monotonic.
	since time.Time
	// persistent is the object's latest problem, if its delay has elapsed.
	persistent *reconcile.Problem
}

// Reconcile classifies the problems in result, which must be complete.
func (d *Debouncer) Reconcile(timing config.Timing, result *reconcile.Result) (debounced Debounced) {
	previous := d.states
	d.states = make(map[debounceKey]debounceState, len(result.Problems))
	loadState := func(key debounceKey) debounceState {
		if state, ok := previous[key]; ok {
			return state
		}
		return debounceState{since: result.Monotonic}
	}

	for i, problem := range result.Problems {
		key := debounceKey{problem.Object, problem.Reason.IsError(), problem.Debounce == reconcile.DebounceInstall}
		state := debounceState{since: loadState(key).since}
		if result.HasReached(state.since.Add(computeDelay(problem, timing))) {
			state.persistent = &result.Problems[i]
			debounced.Persistent = append(debounced.Persistent, problem)
		}
		d.states[key] = state
		if state.persistent != nil || !key.isError {
			debounced.Problems = append(debounced.Problems, problem)
		} else {
			debounced.Pending = append(debounced.Pending, problem)
		}
	}

	// Until calls through a target are known to succeed, its open error stays open and its pending one retains its age.
	for _, blocker := range result.Blockers {
		key := debounceKey{object: blocker.Cause.Object, isError: true}
		if _, hasError := d.states[key]; blocker.Kind != reconcile.TrustUnknown || hasError {
			continue
		}
		state := loadState(key)
		d.states[key] = state
		if state.persistent != nil {
			debounced.Problems = append(debounced.Problems, *state.persistent)
			debounced.Persistent = append(debounced.Persistent, *state.persistent)
		}
	}
	return debounced
}

func computeDelay(problem reconcile.Problem, timing config.Timing) time.Duration {
	switch {
	case problem.Debounce == reconcile.DebounceNone:
		return 0
	case problem.Debounce == reconcile.DebounceInstall:
		return InstallDelay
	case !problem.Reason.IsError() || slices.Contains(transientReasons, problem.Reason):
		return timing.ProblemDelay()
	}
	return 0
}
