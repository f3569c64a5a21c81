package trust

import (
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

func TestVerify_CacheRespectsValidityPeriods(t *testing.T) {
	root := pkitest.NewCA(t, start, 2*day)
	ca := pkitest.NewCA(t, start, 9*day)
	keyPair := pkitest.NewKeyPair(t, ca, start.Add(day), 3*day, root)
	var times []time.Time
	for _, cert := range append(pkitest.ListRoots(root, ca), keyPair.Chain...) {
		for _, bound := range []time.Time{cert.NotBefore, cert.NotAfter} {
			times = append(times, bound.Add(-1), bound, bound.Add(1))
		}
	}
	var v Verifier
	// times is unsorted, because a clock can be set back.
	for _, now := range times {
		for _, signer := range []*pki.CA{root, ca} {
			for _, host := range []string{pkitest.Host, "other.ns.svc"} {
				got := v.Verify(keyPair, newBundle(signer), host, now)
				expected := keyPair.Verify(pkitest.ListRoots(signer), host, now)
				if (got == nil) != (expected == nil) {
					t.Errorf("%s at %s: got %v, expected %v", host, now, got, expected)
				}
			}
		}
	}
}

func TestPrune_EvictsUnusedEntries(t *testing.T) {
	ca := pkitest.NewCA(t, start, day)
	keyPair := pkitest.NewKeyPair(t, ca, start, day)
	var v Verifier
	parsed := v.Roots(newBundle(ca))[0]
	for range 20 {
		v.Prune()
		if v.Verify(keyPair, newBundle(pkitest.NewCA(t, start, day)), pkitest.Host, start) == nil {
			t.Fatal("another CA's bundle accepts the key pair")
		}
		if v.Roots(newBundle(ca))[0] != parsed {
			t.Fatal("a bundle that every reconciliation uses was parsed again")
		}
	}
	bundleCount := len(v.bundles.recent) + len(v.bundles.older)
	resultCount := len(v.results.recent) + len(v.results.older)
	if bundleCount > 4 || resultCount > 2 {
		t.Errorf("the cache contains %d bundles and %d results, expected only those of the last two reconciliations",
			bundleCount, resultCount)
	}
}
