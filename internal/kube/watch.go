package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// The errors with which API.ListAndWatch ends although no request was rejected.
var (
	// ErrRequestTimeout is a list or watch request with no response.
	ErrRequestTimeout = errors.New("request timed out with no response; " +
		"check the API server and any proxy or firewall in front of it")
	// ErrWatchClosed is a watch that ended within minWatchDuration and with no event.
	ErrWatchClosed = errors.New("watch was closed immediately; check any proxy in front of the API server")
	// ErrWatchIdle is an idle watch that may have missed an event. It is not a failure, and only requires a new list.
	ErrWatchIdle = fmt.Errorf("watch received no event or bookmark for %s", watchIdleTimeout)
)

var errWatchMissedEvents = fmt.Errorf("watch misses events, which are detected only by a list after %s; "+
	"check any proxy in front of the API server", watchIdleTimeout)

// minWatchDuration is how long a watch must stay open to count as successful.
const minWatchDuration = time.Second

// ListWatchOptions are the parameters of API.ListAndWatch.
type ListWatchOptions struct {
	Ref resource.Ref
	// AllowStale lets the API server answer the list from its watch cache.
	AllowStale bool
	Decode     func(raw []byte) (Object, error)
	Notify     func(WatchEvent)
}

// WatchEvent is the result of a list, or an event of a watch.
type WatchEvent struct {
	Type            EventType
	Objects         []Object
	ResourceVersion string
}

// EventType is the type of a WatchEvent.
type EventType int

// The types of WatchEvent.
const (
	// Listed contains all objects that exist at its resourceVersion.
	Listed EventType = iota
	// Opened indicates that the API server has accepted the watch.
	Opened
	// Changed contains one object that was created or updated.
	Changed
	// Deleted contains the last state of one object.
	Deleted
	// Bookmark indicates only that the watch is up to date.
	Bookmark
)

// Watch runs API.ListAndWatch with retries, and tracks its state.
type Watch struct {
	Ref resource.Ref

	client  Client
	retrier *reconcile.Retrier
	decode  func([]byte) (Object, error)
	handler func(WatchEvent)

	hasSynced bool
	isOpen    bool
	err       error
	// closedSince is the monotonic time at which the watch was first started or restarted. It is zero while it is open.
	closedSince time.Time
	// faultCount counts the watches that timed out, closed immediately or missed an event, since
	// one last delivered an event. lastFault is the error of the last of them.
	faultCount int
	lastFault  error
	// resourceVersion is that of the last list or change.
	resourceVersion string
	// wasIdle indicates that the last watch ended with ErrWatchIdle.
	wasIdle bool
}

// NewWatch returns a watch of the objects that ref covers. It makes no request until Reconcile.
// The loop calls handler with each Listed, Changed and Deleted event. *T must implement Object.
func NewWatch[T any](client Client, ref resource.Ref, decode Decoder[T], handler func(WatchEvent)) *Watch {
	decodeObject := func(raw []byte) (Object, error) {
		object, err := decode(raw)
		return any(object).(Object), err
	}
	return &Watch{Ref: ref, client: client, retrier: client.NewRetrier(), decode: decodeObject, handler: handler}
}

// Reconcile starts the watch, or restarts it after the backoff, and reports its state.
func (w *Watch) Reconcile(result *reconcile.Result) {
	if w.retrier.CanStart(result) {
		w.start(result.Monotonic)
	}
	w.report(result)
}

func (w *Watch) start(now time.Time) {
	if w.closedSince.IsZero() {
		w.closedSince = now
	}
	enqueue := w.retrier.NewEnqueuer()
	options := ListWatchOptions{
		Ref: w.Ref,
		// A stale list after the first one could be older than the cached state.
		AllowStale: w.retrier.StartTime().IsZero(),
		Decode:     w.decode,
		Notify:     func(event WatchEvent) { enqueue(func() { w.handleEvent(event) }) },
	}
	client := w.client // The task must not read w, which stop resets.
	w.retrier.Start(func(ctx context.Context) (func(), error) {
		err := client.API.ListAndWatch(ctx, options)
		wasLongLived := client.Loop.Monotonic().Sub(now) > minWatchDuration
		switch {
		case errors.Is(err, ErrWatchIdle):
			return func() { w.wasIdle = true }, nil
		case wasLongLived && (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)):
			return nil, nil // An expired resourceVersion is normal, and only requires a new list.
		}
		return func() { w.handleError(err, wasLongLived) }, err
	})
}

