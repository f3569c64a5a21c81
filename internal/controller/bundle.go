package controller

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/trust"
)

// computeDesiredBundle returns what every caBundle must contain, and must not contain, for this replica.
func (c *Controller) computeDesiredBundle(
	output source.Output, summary trust.TargetSummary, revocations pki.KeyTimes, result *reconcile.Result,
) trust.DesiredBundle {
	desired := trust.DesiredBundle{
		Revoked:   revocations,
		Unrevoked: summary.Unrevoked,
		Limits:    output.ManagedSecret.Limits,
	}
	for _, candidate := range output.Candidates {
		desired.PreviousRoots = pki.Union(desired.PreviousRoots, c.listRecentlyReplacedRoots(candidate, result))
	}
	for _, candidate := range slices.Concat(output.Candidates, []*source.Candidate{c.selector.serving}) {
		switch {
		case candidate == nil:
		case len(candidate.Roots) > 0:
			desired.Roots = pki.Union(desired.Roots, candidate.Roots)
		default:
			retained, _ := pki.LoadWithEitherClock(result.Now, func(at time.Time) ([]*x509.Certificate, error) {
				return candidate.FindRoots(summary.Roots, at)
			})
			desired.RetainedRoots = pki.Union(desired.RetainedRoots, retained)
		}
	}
	// Other replicas may serve under a previous root until every target accepts the new certificate.
	if previous := listPreviousRoots(output.Candidates); len(previous) > 0 &&
		!c.targets.allAccept(output.Candidates[0].KeyPair, result.Now) {
		desired.Limits.InUse = previous
	}
	return desired
}

func listPreviousRoots(candidates []*source.Candidate) (roots []*x509.Certificate) {
	for _, candidate := range candidates {
		roots = pki.Union(roots, candidate.PreviousRoots)
	}
	return roots
}

// listRecentlyReplacedRoots returns the previous roots of candidate whose successor is
// younger than Timing.UnusedRootThreshold, so that another replica may still use them.
func (c *Controller) listRecentlyReplacedRoots(
	candidate *source.Candidate, result *reconcile.Result,
) []*x509.Certificate {
	now := result.Now.API
	successors := slices.Concat(candidate.Roots, candidate.PreviousRoots)
	for i := range candidate.PreviousRoots {
		issuedAt := pki.IssuedAt(successors[i])
		until := issuedAt.Add(c.timing.UnusedRootThreshold())
		// An issue time far in the future came from a wrong clock.
		if !now.Before(until) || issuedAt.After(now.Add(time.Minute)) {
			return candidate.PreviousRoots[:i]
		}
		result.RequeueAt(until)
	}
	return candidate.PreviousRoots
}
