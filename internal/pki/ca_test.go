package pki_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

// An issued key pair matches its profile and survives a PEM round trip.
func TestIssue(t *testing.T) {
	for name, algorithm := range map[string]pki.Algorithm{
		"ecdsa-p256": pki.Algorithms[0],
		"ecdsa-p384": pki.Algorithms[1],
		"rsa-2048":   pki.Algorithms[2],
	} {
		t.Run(name, func(t *testing.T) {
			profile := pkitest.NewProfile()
			ca := pkitest.NewCA(t, pkitest.Start, pkitest.Day)
			profile.Algorithm = algorithm
			profile.LeafSpec = pki.LeafSpec{Names: []string{pkitest.Host, "::1"}, ClientAuth: true}
			signer, err := algorithm.NewKey()
			if err != nil {
				t.Fatal(err)
			}
			keyPair, err := ca.Issue(profile, signer, nil, pki.NewClocks(pkitest.Start))
			if err != nil {
				t.Fatal(err)
			}
			got := pki.NewLeafSpec(keyPair.Leaf())
			if !reflect.DeepEqual(got, profile.LeafSpec) || algorithm.String() != name {
				t.Errorf("LeafSpec = %+v with algorithm %s, expected %+v with %s",
					got, algorithm, profile.LeafSpec, name)
			}
			if !keyPair.Leaf().NotAfter.Equal(ca.Cert.NotAfter) || !pki.IssuedAt(keyPair.Leaf()).Equal(pkitest.Start) {
				t.Errorf("valid from %s to %s, expected from Start to the CA's NotAfter",
					pki.IssuedAt(keyPair.Leaf()), keyPair.Leaf().NotAfter)
			}
			err = keyPair.Verify(pkitest.ListRoots(ca), pkitest.Host, pkitest.Start.Add(-pki.Backdate))
			if err != nil {
				t.Errorf("verification fails on a clock that is behind by Backdate: %v", err)
			}
			key, err := pki.EncodeKey(keyPair.Key)
			if err != nil {
				t.Fatal(err)
			}
			stored, err := tls.X509KeyPair(pki.EncodeCertificates(keyPair.Chain), key)
			if err != nil || !reflect.DeepEqual(stored.Certificate, keyPair.TLS().Certificate) {
				t.Errorf("crypto/tls does not load the served chain from its PEM encoding: %v", err)
			}
		})
	}
}

func TestFindCA(t *testing.T) {
	a := pkitest.NewCA(t, pkitest.Start, pkitest.Day)
	b := pkitest.NewCA(t, pkitest.Start, pkitest.Day)
	leaf := pkitest.NewKeyPair(t, a, pkitest.Start, pkitest.Day)
	for expected, in := range map[string]pki.KeyPair{
		"<nil>":          {Chain: pkitest.ListRoots(b, a), Key: a.Key},
		"does not match": {Chain: pkitest.ListRoots(b), Key: a.Key},
		"is not a CA":    *leaf,
	} {
		got, err := pki.FindCA(in.Chain, in.Key)
		if !strings.Contains(fmt.Sprint(err), expected) || err == nil && got.Cert != a.Cert {
			t.Errorf("got error %v, expected %s", err, expected)
		}
	}
}

func TestKeyPair_ChainOrderAndExpiry(t *testing.T) {
	start := pkitest.Start
	ca := pkitest.NewCA(t, start, 9*pkitest.Day)
	old := pkitest.NewCA(t, start, pkitest.Day)
	issued := pkitest.NewKeyPair(t, ca, start, 2*pkitest.Day, old)
	leaf := issued.Chain[0]
	crossCert := issued.Chain[1]
	keyPair, err := pki.NewKeyPair([]*x509.Certificate{old.Cert, crossCert, leaf}, issued.Key)
	if err != nil || !pkitest.Equal(keyPair.Chain, []*x509.Certificate{leaf, crossCert, old.Cert}) {
		t.Fatalf("Chain is not ordered from the leaf to the root: %v", err)
	}
	for name, tc := range map[string]struct {
		roots    []*x509.Certificate
		notAfter time.Time
	}{
		"CrossCertificateIsAlternativePath": {pkitest.ListRoots(old, ca), leaf.NotAfter},
		"SinglePathExpiresWithIssuer":       {pkitest.ListRoots(old), old.Cert.NotAfter},
	} {
		got, err := keyPair.WithRoots(tc.roots, start)
		if err != nil {
			t.Fatal(err)
		}
		if !got.NotAfter().Equal(tc.notAfter) || got.ID == keyPair.ID ||
			got.CheckValidity(tc.notAfter) != nil || got.CheckValidity(tc.notAfter.Add(1)) == nil {
			t.Errorf("%s: NotAfter = %s, expected %s and a distinct ID", name, got.NotAfter(), tc.notAfter)
		}
	}
}

// Renewal is due after two thirds of the lifetime, provided that it extends the expiry.
func TestRenewAt(t *testing.T) {
	cert := pkitest.NewCA(t, pkitest.Start, 90*pkitest.Day).Cert
	for lifetime, expected := range map[time.Duration]time.Duration{
		90 * pkitest.Day: 60 * pkitest.Day,
		pkitest.Day:      89*pkitest.Day + time.Second,
	} {
		if got := pki.RenewAt(cert, lifetime).Sub(pkitest.Start); got != expected {
			t.Errorf("lifetime %s: renewal after %s, expected %s", lifetime, got, expected)
		}
	}
}

func TestLeafSpecCheck(t *testing.T) {
	spec := pki.LeafSpec{Names: []string{"a"}}.Union(pki.LeafSpec{Names: []string{"a", "b"}, ClientAuth: true})
	names := []string{"a", "b"}
	for expected, leaf := range map[string]*x509.Certificate{
		"<nil>":              {DNSNames: names},
		"alternative name b": {DNSNames: names[:1]},
		"serverAuth":         {DNSNames: names, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}},
		"clientAuth":         {DNSNames: names, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}},
	} {
		if err := spec.Check(leaf); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestKeyTimesMerge_RetainsEarlierTime(t *testing.T) {
	now := pkitest.Start
	later := pkitest.Start.Add(time.Hour)
	a := pki.KeyTimes{{1}: now, {2}: later}
	b := pki.KeyTimes{{1}: later, {3}: later}
	expected := pki.KeyTimes{{1}: now, {2}: later, {3}: later}
	if !maps.Equal(a.Merge(b), expected) || !maps.Equal(b.Merge(a), expected) ||
		!expected.Includes(b) || a.Includes(b) {
		t.Errorf("got %s and %s, expected %s", a.Merge(b), b.Merge(a), expected)
	}
	if due, pending := expected.Split(now); len(due) != 1 || len(pending) != 2 || !expected.Next(now).Equal(later) {
		t.Errorf("due = %s, pending = %s, Next = %s; expected 1 due, 2 pending and Next in one hour",
			due, pending, expected.Next(now))
	}
	if due, _ := expected.WithZeroTimes().Split(now); len(due) != len(expected) {
		t.Errorf("due entries of WithZeroTimes = %s, expected all entries", due)
	}
}