func (w *Watch) handleEvent(event WatchEvent) {
	switch event.Type {
	case Listed:
		if w.wasIdle {
			w.checkMissedEvents(event)
		}
		w.hasSynced = true
		w.wasIdle = false
		w.resourceVersion = event.ResourceVersion
		w.handler(event)
	case Opened:
		w.isOpen = true
		w.err = nil
		w.closedSince = time.Time{}
	case Changed, Deleted:
		w.faultCount = 0
		w.resourceVersion = event.ResourceVersion
		w.handler(event)
	case Bookmark:
		w.faultCount = 0
	}
}

// checkMissedEvents determines from the list after an idle watch whether that watch missed a change.
func (w *Watch) checkMissedEvents(list WatchEvent) {
	isNewer := func(object Object) bool { return !isNotNewer(object.GetResourceVersion(), w.resourceVersion) }
	if slices.ContainsFunc(list.Objects, isNewer) {
		w.faultCount++
		w.lastFault = errWatchMissedEvents
	} else {
		w.faultCount = 0
	}
}

func (w *Watch) handleError(err error, wasLongLived bool) {
	if w.isOpen && wasLongLived {
		w.retrier.Reset() // The backoff starts from its initial value.
	}
	if errors.Is(err, ErrRequestTimeout) || errors.Is(err, ErrWatchClosed) {
		w.faultCount++
		w.lastFault = err
	}
	w.isOpen = false
	w.wasIdle = false
	w.err = err
}

// stop ends the watch and resets its state, until the next Reconcile.
func (w *Watch) stop() {
	w.retrier.Stop()
	*w = Watch{Ref: w.Ref, client: w.client, retrier: w.retrier, decode: w.decode, handler: w.handler}
}

// HasSynced reports whether a list has succeeded.
func (w *Watch) HasSynced() bool { return w.hasSynced }

// Err returns why the watch is down, or nil.
func (w *Watch) Err() error { return w.err }

// HasTimedOut reports whether the watch has not been open for Timing.ProblemDelay.
func (w *Watch) HasTimedOut(result *reconcile.Result) bool {
	return result.HasTimedOut(w.closedSince, w.client.Timing.ProblemDelay())
}

// StartTime returns the monotonic time of the last attempt.
func (w *Watch) StartTime() time.Time { return w.retrier.StartTime() }

// report adds a problem if the watch is down or unreliable, and a blocker until it has first opened.
func (w *Watch) report(result *reconcile.Result) {
	var problem reconcile.Problem
	switch {
	case w.err != nil:
		problem = reconcile.NewErrorProblem(w.Ref, w.err, w.retrier.FailureCount())
	case w.HasTimedOut(result):
		problem = reconcile.Problem{
			Reason: reconcile.APIError,
			Object: w.Ref.String(),
			Message: fmt.Sprintf("list or watch: no response from the API server within %s; "+
				"check the API server and any proxy in front of it", w.client.Timing.ProblemDelay()),
			Debounce: reconcile.DebounceNone,
		}
	case !w.isOpen:
		result.AddBlocker(reconcile.NotSynced, reconcile.NewStartingCause(w.Ref.String(), "not read yet"))
		return
	case w.faultCount > 1:
		// The watch is open now, but will probably miss events again.
		problem = reconcile.NewErrorProblem(w.Ref, w.lastFault, 0)
	default:
		return
	}
	result.AddProblem(problem)
	// A Forbidden problem has its own kind of blocker, which does not apply to every replica.
	if !w.hasSynced && problem.Reason != reconcile.Forbidden {
		result.AddBlocker(reconcile.NotSynced, problem)
	}
}
