// Package pki parses, issues and verifies X.509 certificates and their keys. It does no I/O and
// reads no clock.
package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"time"
)

// Backdate is the interval between NotBefore and the issue time of a certificate that hookcert
// issues, so that an API server whose clock is behind accepts the certificate. It is part of the
// stored format: [IssuedAt] depends on it.
const Backdate = time.Hour

// organization is the subject organization of every certificate that hookcert issues.
const organization = "hookcert"

// IsOwnedBy reports whether name is the subject of a CA that hookcert generated for owner.
func IsOwnedBy(name pkix.Name, owner string) bool {
	return slices.Contains(name.Organization, organization) && slices.Contains(name.OrganizationalUnit, owner)
}

// IsIssuedByHookcert reports whether any installation of hookcert issued cert.
func IsIssuedByHookcert(cert *x509.Certificate) bool {
	return slices.Contains(cert.Subject.Organization, organization)
}

// IssuedAt returns the issue time of cert. For an external issuer it returns NotBefore, because
// that issuer's backdating is unknown.
func IssuedAt(cert *x509.Certificate) time.Time {
	if !IsIssuedByHookcert(cert) {
		return cert.NotBefore
	}
	if cert.Subject.SerialNumber != "" {
		if issued, err := time.Parse(time.RFC3339, cert.Subject.SerialNumber); err == nil {
			return issued
		}
	}
	return cert.NotBefore.Add(Backdate)
}

// RenewAt returns when to replace cert with a certificate that is valid for lifetime: after two
// thirds of cert's own lifetime, but not before the replacement would expire later than cert.
func RenewAt(cert *x509.Certificate, lifetime time.Duration) time.Time {
	issued := IssuedAt(cert)
	twoThirdsElapsed := issued.Add(cert.NotAfter.Sub(issued) / 3 * 2)
	return MaxTime(twoThirdsElapsed, cert.NotAfter.Add(time.Second-lifetime))
}

// IsValidAt reports whether cert is valid at now.
func IsValidAt(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && !IsExpired(cert, now)
}

// IsExpired reports whether now is after cert.NotAfter.
func IsExpired(cert *x509.Certificate, now time.Time) bool {
	return now.After(cert.NotAfter)
}

// CheckValidity returns an error if now is outside the validity period of cert.
func CheckValidity(cert *x509.Certificate, now time.Time) error {
	switch {
	case IsExpired(cert, now):
		return fmt.Errorf("certificate %s expired at %s; renew it", Describe(cert), FormatTime(cert.NotAfter))
	case now.Before(cert.NotBefore):
		return fmt.Errorf(
			"certificate %s is not valid until %s; check its issuer's clock",
			Describe(cert),
			FormatTime(cert.NotBefore),
		)
	}
	return nil
}

// Contains reports whether certs contains cert.
func Contains(certs []*x509.Certificate, cert *x509.Certificate) bool {
	return slices.ContainsFunc(certs, cert.Equal)
}

// Union returns the distinct certificates in lists, in order of first occurrence.
func Union(lists ...[]*x509.Certificate) []*x509.Certificate {
	var union []*x509.Certificate
	for _, list := range lists {
		for _, cert := range list {
			if !Contains(union, cert) {
				union = append(union, cert)
			}
		}
	}
	return union
}

// Filter returns a new slice of the certificates for which predicate is true.
func Filter(certs []*x509.Certificate, predicate func(*x509.Certificate) bool) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(c *x509.Certificate) bool { return !predicate(c) })
}

// Describe returns a quoted name that identifies cert in a message.
func Describe(cert *x509.Certificate) string {
	switch {
	case cert.Subject.CommonName != "":
		return fmt.Sprintf("%q", cert.Subject.CommonName)
	case len(cert.DNSNames) > 0:
		return fmt.Sprintf("%q", cert.DNSNames[0])
	}
	return fmt.Sprintf("%q", cert.Subject.String())
}

// Fingerprint returns the SHA-256 digest of cert in hexadecimal.
func Fingerprint(cert *x509.Certificate) string { return fmt.Sprintf("%x", sha256.Sum256(cert.Raw)) }

// FormatTime formats t as RFC 3339 in UTC.
func FormatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// MinTime returns the earlier of two times.
func MinTime(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// MaxTime returns the later of two times.
func MaxTime(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// MinNonZeroTime returns the earlier of a and b, ignoring a zero time.
func MinNonZeroTime(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
