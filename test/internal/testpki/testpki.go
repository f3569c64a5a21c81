// Package testpki generates certificates for tests. It uses only crypto/x509, so that it shares no bug
// with the library.
package testpki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// Spec describes a certificate. The zero value is valid.
type Spec struct {
	// CommonName defaults to a random one.
	CommonName string
	// Names are DNS names and IP addresses.
	Names []string
	// NotBefore defaults to an hour ago, and NotAfter to a year from now.
	NotBefore, NotAfter time.Time
	// Key defaults to a new P-256 key.
	Key crypto.Signer
	// Edit, if set, changes the template just before it is signed.
	Edit func(*x509.Certificate)
}

// Cert is a certificate with its key.
type Cert struct {
	*x509.Certificate
	Key crypto.Signer
	// Parent is the signer, or nil if the certificate is self-signed.
	Parent *Cert

	keyPEM []byte
}

// NewCA returns a self-signed root.
func NewCA(t scope.T, spec Spec) *Cert {
	t.Helper()
	return sign(t, nil, spec, true)
}

// NewSelfSigned returns a serving certificate that is its own issuer and no CA.
func NewSelfSigned(t scope.T, spec Spec) *Cert {
	t.Helper()
	return sign(t, nil, spec, false)
}

// IssueIntermediate returns a CA signed by c.
func (c *Cert) IssueIntermediate(t scope.T, spec Spec) *Cert {
	t.Helper()
	return sign(t, c, spec, true)
}

// IssueLeaf returns a serving certificate signed by c.
func (c *Cert) IssueLeaf(t scope.T, spec Spec) *Cert {
	t.Helper()
	return sign(t, c, spec, false)
}

func sign(t scope.T, parent *Cert, spec Spec, isCA bool) *Cert {
	t.Helper()
	key := spec.Key
	if key == nil {
		var err error
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		scope.Must(t, err)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: cmp.Or(spec.CommonName, "test "+rand.Text())},
		NotBefore:             cmp.Or(spec.NotBefore, time.Now().Add(-time.Hour)),
		NotAfter:              cmp.Or(spec.NotAfter, time.Now().AddDate(1, 0, 0)),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  isCA,
	}
	if isCA {
		template.KeyUsage |= x509.KeyUsageCertSign
	} else {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	for _, name := range spec.Names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	if spec.Edit != nil {
		spec.Edit(template)
	}

	issuer := template
	issuerKey := key
	if parent != nil {
		issuer = parent.Certificate
		issuerKey = parent.Key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	scope.Must(t, err)
	cert, err := x509.ParseCertificate(der)
	scope.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	scope.Must(t, err)
	return &Cert{
		Certificate: cert,
		Key:         key,
		Parent:      parent,
		keyPEM:      pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}
}

// PEM returns the certificate without its chain.
func (c *Cert) PEM() []byte { return EncodePEM(c.Certificate) }

// KeyPEM returns the key as PKCS #8.
func (c *Cert) KeyPEM() []byte { return slices.Clone(c.keyPEM) }

// Chain returns the certificate and its intermediates, without the root.
func (c *Cert) Chain() []*x509.Certificate {
	chain := []*x509.Certificate{c.Certificate}
	for p := c.Parent; p != nil && p.Parent != nil; p = p.Parent {
		chain = append(chain, p.Certificate)
	}
	return chain
}

// ChainPEM returns the content of tls.crt: Chain, as PEM.
func (c *Cert) ChainPEM() []byte { return EncodePEM(c.Chain()...) }

// TLSCertificate returns the chain and key for a tls.Config.
func (c *Cert) TLSCertificate() tls.Certificate {
	keyPair := tls.Certificate{PrivateKey: c.Key, Leaf: c.Certificate}
	for _, cert := range c.Chain() {
		keyPair.Certificate = append(keyPair.Certificate, cert.Raw)
	}
	return keyPair
}

// EncodePEM returns the certificates as PEM.
func EncodePEM(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return out
}

// DecodePEM returns the certificates in PEM data. It skips anything else, as the API server does.
func DecodePEM(data []byte) []*x509.Certificate {
	var certs []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}

// VerifyChain checks a served chain against a PEM bundle and a host name, as the API server would.
func VerifyChain(chain []*x509.Certificate, bundle []byte, name string) error {
	opts := x509.VerifyOptions{DNSName: name, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	opts.Roots.AppendCertsFromPEM(bundle)
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(opts)
	return err
}

// ExpiredSpec describes a certificate that expired an hour ago.
var ExpiredSpec = Spec{NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)}

// NewUnrelatedRoot returns a root that has signed nothing.
func NewUnrelatedRoot(t scope.T) []byte { return NewCA(t, Spec{}).PEM() }

// ComputeKeyID returns the ID of cert's public key in a key list: its hex-encoded SHA-256 digest.
func ComputeKeyID(cert *x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
}

// ComputeFingerprint returns the hex-encoded SHA-256 digest of cert.
func ComputeFingerprint(cert *x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(cert.Raw))
}

// IssueClientCert returns a certificate for client authentication, signed by c.
func (c *Cert) IssueClientCert(t scope.T, commonName string) *Cert {
	t.Helper()
	return c.IssueLeaf(t, Spec{CommonName: commonName, Edit: func(template *x509.Certificate) {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	}})
}
