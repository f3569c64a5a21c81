package trust

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
)

// Limits on the roots that this installation owns in a bundle. Rotations and reinstallations can
// add roots faster than scheduled removals prune them, and a target stores one copy of each root
// per entry.
const (
	maxOwnedRoots  = 8
	maxTargetBytes = 1 << 20
)

// InMemoryLifetime is the lifetime of a root that a replica generates in memory. It is short
// because each replica adds its own such root to the bundles.
const InMemoryLifetime = time.Hour

// Limits allows a write that adds a root to prune old roots at the same time. That write cannot
// wait for a scheduled removal, because etcd would reject the oversized object in the meantime.
// Only the managed Secret can show immediately that a root is unused. The zero value prunes
// nothing.
type Limits struct {
	// Owner identifies this installation's roots.
	Owner string
	// InUse lists the roots in the Secret's ca.crt that some replica may still use.
	InUse []*x509.Certificate
}

// pruneExcessRoots deletes the oldest roots of l.Owner from roots until a target with entryCount
// entries is within maxOwnedRoots and maxTargetBytes. It retains the roots in required and l.InUse,
// and any root that has no established successor yet.
func (l Limits) pruneExcessRoots(
	roots, required []*x509.Certificate, entryCount int, timing config.Timing, now time.Time,
) []*x509.Certificate {
	owned := pki.Filter(roots, func(root *x509.Certificate) bool {
		return pki.IsOwnedBy(root.Subject, l.Owner) && root.NotAfter.Sub(pki.IssuedAt(root)) > InMemoryLifetime
	})
	// Issue times have a resolution of one second. For equal times, the root with the higher index
	// is older.
	slices.Reverse(owned)
	slices.SortStableFunc(owned, func(a, b *x509.Certificate) int { return pki.IssuedAt(a).Compare(pki.IssuedAt(b)) })
	ownedCount := len(owned)
	for i, root := range owned {
		if ownedCount <= maxOwnedRoots && entryCount*len(pki.EncodeCertificates(roots)) <= maxTargetBytes {
			break
		}
		hasSuccessor := slices.ContainsFunc(owned[i+1:], func(newer *x509.Certificate) bool {
			return timing.IsEstablished(newer, now)
		})
		if hasSuccessor && !pki.Contains(required, root) && !pki.Contains(l.InUse, root) {
			roots = slices.DeleteFunc(roots, root.Equal)
			ownedCount--
		}
	}
	return roots
}
