package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Algorithm is a key algorithm and size. Family uses cert-manager's names.
type Algorithm struct {
	Family string
	Bits   int
}

// Algorithms lists the algorithms for which keys can be generated. The first is the default.
var Algorithms = []Algorithm{{"ECDSA", 256}, {"ECDSA", 384}, {"RSA", 2048}, {"RSA", 3072}, {"RSA", 4096}}

// String returns the algorithm as a flag value, such as ecdsa-p256.
func (a Algorithm) String() string {
	if a.Family == "ECDSA" {
		return fmt.Sprintf("ecdsa-p%d", a.Bits)
	}
	return fmt.Sprintf("%s-%d", strings.ToLower(a.Family), a.Bits)
}

// NewKey generates a private key. A large RSA key can take a minute under a low CPU limit.
func (a Algorithm) NewKey() (crypto.Signer, error) {
	switch {
	case a.Family == "RSA":
		return rsa.GenerateKey(rand.Reader, a.Bits)
	case a.Bits == 384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	default:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
}

// validateSigningKey returns key as a crypto.Signer. It rejects keys that parse but would fail TLS
// handshakes.
func validateSigningKey(key crypto.PrivateKey) (crypto.Signer, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		// crypto/rsa does not sign with a key of fewer than 1024 bits.
		if bits := key.N.BitLen(); bits < 1024 {
			return nil, fmt.Errorf("an RSA key of %d bits is too weak; use 2048 or more", bits)
		}
		return key, nil
	case *ecdsa.PrivateKey:
		if key.Curve == elliptic.P224() {
			return nil, errors.New("TLS does not support the curve P-224; use P-256, P-384 or P-521")
		}
		return key, nil
	case ed25519.PrivateKey:
		return key, nil
	default:
		return nil, errors.New("the key cannot sign; use RSA, ECDSA or Ed25519")
	}
}

// moveLeafFirst returns a copy of certs in which the first certificate that matches key is at index
// 0.
func moveLeafFirst(certs []*x509.Certificate, key crypto.Signer) ([]*x509.Certificate, error) {
	publicKey, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return ok && publicKey.Equal(c.PublicKey) })
	if i < 0 {
		return nil, errors.New("the key does not match the certificate; supply both from the same issuance")
	}
	return slices.Concat(certs[i:i+1], certs[:i], certs[i+1:]), nil
}
