package trust

import (
	"crypto/sha256"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// unixEpoch is the time used in a [pki.KeyTimes] for an entry that is due by any clock.
var unixEpoch = time.Unix(0, 0)

// Planner plans the updates of all targets for one [DesiredBundle] at one point in time.
type Planner struct {
	desired  DesiredBundle
	verifier *Verifier
	timing   config.Timing
	now      pki.Clocks
	// revoked contains the revocations that have taken effect. Every target must record them.
	revoked pki.KeyTimes
	// goal is a digest of the roots and revocations that every target must have.
	goal string
}

// NewPlanner returns a Planner for desired. Its plans are valid only at now.
func NewPlanner(desired DesiredBundle, v *Verifier, timing config.Timing, now pki.Clocks) *Planner {
	p := &Planner{desired: desired, verifier: v, timing: timing, now: now}
	p.revoked, _ = desired.Revoked.Split(now.API)
	hash := sha256.New()
	for _, root := range desired.Roots {
		hash.Write(root.Signature)
	}
	hash.Write([]byte(p.revoked.WithZeroTimes().String()))
	p.goal = string(hash.Sum(nil))
	return p
}

// Goal returns an opaque identifier of the desired state, to record for a target that is in sync.
func (p *Planner) Goal() string { return p.goal }

// Update is the planned write to one target.
type Update struct {
	target.Change
	// Required is true if the target differs from the desired state.
	Required bool
	// Goal identifies the purpose of the write. If a target requires a write for a Goal that it
	// already satisfied, or was last written for, another writer has reverted that state.
	Goal string
	// AddsRoot is true if a bundle is missing a root that the replica uses.
	AddsRoot bool
	// RevokedRoots lists the roots that the write prunes because they are revoked.
	RevokedRoots []*x509.Certificate
}

// Plan returns the update that brings t to the desired state and schedules the removal of the roots
// in unused. t.IsManaged must be true.
func (p *Planner) Plan(t *target.Target, unused []*x509.Certificate) Update {
	dueRemovals, pendingRemovals := ScheduledRemovals(t, p.now.API).Split(p.now.API)
	var update Update
	update.Settled = p.listUnsettledRoots(t)
	// Cancel the scheduled removal of every root that this replica uses.
	newRemovals := pki.NewKeyTimes(unused, p.now.API.Add(p.timing.RemovalGracePeriod()))
	update.Unused = pendingRemovals.Without(p.listUsedKeys()).Union(newRemovals)
	hasInvalidPEM := false
	appliesRemoval := false
	for _, entry := range t.Entries {
		current := p.verifier.parse(entry.Bundle)
		bundle := entry.Bundle
		result := computeBundle(current, p.desired, dueRemovals, len(t.Entries), p.timing, p.now)
		if result.required {
			bundle = target.NewBundle(pki.EncodeCertificates(result.roots))
			delay := computeSettleDelay(current, p.timing, p.now)
			for key, settledAt := range pki.NewKeyTimes(result.added, p.now.API.Add(delay)) {
				update.Settled[key] = pki.MaxTime(update.Settled[key], settledAt)
			}
		}
		// After a key leak, any other root in the bundle may have been added by an attacker.
		// Schedule the removal of all of them, so that only those that a replica uses remain.
		if p.predatesRevocation(t, result.revoked) {
			others := pki.Filter(result.roots, func(root *x509.Certificate) bool {
				return !p.desired.Uses(root) && !p.desired.Revoked.Has(root)
			})
			others = others[:min(len(others), maxRemovalsPerWrite)]
			deadline := p.now.API.Add(p.timing.ShortRemovalGracePeriod())
			update.Unused = update.Unused.Union(pki.NewKeyTimes(others, deadline))
		}
		update.Bundles = append(update.Bundles, bundle)
		update.RevokedRoots = pki.Union(update.RevokedRoots, result.revoked)
		update.AddsRoot = update.AddsRoot || len(result.added) > 0
		hasInvalidPEM = hasInvalidPEM || result.required && current.hasInvalidPEM
		appliesRemoval = appliesRemoval || slices.ContainsFunc(current.roots, dueRemovals.Has)
	}
	changesBundle := t.ChangesBundle(update.Change)
	// The reload write (see [target.ReloadWriteDelay]) clears target.SettledAnnotation. That
	// changes the object only if the annotation is not empty, so store a placeholder.
	if changesBundle && len(update.Settled) == 0 {
		update.Settled = pki.KeyTimes{pki.KeyID{}: unixEpoch}
	}

	recorded := ListRevocations(t, p.timing, p.now.API)
	// The time that a target records for a key is irrelevant, because every listed key is revoked.
	update.Revoked = recorded.Without(p.desired.Unrevoked.Without(p.revoked)).Merge(p.revoked.Without(recorded))
	changesRevocations := !update.Revoked.HasSameKeys(recorded)

	// An entry that ScheduledRemovals ignores must be canceled too, because History counts it.
	cancelsRemoval := len(t.Unused.Without(p.listUsedKeys())) < len(t.Unused)
	changesRemovals := appliesRemoval || cancelsRemoval ||
		!maps.EqualFunc(update.Unused, pendingRemovals, time.Time.Equal)
	update.Required = changesBundle || changesRevocations || changesRemovals
	update.Goal = p.goal
	cleanupOnly := !update.AddsRoot && !hasInvalidPEM &&
		len(update.RevokedRoots) == 0 && len(update.Revoked.Without(recorded)) == 0
	if cleanupOnly {
		update.Goal = "scheduled removals from " + t.Unused.String() + " to " + update.Unused.WithZeroTimes().String()
	}
	return update
}

// predatesRevocation reports whether the content of t's bundles is from before the revocation of one
// of revokedRoots. A bundle that was written later, as from an old manifest, was not exposed to that
// leak, so only the revoked roots are removed from it.
func (p *Planner) predatesRevocation(t *target.Target, revokedRoots []*x509.Certificate) bool {
	return slices.ContainsFunc(revokedRoots, func(root *x509.Certificate) bool {
		return !t.ExternalWriteTime.After(p.revoked[pki.ComputeKeyID(root)])
	})
}

func (p *Planner) listUsedKeys() pki.KeyTimes {
	return pki.NewKeyTimes(slices.Concat(p.desired.Roots, p.desired.RetainedRoots), unixEpoch)
}

// listUnsettledRoots returns the entries of t.Settled that an API server may not have observed yet,
// with each time capped at one settle period from now.
func (p *Planner) listUnsettledRoots(t *target.Target) pki.KeyTimes {
	_, unsettled := t.Settled.Split(SelectSettleClock(t, p.timing, p.now))
	latest := p.now.API.Add(p.timing.Settle)
	return pki.KeyTimes{}.Union(unsettled.ReplaceAfter(latest, latest))
}

// ListRevocations returns the revocations that t records. A target records only revocations that have
// taken effect, so a time after timing.MaxRevocationTime is replaced with the Unix epoch. Such
// entries would otherwise evict every valid entry from the size-limited list.
func ListRevocations(t *target.Target, timing config.Timing, now time.Time) pki.KeyTimes {
	return t.Revoked.ReplaceAfter(timing.MaxRevocationTime(now), unixEpoch)
}
