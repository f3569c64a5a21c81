// Package pkitest generates real certificates for unit tests.
package pkitest

import (
	"crypto"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

const (
	// Host is the name that every leaf is issued for.
	Host = "webhook.ns.svc"
	// Owner is the [pki.Profile.Owner] of every CA that NewCA returns.
	Owner = "ns/webhook-cert"
	// Day is 24 hours.
	Day = 24 * time.Hour
)

// Start is the initial time of the tests' clocks.
var Start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// NewProfile returns the library's default lifetimes and algorithm.
func NewProfile() pki.Profile {
	return pki.Profile{
		Owner: Owner, LeafSpec: pki.LeafSpec{Names: []string{Host}}, Algorithm: pki.Algorithms[0],
		Lifetime: 90 * Day, CALifetime: 730 * Day,
	}
}

// NewKey returns a new key of the default algorithm.
func NewKey(t testing.TB) crypto.Signer {
	t.Helper()
	key, err := pki.Algorithms[0].NewKey()
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// NewCA returns a CA that is owned by [Owner] and was issued at issuedAt.
func NewCA(t testing.TB, issuedAt time.Time, lifetime time.Duration) *pki.CA {
	t.Helper()
	return NewOwnedCA(t, Owner, issuedAt, lifetime)
}

// NewOwnedCA is like NewCA for an arbitrary owner.
func NewOwnedCA(t testing.TB, owner string, issuedAt time.Time, lifetime time.Duration) *pki.CA {
	t.Helper()
	profile := NewProfile()
	profile.Owner = owner
	profile.CALifetime = lifetime
	ca, err := pki.NewCA(profile, NewKey(t), pki.NewClocks(issuedAt))
	if err != nil {
		t.Fatal(err)
	}
	return ca
}

// NewKeyPair returns a key pair issued by ca. Its chain includes a cross-certificate from each of
// crossSigners.
func NewKeyPair(
	t testing.TB, ca *pki.CA, issuedAt time.Time, lifetime time.Duration, crossSigners ...*pki.CA,
) *pki.KeyPair {
	t.Helper()
	var crossCerts []*x509.Certificate
	for _, signer := range crossSigners {
		crossCert, err := signer.CrossSign(ca.Cert)
		if err != nil {
			t.Fatal(err)
		}
		crossCerts = append(crossCerts, crossCert)
	}
	profile := NewProfile()
	profile.Lifetime = lifetime
	keyPair, err := ca.Issue(profile, NewKey(t), crossCerts, pki.NewClocks(issuedAt))
	if err != nil {
		t.Fatal(err)
	}
	return keyPair
}

// ListRoots returns the certificates of cas.
func ListRoots(cas ...*pki.CA) []*x509.Certificate {
	var roots []*x509.Certificate
	for _, ca := range cas {
		roots = append(roots, ca.Cert)
	}
	return roots
}

// Equal reports whether a and b contain the same certificates in the same order.
func Equal(a, b []*x509.Certificate) bool { return slices.EqualFunc(a, b, (*x509.Certificate).Equal) }
