package controller

import (
	"crypto/x509"
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/trust"
)

func TestInjectBundle_LimitsConcurrentWrites(t *testing.T) {
	roots := pkitest.ListRoots(pkitest.NewCA(t, start, day))
	for name, c := range map[string]struct {
		targetCount    int
		injected       []*x509.Certificate
		expectedWrites int
	}{
		"InSync":            {targetCount: 3, injected: roots},
		"OneWritePerTarget": {targetCount: 3, expectedWrites: 3},
		"LimitPerKind":      {targetCount: 3 * maxWritesPerKind, expectedWrites: maxWritesPerKind},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(newCRDs(c.targetCount, c.injected)...)
			set := f.newSyncedTargetSet(t)
			for range 2 {
				set.needsResync = true
				f.runOnce(bindInput(set, targetInput{desired: trust.DesiredBundle{Roots: roots}}))
			}
			if f.api.patchCount != c.expectedWrites {
				t.Errorf("got %d writes, expected %d", f.api.patchCount, c.expectedWrites)
			}
		})
	}
}

func TestInjectBundle_RetriesDoNotStarveFirstAttempts(t *testing.T) {
	input := targetInput{desired: trust.DesiredBundle{Roots: pkitest.ListRoots(pkitest.NewCA(t, start, day))}}
	for name, c := range map[string]struct {
		err                    error
		reconcileDuringBackoff bool
	}{
		"ReconciledDuringBackoff": {errors.New("connection refused"), true},
		"ReconciledAfterBackoff":  {errors.New("connection refused"), false},
		"RetryAfterElapsed":       {apierrors.NewTooManyRequests("throttled", 1), true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(newCRDs(2*maxWritesPerKind, nil)...)
			set := f.newSyncedTargetSet(t)
			f.api.sendErr = c.err
			f.runOnce(bindInput(set, input))
			f.loop.RunCallbacks()
			if c.reconcileDuringBackoff {
				f.runOnce(bindInput(set, input))
			}
			if f.api.patchCount == maxWritesPerKind {
				f.loop.Time = f.loop.Time.Add(time.Minute)
				f.runOnce(bindInput(set, input))
			}
			f.loop.RunCallbacks()
			for _, item := range set.items {
				if count := item.object.FailureCount(); count != 1 {
					t.Fatalf("%s had %d attempts, expected 1", item.object.Ref, count)
				}
			}
		})
	}
}

func TestTargetSet_RetainsDeletedTargetsForSettlePeriod(t *testing.T) {
	f := newFixture(newCRDs(3, pkitest.ListRoots(pkitest.NewCA(t, start, day)))...)
	set := f.newSyncedTargetSet(t)
	checkSummary := func(phase string, bundleCount, rootCount int) {
		t.Helper()
		summary := set.summarize(f.runUntilIdle(t, bindInput(set, targetInput{})))
		if len(summary.Bundles) != bundleCount || len(summary.Roots) != rootCount {
			t.Errorf("%s: got %d bundles and %d roots, expected %d and %d",
				phase, len(summary.Bundles), len(summary.Roots), bundleCount, rootCount)
		}
	}
	checkSummary("with a shared bundle", 1, 1)
	f.api.watches[allCRDs].Notify(kube.WatchEvent{Type: kube.Listed, ResourceVersion: "2"})
	checkSummary("after an empty list", 1, 0)
	f.loop.Time = f.loop.Time.Add(settle)
	checkSummary("after the settle period", 0, 0)
	if len(set.items) > 0 {
		t.Errorf("got %d targets, expected none", len(set.items))
	}
}
