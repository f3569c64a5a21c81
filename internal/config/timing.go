package config

import (
	"cmp"
	"crypto/x509"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// maxClockError is the maximum difference between two replicas' estimates of the API server's
// clock.
const maxClockError = 2 * time.Second

// DefaultSettle is the default settle period.
const DefaultSettle = 5 * time.Second

// Timing contains the settle period. Its methods return every period that is derived from it.
type Timing struct {
	// Settle is the maximum time that an API server takes to observe a change to a target.
	Settle time.Duration
	// Lifetime is the lifetime of new serving certificates. It may be zero.
	Lifetime time.Duration
}

// FirstBundleDelay is used instead of Settle when the replaced bundle contained no valid root. No
// call was succeeding, so a longer delay would protect nothing. The delay is not zero because even
// an idle API server takes time to observe the change, and the first call after the pod becomes
// Ready should succeed.
func (t Timing) FirstBundleDelay() time.Duration { return min(250*time.Millisecond, t.Settle) }

// RevocationDelay is the time between storing a revocation and its taking effect: one settle period
// for the new root to reach every API server, and one for every replica to switch to a key pair
// under that root.
func (t Timing) RevocationDelay() time.Duration { return 2 * t.Settle }

// unusedRootRetention is how long a generated root remains in a bundle after the last replica has
// stopped using it. It is 55 minutes, unless the certificates' lifetime is shorter.
func (t Timing) unusedRootRetention() time.Duration {
	const maxRetention = 55 * time.Minute
	return min(maxRetention, cmp.Or(t.Lifetime, maxRetention)+4*t.Settle)
}

// UnusedRootThreshold is how long a replica must not have used a root before it schedules the
// root's removal. It is one eleventh of unusedRootRetention: 5 minutes by default.
func (t Timing) UnusedRootThreshold() time.Duration {
	return max(2*t.Settle, t.unusedRootRetention()/11)
}

// RemovalGracePeriod is how long other replicas have to cancel a scheduled removal. It is the
// rest of unusedRootRetention: 50 minutes by default.
func (t Timing) RemovalGracePeriod() time.Duration {
	return min(max(t.ShortRemovalGracePeriod(), t.unusedRootRetention()-t.UnusedRootThreshold()), time.Hour)
}

// ShortRemovalGracePeriod is used instead of RemovalGracePeriod by the plugin's command prune,
// and for the other roots in a bundle after a revocation. A rotation does not use it.
func (t Timing) ShortRemovalGracePeriod() time.Duration { return 3 * t.Settle }

// MaxRevocationTime returns the latest valid effective time of a revocation that is known at now. A
// later time comes from a wrong clock or a manual edit. The extra minute allows for clock errors,
// and for replicas with a longer settle period.
func (t Timing) MaxRevocationTime(now time.Time) time.Time {
	return now.Add(t.RevocationDelay() + time.Minute)
}

// RetirementDelay is the minimum age of a root before a rotation may evict its predecessor from the
// managed Secret. By then every replica and API server uses the newer root. The extra second compensates for a
// certificate's issue time being rounded down.
func (t Timing) RetirementDelay() time.Duration { return 3*t.Settle + time.Second }

// IsEstablished reports whether root was issued at least RetirementDelay before now, so that its
// predecessors are unused. An issue time more than a minute after now also counts, because it comes
// from a wrong clock and the wait would be unbounded.
func (t Timing) IsEstablished(root *x509.Certificate, now time.Time) bool {
	age := now.Sub(pki.IssuedAt(root))
	return age >= t.RetirementDelay() || age < -time.Minute
}

// ExpiredRootPruneTime returns the time after which root is pruned from the bundles. It is one
// settle period after root.NotAfter, to allow for an API server whose clock is behind.
func (t Timing) ExpiredRootPruneTime(root *x509.Certificate) time.Time {
	return root.NotAfter.Add(t.Settle)
}

// FallbackTime returns when to generate a self-signed certificate if keyPair has no successor. That
// is early enough to inject a new root and let it settle before [SwitchDeadline].
func (t Timing) FallbackTime(keyPair *pki.KeyPair) time.Time {
	return computeTimeBeforeExpiry(keyPair, maxClockError+3*t.Settle, 4)
}

// MaxRetryDelay is the maximum backoff between attempts of a failing request.
func (t Timing) MaxRetryDelay() time.Duration { return min(max(2*t.Settle, time.Second), time.Minute) }

// ProblemDelay is how long a condition that is transient on a healthy replica must persist before
// it is reported as a problem.
func (t Timing) ProblemDelay() time.Duration { return 2 * t.Settle }

// ForbiddenEventDelay is the backoff after RBAC denies the creation of an Event.
func (t Timing) ForbiddenEventDelay() time.Duration { return 12 * t.Settle }

// SwitchDeadline returns the time from which keyPair is so close to expiry that any key pair that
// expires later is preferred, whether or not the bundles accept it.
func SwitchDeadline(keyPair *pki.KeyPair) time.Time {
	return computeTimeBeforeExpiry(keyPair, maxClockError, 8)
}

// computeTimeBeforeExpiry returns keyPair.NotAfter() minus lead. For a short-lived key pair, lead
// is capped at its lifetime divided by divisor.
func computeTimeBeforeExpiry(keyPair *pki.KeyPair, lead, divisor time.Duration) time.Time {
	notAfter := keyPair.NotAfter()
	return notAfter.Add(-min(lead, notAfter.Sub(pki.IssuedAt(keyPair.Leaf()))/divisor))
}
