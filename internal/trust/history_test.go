package trust

import (
	"maps"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/target"
)

// newTarget returns a target with one entry for each bundle.
func newTarget(bundles ...target.Bundle) *target.Target {
	t := &target.Target{}
	for _, bundle := range bundles {
		t.Entries = append(t.Entries, target.Entry{Host: pkitest.Host, Bundle: bundle})
	}
	return t
}

// withNewRoot records in t.Settled that every API server has observed the root of ca at settledAt,
// and returns t.
func withNewRoot(t *target.Target, ca *pki.CA, settledAt time.Time) *target.Target {
	t.Settled = t.Settled.Merge(pki.NewKeyTimes(pkitest.ListRoots(ca), settledAt))
	return t
}

// A bundle is in use until every API server has observed its replacement.
func TestHistory(t *testing.T) {
	a := pkitest.NewCA(t, start, day)
	b := pkitest.NewCA(t, start, day)
	keyPair := pkitest.NewKeyPair(t, b, start, day)
	onlyA := newBundle(a)
	both := newBundle(b, a)
	empty := newBundle()
	type states = []*target.Target
	for name, tc := range map[string]struct {
		observed states
		// inUse maps each bundle to how long it remains in use, or to 0 for a current bundle.
		inUse                map[target.Bundle]time.Duration
		rejects, pastRejects bool
	}{
		"Unchanged": {
			states{newTarget(onlyA), newTarget(onlyA)}, map[target.Bundle]time.Duration{onlyA: 0}, true, false,
		},
		"Replaced": {
			states{newTarget(onlyA), newTarget(both)},
			map[target.Bundle]time.Duration{both: 0, onlyA: settle},
			false,
			true,
		},
		"TargetDeleted": {
			states{newTarget(both), nil}, map[target.Bundle]time.Duration{both: settle}, false, false,
		},
		"ReplacedEmptyBundle": {
			states{newTarget(empty), newTarget(both)},
			map[target.Bundle]time.Duration{both: 0, empty: timing.FirstBundleDelay()},
			false,
			true,
		},
		"ChangedBeforeStartup": {
			states{withNewRoot(newTarget(both), b, start.Add(time.Second))},
			map[target.Bundle]time.Duration{both: 0, onlyA: time.Second},
			false,
			true,
		},
		"AlreadySettled": {
			states{withNewRoot(newTarget(both), b, start)}, map[target.Bundle]time.Duration{both: 0}, false, false,
		},
		"SettleTimeFromFastClock": {
			states{withNewRoot(newTarget(both), b, start.Add(day))},
			map[target.Bundle]time.Duration{both: 0, onlyA: settle},
			false,
			true,
		},
		"AnnotationDoesNotShortenSettlePeriod": {
			states{newTarget(onlyA), withNewRoot(newTarget(both), b, start.Add(time.Second))},
			map[target.Bundle]time.Duration{both: 0, onlyA: settle},
			false,
			true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var h History
			var v Verifier
			for _, state := range tc.observed {
				h.Observe(state, &v, timing, pki.NewClocks(start), start)
			}
			got := map[target.Bundle]time.Duration{}
			var earliestUntil time.Time
			for b := range h.InUse() {
				got[b.Bundle] = max(0, b.Until.Sub(start))
				earliestUntil = pki.MinNonZeroTime(earliestUntil, b.Until)
			}
			if !maps.Equal(got, tc.inUse) {
				t.Errorf("bundles in use = %v, expected %v", got, tc.inUse)
			}
			rejection := v.ExplainRejection(tc.observed[len(tc.observed)-1], keyPair, pki.NewClocks(start))
			pastRejects := h.PastRejects(keyPair, &v, pki.NewClocks(start))
			if (rejection != "") != tc.rejects || pastRejects != tc.pastRejects {
				t.Errorf("ExplainRejection = %q, PastRejects = %t; expected a rejection = %t, PastRejects = %t",
					rejection, pastRejects, tc.rejects, tc.pastRejects)
			}
			if next := h.Expire(start); !next.Equal(earliestUntil) || h.IsSettled() != earliestUntil.IsZero() {
				t.Errorf("IsSettled = %t, Expire = %s, expected %s", h.IsSettled(), next, earliestUntil)
			}
			if next := h.Expire(earliestUntil); !next.IsZero() || !h.IsSettled() {
				t.Error("a replaced bundle is still in use at its Until time")
			}
		})
	}
}
