package kube

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/target"
)

func TestResource_IsReverted(t *testing.T) {
	for name, test := range map[string]struct {
		setUp    func(*resourceFixture)
		expected bool
	}{
		"FirstWrite": {func(*resourceFixture) {}, false},
		"OlderVersionReachedGoal": {func(f *resourceFixture) {
			f.runSync(Desired{Goal: "a"})
			f.updateExternally()
		}, true},
		"OlderVersionReachedOtherGoal": {func(f *resourceFixture) {
			f.runSync(Desired{Goal: "b"})
			f.updateExternally()
		}, false},
		"ObjectUnchanged": {func(f *resourceFixture) { f.runSync(Desired{Goal: "a"}) }, false},
		"WriteHadNoEffect": {func(f *resourceFixture) {
			f.api.ignoresPatches = true
			f.runWrite("a", nil)
		}, true},
		"WriteConflict": {func(f *resourceFixture) {
			f.runWrite("a", errConflict)
			f.updateExternally()
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newResourceFixture()
			test.setUp(f)
			if actual := f.IsReverted("a"); actual != test.expected {
				t.Errorf("IsReverted() = %t, expected %t", actual, test.expected)
			}
		})
	}
}

func TestSync_FailedWrites(t *testing.T) {
	for name, test := range map[string]struct {
		err                  error
		attemptCount         int
		expectedRequests     string
		expectedProblemCount int
	}{
		"ErrorIsReported":              {errNetwork, 1, "patch", 1},
		"ConflictIsNotReported":        {errConflict, 1, "patch", 0},
		"SecondConflictRereadsObject":  {errConflict, 2, "patch patch list", 0},
		"RepeatedConflictsAreReported": {errConflict, 4, "patch patch list patch list patch list", 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newResourceFixture()
			for range test.attemptCount {
				f.runWrite("a", test.err)
				f.updateExternally()
				if f.runWrite("a", nil) {
					t.Error("the write was retried with no backoff")
				}
				f.advanceTime(f.getRequeueDelay())
			}
			f.expectRequests(t, test.expectedRequests)
			if problems := f.listProblems(); len(problems) != test.expectedProblemCount {
				t.Errorf("problems = %v, expected %d", problems, test.expectedProblemCount)
			}
			if !f.runWrite("a", nil) {
				t.Error("the write was not retried after the backoff")
			}
			if problems := f.listProblems(); len(problems) > 0 {
				t.Errorf("after a success, problems = %v, expected none", problems)
			}
		})
	}
}

func TestSync_BuildPatchError(t *testing.T) {
	f := newResourceFixture()
	f.runSync(Desired{Write: &Write{BuildPatch: func(context.Context) (Patch, error) {
		return Patch{}, &reconcile.Error{Reason: reconcile.IssueFailed, Err: errors.New("invalid key")}
	}}})
	f.expectRequests(t, "")
	problems := f.listProblems()
	if len(problems) != 1 || problems[0].Reason != reconcile.IssueFailed ||
		problems[0].Object != "Secret ns/cert" || problems[0].Rule != "" {
		t.Errorf("problems = %#v, expected IssueFailed for Secret ns/cert with no rule", problems)
	}
}

func TestSync_RateLimitsOnlyRepairs(t *testing.T) {
	f := newResourceFixture()
	for i := range 3 * repairBurst {
		if !f.runWrite(strconv.Itoa(i), nil) || !f.CanDiscard(f.newResult()) {
			t.Fatalf("write %d was rate-limited, although its goal is new", i)
		}
	}

	f.runSync(Desired{Goal: "a"})
	f.updateExternally()
	repairCount := 0
	for repairCount < 3*repairBurst && f.runWrite("a", nil) {
		repairCount++
		f.updateExternally()
	}
	if isStalled := f.IsStalled(f.newResult()); repairCount != repairBurst || !isStalled {
		t.Fatalf("got %d repairs and IsStalled() = %t, expected %d and true", repairCount, isStalled, repairBurst)
	}
	if p := f.listProblems(); len(p) != 1 || p[0].Reason != reconcile.Rival || !strings.Contains(p[0].Message, "helm") {
		t.Fatalf("problems = %v, expected one Rival that names helm", p)
	}

	// Exactly one repair is allowed per repairInterval.
	f.advanceTime(repairInterval - time.Second)
	f.expectSync(t, newDesiredWrite("a"), NoWrite)
	f.advanceTime(f.getRequeueDelay())
	f.expectSync(t, newDesiredWrite("a"), WriteStarted)
	f.updateExternally()
	f.expectSync(t, newDesiredWrite("a"), NoWrite)

	f.updateExternally()
	f.runSync(Desired{Goal: "a"})
	f.advanceTime(2 * time.Hour)
	if result := f.newResult(); !f.CanDiscard(result) || f.IsStalled(result) || f.listProblems() != nil {
		t.Errorf("two hours after the last revert, CanDiscard() = %t, IsStalled() = %t and problems = %v",
			f.CanDiscard(result), f.IsStalled(result), f.listProblems())
	}
}

