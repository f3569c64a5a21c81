package roots

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

type testCA struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// issueCA returns a CA for key that issuer has signed. A nil issuer makes it self-signed.
func issueCA(t *testing.T, name string, key crypto.Signer, issuer *testCA, maxPathLen int) *testCA {
	t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageCertSign,
		BasicConstraintsValid: true, IsCA: true, MaxPathLen: maxPathLen, MaxPathLenZero: maxPathLen == 0,
	}
	if issuer == nil {
		issuer = &testCA{cert: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &testCA{cert: cert, key: key}
}

func TestCheckNoPath(t *testing.T) {
	const unlimited = -1
	newCA := func(name string, issuer *testCA) *testCA {
		return issueCA(t, name, pkitest.NewKey(t), issuer, unlimited)
	}
	root, unrelated := newCA("root", nil), newCA("unrelated", nil)
	policy, otherPolicy := newCA("policy", root), newCA("other policy", root)
	leaked, sibling, cousin := newCA("leaked", policy), newCA("sibling", policy), newCA("cousin", otherPolicy)
	crossSignedRoot := issueCA(t, "root", root.key, unrelated, unlimited)
	generated := &testCA{cert: pkitest.NewCA(t, pkitest.Start, pkitest.Day).Cert}
	const signed, unknown = "is signed by", "is unknown"

	for name, c := range map[string]struct {
		revoked, trusted *testCA
		known            []*testCA
		expectedError    string
	}{
		"UnrelatedRoots":           {revoked: root, trusted: unrelated},
		"DescendantOfRevoked":      {revoked: root, trusted: policy},
		"DirectIssuer":             {revoked: leaked, trusted: policy, expectedError: signed},
		"KnownIntermediate":        {revoked: leaked, trusted: root, known: []*testCA{policy}, expectedError: signed},
		"UnknownIntermediate":      {revoked: leaked, trusted: root, expectedError: unknown},
		"IncompleteChain":          {revoked: leaked, trusted: unrelated, known: []*testCA{policy}, expectedError: unknown},
		"CompleteChain":            {revoked: leaked, trusted: unrelated, known: []*testCA{policy, root}},
		"IssuerNameWithAnotherKey": {revoked: leaked, trusted: root, known: []*testCA{newCA("policy", nil)}, expectedError: unknown},
		"CrossCertificate":         {revoked: root, trusted: unrelated, known: []*testCA{crossSignedRoot}, expectedError: signed},
		"CrossSignedAncestor":      {revoked: leaked, trusted: unrelated, known: []*testCA{policy, root, crossSignedRoot}, expectedError: signed},
		"Sibling":                  {revoked: leaked, trusted: sibling},
		"Cousin":                   {revoked: leaked, trusted: cousin, expectedError: unknown},
		"CousinWithKnownIssuers":   {revoked: leaked, trusted: cousin, known: []*testCA{policy, otherPolicy}},
		"PathLengthZero":           {revoked: leaked, trusted: issueCA(t, "issuing", pkitest.NewKey(t), otherPolicy, 0)},
		"GeneratedRoot":            {revoked: leaked, trusted: generated},
	} {
		t.Run(name, func(t *testing.T) {
			var known []*x509.Certificate
			for _, ca := range c.known {
				known = append(known, ca.cert)
			}
			err := checkNoPath([]*x509.Certificate{c.revoked.cert}, []*x509.Certificate{c.trusted.cert}, known)
			if (err == nil) != (c.expectedError == "") || err != nil && !strings.Contains(err.Error(), c.expectedError) {
				t.Errorf("got the error %v, expected %q", err, c.expectedError)
			}
		})
	}
}
