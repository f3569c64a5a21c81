package trust

import (
	"crypto/x509"
	"slices"

	"github.com/hookcert/hookcert/internal/pki"
)

// TargetSummary aggregates the observed state of all of a replica's targets.
type TargetSummary struct {
	// Complete is true if targets are configured and all of them have been listed.
	Complete bool
	// Hosts are the names of this server that some target verifies.
	Hosts []string
	// Bundles contains the distinct bundles in use. Roots contains the roots of the current ones.
	Bundles []BundleInUse
	Roots   []*x509.Certificate
	// Revoked contains every revocation observed on a target, except for the keys in Unrevoked,
	// whose revocation an administrator has undone.
	Revoked, Unrevoked pki.KeyTimes
}

// WithoutUnreferencedService returns the requirements for an externally managed certificate: spec,
// without the Service's name if the targets reference only additional names.
func (s TargetSummary) WithoutUnreferencedService(spec pki.LeafSpec) pki.LeafSpec {
	if s.Complete && len(spec.Names) > 1 && !slices.Contains(s.Hosts, spec.Names[0]) {
		spec.Names = spec.Names[1:]
	}
	return spec
}

// OnlyReferencedNames returns the minimum requirements for a certificate: spec, restricted to the
// names that the targets reference.
func (s TargetSummary) OnlyReferencedNames(spec pki.LeafSpec) pki.LeafSpec {
	if s.Complete && len(s.Hosts) > 0 {
		spec.Names = s.Hosts
	}
	return spec
}
