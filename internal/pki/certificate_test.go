package pki_test

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

func TestCheckValidity_InclusiveBounds(t *testing.T) {
	cert := pkitest.NewCA(t, pkitest.Start, pkitest.Day).Cert
	for now, expected := range map[time.Time]string{
		cert.NotBefore.Add(-1): "not valid until",
		cert.NotBefore:         "<nil>",
		cert.NotAfter:          "<nil>",
		cert.NotAfter.Add(1):   "expired at",
	} {
		err := pki.CheckValidity(cert, now)
		if !strings.Contains(fmt.Sprint(err), expected) || pki.IsValidAt(cert, now) != (err == nil) {
			t.Errorf("at %s: got %v and IsValidAt = %t, expected %s", now, err, pki.IsValidAt(cert, now), expected)
		}
	}
}

func TestSubject_OwnershipAndDescription(t *testing.T) {
	ownedCert := pkitest.NewCA(t, pkitest.Start, pkitest.Day).Cert
	externalCert := pkitest.NewOwnedCA(t, "other/cert", pkitest.Start, pkitest.Day).Cert
	noCommonName := &x509.Certificate{Raw: []byte{1}, DNSNames: []string{"a"}}
	noOrganization := &x509.Certificate{Raw: []byte{2}}
	noOrganization.Subject.OrganizationalUnit = []string{pkitest.Owner}
	all := pki.Union(
		[]*x509.Certificate{externalCert, ownedCert}, []*x509.Certificate{ownedCert, noCommonName, noOrganization},
	)
	filtered := pki.Filter(all, func(c *x509.Certificate) bool { return pki.IsOwnedBy(c.Subject, pkitest.Owner) })
	if len(all) != 4 || all[0] != externalCert || len(filtered) != 1 || filtered[0] != ownedCert {
		t.Errorf("%d of %d certificates are owned, expected 1 of 4", len(filtered), len(all))
	}
	for cert, expected := range map[*x509.Certificate]string{
		ownedCert:      "hookcert-ca-",
		noCommonName:   `"a"`,
		noOrganization: "OU=",
	} {
		if got := pki.Describe(cert); !strings.Contains(got, expected) {
			t.Errorf("Describe = %s, expected %s", got, expected)
		}
	}
}

func TestHasKeyPair(t *testing.T) {
	ca := pkitest.NewCA(t, pkitest.Start, pkitest.Day)
	keyPair := pkitest.NewKeyPair(t, ca, pkitest.Start, pkitest.Day)
	sibling := pkitest.NewKeyPair(t, ca, pkitest.Start, pkitest.Day)
	for name, tc := range map[string]struct {
		listed   []*x509.Certificate
		expected bool
	}{
		"Empty":     {nil, false},
		"Leaf":      {keyPair.Chain, true},
		"CA":        {keyPair.Roots, true},
		"OtherLeaf": {sibling.Chain, false},
	} {
		if got := pki.NewKeyTimes(tc.listed, pkitest.Start).HasKeyPair(keyPair); got != tc.expected {
			t.Errorf("%s: HasKeyPair = %t, expected %t", name, got, tc.expected)
		}
	}
}
