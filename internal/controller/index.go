package controller

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// verifierPruneInterval is how long the verifier caches a result that is not requested again, at least.
const verifierPruneInterval = time.Minute

// bundleIndex aggregates the targets, so that their summary does not require a pass over all of them.
// The zero value is an empty index.
type bundleIndex struct {
	// counts has the number of references to each bundle in use. bundles lists its keys in insertion order.
	counts  map[trust.BundleInUse]int
	bundles []trust.BundleInUse
	// roots and hosts are those of the current bundles. They and bundles are outdated while isStale is set.
	roots   []*x509.Certificate
	hosts   []string
	isStale bool

	// referenceCount is the number of targets, other than ConfigMaps, that reference this server.
	referenceCount int
	// revoked is every revocation that has been seen on a target, and unrevoked has each target's unrevoke annotation.
	revoked   pki.KeyTimes
	unrevoked map[*targetState]pki.KeyTimes
}

// indexEntry is the contribution of one target to a bundleIndex.
type indexEntry struct {
	bundles          []trust.BundleInUse
	referencesServer bool
}

// replacedBundleTime stands for every BundleInUse.Until, so that targets with the same past bundle share one key.
var replacedBundleTime = time.Unix(0, 0)

// update replaces the contribution of t.
func (x *bundleIndex) update(t *targetState) {
	if x.counts == nil {
		x.counts = map[trust.BundleInUse]int{}
		x.unrevoked = map[*targetState]pki.KeyTimes{}
	}
	object := t.object.Object()
	previous := t.indexed
	t.indexed = indexEntry{referencesServer: object.CallsServer() && !object.IsConfigMap()}
	for bundle := range t.history.InUse() {
		if !bundle.Until.IsZero() {
			bundle.Until = replacedBundleTime
		}
		if _, isListed := x.counts[bundle]; !isListed {
			x.bundles = append(x.bundles, bundle)
			x.isStale = true
		}
		x.counts[bundle]++
		t.indexed.bundles = append(t.indexed.bundles, bundle)
	}
	for _, bundle := range previous.bundles {
		x.counts[bundle]--
		x.isStale = x.isStale || x.counts[bundle] == 0
	}

	if previous.referencesServer {
		x.referenceCount--
	}
	if t.indexed.referencesServer {
		x.referenceCount++
	}
	delete(x.unrevoked, t)
	if object.CallsServer() && len(object.Unrevoked) > 0 {
		x.unrevoked[t] = object.Unrevoked
	}
}

// rebuild drops the bundles that are no longer in use, and recomputes roots and hosts.
func (x *bundleIndex) rebuild(verifier *trust.Verifier) {
	var inUse []trust.BundleInUse
	x.roots = nil
	x.hosts = nil
	isListed := map[string]bool{}
	for _, bundle := range x.bundles {
		if x.counts[bundle] == 0 {
			delete(x.counts, bundle)
			continue
		}
		inUse = append(inUse, bundle)
		if !bundle.IsCurrent() {
			continue
		}
		for _, root := range verifier.Roots(bundle.Bundle) {
			if !isListed[string(root.Raw)] {
				isListed[string(root.Raw)] = true
				x.roots = append(x.roots, root)
			}
		}
		if bundle.Host != "" && !slices.Contains(x.hosts, bundle.Host) {
			x.hosts = append(x.hosts, bundle.Host)
		}
	}
	x.bundles = inUse
	x.isStale = false
}

// summarize returns the bundles in use and the revocations, from all targets.
func (s *targetSet) summarize(result *reconcile.Result) trust.TargetSummary {
	if result.Monotonic.Sub(s.pruneTime) >= verifierPruneInterval {
		s.pruneTime = result.Monotonic
		s.verifier.Prune()
	}
	if s.index.isStale {
		s.index.rebuild(s.verifier)
	}
	var unrevoked pki.KeyTimes
	for _, keys := range s.index.unrevoked {
		unrevoked = unrevoked.Union(keys)
	}
	s.index.revoked = s.index.revoked.Without(unrevoked)
	return trust.TargetSummary{
		Complete:  s.isComplete(),
		Hosts:     s.index.hosts,
		Bundles:   s.index.bundles,
		Roots:     s.index.roots,
		Revoked:   s.index.revoked,
		Unrevoked: unrevoked,
	}
}

// allAccept reports whether every current caBundle accepts keyPair. It must follow summarize.
func (s *targetSet) allAccept(keyPair *pki.KeyPair, now pki.Clocks) bool {
	return !slices.ContainsFunc(s.index.bundles, func(bundle trust.BundleInUse) bool {
		verify := func(at time.Time) error { return s.verifier.Verify(keyPair, bundle.Bundle, bundle.Host, at) }
		return bundle.IsCurrent() && now.Check(verify) != nil
	})
}
