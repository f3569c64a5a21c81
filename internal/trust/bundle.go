package trust

import (
	"crypto/x509"
	"slices"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
)

// DesiredBundle is a replica's desired state for every caBundle.
type DesiredBundle struct {
	// Roots are the roots of the served key pair and of the candidates. The bundle must contain
	// them.
	Roots []*x509.Certificate
	// RetainedRoots are the already injected roots that verify a key pair whose source provides no
	// roots. They must not be pruned.
	RetainedRoots []*x509.Certificate
	// PreviousRoots are added together with Roots, for replicas that still serve an earlier key
	// pair.
	PreviousRoots []*x509.Certificate
	// Revoked maps each revoked key to the time from which the bundle must not contain it.
	Revoked pki.KeyTimes
	// Unrevoked lists the keys whose revocation an administrator has undone.
	Unrevoked pki.KeyTimes
	// Limits is zero unless the managed Secret is up to date.
	Limits Limits
}

// Uses reports whether root verifies the served key pair or a candidate.
func (d DesiredBundle) Uses(root *x509.Certificate) bool {
	return pki.Contains(d.Roots, root) || pki.Contains(d.RetainedRoots, root)
}

// parsedBundle is the parsed content of a caBundle.
type parsedBundle struct {
	roots []*x509.Certificate
	// hasInvalidPEM is true if the bundle also contains PEM blocks that are not valid certificates.
	hasInvalidPEM bool
}

func (b parsedBundle) hasNoValidRoot(now pki.Clocks) bool {
	return !slices.ContainsFunc(b.roots, now.IsValid)
}

// bundleUpdate is the new content of a bundle. It is zero if the bundle requires no write.
type bundleUpdate struct {
	required bool
	// roots is the complete new bundle, and added is the subset that the current bundle does not
	// contain.
	roots, added []*x509.Certificate
	// revoked lists the roots that are pruned because they are revoked.
	revoked []*x509.Certificate
}

// computeBundle returns the update that brings current to the desired state, according to invariant
// 3. dueRemovals contains the target's scheduled removals whose deadline has passed. entryCount is
// the number of the target's entries that call this server.
func computeBundle(
	current parsedBundle, desired DesiredBundle, dueRemovals pki.KeyTimes, entryCount int,
	timing config.Timing, now pki.Clocks,
) bundleUpdate {
	revoked, pendingRevocations := desired.Revoked.Split(now.API)
	isMissing := func(root *x509.Certificate) bool {
		return !pki.Contains(current.roots, root) && !revoked.Has(root) && !now.IsExpired(root)
	}
	// A replica that has no root to inject leaves cleanup to the external writer of the bundle, and
	// may not have permission to write the target.
	performsCleanup := len(desired.Roots) > 0
	retained := pki.Filter(current.roots, func(root *x509.Certificate) bool {
		expired := performsCleanup && now.Earlier().After(timing.ExpiredRootPruneTime(root))
		return !expired && !revoked.Has(root) && (!dueRemovals.Has(root) || desired.Uses(root))
	})

	roots := retained
	if slices.ContainsFunc(desired.Roots, isMissing) {
		// A root with a pending revocation is in use until the revocation takes effect.
		required := pki.Union(desired.Roots, pki.Filter(retained, pendingRevocations.Has))
		merged := pki.Union(pki.Filter(pki.Union(desired.Roots, desired.PreviousRoots), isMissing), retained)
		roots = desired.Limits.pruneExcessRoots(merged, required, entryCount, timing, now.API)
	}
	// An empty bundle would make the API server trust the system roots.
	removesInvalidPEM := performsCleanup && current.hasInvalidPEM
	if len(roots) == 0 || !removesInvalidPEM && slices.Equal(roots, current.roots) {
		return bundleUpdate{}
	}
	return bundleUpdate{
		required: true,
		roots:    roots,
		added:    pki.Filter(roots, isMissing),
		revoked:  pki.Filter(current.roots, revoked.Has),
	}
}
