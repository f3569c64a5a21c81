package controller

import (
	"bytes"
	"crypto/x509"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// injectBundle applies the desired caBundle to t. If a write is required and mayWrite is false, t waits for a write
// slot.
func (s *targetSet) injectBundle(t *targetState, planner *trust.Planner, mayWrite bool, result *reconcile.Result) {
	desired := s.computeDesiredTarget(t, planner, result)
	desired.Defer = !mayWrite
	if t.object.Sync(desired, result) == kube.WriteDeferred {
		t.kind.waiting.Set(t, t.computeWritePriority())
	} else {
		t.kind.waiting.Remove(t)
	}

	if t.holdsWriteSlot {
		t.kind.writeCount--
	}
	t.holdsWriteSlot = t.object.IsWriting(result)
	if t.holdsWriteSlot {
		t.kind.writeCount++
	}
}

// maxWriteOrder is the upper bound of targetState.writeOrder.
const maxWriteOrder = time.Hour

// computeWritePriority returns the sort key of t in kindState.waiting, which is a time only because the queue requires
// one. It orders by failure count, so that failing targets cannot starve the others, and then by writeOrder.
func (t *targetState) computeWritePriority() time.Time {
	return time.Unix(0, 0).Add(time.Duration(t.object.FailureCount())*maxWriteOrder + t.writeOrder)
}

func (s *targetSet) computeDesiredTarget(
	t *targetState, planner *trust.Planner, result *reconcile.Result,
) kube.Desired {
	live := t.object.Object()
	if ref := t.object.Ref; live == nil && ref.Type == resource.ConfigMaps && t.object.HasSynced() &&
		!s.input.isDraining {
		// A missing ConfigMap is planned as an empty one, and then created.
		live = target.FromConfigMap(&metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}, nil)
	}
	// A replica that uses no root cannot know what the caBundle should contain.
	if len(s.input.desired.Roots)+len(s.input.desired.RetainedRoots) == 0 || !live.IsManaged() {
		return kube.Desired{Skip: true}
	}

	// A replica that is not ready may be a bad rollout, so it must not schedule the removal of other replicas' roots.
	var unused []*x509.Certificate
	if s.input.isReady {
		var nextTime time.Time
		unused, nextTime = t.unused.ListUnused(live, planner, result.Monotonic)
		result.RequeueAtMonotonic(nextTime)
	}
	result.RequeueAt(live.Unused.Next(result.Now.API))

	update := planner.Plan(live, unused)
	if !update.Required {
		return kube.Desired{Goal: planner.Goal(), Reload: s.buildReload(live, update, result)}
	}
	return kube.Desired{Goal: update.Goal, Write: s.buildWrite(live, update, t.object.IsReverted(update.Goal))}
}

// buildWrite returns the write that applies update to live. isRepair indicates that another client reverted it before.
func (s *targetSet) buildWrite(live *target.Target, update trust.Update, isRepair bool) *kube.Write {
	changesBundle := live.ChangesBundle(update.Change)
	patch := buildTargetPatch(live, update.Change)
	patch.OnSuccess = func(result *reconcile.Result) {
		s.addRevocationEvents(update.RevokedRoots, result)
		switch {
		case changesBundle && isRepair:
			result.AddEvent(reconcile.Repaired, live.Ref.String(),
				"repaired its caBundle, last changed by field manager %q", live.LastFieldManager)
		case changesBundle:
			result.AddEvent(reconcile.Published, live.Ref.String(), "updated its caBundle")
		}
	}
	return &kube.Write{
		BuildPatch:       patch.Build,
		Precondition:     s.requireUnchangedSecret(),
		LastFieldManager: live.LastFieldManager,
		FixesCalls:       update.AddsRoot,
		RequiresReload:   changesBundle && target.IsConfiguration(live.Ref.Type),
	}
}

// requireUnchangedSecret implements invariant 4 of package trust: the target has been read, so reading the managed
// Secret before the write reveals every root and revocation that the write could affect.
// It returns nil if no Secret is managed.
func (s *targetSet) requireUnchangedSecret() kube.Precondition {
	if s.input.secret.Resource == nil {
		return nil
	}
	return s.input.secret.Resource.RequireUnchanged(func(a, b *corev1.Secret) bool {
		// Other metadata is ignored, because another controller may update it constantly.
		return maps.EqualFunc(a.Data, b.Data, bytes.Equal) &&
			a.Annotations[target.RevokedKeysAnnotation] == b.Annotations[target.RevokedKeysAnnotation]
	})
}

func buildTargetPatch(live *target.Target, change target.Change) kube.Patch {
	if live.ResourceVersion != "" {
		return kube.Patch{Type: types.JSONPatchType, Body: live.BuildPatch(change)}
	}
	configMap := live.NewConfigMap(change)
	configMap.ResourceVersion = kube.OnlyIfAbsent
	return kube.Patch{Type: types.ApplyYAMLPatchType, Body: configMap}
}

// buildReload returns the reload write for live, which is in sync. That write empties target.SettledAnnotation,
// so it waits until the new roots have settled. It is nil if the annotation is empty, because another replica has made
// it.
func (s *targetSet) buildReload(live *target.Target, update trust.Update, result *reconcile.Result) *kube.Reload {
	if !target.IsConfiguration(live.Ref.Type) || len(live.Settled) == 0 {
		return nil
	}
	reload := &kube.Reload{Patch: buildTargetPatch(live, update.Change)}
	now := trust.SelectSettleClock(live, s.client.Timing, result.Now)
	// A time that is more than a settle period in the future came from a wrong clock.
	if delay := live.Settled.Next(now).Sub(now); delay > 0 && delay <= s.client.Timing.Settle {
		reload.NotBefore = result.Monotonic.Add(delay)
	}
	return reload
}

// addRevocationEvents records one event for each removed root. The revocations in the
// managed Secret are omitted, because they got an event when they were stored.
func (s *targetSet) addRevocationEvents(removed []*x509.Certificate, result *reconcile.Result) {
	for _, root := range removed {
		if !s.input.secret.Revoked.Has(root) && !s.reportedRevocations.Has(root) {
			s.reportedRevocations = s.reportedRevocations.Merge(
				pki.NewKeyTimes([]*x509.Certificate{root}, result.Now.API))
			result.AddEvent(reconcile.Revoked, "CA "+pki.Describe(root),
				"is revoked, and is being removed from every caBundle; its fingerprint is %s", pki.Fingerprint(root))
		}
	}
}
