package selfsigned

import (
	"crypto"
	"crypto/x509"
	"slices"

	"github.com/hookcert/hookcert/internal/pki"
)

// maxNames limits the number of names that a leaf inherits from its predecessor. The most recent are retained.
const maxNames = 100

// maxInjectedRootsToRevoke limits the number of revoked roots that appear only in bundles, so that they cannot
// evict the Secret's own keys from the revocation list. The rest are pruned as unused.
const maxInjectedRootsToRevoke = 32

// issueCertificates creates the certificates that p requires, and returns the new secretData. keys must have
// p.keyCount() elements. revoked contains every known revocation. injectedRoots lists the roots in the bundles, which a
// new revocation includes.
func (p plan) issueCertificates(
	policy Policy, keys []crypto.Signer, revoked pki.KeyTimes, injectedRoots []*x509.Certificate, now pki.Clocks,
) (secretData, error) {
	next := p.baseline
	next.revoked = revoked
	if p.action == actionRestore || p.action == actionAnnotate {
		return next, nil
	}
	if p.action == actionRevoke {
		certs := p.baseline.listCertsToRevoke(injectedRoots, policy.Owner)
		effectiveAt := now.API.Add(policy.Timing.RevocationDelay())
		next.revoked = revoked.Merge(pki.NewKeyTimes(certs, effectiveAt))
		next.revoke = next.revoke.markHandled()
	}

	var crossCerts []*x509.Certificate
	if next.signerIssuedLeaf {
		crossCerts = pki.Filter(next.chain[1:], now.IsValid)
	}
	if p.action != actionRenew {
		signer, err := pki.NewCA(policy.Profile, keys[1], now)
		if err != nil {
			return secretData{}, err
		}
		// Even a CA that is being revoked cross-signs, because its root stays in the bundles until the
		// revocation takes effect.
		if crossCerts, err = crossSignChain(p.baseline.signer, signer, crossCerts, now); err != nil {
			return secretData{}, err
		}
		// ca.crt retains the previous roots that are valid. If the Secret had no CA key, it retains only owned
		// roots. Otherwise a later revocation would permanently revoke an external CA.
		previous := pki.Filter(next.roots, func(root *x509.Certificate) bool {
			return (p.baseline.signer != nil || pki.IsOwnedBy(root.Subject, policy.Owner)) &&
				now.IsValid(root) && !next.revoked.Has(root)
		})
		next.signer = signer
		next.hasCAKey = true
		next.roots = slices.Concat([]*x509.Certificate{signer.Cert}, previous[:min(len(previous), maxRoots-1)])
		next.rotate = next.rotate.markHandled()
	}

	// Inherit the previous leaf's names, which another replica may require.
	profile := policy.Profile
	if !p.onSchedule && len(next.chain) > 0 &&
		(p.baseline.signerIssuedLeaf || pki.IsOwnedBy(next.chain[0].Issuer, policy.Owner)) {
		profile.LeafSpec = profile.LeafSpec.Union(pki.NewLeafSpec(next.chain[0]))
		names := profile.LeafSpec.Names
		profile.LeafSpec.Names = names[:min(len(names), max(maxNames, len(policy.LeafSpec.Names)))]
	}
	keyPair, err := next.signer.Issue(profile, keys[0], crossCerts[:min(len(crossCerts), maxRoots-1)], now)
	if err != nil {
		return secretData{}, err
	}
	next.keyPair = keyPair
	next.chain = keyPair.Chain
	next.signerIssuedLeaf = true
	return next, nil
}

// crossSignChain returns the cross-certificates that link next to old and, through earlier, to the
// predecessors of old. With them, a leaf of next verifies against both the old and the new bundle, so an API
// server with a stale bundle still accepts it.
func crossSignChain(old, next *pki.CA, earlier []*x509.Certificate, now pki.Clocks) ([]*x509.Certificate, error) {
	if old == nil || !now.IsValid(old.Cert) {
		return nil, nil
	}
	crossCert, err := old.CrossSign(next.Cert)
	if err != nil {
		return nil, err
	}
	return slices.Concat([]*x509.Certificate{crossCert}, earlier), nil
}

// listCertsToRevoke returns the certificates whose keys are, or ever were, in the Secret.
func (d secretData) listCertsToRevoke(injectedRoots []*x509.Certificate, owner string) []*x509.Certificate {
	isOwned := func(root *x509.Certificate) bool { return pki.IsOwnedBy(root.Subject, owner) }
	injectedRoots = pki.Filter(injectedRoots, isOwned)
	injectedRoots = injectedRoots[:min(len(injectedRoots), maxInjectedRootsToRevoke)]
	certs := pki.Union(injectedRoots, pki.Filter(d.roots, isOwned), d.legacyRoots)
	if d.signer != nil {
		certs = pki.Union(certs, d.roots)
	}
	// A bundle may pin a leaf.
	for _, keyPair := range []*pki.KeyPair{d.keyPair, d.legacyKeyPair} {
		if keyPair != nil {
			certs = append(certs, keyPair.Leaf())
		}
	}
	return certs
}
