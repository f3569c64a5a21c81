package status

import (
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// timeline has the problems and blockers that are reported from each second on.
type timeline map[int]reconcile.Result

func reportProblem(reason reconcile.Reason, debounce reconcile.Debounce) reconcile.Result {
	return reconcile.Result{Problems: []reconcile.Problem{{Reason: reason, Object: "a", Debounce: debounce}}}
}

func reportBlocker(kind reconcile.BlockerKind, object string) reconcile.Result {
	return reconcile.Result{Blockers: []reconcile.Blocker{{Kind: kind, Cause: reconcile.NewStartingCause(object, "")}}}
}

// runDebouncer reconciles once per second until lastSecond, with a ProblemDelay of 10s. It returns the last output.
func runDebouncer(reports timeline, lastSecond int) (debounced Debounced) {
	var debouncer Debouncer
	var current reconcile.Result
	for second := range lastSecond + 1 {
		if report, ok := reports[second]; ok {
			current = report
		}
		result := current
		result.Monotonic = pkitest.Start.Add(time.Duration(second) * time.Second)
		debounced = debouncer.Reconcile(config.Timing{Settle: 5 * time.Second}, &result)
	}
	return debounced
}

// formatOpenProblems returns the reason of each open problem, followed by "!" if it is persistent.
func formatOpenProblems(debounced Debounced) (text string) {
	for _, problem := range debounced.Problems {
		text += string(problem.Reason)
		if slices.Contains(debounced.Persistent, problem) {
			text += "!"
		}
	}
	return text
}

func TestDebouncer(t *testing.T) {
	forbidden := reportProblem(reconcile.Forbidden, reconcile.DebounceByReason)
	untrusted := reportProblem(reconcile.Untrusted, reconcile.DebounceByReason)
	apiError := reportProblem(reconcile.APIError, reconcile.DebounceByReason)
	refused := reportProblem(reconcile.Refused, reconcile.DebounceByReason)
	waiting := reportProblem(reconcile.Waiting, reconcile.DebounceByReason)
	missing := reportProblem(reconcile.TargetMissing, reconcile.DebounceInstall)
	trustUnknown := reportBlocker(reconcile.TrustUnknown, "a")
	for name, test := range map[string]struct {
		reports    timeline
		lastSecond int
		expected   string
	}{
		"ForbiddenOpensImmediately":      {timeline{0: forbidden}, 0, "Forbidden!"},
		"BeforeProblemDelay":             {timeline{0: untrusted}, 9, ""},
		"AtProblemDelay":                 {timeline{0: untrusted}, 10, "Untrusted!"},
		"NewReasonRetainsAge":            {timeline{0: apiError, 6: untrusted}, 10, "Untrusted!"},
		"RecoveryResetsAge":              {timeline{0: apiError, 5: {}, 6: apiError}, 10, ""},
		"BeforeInstallDelay":             {timeline{0: missing}, 59, ""},
		"AtInstallDelay":                 {timeline{0: missing}, 60, "TargetMissing!"},
		"LateTargetResetsAge":            {timeline{0: missing, 50: untrusted}, 51, ""},
		"TrustUnknownRetainsOpenProblem": {timeline{0: refused, 20: trustUnknown}, 24, "Refused!"},
		"TrustUnknownOpensNoProblem":     {timeline{0: untrusted, 9: trustUnknown}, 14, ""},
		"TrustUnknownRetainsAge":         {timeline{0: untrusted, 1: trustUnknown, 10: untrusted}, 10, "Untrusted!"},
		"TrustUnknownCountsTowardDelay":  {timeline{0: trustUnknown, 10: untrusted}, 10, "Untrusted!"},
		"NotSyncedOpensNoProblem":        {timeline{0: reportBlocker(reconcile.NotSynced, "a")}, 99, ""},
		"InformationalOpensWithoutEvent": {timeline{0: waiting}, 9, "Waiting"},
	} {
		t.Run(name, func(t *testing.T) {
			if actual := formatOpenProblems(runDebouncer(test.reports, test.lastSecond)); actual != test.expected {
				t.Errorf("open problems = %q, expected %q", actual, test.expected)
			}
		})
	}
}

func TestDebouncer_RetainedProblem(t *testing.T) {
	refused := reportProblem(reconcile.Refused, reconcile.DebounceByReason)
	trustUnknown := reportBlocker(reconcile.TrustUnknown, "a")
	repeated := reconcile.Result{Blockers: slices.Repeat(trustUnknown.Blockers, 2)}
	withNewError := reportProblem(reconcile.APIError, reconcile.DebounceByReason)
	withNewError.Blockers = trustUnknown.Blockers
	for name, test := range map[string]struct {
		// report follows an open Refused problem that a TrustUnknown blocker has retained.
		report   reconcile.Result
		expected string
	}{
		"BlockerEnded":     {reconcile.Result{}, ""},
		"OtherBlockerKind": {reportBlocker(reconcile.NotSynced, "a"), ""},
		"OtherObject":      {reportBlocker(reconcile.TrustUnknown, "b"), ""},
		"NewError":         {withNewError, "APIError!"},
		"DuplicateBlocker": {repeated, "Refused!"},
	} {
		t.Run(name, func(t *testing.T) {
			debounced := runDebouncer(timeline{0: refused, 20: trustUnknown, 25: test.report}, 25)
			if actual := formatOpenProblems(debounced); actual != test.expected {
				t.Errorf("open problems = %q, expected %q", actual, test.expected)
			}
		})
	}
}

func TestDebouncer_RequeuesForDelay(t *testing.T) {
	for debounce, expected := range map[reconcile.Debounce]time.Duration{
		reconcile.DebounceByReason: 10 * time.Second,
		reconcile.DebounceInstall:  InstallDelay,
		reconcile.DebounceNone:     0,
	} {
		result := reportProblem(reconcile.APIError, debounce)
		result.Monotonic = pkitest.Start
		debounced := new(Debouncer).Reconcile(config.Timing{Settle: 5 * time.Second}, &result)
		if actual := max(result.RequeueTime().Sub(pkitest.Start), 0); actual != expected {
			t.Errorf("Debounce %d: requeue delay = %s, expected %s", debounce, actual, expected)
		}
		if isPending := len(debounced.Pending) == 1; isPending != (expected > 0) {
			t.Errorf("Debounce %d: Pending = %v, expected a problem: %t", debounce, debounced.Pending, expected > 0)
		}
	}
}
