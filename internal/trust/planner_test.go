package trust

import (
	"crypto/x509"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/target"
)

func TestPlan(t *testing.T) {
	owned := pkitest.NewCA(t, start, 9*day)
	old := pkitest.NewCA(t, start.Add(-day), 9*day)
	external := pkitest.NewOwnedCA(t, "other/cert", start, day)
	newKeyTimes := func(ca *pki.CA, offset time.Duration) pki.KeyTimes {
		return pki.NewKeyTimes(pkitest.ListRoots(ca), start.Add(offset))
	}
	newTargetWithRemovals := func(removals pki.KeyTimes, cas ...*pki.CA) *target.Target {
		t := newTarget(newBundle(cas...))
		t.Unused = removals
		return t
	}
	recorded := newTarget(newBundle(owned, external))
	recorded.Revoked = newKeyTimes(old, 0)
	newTargetWrittenAt := func(offset time.Duration) *target.Target {
		t := newTarget(newBundle(owned, old, external))
		t.ExternalWriteTime = start.Add(offset)
		return t
	}
	settledPlaceholder := pki.KeyTimes{{}: unixEpoch}
	type bundles = []target.Bundle

	for name, tc := range map[string]struct {
		target             *target.Target
		revoked, unrevoked pki.KeyTimes
		unused             []*x509.Certificate
		// expected.Bundles is nil if the target requires no write.
		expected target.Change
	}{
		"InSync": {target: newTarget(newBundle(owned))},
		"FirstBundleDelay": {
			target: newTarget(newBundle()),
			expected: target.Change{
				Bundles: bundles{newBundle(owned)},
				Settled: newKeyTimes(owned, timing.FirstBundleDelay()),
			},
		},
		"EntriesRetainRootsAndUseLongestDelay": {
			target: newTarget(newBundle(external), newBundle(), newBundle(old, owned)),
			expected: target.Change{
				Bundles: bundles{newBundle(owned, external), newBundle(owned), newBundle(old, owned)},
				Settled: newKeyTimes(owned, settle),
			},
		},
		"OnlyUnsettledRootsRecorded": {
			target: withNewRoot(
				withNewRoot(newTarget(newBundle(old, external)), old, start), external, start.Add(time.Second),
			),
			expected: target.Change{
				Bundles: bundles{newBundle(owned, old, external)},
				Settled: newKeyTimes(owned, settle).Merge(newKeyTimes(external, time.Second)),
			},
		},
		"UnusedRootScheduled": {
			target: newTarget(newBundle(owned, old)), unused: pkitest.ListRoots(old),
			expected: target.Change{Bundles: bundles{newBundle(owned, old)}, Unused: newKeyTimes(old, 50*time.Minute)},
		},
		"RemovalPending": {target: newTargetWithRemovals(newKeyTimes(old, time.Second), owned, old)},
		"OnlyUsedRootRemovalCanceled": {
			target: newTargetWithRemovals(
				newKeyTimes(owned, time.Second).Merge(newKeyTimes(old, time.Minute)), owned, old,
			),
			expected: target.Change{Bundles: bundles{newBundle(owned, old)}, Unused: newKeyTimes(old, time.Minute)},
		},
		"DueRemovalCanceled": {
			target:   newTargetWithRemovals(newKeyTimes(owned, 0), owned, old),
			expected: target.Change{Bundles: bundles{newBundle(owned, old)}},
		},
		"DueRemovalPrunesRoot": {
			target: newTargetWithRemovals(newKeyTimes(old, 0), owned, old), expected: target.Change{
				Bundles: bundles{newBundle(owned)},
				Settled: settledPlaceholder,
			},
		},
		"RemovalOfAnotherInstallationIgnored": {target: newTargetWithRemovals(newKeyTimes(external, 0), owned)},
		"RevocationPending": {
			target:  newTarget(newBundle(owned, old)),
			revoked: newKeyTimes(old, time.Second),
		},
		"RevocationSchedulesOtherRoots": {
			target: newTarget(newBundle(owned, old, external)), revoked: newKeyTimes(old, 0),
			expected: target.Change{
				Bundles: bundles{newBundle(owned, external)},
				Settled: settledPlaceholder,
				Revoked: newKeyTimes(old, 0),
				Unused:  newKeyTimes(external, 3*settle),
			},
		},
		"BundleWrittenBeforeOldRevocation": {
			target: newTargetWrittenAt(-day - time.Second), revoked: newKeyTimes(old, -day),
			expected: target.Change{
				Bundles: bundles{newBundle(owned, external)},
				Settled: settledPlaceholder,
				Revoked: newKeyTimes(old, -day),
				Unused:  newKeyTimes(external, 3*settle),
			},
		},
		"BundleWrittenAfterRevocation": {
			target: newTargetWrittenAt(-day + time.Second), revoked: newKeyTimes(old, -day),
			expected: target.Change{
				Bundles: bundles{newBundle(owned, external)},
				Settled: settledPlaceholder,
				Revoked: newKeyTimes(old, -day),
			},
		},
		"RevokedRootAbsentSchedulesNothing": {
			target: newTarget(newBundle(owned, external)), revoked: newKeyTimes(old, 0),
			expected: target.Change{Bundles: bundles{newBundle(owned, external)}, Revoked: newKeyTimes(old, 0)},
		},
		"RevocationAlreadyRecorded": {target: recorded, revoked: newKeyTimes(old, -time.Hour)},
		"Unrevoked": {
			target:    recorded,
			unrevoked: newKeyTimes(old, 0),
			expected:  target.Change{Bundles: bundles{newBundle(owned, external)}},
		},
		"UnrevokeIgnoredIfSecretRevokes": {
			target:    recorded,
			unrevoked: newKeyTimes(old, 0),
			revoked:   newKeyTimes(old, 0),
		},
	} {
		t.Run(name, func(t *testing.T) {
			desired := DesiredBundle{Roots: pkitest.ListRoots(owned), Revoked: tc.revoked, Unrevoked: tc.unrevoked}
			got := NewPlanner(desired, &Verifier{}, timing, pki.NewClocks(start)).Plan(tc.target, tc.unused)
			if got.Required != (tc.expected.Bundles != nil) {
				t.Fatalf("Required = %t, expected %t", got.Required, !got.Required)
			}
			if !got.Required {
				return
			}
			if !slices.Equal(got.Bundles, tc.expected.Bundles) {
				t.Error("Bundles differs from the expected bundles")
			}
			formatKeyTimes := func(change target.Change) string {
				return fmt.Sprintf("settled %s, revoked %s, unused %s", change.Settled, change.Revoked, change.Unused)
			}
			if formatKeyTimes(got.Change) != formatKeyTimes(tc.expected) {
				t.Errorf("got %s; expected %s", formatKeyTimes(got.Change), formatKeyTimes(tc.expected))
			}
		})
	}
}

