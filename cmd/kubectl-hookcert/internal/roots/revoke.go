package roots

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// unspecifiedTime is the time in a key list that serves only as a set of keys.
var unspecifiedTime time.Time

// Revoke has the pods revoke a leaked key, and waits until it has verified that no target accepts the key.
func (c *Command) Revoke(ctx context.Context) error {
	issuers, err := readIssuers(c.IssuersFile)
	if err != nil {
		return err
	}
	s, err := c.readBeforeWrite(ctx)
	if err != nil {
		return err
	}
	// A bundle that the revocation prunes may hold the only copy of an issuer's certificate.
	issuers = pki.Union(issuers, s.listKnownCertificates())
	revoked, err := c.requestRevocation(ctx, s, issuers)
	if err != nil || c.DryRun {
		return err
	}

	verify := func(latest *state) (string, error) {
		s = latest
		return s.checkRevoked(revoked, issuers), s.unlisted
	}
	if err := c.until(ctx, verify); err != nil {
		return err
	}
	if err := c.wait(ctx, "every API server to have the new bundles", s.timing().Settle+target.ReloadWriteDelay); err != nil {
		return err
	}
	if err := c.until(ctx, verify); err != nil {
		return err
	}
	for _, root := range revoked {
		c.result("%s is revoked: every target of the pods records its key and rejects it, and no pod needs it.", pki.Describe(root))
	}
	c.printRemainingTrust(s, buildIssuerChain(revoked, issuers).certs)
	return nil
}

// printRemainingTrust lists the objects that trust a key in chain for another server.
func (c *Command) printRemainingTrust(s *state, chain []*x509.Certificate) {
	keys := pki.NewKeyTimes(chain, unspecifiedTime)
	var lines []string
	for _, call := range s.listUnmanagedCalls() {
		if slices.ContainsFunc(call.roots, keys.Has) {
			lines = append(lines, fmt.Sprintf("%s still trusts the key for %s, which is another server.", call.ref, call.host))
		}
	}
	for _, line := range slices.Compact(lines) {
		c.result("%s", line)
	}
}

// readIssuers returns the certificates in the PEM file at path, or none if path is "".
func readIssuers(path string) ([]*x509.Certificate, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--issuers: %w", err)
	}
	issuers, unusable, err := pki.ParseRoots(data)
	if err := errors.Join(unusable, err); err != nil {
		return nil, fmt.Errorf("--issuers: %s: %w", path, err)
	}
	return issuers, nil
}

// requestRevocation validates the request, writes its annotations, and returns the roots that the pods will revoke.
func (c *Command) requestRevocation(ctx context.Context, s *state, issuers []*x509.Certificate) ([]*x509.Certificate, error) {
	roots := s.Roots(s.Now())
	hasExternalSource := slices.ContainsFunc(s.pods, func(e *model.Endpoint) bool { return e.Description.Source != config.SourceSelfSigned })
	if c.Root == "" && !hasExternalSource {
		return c.revokeSelfSigned(ctx, s, roots, nil, issuers)
	}
	named, err := s.selectRoots(roots, c.Root)
	if err != nil {
		return nil, errors.Join(err, c.printRoots(roots, "SERVED UNDER BY", func(root *model.Root) string { return strings.Join(root.ServedBy, ", ") }))
	}
	// The CAs of one Secret cross-sign each other, so they can be revoked only together.
	if slices.ContainsFunc(named, s.isFromOwnSecret) {
		return c.revokeSelfSigned(ctx, s, roots, named, issuers)
	}
	return c.revokeExternal(ctx, s, roots, named, issuers)
}

// selectRoots returns the roots with the key of the one root whose fingerprint starts with prefix.
// It never infers the root: while the pods change their CA, the one under which none serves is the new one.
func (s *state) selectRoots(roots []*model.Root, prefix string) ([]*model.Root, error) {
	digits := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(prefix), ":", ""))
	switch {
	case prefix == "":
		return nil, fmt.Errorf("--root is required, because the source of %s is not self-signed; replace the CA at its issuer, and pass the fingerprint of the leaked root", s.Ref)
	case len(digits) < shortFingerprint:
		return nil, fmt.Errorf("--root: invalid value %q: must be at least %d digits of a SHA-256 fingerprint", prefix, shortFingerprint)
	}
	hasPrefix := func(root *model.Root) bool { return strings.HasPrefix(pki.Fingerprint(root.Certificate), digits) }
	keys := pki.NewKeyTimes(certificates(roots, hasPrefix), unspecifiedTime)
	switch {
	case len(keys) == 0:
		return nil, fmt.Errorf("no bundle of %s holds a root with the fingerprint %s, so none is revoked", s.Ref, prefix)
	case len(keys) > 1:
		return nil, fmt.Errorf("--root: %d roots have a fingerprint that starts with %s; pass all of its digits", len(keys), prefix)
	}
	return slices.DeleteFunc(slices.Clone(roots), func(root *model.Root) bool { return !keys.Has(root.Certificate) }), nil
}

