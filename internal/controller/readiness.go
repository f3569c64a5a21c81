package controller

import (
	"cmp"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// computeReadiness returns why a replica is not ready, or nil. It is the only readiness rule.
//
// wasReady indicates that the replica has been ready before. mountDetected indicates that its key
// pair was found in a mount, so that the operator may have no RBAC permissions.
func computeReadiness(blockers []reconcile.Blocker, wasReady, mountDetected bool) *reconcile.Problem {
	var decisive *reconcile.Blocker
	for i, blocker := range blockers {
		switch {
		case wasReady && blocker.Kind != reconcile.NoValidCertificate:
			// One broken target must not remove every replica from the Service.
		case mountDetected && blocker.Kind == reconcile.PermissionDenied:
		case decisive == nil || compareBlockers(blocker, *decisive) > 0:
			decisive = &blockers[i]
		}
	}
	if decisive == nil {
		return nil
	}
	return new(decisive.Cause)
}

// priorityByKind ranks the kinds of blocker that cause others. The remaining kinds have priority 0.
var priorityByKind = map[reconcile.BlockerKind]int{reconcile.NoValidCertificate: 2, reconcile.Misconfigured: 1}

// compareBlockers orders blockers by how well they explain that a replica is not ready.
func compareBlockers(a, b reconcile.Blocker) int {
	return cmp.Or(
		cmp.Compare(priorityByKind[a.Kind], priorityByKind[b.Kind]),
		cmp.Compare(rankReason(a.Cause.Reason), rankReason(b.Cause.Reason)))
}

func rankReason(reason reconcile.Reason) int {
	switch {
	case reason == reconcile.Starting:
		return 0
	case !reason.IsError():
		return 1
	case reason == reconcile.Untrusted: // The target may only be waiting for its write.
		return 2
	}
	return 3
}

// nonBlockingReasons are the problems that never explain a blocker of another problem.
var nonBlockingReasons = []reconcile.Reason{
	reconcile.BroadScope, reconcile.Drifted, reconcile.TargetMissing, reconcile.NotCalled, reconcile.ClockSkew,
}

// findRootCause returns the first of the highest-ranking problems, or symptom if none outranks it.
func findRootCause(symptom reconcile.Problem, problems []reconcile.Problem) reconcile.Problem {
	cause := symptom
	for _, problem := range problems {
		if rankReason(problem.Reason) > rankReason(cause.Reason) &&
			!slices.Contains(nonBlockingReasons, problem.Reason) {
			cause = problem
		}
	}
	return cause
}

// checkServingCertificate adds a blocker if serving is nil or not valid now.
// It must run after the source and the targets have reported.
func checkServingCertificate(serving *pki.KeyPair, result *reconcile.Result) {
	if serving == nil {
		symptom := reconcile.NewStartingCause("certificate", "not issued yet")
		if i := slices.IndexFunc(result.Blockers, func(b reconcile.Blocker) bool {
			return b.Kind == reconcile.NotSynced
		}); i >= 0 {
			symptom = result.Blockers[i].Cause
		}
		result.AddBlocker(reconcile.NoValidCertificate, findRootCause(symptom, result.Problems))
		return
	}
	result.RequeueAt(serving.NotAfter().Add(time.Millisecond))
	if err := result.Now.Check(serving.CheckValidity); err != nil {
		problem := reconcile.Problem{
			Reason:  reconcile.Expiring,
			Object:  "certificate " + pki.Describe(serving.Leaf()),
			Message: err.Error(),
		}
		result.AddProblem(problem)
		result.AddBlocker(reconcile.NoValidCertificate, problem)
	}
}