// Only a generated root becomes due, after it has been unused for UnusedRootThreshold.
func TestListUnused(t *testing.T) {
	owned := pkitest.NewCA(t, start, day)
	renamed := pkitest.NewOwnedCA(t, "other/cert", start, day)
	nonCA := &pki.CA{Cert: pkitest.NewKeyPair(t, owned, start, day).Leaf()} // Not a generated CA, so never due.
	unscheduled := newTarget(newBundle(owned, renamed, nonCA))
	scheduled := newTarget(newBundle(owned, renamed, nonCA))
	scheduled.Unused = pki.NewKeyTimes(pkitest.ListRoots(renamed), start.Add(time.Hour))
	var unused UnusedRootTracker
	for _, tc := range []struct {
		name     string
		target   *target.Target
		offset   time.Duration
		expected []*x509.Certificate
	}{
		{"FirstObservation", unscheduled, 0, nil},
		{"BeforeThreshold", unscheduled, 5*time.Minute - 1, nil},
		{"AtThreshold", unscheduled, 5 * time.Minute, pkitest.ListRoots(renamed)},
		{"RemovalScheduled", scheduled, 6 * time.Minute, nil},
		{"RemovalCanceled", unscheduled, 7 * time.Minute, nil},
		{"AtThresholdAfterCancellation", unscheduled, 12 * time.Minute, pkitest.ListRoots(renamed)},
	} {
		due, _ := unused.ListUnused(tc.target, newTestPlanner(owned, nil), start.Add(tc.offset))
		if !pkitest.Equal(due, tc.expected) {
			t.Errorf("%s: %d roots are due, expected %d", tc.name, len(due), len(tc.expected))
		}
	}
}

// newTestPlanner returns the Planner, at start, of a replica whose key pair is issued by ca.
func newTestPlanner(ca *pki.CA, revoked pki.KeyTimes) *Planner {
	desired := DesiredBundle{Roots: pkitest.ListRoots(ca), Revoked: revoked}
	return NewPlanner(desired, &Verifier{}, timing, pki.NewClocks(start))
}

func TestPlannerGoal(t *testing.T) {
	a := pkitest.NewCA(t, start, day)
	b := pkitest.NewCA(t, start, day)
	for name, tc := range map[string]struct {
		other *Planner
		same  bool
	}{
		"SameRoot":          {newTestPlanner(a, nil), true},
		"DifferentRoot":     {newTestPlanner(b, nil), false},
		"PendingRevocation": {newTestPlanner(a, pki.NewKeyTimes(pkitest.ListRoots(b), start.Add(settle))), true},
		"DueRevocation":     {newTestPlanner(a, pki.NewKeyTimes(pkitest.ListRoots(b), start)), false},
	} {
		if same := tc.other.Goal() == newTestPlanner(a, nil).Goal(); same != tc.same {
			t.Errorf("%s: goals equal = %t, expected %t", name, same, tc.same)
		}
	}
}
