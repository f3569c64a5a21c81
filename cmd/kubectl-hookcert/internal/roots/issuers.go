package roots

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/hookcert/hookcert/internal/pki"
)

// issuerChain is the upward closure of some certificates under the relation "is signed by".
// Validity periods are ignored, because an issuer can be reissued with the same key.
type issuerChain struct {
	// certs are the initial certificates and all of their known direct and indirect issuers.
	certs []*x509.Certificate
	// unresolved are those of certs whose issuer is not known. A self-signed certificate is its own issuer.
	unresolved []*x509.Certificate
}

// buildIssuerChain follows the signatures of initial through the certificates in known.
func buildIssuerChain(initial, known []*x509.Certificate) issuerChain {
	chain := issuerChain{certs: slices.Clone(initial)}
	known = slices.Concat(initial, known)
	for i := 0; i < len(chain.certs); i++ {
		cert := chain.certs[i]
		issuers := pki.Filter(known, func(issuer *x509.Certificate) bool { return isSignedBy(cert, issuer) })
		if len(issuers) == 0 {
			chain.unresolved = append(chain.unresolved, cert)
		}
		chain.certs = pki.Union(chain.certs, issuers)
	}
	return chain
}

func isSignedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) &&
		issuer.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}

// checkNoPath returns an error unless it can rule out a path from revoked to each of trusted.
// The holder of a leaked key can present any certificate that was ever issued, and not only
// those in known. So a chain that ends in an unknown issuer counts as a possible path.
func checkNoPath(revoked, trusted, known []*x509.Certificate) error {
	known = slices.Concat(trusted, known)
	revokedKeys := pki.NewKeyTimes(revoked, unspecifiedTime)
	chain := buildIssuerChain(pki.Union(revoked, pki.Filter(known, revokedKeys.Has)), known)
	for _, root := range trusted {
		if pki.Contains(chain.certs, root) {
			return fmt.Errorf("it is signed by %s, directly or through intermediates; move the pods to a CA that is not related to it", pki.Describe(root))
		}
	}
	for _, cert := range chain.unresolved {
		for _, root := range trusted {
			if mayBeAncestor(root, cert, known) {
				return fmt.Errorf("the certificate of its issuer %q is unknown, and may be signed by %s; "+
					"pass --issuers with a PEM file of every issuer up to the self-signed root", cert.Issuer.String(), pki.Describe(root))
			}
		}
	}
	return nil
}

// mayBeAncestor reports whether root may have signed the unknown issuer of cert, directly or through intermediates.
func mayBeAncestor(root, cert *x509.Certificate, known []*x509.Certificate) bool {
	hasSameIssuer := func(other *x509.Certificate) bool {
		return bytes.Equal(other.RawIssuer, cert.RawIssuer) && bytes.Equal(other.AuthorityKeyId, cert.AuthorityKeyId)
	}
	switch {
	case root.BasicConstraintsValid && (!root.IsCA || root.MaxPathLenZero):
		return false // A path through root cannot contain an intermediate.
	case pki.IsIssuedByHookcert(root):
		return false // A generated CA signs no CA but its successor; see checkRevoked.
	default:
		// A descendant of the unknown issuer is not also its ancestor.
		return !slices.ContainsFunc(buildIssuerChain([]*x509.Certificate{root}, known).unresolved, hasSameIssuer)
	}
}
