package controller

import (
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const largeTargetCount = 1000

// notify sends an event for object through the watch that covers it.
func (f *fixture) notify(eventType kube.EventType, object *target.Target) {
	watch, ok := f.api.watches[object.Ref]
	if !ok {
		watch = f.api.watches[allCRDs]
	}
	watch.Notify(kube.WatchEvent{
		Type:            eventType,
		Objects:         []kube.Object{object},
		ResourceVersion: object.ResourceVersion,
	})
}

// listReconciled runs action, and returns the targets whose cached result it has replaced.
func listReconciled(set *targetSet, action func()) (refs []resource.Ref) {
	previous := map[*targetState]*reconcile.Result{}
	for _, item := range set.items {
		previous[item] = item.result
	}
	action()
	for _, item := range set.items {
		if item.result != previous[item] {
			refs = append(refs, item.object.Ref)
		}
	}
	return refs
}

func TestController_ReconcilesOnlyAffectedTargets(t *testing.T) {
	ca := pkitest.NewCA(t, start, day)
	keyPair := pkitest.NewKeyPair(t, ca, start, day)
	for name, isNamed := range map[string]bool{"Named": true, "ByKind": false} {
		t.Run(name, func(t *testing.T) {
			crds := newCRDs(largeTargetCount, keyPair.Roots)
			f := newFixture(crds...)
			var all []resource.Ref
			for _, crd := range crds {
				all = append(all, crd.Ref)
			}
			if isNamed {
				f.settings.Targets = all
			}
			c, _ := f.startController(t, keyPair)
			checkReconciled := func(cause string, expected ...resource.Ref) {
				t.Helper()
				actual := listReconciled(c.targets, func() {
					f.runUntilIdle(t, func(result *reconcile.Result) { c.Reconcile(result) })
				})
				if !slices.Equal(actual, expected) {
					t.Errorf("%s: reconciled %d targets, expected %d", cause, len(actual), len(expected))
				}
			}

			f.loop.Time = f.loop.Time.Add(time.Second)
			checkReconciled("change of readiness", all...)
			if !c.isReady {
				t.Fatal("the controller is not ready")
			}
			f.loop.Time = f.loop.Time.Add(2 * verifierPruneInterval)
			checkReconciled("periodic resync")

			updated := *crds[500]
			updated.ResourceVersion = "2"
			f.notify(kube.Changed, &updated)
			checkReconciled("update of one target", updated.Ref)

			emptied := newCRDs(1, nil)[0]
			emptied.ResourceVersion = "3"
			f.notify(kube.Changed, emptied)
			checkReconciled("emptied caBundle", emptied.Ref)
			if f.api.patchCount != 1 {
				t.Errorf("got %d writes, expected 1 for the emptied caBundle", f.api.patchCount)
			}

			f.loop.apiOffset = clockJumpTolerance
			checkReconciled("clock drift within the tolerance")
			f.loop.apiOffset = time.Hour
			checkReconciled("jump of the API server's clock", all...)
			f.loop.nodeOffset = time.Hour
			checkReconciled("jump of the node's clock", all...)

			renewed := pkitest.NewKeyPair(t, ca, start, day)
			f.mounts[f.settings.Mount](newMountContent(t, renewed, renewed.Roots))
			checkReconciled("new key pair", all...)
		})
	}
}

func TestController_PostponesSnapshots(t *testing.T) {
	const interval = largeTargetCount / snapshotBatchSize * snapshotIntervalPerBatch
	ca := pkitest.NewCA(t, start, day)
	keyPair := pkitest.NewKeyPair(t, ca, start, day)
	crds := newCRDs(largeTargetCount, keyPair.Roots)
	f := newFixture(crds...)
	c, snapshot := f.startController(t, keyPair)
	reconcileFunc := func(result *reconcile.Result) { snapshot = c.Reconcile(result) }
	f.loop.Time = f.loop.Time.Add(time.Second)
	f.runUntilIdle(t, reconcileFunc)

	deleted := *crds[0]
	deleted.ResourceVersion = "2"
	f.notify(kube.Deleted, &deleted)
	result := f.runUntilIdle(t, reconcileFunc)
	if delay := result.RequeueTime().Sub(f.loop.Time); snapshot != nil || delay != interval {
		t.Fatalf("got snapshot %t and a requeue after %s, expected none and %s", snapshot != nil, delay, interval)
	}
	f.loop.Time = result.RequeueTime()
	f.runOnce(reconcileFunc)
	if snapshot == nil || len(snapshot.Targets) != largeTargetCount-1 {
		t.Fatal("the requeue returned no snapshot that omits the deleted target")
	}

	renewed := pkitest.NewKeyPair(t, ca, start, day)
	f.mounts[f.settings.Mount](newMountContent(t, renewed, renewed.Roots))
	f.runOnce(reconcileFunc)
	if snapshot == nil || !snapshot.Serving.Leaf().Equal(renewed.Leaf()) {
		t.Error("the snapshot with the new serving certificate was postponed")
	}
}

// trust.ScheduledRemovals ignores a deadline that is more than an hour in the future. A replica that uses
// the root must cancel that removal too, or it stays unready and another replica later prunes the root.
func TestController_CancelsDistantRemoval(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, start, day), start, day)
	crd := newCRDs(1, keyPair.Roots)[0]
	crd.Unused = pki.NewKeyTimes(keyPair.Roots, start.Add(2*time.Hour))
	f := newFixture(crd)
	c, _ := f.startController(t, keyPair)
	f.runUntilIdle(t, func(result *reconcile.Result) { c.Reconcile(result) })
	if f.api.patchCount != 1 {
		t.Errorf("got %d writes 2h before the deadline, expected 1 that cancels the removal", f.api.patchCount)
	}
}
