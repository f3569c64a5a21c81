package pki_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

func TestRenewalDeadlines(t *testing.T) {
	const day = pkitest.Day
	leafExpiry := pkitest.Start
	newLeaf := func(issuer pkix.Name, validity time.Duration) *x509.Certificate {
		return &x509.Certificate{Issuer: issuer, NotBefore: leafExpiry.Add(-validity), NotAfter: leafExpiry}
	}
	newCA := func(name pkix.Name, expiryOffset time.Duration) *x509.Certificate {
		return &x509.Certificate{
			IsCA:      true,
			Subject:   name,
			Issuer:    name,
			NotBefore: leafExpiry.Add(expiryOffset - 730*day),
			NotAfter:  leafExpiry.Add(expiryOffset),
		}
	}
	newSelfSigned := func(name string, validity time.Duration, isCA bool) *x509.Certificate {
		cert := newLeaf(pkix.Name{CommonName: name}, validity)
		cert.Subject = cert.Issuer
		cert.IsCA = isCA
		cert.DNSNames = []string{name, name + ".svc", name + ".svc.cluster.local"}
		return cert
	}
	redHat := []string{"Red Hat, Inc."}
	company := pkix.Name{CommonName: "Company CA"}
	olm := pkix.Name{CommonName: "olm-selfsigned-1f2e3d4c5b6a7988", Organization: redHat}
	serviceCA := pkix.Name{CommonName: "openshift-service-serving-signer@1700000000"}

	// Each duration is an offset before leafExpiry. A renewal of 0 means that none is planned.
	for name, tc := range map[string]struct {
		leaf, ca                    *x509.Certificate
		renewal, caRenewal          time.Duration
		expectedServing, expectedCA time.Duration
	}{
		"DefaultLifetimes": {
			leaf:            newLeaf(company, 90*day),
			ca:              newCA(company, 640*day),
			renewal:         30 * day,
			caRenewal:       -400 * day,
			expectedServing: 7 * day,
			expectedCA:      -633 * day,
		},
		"LateLeafRenewal": {
			leaf:            newLeaf(company, 2*time.Hour),
			renewal:         21 * time.Minute,
			expectedServing: 7 * time.Minute,
		},
		"LateCARenewal": {
			leaf:            newLeaf(company, 90*day),
			ca:              newCA(company, 0),
			renewal:         3 * day,
			caRenewal:       3 * day,
			expectedServing: day,
			expectedCA:      day,
		},
		"PlannedRenewalOverridesIssuer": {leaf: newLeaf(olm, 730*day), renewal: 9 * day, expectedServing: 3 * day},
		"RenewalAfterExpiry":            {leaf: newLeaf(company, 10*day), renewal: -day, expectedServing: day},
		"CAExpiresBeforeRenewal": {
			leaf:            newLeaf(company, 90*day),
			ca:              newCA(company, -60*day),
			renewal:         30 * day,
			expectedServing: 67 * day,
			expectedCA:      67 * day,
		},
		"ExternalOneDay":  {leaf: newLeaf(company, day), expectedServing: 144 * time.Minute},
		"External730Days": {leaf: newLeaf(company, 730*day), expectedServing: 7 * day},
		"External730DaysWithCA": {
			leaf:            newLeaf(company, 730*day),
			ca:              newCA(company, 100*day),
			expectedServing: 7 * day,
			expectedCA:      -93 * day,
		},
		"OLMv0": {leaf: newLeaf(olm, 730*day), expectedServing: 12 * time.Hour},
		"OLMv0WithCA": {
			leaf:            newLeaf(olm, 730*day),
			ca:              newCA(olm, 0),
			expectedServing: 12 * time.Hour,
			expectedCA:      12 * time.Hour,
		},
		"OLMv0Before2022": {
			leaf:            newLeaf(pkix.Name{Organization: redHat}, 730*day),
			expectedServing: 12 * time.Hour,
		},
		"OtherRedHatCA": {
			leaf:            newLeaf(pkix.Name{CommonName: "IT Root", Organization: redHat}, 730*day),
			expectedServing: 7 * day,
		},
		"OLMv1": {
			leaf:            newSelfSigned("op-service.ns", 730*day, false),
			expectedServing: 12 * time.Hour,
		},
		"SelfSignedCA": {
			leaf:            newSelfSigned("op-service.ns", 730*day, true),
			expectedServing: 7 * day,
		},
		"SelfSignedOneYear": {
			leaf:            newSelfSigned("op-service.ns", 365*day, false),
			expectedServing: 7 * day,
		},
		"SelfSignedOtherName": {leaf: newSelfSigned("webhook.ns", 730*day, false), expectedServing: 7 * day},
		"ServiceCA": {
			leaf:            newLeaf(serviceCA, 730*day),
			ca:              newCA(serviceCA, 60*day),
			expectedServing: 30 * time.Minute,
			expectedCA:      -53 * day,
		},
		"ServiceCANotRotated": {
			leaf:            newLeaf(serviceCA, 730*day),
			ca:              newCA(serviceCA, -day),
			expectedServing: 8 * day,
			expectedCA:      8 * day,
		},
	} {
		beforeExpiry := func(lead time.Duration) time.Time {
			if lead == 0 {
				return time.Time{}
			}
			return leafExpiry.Add(-lead)
		}
		keyPair := &pki.KeyPair{Chain: []*x509.Certificate{tc.leaf}, CA: tc.ca}
		serving, ca := pki.RenewalDeadlines(keyPair, beforeExpiry(tc.renewal), beforeExpiry(tc.caRenewal))
		if !serving.Equal(beforeExpiry(tc.expectedServing)) || !ca.Equal(beforeExpiry(tc.expectedCA)) {
			t.Errorf("%s: the deadlines are %s and %s, expected %s and %s",
				name, serving, ca, beforeExpiry(tc.expectedServing), beforeExpiry(tc.expectedCA))
		}
	}
}