func TestSync_RetryAfter(t *testing.T) {
	for seconds, expected := range map[int]time.Duration{0: 0, 30: 30 * time.Second, 86400: 5 * time.Minute} {
		t.Run(strconv.Itoa(seconds), func(t *testing.T) {
			f := newResourceFixture()
			// The requeue for the write's timeout must not precede the one for the retry.
			f.client.Timing.Settle = time.Hour
			f.runWrite("a", apierrors.NewTooManyRequests("busy", seconds))
			f.expectSync(t, newDesiredWrite("a"), NoWrite)
			if actual := f.getRequeueDelay(); actual != expected+initialBackoff {
				t.Errorf("requeue delay = %s, expected %s", actual, expected+initialBackoff)
			}
			if actual := f.IsWriting(f.newResult()); actual != (expected > 0) {
				t.Errorf("IsWriting() = %t, expected %t", actual, expected > 0)
			}
		})
	}
}

// Reverts that make calls fail are reported even if they are too infrequent for the rate limit.
func TestSync_ReportsRepeatedOutages(t *testing.T) {
	f := newResourceFixture()
	repair := newDesiredWrite("a")
	repair.Write.FixesCalls = true
	for revertCount := 1; revertCount <= outageThreshold; revertCount++ {
		f.runSync(Desired{Goal: "a"})
		f.advanceTime(pkitest.Day)
		f.updateExternally()
		f.runSync(repair)
		if problems := f.listProblems(); (len(problems) > 0) != (revertCount == outageThreshold) {
			t.Errorf("after %d reverts, problems = %v, expected one only after %d",
				revertCount, problems, outageThreshold)
		}
	}
	f.advanceTime(maxReportDuration)
	if problems := f.listProblems(); problems != nil {
		t.Errorf("%s after the last revert, problems = %v, expected none", maxReportDuration, problems)
	}
}

// A write with no response is reported, and does not delay a write to a newer state of the object.
func TestSync_WriteTimeout(t *testing.T) {
	f := newResourceFixture()
	f.loop.RunTasks = false
	f.runWrite("a", nil)
	f.advanceTime(f.client.Timing.ProblemDelay())
	if problems := f.listProblems(); len(problems) != 1 || problems[0].Debounce != reconcile.DebounceNone {
		t.Errorf("problems = %#v, expected one with DebounceNone", problems)
	}
	f.expectSync(t, newDesiredWrite("a"), NoWrite)
	f.updateExternally()
	f.expectSync(t, newDesiredWrite("b"), WriteStarted)
}

func TestSync_Defer(t *testing.T) {
	f := newResourceFixture()
	deferred := newDesiredWrite("a")
	deferred.Defer = true
	f.expectSync(t, Desired{Goal: "b", Defer: true}, NoWrite)
	f.expectSync(t, deferred, WriteDeferred)
	f.advanceTime(time.Hour)
	f.expectSync(t, deferred, WriteDeferred)
	f.expectRequests(t, "")
	if len(f.result.Problems) > 0 || f.IsStalled(f.result) {
		t.Errorf("a write that was never started has timed out: %v", f.result.Problems)
	}

	// During the backoff, Defer is not the only reason that no write starts.
	f.runWrite("a", errNetwork)
	f.expectSync(t, deferred, NoWrite)
	f.advanceTime(f.getRequeueDelay())
	f.expectSync(t, deferred, WriteDeferred)
	f.expectRequests(t, "patch")
}

func TestSync_Skip(t *testing.T) {
	f := newResourceFixture()
	f.runWrite("a", errNetwork)
	f.advanceTime(time.Hour)
	skipped := newDesiredWrite("a")
	skipped.Skip = true
	f.expectSync(t, skipped, NoWrite)
	f.expectRequests(t, "patch")
	if len(f.result.Problems) > 0 || f.FailureCount() > 0 {
		t.Errorf("problems = %v and FailureCount() = %d, expected none", f.result.Problems, f.FailureCount())
	}
	if f.HasReachedGoal() {
		t.Error("HasReachedGoal() = true for an object that was skipped")
	}
}

// newReloadFixture returns a fixture whose write with RequiresReload has ended with err, and the desired state in sync.
func newReloadFixture(err error) (*resourceFixture, Desired) {
	f := newResourceFixture()
	desired := newDesiredWrite("a")
	desired.Write.RequiresReload = true
	f.api.errByVerb["patch"] = err
	f.runSync(desired)
	clear(f.api.errByVerb)
	return f, Desired{Goal: "a", Reload: &Reload{Patch: Patch{Body: "reload"}}}
}