// isFromOwnSecret reports whether root is or was in a Secret in which a pod keeps a self-signed CA now.
func (s *state) isFromOwnSecret(root *model.Root) bool {
	return slices.ContainsFunc(s.pods, func(e *model.Endpoint) bool {
		pod := e.Description
		switch {
		case !pod.ManagesSecret:
			return false
		case pki.IsOwnedBy(root.Subject, pod.Namespace+"/"+pod.Secret), root.IsAmong(pod.EarlierRoots):
			return true
		default: // An adopted CA can have any subject.
			return pod.Source == config.SourceSelfSigned && slices.Contains(root.ServedBy, e.Name)
		}
	})
}

// revokeSelfSigned requests a new CA in the pods' Secret, which revokes the earlier ones. It returns
// those, or an error if they do not include every root in named and every root that a pod served under.
func (c *Command) revokeSelfSigned(ctx context.Context, s *state, roots, named []*model.Root, issuers []*x509.Certificate) ([]*x509.Certificate, error) {
	secret, err := s.ownSecret()
	if err != nil {
		return nil, err
	}
	revoked := certificates(roots, s.isFromOwnSecret)
	if len(revoked) == 0 {
		return nil, fmt.Errorf("no bundle holds the CA in %s; run kubectl hookcert check", secret)
	}
	if err := s.validateRevocation(revoked, issuers); err != nil {
		return nil, err
	}
	if err := c.printFates(roots, revoked); err != nil {
		return nil, err
	}
	annotations, err := c.replaceCA(ctx, s, secret, resource.RevokeAnnotation, resource.LastRevokeAnnotation)
	if err != nil || c.DryRun {
		return nil, err
	}
	// The pods revoke only so many of the roots that the Secret no longer lists, and prune the others.
	listed := pki.ParseKeyTimes(annotations[target.RevokedKeysAnnotation])
	for _, root := range roots {
		if (len(root.ServedBy) > 0 || slices.Contains(named, root)) && !listed.Has(root.Certificate) {
			return nil, fmt.Errorf("the pods have not revoked %s, whose key was not in %s; if a bundle still holds it, run revoke again with its fingerprint as --root", pki.Describe(root.Certificate), secret)
		}
	}
	return pki.Filter(revoked, listed.Has), nil
}

// revokeExternal lists the key of the named roots on one target, from which the pods copy it to the others. It returns their certificates.
func (c *Command) revokeExternal(ctx context.Context, s *state, roots, named []*model.Root, issuers []*x509.Certificate) ([]*x509.Certificate, error) {
	revoked := certificates(named, func(*model.Root) bool { return true })
	for _, root := range named {
		if len(root.ServedBy) > 0 {
			return nil, fmt.Errorf("pod %s still serves under the root %s; replace the CA at its issuer, and wait until every pod serves the new chain; "+
				"a new certificate from the same root is not enough", root.ServedBy[0], pki.Describe(root.Certificate))
		}
	}
	if err := s.validateRevocation(revoked, issuers); err != nil {
		return nil, err
	}
	retained := certificates(roots, func(root *model.Root) bool { return len(root.NeededBy) > 0 && !pki.Contains(revoked, root.Certificate) })
	if err := checkNoPath(revoked, retained, issuers); err != nil {
		return nil, fmt.Errorf("%s cannot be revoked, because %w", pki.Describe(revoked[0]), err)
	}
	for _, root := range named {
		if len(root.NeededBy) > 0 {
			return nil, fmt.Errorf("%s is a root of the current certificate in the source of pod %s; pass the fingerprint of the leaked root or, "+
				"if this root has leaked, supply a certificate from another root and remove this one from ca.crt", pki.Describe(root.Certificate), root.NeededBy[0])
		}
	}
	if err := s.checkCanRemove(revoked); err != nil {
		return nil, err
	}
	if err := c.printFates(roots, revoked); err != nil || c.DryRun {
		return nil, err
	}
	t := s.Targets[slices.IndexFunc(s.Targets, func(t *model.Target) bool { return t.IsManaged() })]
	if err := c.annotate(ctx, t.Ref, t.ResourceVersion, target.RevokedKeysAnnotation, t.Revoked.Merge(pki.NewKeyTimes(revoked, s.Now())).String()); err != nil {
		return nil, err
	}
	c.progress("Listed the key on %s.", t.Ref)

	// The pods prune the unneeded roots only from a bundle that holds a revoked one.
	unneeded := certificates(roots, func(root *model.Root) bool {
		return len(root.NeededBy) == 0 && !pki.Contains(revoked, root.Certificate)
	})
	var remaining []*x509.Certificate
	for _, t := range s.Targets {
		if len(heldBy(t, revoked)) == 0 {
			remaining = pki.Union(remaining, heldBy(t, unneeded))
		}
	}
	if len(remaining) == 0 {
		return revoked, nil
	}
	return revoked, c.mark(ctx, s, remaining)
}
