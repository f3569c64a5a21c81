package pki

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"
)

const day = 24 * time.Hour

// RenewalDeadlines returns the times by which keyPair and its CA should have been renewed. A
// healthy issuer always renews earlier, so a missed deadline justifies an alert. renewAt and
// caRenewAt are the planned renewal times, or zero if unknown. ca is zero if keyPair.CA is nil.
func RenewalDeadlines(keyPair *KeyPair, renewAt, caRenewAt time.Time) (serving, ca time.Time) {
	serving = computeRenewalDeadline(keyPair.Leaf(), renewAt)
	if keyPair.CA == nil {
		return serving, time.Time{}
	}
	// The key pair becomes invalid when its CA expires.
	ca = computeRenewalDeadline(keyPair.CA, caRenewAt)
	return MinTime(serving, ca), ca
}

func computeRenewalDeadline(cert *x509.Certificate, renewAt time.Time) time.Time {
	var margin time.Duration
	switch {
	case !renewAt.IsZero() && renewAt.Before(cert.NotAfter):
		margin = cert.NotAfter.Sub(renewAt) / 3
	case isIssuedByOLM(cert):
		margin = 12 * time.Hour // OLM renews one day before expiry.
	case isIssuedByServiceCA(cert):
		margin = 30 * time.Minute // Service CA checks every 20 minutes for leaves that expire within an hour.
	default:
		margin = cert.NotAfter.Sub(cert.NotBefore) / 10
	}
	return cert.NotAfter.Add(-min(margin, 7*day))
}

func isIssuedByOLM(cert *x509.Certificate) bool {
	issuer := cert.Issuer.CommonName
	// The CA of OLM v0 had no common name until 2022.
	if slices.Equal(cert.Issuer.Organization, []string{"Red Hat, Inc."}) {
		return issuer == "" || strings.HasPrefix(issuer, "olm-selfsigned-")
	}
	// OLM v1 requests a self-signed leaf from cert-manager, so only its names and lifetime
	// distinguish it from one that an administrator created.
	return !cert.IsCA && issuer == cert.Subject.CommonName && strings.Contains(issuer, "-service.") &&
		slices.Equal(cert.DNSNames, []string{issuer, issuer + ".svc", issuer + ".svc.cluster.local"}) &&
		cert.NotAfter.Sub(cert.NotBefore).Round(time.Hour) == 730*day
}

// isIssuedByServiceCA reports whether cert is a leaf from OpenShift's Service CA. It is false for
// the CA itself, which is rotated a year before it expires.
func isIssuedByServiceCA(cert *x509.Certificate) bool {
	return !cert.IsCA && strings.HasPrefix(cert.Issuer.CommonName, "openshift-service-serving-signer@")
}
