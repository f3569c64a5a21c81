package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

func TestRESTAPI_SlowServer(t *testing.T) {
	for latency, expectedRequests := range map[time.Duration][]string{
		11 * time.Second: {"list", "watch 5"},
		// The first list times out, which extends the timeout of the next.
		25 * time.Second: {"list", "list", "watch 5"},
	} {
		t.Run(latency.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &fakeServer{
					latency:       latency,
					list:          formatList(5, formatSecret(5)),
					initialEvents: formatEvent("MODIFIED", formatSecret(6)),
				}
				getState := startResource(t, server)
				synctest.Sleep(readTimeout + 2*latency + time.Second)
				server.expectRequests(t, expectedRequests...)
				if state := getState(); !state.isOpen || state.resourceVersion != "6" || len(state.problems) > 0 {
					t.Errorf("state = %+v, expected an open watch, resourceVersion 6 and no problems", state)
				}
			})
		})
	}
}

func TestRESTAPI_TimeoutClosesConnections(t *testing.T) {
	unresponsiveRef := resource.Secrets.Named("ns", "unresponsive")
	read := Request{Verb: "get", Ref: unresponsiveRef}
	write := Request{Verb: "patch", Ref: unresponsiveRef, PatchType: types.MergePatchType, Body: []byte("{}")}
	for name, test := range map[string]struct {
		request         Request
		hasOtherSuccess bool
		expectedTimeout time.Duration
		expectsClose    bool
	}{
		"Read":                 {read, false, readTimeout, true},
		"ReadWithOtherSuccess": {read, true, readTimeout, false},
		"Write":                {write, false, writeTimeout, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &fakeServer{list: formatList(5)}
				mux := http.NewServeMux()
				mux.Handle("/", server)
				const path = "/api/v1/namespaces/ns/secrets/unresponsive"
				mux.HandleFunc(path, func(_ http.ResponseWriter, r *http.Request) {
					// The server detects a closed connection only after the body has been read.
					_, _ = io.Copy(io.Discard, r.Body)
					<-r.Context().Done()
				})
				api := newInMemoryAPI(t, mux)
				// This watch has its own connection, and ends if that is closed.
				startListAndWatch(t, api, secretRef, func(WatchEvent) {})
				synctest.Wait()

				if test.hasOtherSuccess {
					time.AfterFunc(time.Second, func() {
						if _, err := api.Send(t.Context(), Request{Verb: "get", Ref: secretRef}); err != nil {
							t.Error(err)
						}
					})
				}
				start := time.Now()
				_, err := api.Send(t.Context(), test.request)
				if elapsed := time.Since(start); !errors.Is(err, ErrRequestTimeout) || elapsed != test.expectedTimeout {
					t.Errorf("Send() = %v after %s, expected ErrRequestTimeout after %s",
						err, elapsed, test.expectedTimeout)
				}
				synctest.Wait()
				server.runLocked(func() {
					if isClosed := len(server.watchDurations) > 0; isClosed != test.expectsClose {
						t.Errorf("the watch's connection is closed: %t, expected %t", isClosed, test.expectsClose)
					}
				})
			})
		})
	}
}

// startListAndWatch runs ListAndWatch for ref, which must not return before the test ends.
func startListAndWatch(t *testing.T, api *RESTAPI, ref resource.Ref, notify func(WatchEvent)) {
	ctx, cancel := context.WithCancel(t.Context())
	decode := func(raw []byte) (Object, error) { return Decode[corev1.Secret](raw) }
	var running sync.WaitGroup
	running.Go(func() {
		err := api.ListAndWatch(ctx, ListWatchOptions{Ref: ref, Decode: decode, Notify: notify})
		if ctx.Err() == nil {
			t.Errorf("ListAndWatch(%s) = %v", ref, err)
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func TestRESTAPI_LimitsConcurrentReads(t *testing.T) {
	const watchCount = 4 * maxConcurrentReads
	for name, resourceTypes := range map[string][]resource.Type{
		"OneType":  {target.CRD},
		"TwoTypes": {target.CRD, target.Validating},
	} {
		expected := len(resourceTypes) * maxConcurrentReads
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &fakeServer{latency: time.Second, list: formatList(5)}
				api := newInMemoryAPI(t, server)
				var openCount atomic.Int64
				for i := range watchCount {
					resourceType := resourceTypes[i%len(resourceTypes)]
					startListAndWatch(t, api, resourceType.Named("", strconv.Itoa(i)), func(event WatchEvent) {
						if event.Type == Opened {
							openCount.Add(1)
						}
					})
				}
				synctest.Sleep(10 * time.Second)
				// An open watch does not count toward the limit.
				if actual := openCount.Load(); actual != watchCount {
					t.Errorf("%d watches are open, expected %d", actual, watchCount)
				}
				server.runLocked(func() {
					if server.maxPendingCount != expected {
						t.Errorf("maximum concurrent requests = %d, expected %d", server.maxPendingCount, expected)
					}
				})
			})
		})
	}
}

// The wait for a read slot is not idle time. Otherwise, once that wait exceeds watchIdleTimeout,
// each watch ends as it opens, and the requests that replace it keep the wait from shortening.
func TestRESTAPI_QueuedWatchesStayOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &fakeServer{latency: 11 * time.Second, list: formatList(5)}
		api := newInMemoryAPI(t, server)
		for i := range 7 * maxConcurrentReads {
			startListAndWatch(t, api, target.CRD.Named("", strconv.Itoa(i)), func(WatchEvent) {})
		}
		synctest.Sleep(10 * time.Minute)
		server.runLocked(func() {
			if durations := server.watchDurations; len(durations) > 0 && slices.Min(durations) < watchIdleTimeout/2 {
				t.Errorf("%d watches ended after %s to %s, expected each to stay open for about %s",
					len(durations), slices.Min(durations), slices.Max(durations), watchIdleTimeout)
			}
		})
	})
}
