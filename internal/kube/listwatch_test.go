package kube

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// fakeServer is an API server whose watches deliver no event after initialEvents.
type fakeServer struct {
	// latency precedes the response headers of every request.
	latency time.Duration
	// watchDuration, if set, is the time after which a proxy closes each watch.
	watchDuration time.Duration

	mu sync.Mutex
	// list is the body of every list response.
	list string
	// initialEvents is the body of the next watch.
	initialEvents string
	// requests has "list", "metadata" or "watch <resourceVersion>" for each request.
	requests []string
	// pendingCount counts the requests that await their response headers.
	pendingCount    int
	maxPendingCount int
	// watchDurations has the time for which each ended watch was open.
	watchDurations []time.Duration
}

func (s *fakeServer) runLocked(action func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	action()
}

// sleepUnlessCanceled reports whether d has elapsed before the end of ctx.
func sleepUnlessCanceled(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isWatch := r.FormValue("watch") == "true"
	request := "list"
	if isWatch {
		request = "watch " + r.FormValue("resourceVersion")
	} else if strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadataList") {
		request = "metadata"
	}
	var body string
	s.runLocked(func() {
		s.requests = append(s.requests, request)
		s.pendingCount++
		s.maxPendingCount = max(s.maxPendingCount, s.pendingCount)
		body = s.list
		if isWatch {
			body = s.initialEvents
			s.initialEvents = ""
		}
	})
	hasElapsed := sleepUnlessCanceled(r.Context(), s.latency)
	s.runLocked(func() { s.pendingCount-- })
	if !hasElapsed {
		return
	}
	sendBody(body)(w)
	if !isWatch {
		return
	}
	w.(http.Flusher).Flush()
	start := time.Now()
	sleepUnlessCanceled(r.Context(), cmp.Or(s.watchDuration, watchTimeoutSeconds*time.Second))
	s.runLocked(func() { s.watchDurations = append(s.watchDurations, time.Since(start)) })
}

func (s *fakeServer) setList(list string) { s.runLocked(func() { s.list = list }) }

func (s *fakeServer) expectRequests(t *testing.T, expected ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.requests, expected) {
		t.Errorf("requests = %q, expected %q", s.requests, expected)
	}
}

// watchState is the state of a Resource and its Watch after a reconciliation.
type watchState struct {
	// resourceVersion is that of the cached object. It is empty if there is none.
	resourceVersion string
	isOpen          bool
	problems        []reconcile.Problem
}

// startResource watches a Secret on server until the test ends. It returns the getter of the latest state.
func startResource(t *testing.T, server *fakeServer) (getState func() watchState) {
	runner := reconcile.NewEventLoop(t.Context(), NewClock(time.Now, time.Now))
	client := Client{API: newInMemoryAPI(t, server), Loop: runner, Timing: config.Timing{Settle: config.DefaultSettle}}
	secret := NewResource(client, secretRef, Decode[corev1.Secret])
	var state atomic.Pointer[watchState]
	var running sync.WaitGroup
	running.Go(func() {
		runner.Run(func(result *reconcile.Result) {
			secret.Refresh(result)
			state.Store(&watchState{zeroIfNil(secret.Object()).ResourceVersion, secret.Watch().isOpen, result.Problems})
		})
	})
	t.Cleanup(running.Wait)
	synctest.Wait()
	return func() watchState { return *state.Load() }
}

func TestListAndWatch_VerifiesIdleWatch(t *testing.T) {
	existing := formatList(5, formatSecret(5))
	updated := formatList(9, formatSecret(6))
	for name, test := range map[string]struct {
		initialList   string
		initialEvents string
		// laterList is the server's state after the watch has opened.
		laterList string
		// expectedRequests follow the metadata-only list.
		expectedRequests []string
		expectedVersion  string
	}{
		"NoChange":           {existing, "", existing, []string{"watch 5"}, "5"},
		"OtherObjectChanged": {existing, "", formatList(9, formatSecret(5)), []string{"watch 9"}, "5"},
		"DeliveredCreation": {
			formatList(5), formatEvent("ADDED", formatSecret(6)), updated, []string{"watch 9"}, "6"},
		"DeliveredUpdate": {
			existing, formatEvent("MODIFIED", formatSecret(6)), updated, []string{"watch 9"}, "6"},
		"DeliveredDeletion": {
			existing, formatEvent("DELETED", formatSecret(6)), formatList(9), []string{"watch 9"}, ""},
		"MissedUpdate":   {existing, "", updated, []string{"list", "watch 9"}, "6"},
		"MissedCreation": {formatList(5), "", updated, []string{"list", "watch 9"}, "6"},
		"MissedDeletion": {existing, "", formatList(9), []string{"list", "watch 9"}, ""},
		"EtcdRestored":   {existing, "", formatList(3, formatSecret(2)), []string{"list", "watch 3"}, "2"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &fakeServer{list: test.initialList, initialEvents: test.initialEvents}
				getState := startResource(t, server)
				server.setList(test.laterList)
				synctest.Sleep(watchIdleTimeout - time.Second)
				server.expectRequests(t, "list", "watch 5")
				synctest.Sleep(2 * time.Second)
				server.expectRequests(t, append([]string{"list", "watch 5", "metadata"}, test.expectedRequests...)...)
				if state := getState(); state.resourceVersion != test.expectedVersion || len(state.problems) > 0 {
					t.Errorf("state = %+v, expected resourceVersion %q and no problems", state, test.expectedVersion)
				}
			})
		})
	}
}

// A proxy that drops events can also close each watch before watchIdleTimeout.
func TestListAndWatch_IdleTimeoutSpansWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{list: formatList(5, formatSecret(5)), watchDuration: 30 * time.Second}
		getState := startResource(t, server)
		server.setList(formatList(6, formatSecret(6)))
		synctest.Sleep(watchIdleTimeout + time.Second)
		server.expectRequests(t, "list", "watch 5", "watch 5", "watch 5", "metadata", "list", "watch 6")
		if actual := getState().resourceVersion; actual != "6" {
			t.Errorf("cached resourceVersion = %q, expected 6", actual)
		}
	})
}

// The second consecutive watch that misses an update is reported, until an idle watch is verified.
func TestWatch_ReportsMissedEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{list: formatList(5, formatSecret(5))}
		getState := startResource(t, server)
		for i, period := range []struct{ resourceVersion, expectedProblemCount int }{{6, 0}, {7, 1}, {7, 0}} {
			server.setList(formatList(period.resourceVersion, formatSecret(period.resourceVersion)))
			synctest.Sleep(watchIdleTimeout + time.Second)
			if problems := getState().problems; len(problems) != period.expectedProblemCount {
				t.Errorf("after idle period %d, problems = %v, expected %d", i, problems, period.expectedProblemCount)
			}
		}
	})
}

// With the race detector, this test also fails if Stop writes a field that the watch's task reads.
func TestResource_StopEndsWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{list: formatList(5, formatSecret(5))}
		runner := reconcile.NewEventLoop(t.Context(), NewClock(time.Now, time.Now))
		secret := NewResource(Client{API: newInMemoryAPI(t, server), Loop: runner}, secretRef, Decode[corev1.Secret])
		secret.Refresh(reconcile.NewResult(runner))
		synctest.Wait()
		secret.Stop(reconcile.NewResult(runner))
		synctest.Sleep(time.Hour)
		server.expectRequests(t, "list", "watch 5")
		server.runLocked(func() {
			if !slices.Equal(server.watchDurations, []time.Duration{0}) {
				t.Errorf("watch durations = %v, expected one watch that ends at Stop", server.watchDurations)
			}
		})
	})
}
