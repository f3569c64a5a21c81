package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"
)

// MaxCommonName is the maximum length of a common name in bytes, according to RFC 5280.
const MaxCommonName = 64

// CA is a CA certificate and its private key.
type CA struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// Profile contains the parameters of new certificates.
type Profile struct {
	// Owner is stored in the subject of a generated CA, so that an installation can identify its
	// own roots in a bundle.
	Owner      string
	LeafSpec   LeafSpec
	Algorithm  Algorithm
	Lifetime   time.Duration
	CALifetime time.Duration
}

// newTemplate returns a certificate template whose validity period covers lifetime by both clocks.
func newTemplate(lifetime time.Duration, now Clocks) *x509.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{organization}},
		NotBefore:             now.Earlier().Add(-Backdate),
		NotAfter:              now.Later().Add(lifetime),
		BasicConstraintsValid: true,
	}
	// If the clocks differ, NotBefore does not determine the issue time, so the subject records it.
	if !now.InSync() {
		template.Subject.SerialNumber = FormatTime(now.API)
	}
	return template
}

// FindCA returns the CA whose certificate in certs matches key. It returns an error if no
// certificate matches, or if the matching certificate cannot sign certificates.
func FindCA(certs []*x509.Certificate, key crypto.Signer) (*CA, error) {
	certs, err := moveLeafFirst(certs, key)
	if err != nil {
		return nil, err
	}
	cert := certs[0]
	if !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0 {
		return nil, fmt.Errorf(
			"certificate %s is not a CA; it needs basicConstraints CA:TRUE and keyUsage keyCertSign", Describe(cert),
		)
	}
	return &CA{Cert: cert, Key: key}, nil
}

// NewCA creates a self-signed CA for key. Its subject is unique, so that verifiers never confuse
// two generations. Its path length is unconstrained, to allow cross-signing.
func NewCA(profile Profile, key crypto.Signer, now Clocks) (*CA, error) {
	template := newTemplate(profile.CALifetime, now)
	template.Subject.OrganizationalUnit = []string{profile.Owner}
	template.Subject.CommonName = "hookcert-ca-" + rand.Text()[:10]
	template.KeyUsage = x509.KeyUsageCertSign
	template.IsCA = true
	cert, err := (&CA{Cert: template, Key: key}).sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	return &CA{Cert: cert, Key: key}, nil
}

// CrossSign returns a cross-certificate for the CA next, so that a client that trusts only ca can
// verify the leaves of next.
func (ca *CA) CrossSign(next *x509.Certificate) (*x509.Certificate, error) {
	return ca.sign(&x509.Certificate{
		RawSubject:            next.RawSubject,
		SubjectKeyId:          next.SubjectKeyId,
		NotBefore:             next.NotBefore,
		NotAfter:              next.NotAfter,
		KeyUsage:              next.KeyUsage,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}, next.PublicKey)
}

// Issue creates a leaf certificate for key. The returned key pair has ca as its root, and its chain
// is the leaf followed by intermediates.
func (ca *CA) Issue(
	profile Profile, key crypto.Signer, intermediates []*x509.Certificate, now Clocks,
) (*KeyPair, error) {
	template := newTemplate(profile.Lifetime, now)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	template.DNSNames, template.IPAddresses = profile.LeafSpec.Split()
	if name := profile.LeafSpec.Names[0]; len(name) <= MaxCommonName {
		template.Subject.CommonName = name
	}
	if profile.LeafSpec.ClientAuth {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	leaf, err := ca.sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	keyPair, err := NewKeyPair(append([]*x509.Certificate{leaf}, intermediates...), key)
	if err != nil {
		return nil, err
	}
	// Verify the result, because an external CA may have name or usage constraints.
	verified, err := LoadWithEitherClock(now, func(at time.Time) (*KeyPair, error) {
		return keyPair.WithRoots([]*x509.Certificate{ca.Cert}, at)
	})
	if err != nil {
		return nil, fmt.Errorf("CA %s cannot issue a valid certificate for this server: %w", Describe(ca.Cert), err)
	}
	return verified, nil
}

// sign creates a certificate for key from template, and caps template.NotAfter at the expiry of ca.
func (ca *CA) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	template.NotAfter = MinTime(template.NotAfter, ca.Cert.NotAfter)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Cert, key, ca.Key)
	if err != nil {
		return nil, fmt.Errorf("sign with CA %s: %w", Describe(ca.Cert), err)
	}
	return x509.ParseCertificate(der)
}
