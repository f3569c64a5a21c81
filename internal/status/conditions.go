package status

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// The types of Snapshot.Conditions. Package bootstrap documents them.
const (
	ConditionReady    = "Ready"
	ConditionTrusted  = "Trusted"
	ConditionDegraded = "Degraded"
)

func newCondition(conditionType string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message}
}

func newReadyCondition(notReady *reconcile.Problem) metav1.Condition {
	if notReady != nil {
		return newCondition(ConditionReady, metav1.ConditionFalse, string(notReady.Reason), notReady.String())
	}
	return newCondition(ConditionReady, metav1.ConditionTrue, "Serving", "")
}

func newTrustedCondition(s *Snapshot) metav1.Condition {
	findTarget := func(states ...trust.State) (Target, bool) {
		i := slices.IndexFunc(s.Targets, func(t Target) bool { return slices.Contains(states, t.State) })
		if i < 0 {
			return Target{}, false
		}
		return s.Targets[i], true
	}
	describe := func(t Target) string { return fmt.Sprintf("%s %s: %s", t.Kind, t.Name, t.Reason) }
	if t, ok := findTarget(trust.Untrusted); ok {
		return newCondition(ConditionTrusted, metav1.ConditionFalse, string(t.State), describe(t))
	}
	if t, ok := findTarget(trust.Unknown); ok {
		return newCondition(ConditionTrusted, metav1.ConditionUnknown, string(t.State), describe(t))
	}
	if _, ok := findTarget(trust.Trusted, trust.Settling); ok {
		return newCondition(ConditionTrusted, metav1.ConditionTrue, string(trust.Trusted), "")
	}
	return newCondition(ConditionTrusted, metav1.ConditionUnknown, "NoTargets", "no target is verified")
}

func newDegradedCondition(s *Snapshot) metav1.Condition {
	if i := slices.IndexFunc(s.Problems, func(p reconcile.Problem) bool { return p.Reason.IsError() }); i >= 0 {
		return newCondition(
			ConditionDegraded, metav1.ConditionTrue, string(s.Problems[i].Reason), s.Problems[i].String(),
		)
	}
	if s.Fallback {
		return newCondition(ConditionDegraded, metav1.ConditionTrue, "Fallback",
			"serving a self-signed certificate until the configured source has a valid one")
	}
	return newCondition(ConditionDegraded, metav1.ConditionFalse, "AsExpected", "")
}
