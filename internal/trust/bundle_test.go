package trust

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

func TestComputeBundle(t *testing.T) {
	now := start.Add(10 * day)
	var (
		oldest      = pkitest.NewCA(t, start, 100*day)
		previous    = pkitest.NewCA(t, start.Add(day), 100*day)
		owned       = pkitest.NewCA(t, start.Add(2*day), 100*day)
		regenerated = pkitest.NewCA(t, now.Add(-time.Second), 100*day)
		external    = pkitest.NewOwnedCA(t, "other/cert", start, 100*day)
		expired     = pkitest.NewCA(t, start, day)
		justExpired = pkitest.NewCA(t, start, 10*day-time.Second)
		roots       = pkitest.ListRoots
	)
	due := pki.NewKeyTimes(roots(previous), now)
	pending := pki.NewKeyTimes(roots(previous), now.Add(time.Second))
	ownedOnly := DesiredBundle{Roots: roots(owned)}
	withPrevious := DesiredBundle{Roots: roots(owned), PreviousRoots: roots(previous)}
	limited := DesiredBundle{Roots: roots(regenerated), Limits: Limits{Owner: pkitest.Owner}}
	stillServed := DesiredBundle{Roots: roots(regenerated), Limits: Limits{Owner: pkitest.Owner, InUse: roots(oldest)}}
	inMemory := pkitest.NewCA(t, now.Add(-time.Minute), InMemoryLifetime)
	var earlierInstallRoots []*x509.Certificate
	for i := range maxOwnedRoots {
		earlierInstallRoots = append(
			earlierInstallRoots, pkitest.NewCA(t, start.Add(-time.Duration(i)*day), 100*day).Cert,
		)
	}

	for name, tc := range map[string]struct {
		current       []*x509.Certificate
		hasInvalidPEM bool
		// unused lists the roots whose scheduled removal is due.
		unused []*x509.Certificate
		// entryCount is the number of entries in the target. Only the size limit depends on it.
		entryCount int
		desired    DesiredBundle
		nodeLag    time.Duration
		// expected is nil if the bundle requires no write.
		expected []*x509.Certificate
	}{
		"EmptyBundle":             {desired: withPrevious, expected: roots(owned, previous)},
		"RootAlreadyPresent":      {current: roots(external, owned), desired: ownedOnly},
		"OnlyPreviousRootMissing": {current: roots(owned), desired: withPrevious},
		"NewRootPrepended": {
			current:  roots(external, oldest),
			desired:  ownedOnly,
			expected: roots(owned, external, oldest),
		},
		"InvalidPEMRemoved": {
			current:       roots(owned),
			hasInvalidPEM: true,
			desired:       ownedOnly,
			expected:      roots(owned),
		},
		"ExpiredRootPruned": {
			current:  roots(owned, expired),
			desired:  ownedOnly,
			expected: roots(owned),
		},
		"ExpiredRootRetainedForSettlePeriod": {current: roots(owned, justExpired), desired: ownedOnly},
		"NoCleanupWithoutRoots": {
			current:       roots(external, expired),
			hasInvalidPEM: true,
			desired:       DesiredBundle{RetainedRoots: roots(external)},
		},
		"RevokedRootPrunedWithoutRoots": {
			current:  roots(external, previous),
			desired:  DesiredBundle{RetainedRoots: roots(external), Revoked: due},
			expected: roots(external),
		},
		"ExpiredRootNotAdded": {
			current: roots(owned),
			desired: DesiredBundle{Roots: roots(owned, justExpired)},
		},
		"NeverEmptied": {
			current: roots(expired),
			desired: DesiredBundle{Roots: roots(expired)},
		},
		"RevokedRootPruned": {
			current:  roots(owned, previous, external),
			desired:  DesiredBundle{Roots: roots(owned), Revoked: due},
			expected: roots(owned, external),
		},
		"RevocationPending": {
			current: roots(owned, previous),
			desired: DesiredBundle{Roots: roots(owned), Revoked: pending},
		},
		"RevokedRootNotAdded": {
			desired:  DesiredBundle{Roots: roots(owned), PreviousRoots: roots(previous), Revoked: due},
			expected: roots(owned),
		},
		"DueRemovalOfAnyOwner": {
			current:  roots(owned, previous, oldest, external),
			unused:   roots(previous, external),
			desired:  withPrevious,
			expected: roots(owned, oldest),
		},
		"DueRemovalOfUsedRoot": {
			current: roots(owned, external),
			unused:  roots(owned, external),
			desired: DesiredBundle{Roots: roots(owned), RetainedRoots: roots(external)},
		},
		"ExpiredByOneClockOnly": {
			current: roots(owned, expired),
			desired: ownedOnly,
			nodeLag: 10 * day,
		},
		"CountLimitPrunesOldestOwnedRoot": {
			current:  append(roots(external), earlierInstallRoots...),
			desired:  limited,
			expected: append(roots(regenerated, external), earlierInstallRoots[:maxOwnedRoots-1]...),
		},
		"SizeLimitPrunesRoots": {
			current:    roots(owned, previous, oldest),
			entryCount: 600,
			desired:    limited,
			expected:   roots(regenerated, owned),
		},
		"SizeLimitRetainsRootWithoutEstablishedSuccessor": {
			current:    roots(owned, inMemory),
			entryCount: 9000,
			desired:    limited,
			expected:   roots(regenerated, owned, inMemory),
		},
		"SizeLimitRetainsRootInUse": {
			current:    roots(owned, oldest),
			entryCount: 9000,
			desired:    stillServed,
			expected:   roots(regenerated, owned, oldest),
		},
	} {
		t.Run(name, func(t *testing.T) {
			bundle := parsedBundle{roots: tc.current, hasInvalidPEM: tc.hasInvalidPEM}
			clocks := pki.Clocks{API: now, Node: now.Add(-tc.nodeLag)}
			got := computeBundle(bundle, tc.desired, pki.NewKeyTimes(tc.unused, now), tc.entryCount, timing, clocks)
			if got.required != (tc.expected != nil) || got.required && !pkitest.Equal(got.roots, tc.expected) {
				t.Errorf("required = %t with %d roots, expected %d roots",
					got.required, len(got.roots), len(tc.expected))
			}
		})
	}
}
