package status

import (
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/reconcile"
)

// relogInterval is the minimum interval between log lines for a problem whose message changes.
const relogInterval = time.Minute

// Reporter writes log lines, counters and Kubernetes Events. Snapshots repeat a problem
// for as long as it persists, and the Reporter logs only its start and its end.
type Reporter struct {
	Log     logr.Logger
	Metrics *Metrics
	// Events may be nil if every snapshot is read-only.
	Events *EventEmitter
	Clock  reconcile.Clock

	// last is the previous snapshot, and problems is what has been reported about its problems.
	last     *Snapshot
	problems map[problemKey]reportedProblem
}

// problemKey identifies a problem. Its message can change with every retry.
type problemKey struct {
	reason reconcile.Reason
	object string
}

type reportedProblem struct {
	attempts     int
	emittedEvent bool
	// loggedMessage is empty until the problem is logged. logTime is monotonic.
	loggedMessage string
	logTime       time.Time
}

// Report reports events, and the changes in snapshot. snapshot is nil if it was not rebuilt, but not in the first call.
func (r *Reporter) Report(events []reconcile.Event, snapshot *Snapshot) {
	previous := r.last
	if previous == nil {
		previous = &Snapshot{NotReady: &reconcile.Problem{}}
	}
	if snapshot != nil {
		r.last = snapshot
		r.logSource(previous.Source, snapshot.Source)
	}
	for _, event := range events {
		r.reportEvent(event)
	}
	if snapshot == nil {
		return
	}
	r.reportProblems(snapshot.Debounced)
	if snapshot.NotReady == nil && previous.NotReady != nil && snapshot.Serving != nil {
		r.Log.Info("Certificate is ready", "targets", len(snapshot.Targets))
	}
}

func (r *Reporter) logSource(previous, current ActiveSource) {
	switch previous.Name {
	case current.Name:
	case "":
		r.Log.Info("Starting certificate bootstrap", "source", current.Name, "reason", current.Reason)
	default:
		r.Log.Info("Source changed", "source", current.Name, "reason", current.Reason)
	}
}

func (r *Reporter) reportEvent(event reconcile.Event) {
	if counter, ok := r.Metrics.actions[event.Action]; ok {
		counter.Inc()
	}
	log := r.Log
	message := "Object written"
	eventType := ""
	switch event.Action {
	case reconcile.Published:
		log = log.V(1) // There can be a thousand targets.
	case reconcile.Applied:
	case reconcile.Repaired:
		eventType = corev1.EventTypeWarning // Calls may have failed before the repair.
	case reconcile.Enforced:
		eventType = corev1.EventTypeNormal
	case reconcile.Skipped:
		message = "Warning: a root cannot be used"
	case reconcile.Loaded, reconcile.Reloaded:
		message = "Serving certificate"
	case reconcile.Issued, reconcile.Renewed, reconcile.Rotated, reconcile.Revoked,
		reconcile.Restored, reconcile.HandedOver:
		message = "Certificate changed"
		eventType = corev1.EventTypeNormal
	}
	if eventType != "" {
		r.emitEvent(eventType, string(event.Action), event.Object+": "+event.Message)
	}
	log.Info(message, "action", event.Action, "object", event.Object, "detail", event.Message)
}

func (r *Reporter) reportProblems(debounced Debounced) {
	reported := make(map[problemKey]reportedProblem, len(r.problems))
	for i, problem := range slices.Concat(debounced.Problems, debounced.Pending) {
		key := problemKey{problem.Reason, problem.Object}
		if _, isDuplicate := reported[key]; !isDuplicate {
			reported[key] = r.reportProblem(problem, i < len(debounced.Problems), r.problems[key])
		}
	}
	for _, problem := range debounced.Persistent {
		key := problemKey{problem.Reason, problem.Object}
		if state := reported[key]; !state.emittedEvent {
			r.emitEvent(corev1.EventTypeWarning, string(problem.Reason), problem.String())
			state.emittedEvent = true
			reported[key] = state
		}
	}
	for key, state := range r.problems {
		if _, persists := reported[key]; !persists && state.loggedMessage != "" && key.reason.IsError() {
			r.Log.Info("Problem resolved", "reason", key.reason, "object", key.object)
		}
	}
	r.problems = reported
}

// reportProblem logs and counts what is new about problem since state, and returns the new state.
func (r *Reporter) reportProblem(problem reconcile.Problem, isOpen bool, state reportedProblem) reportedProblem {
	hasOpened := isOpen && state.loggedMessage == ""
	isNewAttempt := problem.Attempts > 0 && problem.Attempts != state.attempts
	if problem.Reason.IsError() && (isNewAttempt || hasOpened && problem.Attempts == 0) {
		r.Metrics.errors.WithLabelValues(string(problem.Reason)).Inc()
	}
	state.attempts = problem.Attempts
	// The message of a failed request differs between attempts. Any other new message is a new cause.
	hasNewCause := isOpen && problem.Attempts == 0 && problem.Message != state.loggedMessage &&
		r.Clock.Monotonic().Sub(state.logTime) >= relogInterval
	switch {
	case hasOpened, hasNewCause:
		r.logProblem(problem)
		state.loggedMessage = problem.Message
		state.logTime = r.Clock.Monotonic()
	case isNewAttempt:
		r.Log.V(1).Info("Request failed", "object", problem.Object, "detail", problem.Message)
	}
	return state
}

func (r *Reporter) emitEvent(eventType, reason, message string) {
	if !r.last.ReadOnly {
		r.Events.emit(eventType, reason, message)
	}
}

func (r *Reporter) logProblem(problem reconcile.Problem) {
	switch {
	case problem.Rule != "":
		r.Log.Error(errors.New(problem.Message), "Permission missing", "object", problem.Object, "rule", problem.Rule)
	case problem.Reason.IsError():
		r.Log.Error(errors.New(problem.Message), "Certificate problem",
			"reason", problem.Reason, "object", problem.Object)
	case problem.Reason == reconcile.BroadScope:
		r.Log.Info("Warning: a webhook covers more than is safe", "object", problem.Object, "detail", problem.Message)
	case problem.Reason == reconcile.Drifted:
		r.Log.Info("Warning: a registered object has been edited", "object", problem.Object, "detail", problem.Message)
	default:
		r.Log.Info("Waiting for the certificate source", "object", problem.Object, "detail", problem.Message)
	}
}