func TestSync_Reload(t *testing.T) {
	for name, test := range map[string]struct {
		err           error
		expectsReload bool
	}{
		"AfterSuccess":      {nil, true},
		"AfterLostResponse": {errNetwork, true},
		"AfterTimeout":      {ErrRequestTimeout, true},
		"AfterConflict":     {errConflict, false},
		"AfterDenial":       {newRBACError("patch"), false},
	} {
		t.Run(name, func(t *testing.T) {
			f, inSync := newReloadFixture(test.err)
			f.updateExternally()
			f.expectSync(t, inSync, NoWrite)
			if test.expectsReload {
				if actual := f.getRequeueDelay(); actual != target.ReloadWriteDelay {
					t.Errorf("requeue delay = %s, expected %s", actual, target.ReloadWriteDelay)
				}
				f.advanceTime(target.ReloadWriteDelay)
				f.expectSync(t, inSync, WriteStarted)
				if f.api.lastPatch != `"reload"` {
					t.Errorf("patch = %s, expected that of Desired.Reload", f.api.lastPatch)
				}
			}
			f.advanceTime(time.Hour)
			f.expectSync(t, inSync, NoWrite)
			if !f.CanDiscard(f.newResult()) || len(f.result.Problems) > 0 {
				t.Errorf("a write is in flight or counted as a repair, or there are problems: %v", f.result.Problems)
			}
		})
	}
}

func TestSync_ReloadNotRequired(t *testing.T) {
	f := newResourceFixture()
	f.runWrite("a", nil)
	f.advanceTime(time.Hour)
	f.expectSync(t, Desired{Goal: "a", Reload: &Reload{}}, NoWrite)
}

func TestSync_ReloadCanceled(t *testing.T) {
	f, inSync := newReloadFixture(nil)
	f.expectSync(t, Desired{Goal: "a"}, NoWrite)
	f.advanceTime(time.Hour)
	f.expectSync(t, inSync, NoWrite)
}

func TestSync_ReloadNotBefore(t *testing.T) {
	f, inSync := newReloadFixture(nil)
	inSync.Reload.NotBefore = f.loop.Time.Add(target.ReloadWriteDelay + time.Minute)
	f.advanceTime(target.ReloadWriteDelay)
	f.expectSync(t, inSync, NoWrite)
	if actual := f.getRequeueDelay(); actual != time.Minute {
		t.Errorf("requeue delay = %s, expected 1m", actual)
	}
	f.advanceTime(time.Minute)
	f.expectSync(t, inSync, WriteStarted)
	if len(f.result.Problems) > 0 {
		t.Errorf("the wait for NotBefore counts toward the timeout: %v", f.result.Problems)
	}
}

func TestSync_ReloadBackoff(t *testing.T) {
	f, inSync := newReloadFixture(nil)
	f.advanceTime(target.ReloadWriteDelay)
	f.api.errByVerb["patch"] = errNetwork
	for _, expected := range []time.Duration{initialBackoff, 2 * initialBackoff, 4 * initialBackoff} {
		f.expectSync(t, inSync, WriteStarted)
		f.expectSync(t, inSync, NoWrite)
		if actual := f.getRequeueDelay(); actual != expected || len(f.result.Problems) != 1 {
			t.Fatalf("requeue delay = %s and problems = %v, expected %s and one", actual, f.result.Problems, expected)
		}
		f.advanceTime(expected)
	}
	clear(f.api.errByVerb)
	f.expectSync(t, inSync, WriteStarted)
	f.expectSync(t, inSync, NoWrite)
	if len(f.result.Problems) > 0 {
		t.Errorf("after a success, problems = %v, expected none", f.result.Problems)
	}
}

func TestSync_OnSuccess(t *testing.T) {
	f := newResourceFixture()
	patch := Patch{OnSuccess: func(result *reconcile.Result) { result.AddEvent(reconcile.Applied, "a", "applied") }}
	desired := Desired{Write: &Write{BuildPatch: patch.Build}}
	expectEventCount := func(condition string, expected int) {
		t.Helper()
		result := f.newResult()
		f.Refresh(result)
		if len(result.Events) != expected {
			t.Errorf("%s, Refresh added the events %v, expected %d", condition, result.Events, expected)
		}
	}

	f.api.errByVerb["patch"] = errNetwork
	f.expectSync(t, desired, WriteStarted)
	expectEventCount("after a failure", 0)

	clear(f.api.errByVerb)
	f.advanceTime(initialBackoff)
	f.expectSync(t, desired, WriteStarted)
	expectEventCount("after a success", 1)
	expectEventCount("in the second call after a success", 0)
}

func TestResource_Share(t *testing.T) {
	f := newResourceFixture()
	shared := &resourceFixture{Resource: f.Share(), loop: f.loop, api: f.api}
	f.runWrite("a", errNetwork)
	if !shared.runWrite("b", nil) {
		t.Fatal("the backoff of a resource delays the shared one")
	}
	if f.Object() != shared.Object() || f.Object().ResourceVersion != "2" {
		t.Errorf("resourceVersion = %s, expected 2, from the shared resource's write", f.Object().ResourceVersion)
	}
	if f.FailureCount() != 1 || f.HasWritten() || !shared.HasWritten() {
		t.Error("the shared resource's write changed the write state of the original")
	}
}
