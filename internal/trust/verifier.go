package trust

import (
	"crypto/x509"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// Verifier verifies certificate chains against bundles as the API server does. It caches parsed
// bundles and results, because successive reconciliations repeat the same verifications. The cache
// does not affect any result. The zero value is ready for use.
type Verifier struct {
	bundles cache[target.Bundle, parsedBundle]
	results cache[verificationKey, error]
}

type verificationKey struct {
	keyPair *pki.KeyPair
	bundle  target.Bundle
	host    string
	// elapsedBounds changes whenever the passage of time can change the result.
	elapsedBounds int
}

// Roots returns the certificates in bundle. The caller must not modify the slice.
func (v *Verifier) Roots(bundle target.Bundle) []*x509.Certificate { return v.parse(bundle).roots }

// Verify returns the error with which an API server that trusts bundle would reject keyPair when it
// calls host at now, or nil if it would accept keyPair.
func (v *Verifier) Verify(keyPair *pki.KeyPair, bundle target.Bundle, host string, now time.Time) error {
	roots := v.Roots(bundle)
	key := verificationKey{
		keyPair, bundle, host, countElapsedBounds(keyPair.Chain, now) + countElapsedBounds(roots, now),
	}
	return v.results.getOrCompute(key, func() error {
		if bundle.Value() == "" && len(keyPair.Roots) == 0 {
			return keyPair.VerifyPublic(host, now)
		}
		return keyPair.Verify(roots, host, now)
	})
}

func (v *Verifier) verifyByEitherClock(keyPair *pki.KeyPair, bundle target.Bundle, host string, now pki.Clocks) error {
	return now.Check(func(at time.Time) error { return v.Verify(keyPair, bundle, host, at) })
}

// Prune evicts the cache entries that have not been used since the previous call to Prune.
func (v *Verifier) Prune() {
	v.bundles.prune()
	v.results.prune()
}

func (v *Verifier) parse(bundle target.Bundle) parsedBundle {
	return v.bundles.getOrCompute(bundle, func() parsedBundle {
		roots, hasInvalidPEM := pki.ParseBundle([]byte(bundle.Value()))
		return parsedBundle{roots: roots, hasInvalidPEM: hasInvalidPEM}
	})
}

// countElapsedBounds returns the number of NotBefore and NotAfter times in certs that have passed
// at now.
func countElapsedBounds(certs []*x509.Certificate, now time.Time) (count int) {
	for _, cert := range certs {
		if !now.Before(cert.NotBefore) {
			count++
		}
		if now.After(cert.NotAfter) {
			count++
		}
	}
	return count
}

// cache retains each value until it is unused between two consecutive calls to prune.
type cache[K comparable, V any] struct{ recent, older map[K]V }

func (c *cache[K, V]) getOrCompute(key K, compute func() V) V {
	if value, ok := c.recent[key]; ok {
		return value
	}
	value, ok := c.older[key]
	if !ok {
		value = compute()
	}
	if c.recent == nil {
		c.recent = map[K]V{}
	}
	c.recent[key] = value
	return value
}

func (c *cache[K, V]) prune() {
	c.recent, c.older = c.older, c.recent
	clear(c.recent)
}
