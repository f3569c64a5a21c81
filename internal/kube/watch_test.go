package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// newInMemoryAPI returns a RESTAPI whose connections reach handler through an in-memory network.
func newInMemoryAPI(t *testing.T, handler http.Handler) *RESTAPI {
	t.Helper()
	server := httptest.NewTestServer(t, handler)
	transport := server.Client().Transport.(*http.Transport)
	api, err := NewRESTAPI(&rest.Config{
		Host:  server.URL,
		Dial:  transport.DialContext,
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
	}, NewClock(time.Now, time.Now))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(api.Close)
	return api
}

// response is a scripted server's response to one request.
type response func(w http.ResponseWriter)

func formatEvent(eventType, object string) string {
	return fmt.Sprintf(`{"type":%q,"object":%s}`, eventType, object)
}

func sendBody(body string) response {
	return func(w http.ResponseWriter) { _, _ = fmt.Fprint(w, body) }
}

func sendList(resourceVersion int) response {
	return sendBody(formatList(resourceVersion, formatSecret(resourceVersion)))
}

func sendStatus(code int) response { return func(w http.ResponseWriter) { w.WriteHeader(code) } }

// sendStream sends body, and ends the watch after more than minWatchDuration.
func sendStream(body string) response {
	return func(w http.ResponseWriter) {
		sendBody(body)(w)
		w.(http.Flusher).Flush()
		time.Sleep(minWatchDuration + 100*time.Millisecond)
	}
}

// sendDelayedStream sends body after the watch has been open for more than minWatchDuration.
func sendDelayedStream(body string) response {
	return func(w http.ResponseWriter) {
		sendStream("")(w)
		sendBody(body)(w)
	}
}

// watchTrace is the outcome of runScriptedWatch.
type watchTrace struct {
	// requests has the verb and the resourceVersion of each request.
	requests []string
	// updates has the handler's events, and the changes of the watch's state.
	updates []string
	// problems are those of the final state.
	problems []reconcile.Problem
}

// runScriptedWatch watches a Secret on a server that sends responses in order, until it receives one more request.
func runScriptedWatch(t *testing.T, responses ...response) (trace watchTrace) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		runner := reconcile.NewEventLoop(ctx, NewClock(time.Now, time.Now))
		var mu sync.Mutex
		api := newInMemoryAPI(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			verb := "list"
			if r.FormValue("watch") == "true" {
				verb = "watch"
			}
			mu.Lock()
			index := len(trace.requests)
			trace.requests = append(trace.requests, strings.TrimSpace(verb+" "+r.FormValue("resourceVersion")))
			mu.Unlock()
			if index < len(responses) {
				responses[index](w)
				return
			}
			runner.Enqueue(cancel)
			<-r.Context().Done()
		}))

		var watch *Watch
		var wasOpen bool
		var lastErr error
		recordState := func() {
			switch {
			case watch.Err() != nil && !errors.Is(watch.Err(), lastErr):
				trace.updates = append(trace.updates, "failed")
			case watch.isOpen && !wasOpen:
				trace.updates = append(trace.updates, "opened")
			}
			wasOpen = watch.isOpen
			lastErr = watch.Err()
		}
		client := Client{
			API:    api,
			Loop:   reconcile.WithListener(runner, recordState),
			Timing: config.Timing{Settle: time.Second},
		}
		eventNames := map[EventType]string{Listed: "listed", Changed: "changed", Deleted: "deleted"}
		watch = NewWatch(client, secretRef, Decode[corev1.Secret], func(event WatchEvent) {
			trace.updates = append(trace.updates, eventNames[event.Type]+" "+event.ResourceVersion)
		})
		runner.Run(watch.Reconcile)
		result := reconcile.NewResult(runner)
		watch.report(result)
		trace.problems = result.Problems
	})
	return trace
}

// No change is missed, however a list or a watch ends.
func TestWatch_ResumesOrRelists(t *testing.T) {
	const expired = `{"kind":"Status","code":410,"reason":"Expired"}`
	modified := formatEvent("MODIFIED", formatSecret(2))
	for name, test := range map[string]struct {
		responses        []response
		expectedRequests string
		expectedUpdates  string
	}{
		"ServerTimeout": {
			[]response{sendList(1), sendStream(modified + formatEvent("DELETED", formatSecret(3)))},
			"list 0, watch 1, watch 3", "listed 1, opened, changed 2, deleted 3"},
		"Bookmark": {
			[]response{sendList(1), sendStream(formatEvent("BOOKMARK", formatSecret(9)))},
			"list 0, watch 1, watch 9", "listed 1, opened"},
		"ResourceVersionExpired": {
			[]response{sendList(1), sendDelayedStream(formatEvent("ERROR", expired)), sendList(7)},
			"list 0, watch 1, list, watch 7", "listed 1, opened, listed 7"},
		"TruncatedEvent": {
			[]response{sendList(1), sendBody(modified + `{"type":"MODI`)},
			"list 0, watch 1, watch 2", "listed 1, opened, changed 2"},
		"LargeEvent": {
			[]response{sendList(1), sendBody(formatEvent("MODIFIED", formatSecret(2)+strings.Repeat(" ", 3<<20)))},
			"list 0, watch 1, watch 2", "listed 1, opened, changed 2"},
		"WatchClosedImmediately": {
			[]response{sendList(1), sendBody("")},
			"list 0, watch 1, list", "listed 1, opened, failed"},
		"WatchNotJSON": {
			[]response{sendList(1), sendBody("<html>")},
			"list 0, watch 1, list", "listed 1, opened, failed"},
		"PaginatedList": {
			[]response{sendBody(`{"metadata":{"resourceVersion":"1","continue":"more"},"items":[]}`), sendList(1)},
			"list 0, list, watch 1", "listed 1"},
		"ListDenied": {
			[]response{sendStatus(http.StatusForbidden), sendList(1)},
			"list 0, list, watch 1", "failed, listed 1"},
		"WatchDenied": {
			[]response{sendList(1), sendStatus(http.StatusForbidden)},
			"list 0, watch 1, list", "listed 1, failed"},
		"TruncatedList": {
			[]response{sendBody(`{"metadata":{"resourceVersion":"1"},"items":[]`)},
			"list 0, list", "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			trace := runScriptedWatch(t, test.responses...)
			if actual := strings.Join(trace.requests, ", "); actual != test.expectedRequests {
				t.Errorf("requests = %q, expected %q", actual, test.expectedRequests)
			}
			if actual := strings.Join(trace.updates, ", "); actual != test.expectedUpdates {
				t.Errorf("updates = %q, expected %q", actual, test.expectedUpdates)
			}
		})
	}
}

// Repeated faults stay reported until a watch delivers an event.
func TestWatch_ReportsRepeatedFaults(t *testing.T) {
	closed := []response{sendList(1), sendBody("")}
	idle := []response{sendList(1), sendStream("")}
	healthy := []response{sendList(1), sendStream(formatEvent("BOOKMARK", formatSecret(2)))}
	for name, test := range map[string]struct {
		responses      []response
		expectsProblem bool
	}{
		"OneFault":              {slices.Concat(closed, idle), false},
		"TwoFaults":             {slices.Concat(closed, closed, idle), true},
		"TwoFaultsThenBookmark": {slices.Concat(closed, closed, healthy), false},
	} {
		t.Run(name, func(t *testing.T) {
			if problems := runScriptedWatch(t, test.responses...).problems; (len(problems) > 0) != test.expectsProblem {
				t.Errorf("problems = %v, expected a problem: %t", problems, test.expectsProblem)
			}
		})
	}
}
