package model

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// Root is a certificate in the bundles of an installation.
type Root struct {
	*x509.Certificate
	// ServedBy are the pods whose chains end in the root. NeededBy also has those that are about to
	// serve under it, or whose source lists it.
	ServedBy, NeededBy []string
}

// BundleRoots returns the certificates in the bundles of targets, each once.
func BundleRoots(targets ...*Target) (roots []*x509.Certificate) {
	parsed := map[target.Bundle]bool{}
	for _, t := range targets {
		for _, entry := range t.VerifiedEntries() {
			if !parsed[entry.Bundle] {
				more, _ := pki.ParseBundle([]byte(entry.Bundle.Value()))
				parsed[entry.Bundle], roots = true, pki.Union(roots, more)
			}
		}
	}
	return roots
}

// Roots returns the roots in the installation's bundles, with the replicas that need each.
func (in *Installation) Roots(now time.Time) []*Root {
	certs := BundleRoots(in.Targets...)
	roots := make([]*Root, len(certs))
	for i, cert := range certs {
		roots[i] = &Root{Certificate: cert}
	}
	for _, e := range in.Replicas() {
		var path []*x509.Certificate
		if e.Pair != nil {
			path = e.Pair.ShortestPath(certs, now)
		}
		for _, root := range roots {
			serves := len(path) > 0 && root.Equal(path[len(path)-1])
			if serves {
				root.ServedBy = slices.Compact(append(root.ServedBy, e.Name))
			}
			if serves || e.Description != nil && root.IsAmong(e.Description.Roots) {
				root.NeededBy = slices.Compact(append(root.NeededBy, e.Name))
			}
		}
	}
	return roots
}

// IsAmong reports whether r is one of the certificates in der.
func (r *Root) IsAmong(der [][]byte) bool {
	return slices.ContainsFunc(der, func(raw []byte) bool { return slices.Equal(raw, r.Raw) })
}

// Now returns the time by the API server's clock if a pod has told it, and otherwise by this machine's.
func (in *Installation) Now() time.Time {
	for _, e := range in.Replicas() {
		if e.Description != nil && !e.Description.Now.IsZero() {
			return e.Description.Now
		}
	}
	return time.Now()
}
