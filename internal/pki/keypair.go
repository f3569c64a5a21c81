package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"
)

// KeyPair is a certificate chain with its private key and, if known, its roots. It is immutable.
type KeyPair struct {
	// Chain is the chain presented in a TLS handshake, leaf first.
	Chain []*x509.Certificate
	Key   crypto.Signer
	// Roots are the certificates that a client should trust.
	Roots []*x509.Certificate
	// CA is the earliest-expiring issuer that the leaf depends on, or nil if none is known. A
	// cross-certificate only adds an alternative path, so it is never CA.
	CA *x509.Certificate
	// Paths are the verified paths from the leaf to one of Roots.
	Paths [][]*x509.Certificate
	// ID is equal for key pairs with the same Chain and Roots.
	ID KeyPairID
}

// KeyPairID is a digest of a key pair's Chain and Roots.
type KeyPairID [sha256.Size]byte

// NewKeyPair returns a key pair, without Roots, whose leaf is the certificate that matches key.
// certs may be in any order.
func NewKeyPair(certs []*x509.Certificate, key crypto.Signer) (*KeyPair, error) {
	chain, err := moveLeafFirst(certs, key)
	if err != nil {
		return nil, err
	}
	for i := 1; i < len(chain); i++ {
		// Move the issuer of chain[i-1] to index i.
		j := slices.IndexFunc(chain[i:], func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubject, chain[i-1].RawIssuer)
		})
		if j > 0 {
			issuer := chain[i+j]
			copy(chain[i+1:i+j+1], chain[i:i+j])
			chain[i] = issuer
		}
	}
	p := NewFromPeerChain(chain)
	p.Key = key
	return p, nil
}

// NewFromPeerChain returns a key pair, without a Key, for the chain that a server presented, leaf
// first.
func NewFromPeerChain(chain []*x509.Certificate) *KeyPair {
	p := &KeyPair{Chain: chain, ID: computeKeyPairID(chain, nil)}
	// Without roots, only the direct issuer is guaranteed to be on the client's verification path.
	for _, c := range chain[1:] {
		if bytes.Equal(c.RawSubject, chain[0].RawIssuer) && (p.CA == nil || c.NotAfter.After(p.CA.NotAfter)) {
			p.CA = c
		}
	}
	return p
}

// A list of roots that exceeds either limit is treated as a general-purpose trust store.
const (
	maxRoots     = 10
	maxRootBytes = 16 << 10
)

// IsTrustStore reports whether roots is too large to be copied into every caBundle.
func IsTrustStore(roots []*x509.Certificate) bool {
	size := 0
	for _, root := range roots {
		size += len(root.Raw)
	}
	return len(roots) > maxRoots || size > maxRootBytes
}

// FindRoots returns the subset of roots against which p verifies at the given time.
func (p *KeyPair) FindRoots(roots []*x509.Certificate, at time.Time) (required []*x509.Certificate, err error) {
	paths, err := p.buildPaths(newCertPool(roots), "", at)
	for _, path := range paths {
		required = Union(required, path[len(path)-1:])
	}
	return required, err
}

// ShortestPath returns the shortest verified path from the leaf to one of roots, or nil if there is
// none. Among paths of equal length, it returns the one whose root expires last.
func (p *KeyPair) ShortestPath(roots []*x509.Certificate, at time.Time) []*x509.Certificate {
	paths, _ := p.buildPaths(newCertPool(roots), "", at)
	if len(paths) == 0 {
		return nil
	}
	return slices.MinFunc(paths, func(a, b []*x509.Certificate) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), b[len(b)-1].NotAfter.Compare(a[len(a)-1].NotAfter))
	})
}

// WithRoots returns a copy of p with Roots set, or an error if p does not verify against roots at
// the given time. If roots is a trust store, only the roots that verify p are retained.
func (p *KeyPair) WithRoots(roots []*x509.Certificate, at time.Time) (_ *KeyPair, err error) {
	if IsTrustStore(roots) {
		if roots, err = p.FindRoots(roots, at); err != nil {
			return nil, err
		}
	}
	paths, err := p.buildPaths(newCertPool(roots), "", at)
	if err != nil {
		return nil, err
	}
	verified := &KeyPair{Chain: p.Chain, Key: p.Key, Roots: roots, Paths: paths, ID: computeKeyPairID(p.Chain, roots)}
	for _, path := range paths {
		if len(path) == 1 {
			continue
		}
		firstToExpire := slices.MinFunc(path[1:], func(a, b *x509.Certificate) int {
			return a.NotAfter.Compare(b.NotAfter)
		})
		if verified.CA == nil || firstToExpire.NotAfter.After(verified.CA.NotAfter) {
			verified.CA = firstToExpire
		}
	}
	return verified, nil
}

// Verify verifies p as an API server that trusts roots does when it calls host at now.
func (p *KeyPair) Verify(roots []*x509.Certificate, host string, now time.Time) error {
	_, err := p.buildPaths(newCertPool(roots), host, now)
	return err
}

// VerifyPublic is like Verify, but uses the local system roots. They approximate the API server's
// system roots, which an empty caBundle selects.
func (p *KeyPair) VerifyPublic(host string, now time.Time) error {
	_, err := p.buildPaths(nil, host, now)
	return err
}

func (p *KeyPair) buildPaths(roots *x509.CertPool, host string, at time.Time) ([][]*x509.Certificate, error) {
	paths, err := p.Leaf().Verify(x509.VerifyOptions{
		Roots:         roots,
		Intermediates: newCertPool(p.Chain[1:]),
		DNSName:       host,
		CurrentTime:   at,
	})
	// Replace this error, because it does not identify the expired certificate and its text
	// contains the current time.
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		err = cmp.Or(CheckValidity(invalid.Cert, at), err)
	}
	return paths, err
}

// Leaf returns the certificate that matches Key.
func (p *KeyPair) Leaf() *x509.Certificate { return p.Chain[0] }

// NotAfter returns the earlier of the expiry times of the leaf and CA.
func (p *KeyPair) NotAfter() time.Time {
	if p.CA == nil {
		return p.Leaf().NotAfter
	}
	return MinTime(p.Leaf().NotAfter, p.CA.NotAfter)
}

// CheckValidity returns an error if now is outside the validity period of the leaf or CA.
func (p *KeyPair) CheckValidity(now time.Time) error {
	if err := CheckValidity(p.Leaf(), now); err != nil || p.CA == nil {
		return err
	}
	return CheckValidity(p.CA, now)
}

// TLS converts p to a tls.Certificate.
func (p *KeyPair) TLS() *tls.Certificate {
	cert := &tls.Certificate{PrivateKey: p.Key, Leaf: p.Leaf()}
	for _, c := range p.Chain {
		cert.Certificate = append(cert.Certificate, c.Raw)
	}
	return cert
}

func newCertPool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

func computeKeyPairID(chain, roots []*x509.Certificate) KeyPairID {
	hash := sha256.New()
	for _, list := range [][]*x509.Certificate{chain, roots} {
		for _, cert := range list {
			hash.Write(cert.Raw)
		}
		hash.Write([]byte{0})
	}
	return KeyPairID(hash.Sum(nil))
}
