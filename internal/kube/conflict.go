package kube

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// Two clients that revert each other's writes without a limit overload etcd, and each change of a
// CRD's caBundle closes all watches on its resources. So repairs, the writes that follow a revert,
// are limited to repairBurst and then to one per repairInterval.
const (
	repairBurst    = 10
	repairInterval = 30 * time.Second
)

// A client that reverts too slowly to reach that limit still makes calls fail each time. It is reported
// from the outageThreshold-th such revert, however far apart they are, until it has missed a few of its periods.
const (
	outageThreshold   = 3
	minReportDuration = 30 * time.Second
	maxReportDuration = 15 * time.Minute
)

// conflictDetector detects another client that reverts hookcert's writes to one object. A revert has
// occurred if the object had reached a goal, or was written for it, and requires a write for it again.
type conflictDetector struct {
	// reached is nil until the object has been in sync or has been written.
	reached *reachedGoal
	// fieldManager made the last revert.
	fieldManager string
	repairs      *rate.Limiter
	// outageCount counts the reverts that made calls fail. lastOutageTime and reportUntil are monotonic.
	outageCount    int
	lastOutageTime time.Time
	reportUntil    time.Time
}

type reachedGoal struct {
	goal string
	// generation is that of the cached state that was in sync, or unconfirmed.
	generation int
}

// unconfirmed is the generation after a write. It matches no cached state, because a mutating
// webhook can revert a write so that the object does not change at all.
const unconfirmed = -1

func newConflictDetector() conflictDetector {
	return conflictDetector{repairs: rate.NewLimiter(rate.Every(repairInterval), repairBurst)}
}

// recordGoal records that the cached state with generation is in sync with goal.
func (d *conflictDetector) recordGoal(goal string, generation int) {
	d.reached = &reachedGoal{goal: goal, generation: generation}
}

// recordWrite records a successful write for goal. A repair consumes a token of the rate limit.
func (d *conflictDetector) recordWrite(goal string, isRepair bool, now time.Time) {
	d.recordGoal(goal, unconfirmed)
	if isRepair {
		d.repairs.AllowN(now, 1)
	}
}

func (d *conflictDetector) isReverted(goal string, generation int) bool {
	return d.reached != nil && d.reached.goal == goal && d.reached.generation != generation
}

// recordRevert records the author of a revert. isNewOutage is true once for each revert that makes calls fail.
func (d *conflictDetector) recordRevert(fieldManager string, isNewOutage bool, now time.Time) {
	d.fieldManager = cmp.Or(fieldManager, resource.UnknownFieldManager)
	if !isNewOutage {
		return
	}
	d.outageCount++
	if d.outageCount >= outageThreshold {
		d.reportUntil = now.Add(min(max(3*now.Sub(d.lastOutageTime), minReportDuration), maxReportDuration))
	}
	d.lastOutageTime = now
}

// timeOfTokens returns the monotonic time from which the limiter has count tokens.
func (d *conflictDetector) timeOfTokens(count float64, result *reconcile.Result) time.Time {
	missing := count - d.repairs.TokensAt(result.Monotonic)
	if missing <= 0 {
		return result.Monotonic
	}
	return result.Monotonic.Add(time.Duration(missing*float64(repairInterval)) + time.Millisecond)
}

func (d *conflictDetector) allowsRepair(result *reconcile.Result) bool {
	return result.HasReached(d.timeOfTokens(1, result))
}

// isRateLimited reports whether the burst is exhausted. The threshold is two tokens, so that the
// result does not change each time that one repair is allowed.
func (d *conflictDetector) isRateLimited(result *reconcile.Result) bool {
	return !result.HasReached(d.timeOfTokens(2, result))
}

func (d *conflictDetector) report(ref resource.Ref, result *reconcile.Result) {
	if d.isRateLimited(result) || !result.HasReached(d.reportUntil) {
		result.AddProblem(reconcile.Problem{
			Reason: reconcile.Rival,
			Object: ref.String(),
			Message: fmt.Sprintf("field manager %q, or a mutating webhook, repeatedly reverts hookcert's writes; "+
				"configure it to ignore those fields", d.fieldManager),
		})
	}
}
