package roots

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// validateRevocation returns an error if a target would not record the keys of roots, if a call that the pods do not
// manage would go on accepting them, or if the revocation would fail calls to another server.
func (s *state) validateRevocation(roots, issuers []*x509.Certificate) error {
	if s.unlisted != nil {
		return fmt.Errorf("cannot find every target: %w", s.unlisted)
	}
	keys := pki.NewKeyTimes(roots, unspecifiedTime)
	for _, t := range s.Targets {
		if t.SkipVerify {
			return fmt.Errorf("%s has insecureSkipTLSVerify, so it accepts any key; remove that field first", t.Ref)
		}
		if err := s.checkKept(t); err != nil {
			return err
		}
		if len(keys.Without(t.Unrevoked)) < len(keys) {
			return fmt.Errorf("%s lists that key in its annotation %s; remove the annotation first", t.Ref, target.UnrevokeAnnotation)
		}
	}
	for _, call := range s.listUnmanagedCalls() {
		holdsKey := slices.ContainsFunc(call.roots, keys.Has)
		if s.isNameOfPods(call.host) && (holdsKey || checkNoPath(roots, call.roots, issuers) != nil) {
			return fmt.Errorf("%s calls %s, for which the pods have a certificate, and may accept the leaked key in a caBundle that they do not manage; "+
				"correct that caBundle, or add the name to --webhook-cert-extra-names or the URL to --webhook-cert-url", call.ref, call.address)
		}
		if holdsKey && slices.ContainsFunc(s.Targets, func(t *model.Target) bool { return t.Ref == call.ref }) {
			return fmt.Errorf("%s also calls %s with a root that would be revoked for the whole object; move that server to another CA first", call.ref, call.address)
		}
	}
	return nil
}

// isNameOfPods reports whether a pod is configured for host, or serves a certificate for it.
func (s *state) isNameOfPods(host string) bool {
	return slices.Contains(s.server.Hosts, host) ||
		slices.ContainsFunc(s.pods, func(e *model.Endpoint) bool { return e.Pair.Leaf().VerifyHostname(host) == nil })
}

// unmanagedCall is a clientConfig in the object ref whose caBundle the pods do not manage.
type unmanagedCall struct {
	ref resource.Ref
	// host is the name that the API server verifies. address is the URL if there is one, and otherwise host.
	host, address string
	roots         []*x509.Certificate
}

// listUnmanagedCalls returns every such call in the cluster.
func (s *state) listUnmanagedCalls() []unmanagedCall {
	var calls []unmanagedCall
	var verifier trust.Verifier
	for _, object := range s.objects {
		for _, call := range object.ClientConfigs {
			if host := target.Host(call.Config); host != "" && !s.server.IsCalledBy(call.Config) {
				roots := verifier.Roots(target.NewBundle(call.Config.CABundle))
				calls = append(calls, unmanagedCall{ref: object.Ref(), host: host, address: ptr.Deref(call.Config.URL, host), roots: roots})
			}
		}
	}
	return calls
}

// listKnownCertificates returns the certificates in the targets' bundles and in the pods' chains.
func (s *state) listKnownCertificates() []*x509.Certificate {
	known := model.BundleRoots(s.Targets...)
	for _, e := range s.pods {
		known = pki.Union(known, e.Pair.Chain[1:])
	}
	return known
}

// checkRevoked returns the first condition of a complete revocation that does not hold yet, or "" if all hold.
// issuers are certificates that may be on a path from revoked to another root.
func (s *state) checkRevoked(revoked, issuers []*x509.Certificate) string {
	keys := pki.NewKeyTimes(revoked, unspecifiedTime)
	// The revocation schedules the removal of the other roots for no later than this.
	pruneDeadline := s.Now().Add(s.timing().ShortRemovalGracePeriod() + time.Second)
	for _, t := range s.Targets {
		bundle := model.BundleRoots(t)
		scheduled, _ := t.Unused.Split(pruneDeadline)
		switch {
		case t.SkipVerify:
			return "the removal of insecureSkipTLSVerify from " + t.Ref.String()
		case len(keys.Without(t.Revoked)) > 0:
			return t.Ref.String() + " to record the revocation"
		case slices.ContainsFunc(bundle, keys.Has):
			return t.Ref.String() + " to stop accepting the revoked key"
		case slices.ContainsFunc(bundle, scheduled.Has):
			return "the pods to remove the roots that they do not need"
		}
		if pod := s.findRejectedPod(t, nil); pod != nil {
			return t.Ref.String() + " to accept pod " + pod.Name + " without the revoked key"
		}
	}

	known := pki.Union(issuers, s.listKnownCertificates())
	for _, root := range s.Roots(s.Now()) {
		// A generated CA may have cross-signed a revoked one, and no pod need still present that cross-certificate.
		mayBePredecessor := len(root.NeededBy) == 0 && pki.IsIssuedByHookcert(root.Certificate) && slices.ContainsFunc(revoked, pki.IsIssuedByHookcert)
		if mayBePredecessor || checkNoPath(revoked, []*x509.Certificate{root.Certificate}, known) != nil {
			return "the removal of " + pki.Describe(root.Certificate) + ", through which the revoked key may be accepted"
		}
	}
	return ""
}

// findRejectedPod returns a pod that an entry of t would reject without the roots in removed, or nil.
func (s *state) findRejectedPod(t *model.Target, removed []*x509.Certificate) *model.Endpoint {
	for _, entry := range t.VerifiedEntries() {
		roots, _ := pki.ParseBundle([]byte(entry.Bundle.Value()))
		roots = slices.DeleteFunc(roots, func(root *x509.Certificate) bool { return pki.Contains(removed, root) })
		for _, e := range s.pods {
			if e.Pair.Verify(roots, entry.Host, s.Now()) != nil {
				return e
			}
		}
	}
	return nil
}
