package selfsigned

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// planUnmanagedSecret reports whether the Secret must not be written, because an admin or another program
// supplied its contents. If so, it also returns the plan.
func planUnmanagedSecret(s state, policy Policy, now pki.Clocks) (plan, bool) {
	stored := s.stored
	p := plan{action: actionSkipUnmanaged, baseline: stored}
	if stored.externalOwner != "" {
		p.reason = fmt.Sprintf("is managed by %s, so it is never written; "+
			"set --webhook-cert-source=secret to read it, or --webhook-cert-secret to another name",
			stored.externalOwner)
		return p, true
	}
	if stored.adopt {
		return p, false
	}
	description, until := s.findExternalLeaf(policy, now)
	if !now.Earlier().Before(until) {
		description, until = s.findExternalCA(policy)
	}
	p.requeueAt = until
	p.reason = fmt.Sprintf("contains %s, so it is not modified until %s; "+
		"to overwrite its certificates and private keys now, annotate it %s=true",
		description, pki.FormatTime(until), resource.AdoptAnnotation)
	return p, now.Earlier().Before(until)
}

// findExternalLeaf describes a leaf in the Secret that hookcert cannot renew, and returns the time until which
// it must not be overwritten. That time is zero if there is no such leaf.
func (s state) findExternalLeaf(policy Policy, now pki.Clocks) (description string, until time.Time) {
	stored := s.stored
	if len(stored.chain) == 0 || stored.signerIssuedLeaf || s.caWasReplaced(policy) {
		return "", time.Time{}
	}
	const withoutCAKey = "a key pair without the key of its CA"
	leaf := stored.chain[0]
	owned := pki.IsOwnedBy(leaf.Issuer, policy.Owner) ||
		s.lastKnownGood.keyPair != nil && leaf.Equal(s.lastKnownGood.keyPair.Leaf())
	switch {
	case !owned && stored.keyPair != nil:
		return withoutCAKey, stored.keyPair.NotAfter()
	case !owned:
		return "an external certificate that is not PEM or has no usable key", leaf.NotAfter
	case leaf.NotBefore.After(now.Later().Add(pki.Backdate)):
		// The leaf was issued under clock skew, so it is replaced. A NotBefore within pki.Backdate of now may
		// only mean that this replica's clock is behind.
	case stored.keyPair != nil && !stored.hasCAKey:
		// ca.key was removed. The key pair is retained until its regular renewal time.
		return withoutCAKey, pki.MinTime(stored.keyPair.NotAfter(), pki.RenewAt(leaf, policy.Lifetime))
	}
	return "", time.Time{} // hookcert issued the leaf, so any mismatch is corruption
}

// caWasReplaced reports whether an admin replaced the CA and retained the old leaf, as opposed to replacing
// the key pair and retaining the old CA.
func (s state) caWasReplaced(policy Policy) bool {
	stored := s.stored
	previousSigner := s.lastKnownGood.signer
	if stored.signer == nil || pki.IsOwnedBy(stored.signer.Cert.Subject, policy.Owner) ||
		stored.keyPair != nil && len(stored.keyPair.Roots) > 0 {
		return false
	}
	if previousSigner != nil {
		return !previousSigner.Cert.Equal(stored.signer.Cert) && stored.chain[0].Equal(s.lastKnownGood.keyPair.Leaf())
	}
	// Overwriting an admin's key pair is worse than reporting it, so a true result requires evidence.
	if !stored.caWriteTime.Equal(stored.leafWriteTime) {
		return stored.caWriteTime.After(stored.leafWriteTime)
	}
	leaf := stored.chain[0]
	return !leaf.NotBefore.After(stored.signer.Cert.NotBefore) || pki.IsIssuedByHookcert(leaf)
}

// findExternalCA is like findExternalLeaf, for an external CA whose ca.key is unusable, such as an encrypted
// one.
func (s state) findExternalCA(policy Policy) (description string, until time.Time) {
	stored := s.stored
	isKnown := func(root *x509.Certificate) bool {
		return pki.IsOwnedBy(root.Subject, policy.Owner) || pki.Contains(s.lastKnownGood.roots, root)
	}
	if stored.signer != nil || !stored.hasCAKey || len(stored.roots) == 0 ||
		slices.ContainsFunc(stored.roots, isKnown) {
		return "", time.Time{}
	}
	return "an external CA whose ca.key is encrypted, malformed or does not match it", stored.roots[0].NotAfter
}
