package reconcile_test

import (
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// The three clocks differ, so that a test fails if one is used in place of another.
var (
	apiTime       = pkitest.Start
	nodeTime      = apiTime.Add(time.Hour)
	monotonicTime = apiTime.Add(-pkitest.Day)
)

// noRequeue is the delay of a result with no requeue time.
const noRequeue time.Duration = -1

func newResult() *reconcile.Result {
	return &reconcile.Result{Now: pki.Clocks{API: apiTime, Node: nodeTime}, Monotonic: monotonicTime}
}

func expectRequeueDelay(t *testing.T, result *reconcile.Result, expected time.Duration) {
	t.Helper()
	actual := noRequeue
	if !result.RequeueTime().IsZero() {
		actual = result.RequeueTime().Sub(monotonicTime)
	}
	if actual != expected {
		t.Errorf("requeue delay = %s, expected %s", actual, expected)
	}
}

func TestResult_RequeueTime(t *testing.T) {
	for name, test := range map[string]struct {
		request  func(*reconcile.Result)
		expected time.Duration
	}{
		"NoRequest":      {func(*reconcile.Result) {}, noRequeue},
		"ZeroDelay":      {func(r *reconcile.Result) { r.RequeueAfter(0) }, noRequeue},
		"ZeroTime":       {func(r *reconcile.Result) { r.RequeueAt(time.Time{}) }, noRequeue},
		"APIClock":       {func(r *reconcile.Result) { r.RequeueAt(apiTime.Add(ms)) }, ms},
		"NodeClock":      {func(r *reconcile.Result) { r.RequeueAt(nodeTime.Add(ms)) }, ms},
		"MonotonicClock": {func(r *reconcile.Result) { r.RequeueAtMonotonic(monotonicTime.Add(ms)) }, ms},
		"ShortestDelay": {func(r *reconcile.Result) {
			r.RequeueAfter(3 * ms)
			r.RequeueAfter(ms)
			r.RequeueAfter(2 * ms)
		}, ms},
		"Immediate": {func(r *reconcile.Result) {
			r.Requeue()
			r.RequeueAfter(ms)
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			result := newResult()
			test.request(result)
			expectRequeueDelay(t, result, test.expected)
		})
	}
}

func TestResult_HasTimedOut(t *testing.T) {
	for name, test := range map[string]struct {
		start         time.Time
		expected      bool
		expectedDelay time.Duration
	}{
		"ZeroStart":      {time.Time{}, false, noRequeue},
		"BeforeDeadline": {monotonicTime.Add(-9 * ms), false, ms},
		"AtDeadline":     {monotonicTime.Add(-10 * ms), true, noRequeue},
		"AfterDeadline":  {monotonicTime.Add(-11 * ms), true, noRequeue},
	} {
		t.Run(name, func(t *testing.T) {
			result := newResult()
			if actual := result.HasTimedOut(test.start, 10*ms); actual != test.expected {
				t.Errorf("HasTimedOut() = %t, expected %t", actual, test.expected)
			}
			expectRequeueDelay(t, result, test.expectedDelay)
		})
	}
}

func TestResult_Merge(t *testing.T) {
	conflict := reconcile.Problem{Reason: reconcile.Rival, Object: "a"}
	forbidden := reconcile.Problem{Reason: reconcile.Forbidden, Object: "b"}
	parent := newResult()
	parent.AddProblem(conflict)
	parent.RequeueAfter(2 * ms)

	parent.Merge(parent.NewChild())
	expectRequeueDelay(t, parent, 2*ms)

	child := parent.NewChild()
	child.AddProblem(forbidden)
	child.AddEvent(reconcile.Applied, "b", "write %d", 1)
	child.RequeueAt(apiTime.Add(ms))
	parent.Merge(child)
	expectRequeueDelay(t, parent, ms)
	if expected := []reconcile.Problem{conflict, forbidden}; !slices.Equal(parent.Problems, expected) {
		t.Errorf("Problems = %v, expected %v", parent.Problems, expected)
	}
	// Only the Forbidden problem is also a blocker.
	expectedBlockers := []reconcile.Blocker{{Kind: reconcile.PermissionDenied, Cause: forbidden}}
	if !slices.Equal(parent.Blockers, expectedBlockers) {
		t.Errorf("Blockers = %v, expected %v", parent.Blockers, expectedBlockers)
	}
	expectedEvents := []reconcile.Event{{Action: reconcile.Applied, Object: "b", Message: "write 1"}}
	if !slices.Equal(parent.Events, expectedEvents) {
		t.Errorf("Events = %v, expected %v", parent.Events, expectedEvents)
	}
}
