package reconcile_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
)

const ms = time.Millisecond

func TestEventLoop_RequeueDelay(t *testing.T) {
	for name, test := range map[string]struct {
		// first is the first reconciliation, and expected is the time until the second.
		first    func(reconcile.Loop, *reconcile.Result)
		expected time.Duration
	}{
		"NoRequeue": {func(reconcile.Loop, *reconcile.Result) {}, reconcile.ResyncPeriod},
		"AtMostResyncPeriod": {func(loop reconcile.Loop, result *reconcile.Result) {
			result.RequeueAt(loop.Now().API.Add(time.Hour))
		}, reconcile.ResyncPeriod},
		"EarliestTime": {func(loop reconcile.Loop, result *reconcile.Result) {
			result.RequeueAt(loop.Now().API.Add(5 * ms))
			result.RequeueAt(loop.Now().API.Add(9 * ms))
		}, 5 * ms},
		"PastOrZeroTime": {func(loop reconcile.Loop, result *reconcile.Result) {
			result.RequeueAt(loop.Now().API)
			result.RequeueAt(time.Time{})
		}, reconcile.ResyncPeriod},
		"TimeDuringReconciliation": {func(loop reconcile.Loop, result *reconcile.Result) {
			time.Sleep(5 * ms)
			result.RequeueAt(loop.Now().API.Add(-ms))
		}, 5 * ms},
		"MonotonicTime": {func(loop reconcile.Loop, result *reconcile.Result) {
			result.RequeueAtMonotonic(loop.Monotonic().Add(5 * ms))
		}, 5 * ms},
		"Immediate": {func(_ reconcile.Loop, result *reconcile.Result) { result.Requeue() }, 0},
		"TaskCallback": {func(loop reconcile.Loop, _ *reconcile.Result) {
			loop.StartTask(func(context.Context) {
				time.Sleep(7 * ms)
				loop.Enqueue(func() {})
			})
		}, 7 * ms},
		"BatchedCallbacks": {func(loop reconcile.Loop, _ *reconcile.Result) {
			loop.Enqueue(func() {})
			loop.Enqueue(func() {})
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				runner := reconcile.NewEventLoop(ctx, kube.NewClock(time.Now, time.Now))
				start := time.Now()
				var actual []time.Duration
				runner.Run(func(result *reconcile.Result) {
					actual = append(actual, time.Since(start))
					switch len(actual) {
					case 1:
						test.first(runner, result)
					case 3:
						cancel()
					}
				})
				expected := []time.Duration{0, test.expected, test.expected + reconcile.ResyncPeriod}
				if !slices.Equal(actual, expected) {
					t.Errorf("reconciled at %v, expected %v", actual, expected)
				}
			})
		})
	}
}

func TestEventLoop_CancelsAndAwaitsTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		runner := reconcile.NewEventLoop(ctx, kube.NewClock(time.Now, time.Now))
		hasReturned := false
		runner.StartTask(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			// The loop no longer receives callbacks, and these exceed its buffer.
			for range 1000 {
				runner.Enqueue(func() {})
			}
			hasReturned = true
		})
		runner.Run(func(*reconcile.Result) { cancel() })
		if !hasReturned {
			t.Error("Run returned before its canceled task")
		}
	})
}

func TestEventLoop_PropagatesPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := reconcile.NewEventLoop(t.Context(), kube.NewClock(time.Now, time.Now))
		runner.StartTask(func(ctx context.Context) { <-ctx.Done() })
		defer func() {
			if actual := recover(); actual != "bug" {
				t.Errorf("recovered %v, expected bug", actual)
			}
		}()
		runner.Run(func(*reconcile.Result) { panic("bug") })
	})
}

func TestEventLoop_Jitter(t *testing.T) {
	runner := reconcile.NewEventLoop(t.Context(), nil)
	delays := map[time.Duration]bool{}
	for range 1000 {
		delays[runner.Jitter(8)] = true
	}
	expected := []time.Duration{4, 5, 6, 7, 8}
	if actual := slices.Sorted(maps.Keys(delays)); !slices.Equal(actual, expected) {
		t.Errorf("Jitter(8) returned %d, expected %d", actual, expected)
	}
}

func TestWithListener(t *testing.T) {
	var actual []string
	newRecorder := func(name string) func() { return func() { actual = append(actual, name) } }
	loop := &reconciletest.FakeLoop{}
	wrapped := reconcile.WithListener(loop, newRecorder("listener"))
	wrapped.Enqueue(newRecorder("first"))
	loop.Enqueue(newRecorder("unwrapped"))
	wrapped.Enqueue(newRecorder("second"))
	loop.RunCallbacks()
	if expected := []string{"first", "listener", "unwrapped", "second", "listener"}; !slices.Equal(actual, expected) {
		t.Errorf("calls = %q, expected %q", actual, expected)
	}
}
