package trust

import (
	"crypto/x509"
	"iter"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// BundleInUse is a caBundle with which some API server may be verifying calls.
type BundleInUse struct {
	Bundle target.Bundle
	// Host is the name that the API server verifies the certificate against.
	Host string
	// Until is the monotonic time at which a replaced bundle stops being in use. It is zero for a
	// current or projected bundle.
	Until time.Time
	// Projected is true for the bundle that the target will contain after its scheduled removals.
	Projected bool
}

// IsCurrent reports whether the target currently contains the bundle.
func (b BundleInUse) IsCurrent() bool { return b.Until.IsZero() && !b.Projected }

// History tracks the bundles of one target that are in use. A replica cannot observe when every API
// server has received a change, so a bundle remains in use for one settle period after it is
// replaced. The zero value is an empty history.
type History struct {
	current []target.Entry
	past    []BundleInUse
	// projected contains the current bundles without the roots that are scheduled for removal. Any
	// replica may write these bundles at any time.
	projected []BundleInUse
}

// Observe records t as the target's latest state. t is nil if the target does not exist. Settle
// periods are measured from monotonicNow, so that a wall clock jump does not affect them.
func (h *History) Observe(t *target.Target, v *Verifier, timing config.Timing, now pki.Clocks, monotonicNow time.Time) {
	previous := h.current
	h.current = t.VerifiedEntries()
	for _, entry := range previous {
		if !slices.Contains(h.current, entry) {
			delay := computeSettleDelay(v.parse(entry.Bundle), timing, now)
			h.addPast(BundleInUse{Bundle: entry.Bundle, Host: entry.Host, Until: monotonicNow.Add(delay)})
		}
	}
	h.projected = nil
	for _, entry := range h.current {
		roots := v.Roots(entry.Bundle)
		if retained := slices.DeleteFunc(slices.Clone(roots), t.Unused.Has); len(retained) < len(roots) {
			bundle := target.NewBundle(pki.EncodeCertificates(retained))
			h.projected = append(h.projected, BundleInUse{Bundle: bundle, Host: entry.Host, Projected: true})
		}
	}
	// A replica that has just started has not observed the earlier bundles. Reconstruct them from
	// t.Settled, which lists the recently added roots.
	for _, entry := range h.current {
		settleClock := SelectSettleClock(t, timing, now)
		_, unsettled := t.Settled.Split(settleClock)
		for _, until := range unsettled {
			earlierRoots := pki.Filter(v.Roots(entry.Bundle), func(root *x509.Certificate) bool {
				settledAt, isNew := unsettled[pki.ComputeKeyID(root)]
				return !isNew || settledAt.Before(until)
			})
			h.addPast(BundleInUse{
				Bundle: target.NewBundle(pki.EncodeCertificates(earlierRoots)),
				Host:   entry.Host,
				Until:  monotonicNow.Add(min(until.Sub(settleClock), timing.Settle)),
			})
		}
	}
}

// Expire deletes the replaced bundles that are no longer in use at monotonicNow. It returns the
// earliest Until of the remaining ones, or the zero time if none remains.
func (h *History) Expire(monotonicNow time.Time) (next time.Time) {
	h.past = slices.DeleteFunc(h.past, func(b BundleInUse) bool { return !monotonicNow.Before(b.Until) })
	for _, b := range h.past {
		next = pki.MinNonZeroTime(next, b.Until)
	}
	return next
}

// IsSettled reports whether every API server has observed the target's current bundles.
func (h *History) IsSettled() bool { return len(h.past) == 0 }

// InUse yields the bundles in use, the current ones first.
func (h *History) InUse() iter.Seq[BundleInUse] {
	return func(yield func(BundleInUse) bool) {
		for _, entry := range h.current {
			if !yield(BundleInUse{Bundle: entry.Bundle, Host: entry.Host}) {
				return
			}
		}
		slices.Values(slices.Concat(h.past, h.projected))(yield)
	}
}

// PastRejects reports whether a replaced bundle that is still in use rejects keyPair.
func (h *History) PastRejects(keyPair *pki.KeyPair, v *Verifier, now pki.Clocks) bool {
	return v.anyRejects(h.past, keyPair, now)
}

// ProjectedRejects reports whether keyPair depends on a root that is scheduled for removal.
func (h *History) ProjectedRejects(keyPair *pki.KeyPair, v *Verifier, now pki.Clocks) bool {
	return v.anyRejects(h.projected, keyPair, now)
}

func (v *Verifier) anyRejects(bundles []BundleInUse, keyPair *pki.KeyPair, now pki.Clocks) bool {
	return slices.ContainsFunc(bundles, func(b BundleInUse) bool {
		return v.verifyByEitherClock(keyPair, b.Bundle, b.Host, now) != nil
	})
}

func (h *History) addPast(b BundleInUse) {
	i := slices.IndexFunc(h.past, func(existing BundleInUse) bool {
		return existing.Bundle == b.Bundle && existing.Host == b.Host
	})
	if i < 0 {
		h.past = append(h.past, b)
		return
	}
	h.past[i].Until = pki.MaxTime(h.past[i].Until, b.Until)
}

// computeSettleDelay returns how long the bundle replaced remains in use after it is overwritten.
func computeSettleDelay(replaced parsedBundle, timing config.Timing, now pki.Clocks) time.Duration {
	if replaced.hasNoValidRoot(now) {
		return timing.FirstBundleDelay()
	}
	return timing.Settle
}

// SelectSettleClock returns the current time with which t.Settled is compared. That is the API server's, unless
// a root is still settling by the node's clock: the Date header may have jumped ahead since the annotation was written.
func SelectSettleClock(t *target.Target, timing config.Timing, now pki.Clocks) time.Time {
	if next := t.Settled.Next(now.Node); !next.IsZero() && next.Sub(now.Node) <= timing.Settle {
		return now.Node
	}
	return now.API
}
