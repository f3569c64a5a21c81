package trust

import (
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
)

// SelectionInput is the input of [Verifier.SelectCertificate].
type SelectionInput struct {
	// Serving is the key pair that the replica currently serves, or nil if there is none yet.
	Serving *pki.KeyPair
	// Candidates are in order of preference. None is expired or revoked.
	Candidates []*pki.KeyPair
	// PreferredFor is the time elapsed since the result of DelayKey last changed.
	PreferredFor time.Duration
	// Bundles are the bundles in use, from all targets.
	Bundles []BundleInUse
	// TargetsNotSynced is true if a target has not synced yet, so Bundles may be incomplete.
	TargetsNotSynced bool
	// Revoked are the revocations that have taken effect.
	Revoked pki.KeyTimes
	Timing  config.Timing
	Now     pki.Clocks
}

// Selection is the result of [Verifier.SelectCertificate].
type Selection struct {
	// KeyPair is the served key pair or one of the candidates. It is nil if there is neither.
	KeyPair *pki.KeyPair
	Reason  SelectionReason
	// RequeueAt is the time at which the selection may change with no other change of input. It is
	// zero if there is no such time.
	RequeueAt time.Time
}

// SelectionReason is the reason for a [Selection], as text for a log line.
type SelectionReason string

// Reasons for switching to a candidate.
const (
	InitialCertificate    SelectionReason = "no certificate was served before"
	SafeToSwitch          SelectionReason = "every caBundle in use that accepts the previous certificate accepts this one"
	OnlyCandidateVerifies SelectionReason = "the caBundles accept this certificate and not the previous one"
	ServingUnusable       SelectionReason = "the previous certificate is expired or revoked"
	ServingExpiring       SelectionReason = "the previous certificate is about to expire"
)

// Reasons for retaining the served key pair.
const (
	NoPreferredCandidate SelectionReason = "the source has no preferred candidate"
	TargetsNotSynced     SelectionReason = "not every target has synced"
	WouldBreakBundle     SelectionReason = "a caBundle in use would reject the next certificate"
	RootMayBePruned      SelectionReason = "another replica may be removing the next certificate's root"
	NameMayBeRequired    SelectionReason = "another replica may require a name that is missing from the next certificate"
)

// SelectCertificate returns the key pair to serve, according to invariant 2. It verifies every
// candidate, even one from the served key pair's CA, because a bundle may pin a leaf and an adopted
// CA may forbid intermediates.
func (v *Verifier) SelectCertificate(in SelectionInput) Selection {
	result := Selection{KeyPair: in.Serving, Reason: NoPreferredCandidate}
	if len(in.Candidates) == 0 {
		return result
	}
	if in.Serving == nil {
		result = Selection{KeyPair: in.Candidates[0], Reason: InitialCertificate}
	}
	served := result.KeyPair
	result.RequeueAt = config.SwitchDeadline(served)
	selectKeyPair := func(keyPair *pki.KeyPair, reason SelectionReason) Selection {
		return Selection{KeyPair: keyPair, Reason: reason, RequeueAt: config.SwitchDeadline(keyPair)}
	}

	// A candidate is preferred if it precedes the served key pair in in.Candidates.
	isPreferred := true
	delayReason := in.computeDelayReason()
	for _, candidate := range in.Candidates {
		if candidate.ID == served.ID {
			isPreferred = false
			continue
		}
		// Never switch back to a key pair that was replaced because it is about to expire.
		if shouldReplaceExpiring(served, candidate, in.Now) {
			continue
		}
		breaksBundle, onlyCandidateVerifies := v.compareKeyPairs(served, candidate, in)
		switch {
		case onlyCandidateVerifies && !in.TargetsNotSynced:
			return selectKeyPair(candidate, OnlyCandidateVerifies)
		case !isPreferred:
			// A less preferred candidate is selected only to recover from a verification failure.
		case in.TargetsNotSynced:
			result.Reason = TargetsNotSynced
		case breaksBundle:
			result.Reason = WouldBreakBundle
		case delayReason != "" && in.PreferredFor < in.Timing.Settle:
			result.Reason = delayReason
			settledAt := in.Now.API.Add(in.Timing.Settle - in.PreferredFor)
			result.RequeueAt = pki.MinNonZeroTime(result.RequeueAt, settledAt)
		default:
			return selectKeyPair(candidate, SafeToSwitch)
		}
	}

	if in.Now.Check(served.CheckValidity) != nil || in.Revoked.HasKeyPair(served) {
		return selectKeyPair(in.Candidates[0], ServingUnusable)
	}
	for _, candidate := range in.Candidates {
		if shouldReplaceExpiring(candidate, served, in.Now) {
			return selectKeyPair(candidate, ServingExpiring)
		}
	}
	return result
}

// computeDelayReason returns the reason why Candidates[0] must remain unchanged for one settle
// period before it is served, even if the bundles accept it. It returns "" if no delay is required.
func (in SelectionInput) computeDelayReason() SelectionReason {
	served := in.Serving
	candidate := in.Candidates[0]
	switch {
	case served == nil:
	case served.CA != nil && candidate.CA != nil && pki.IssuedAt(candidate.CA).Before(pki.IssuedAt(served.CA)):
		// The Secret was restored from a backup. A replica that has not observed the restore may
		// have a write in flight that prunes the backup's root to satisfy the Limits.
		return RootMayBePruned
	case pki.IsIssuedByHookcert(candidate.Leaf()) &&
		!pki.NewLeafSpec(candidate.Leaf()).Includes(pki.NewLeafSpec(served.Leaf())):
		// A replica that requires the missing name reissues the certificate within the settle
		// period.
		return NameMayBeRequired
	}
	return ""
}

// shouldReplaceExpiring reports whether expiring has reached its switch deadline and replacement
// expires later.
func shouldReplaceExpiring(replacement, expiring *pki.KeyPair, now pki.Clocks) bool {
	return !now.Earlier().Before(config.SwitchDeadline(expiring)) && replacement.NotAfter().After(expiring.NotAfter())
}

// compareKeyPairs verifies served and candidate against in.Bundles. breaksBundle is true if a
// bundle in use accepts served and rejects candidate; a bundle that rejects both does not block a
// switch. onlyCandidateVerifies is true if all current bundles accept candidate and at least one
// rejects served.
func (v *Verifier) compareKeyPairs(
	served, candidate *pki.KeyPair, in SelectionInput,
) (breaksBundle, onlyCandidateVerifies bool) {
	// A certificate on the verification path of candidate may expire while a bundle is still in
	// use, so each bundle is also verified one settle period from now.
	afterSettle := in.Now.Add(in.Timing.Settle)
	allAcceptServed := true
	allAcceptCandidate := true
	for _, b := range in.Bundles {
		accepts := func(keyPair *pki.KeyPair, at pki.Clocks) bool {
			return v.verifyByEitherClock(keyPair, b.Bundle, b.Host, at) == nil
		}
		acceptsServed := accepts(served, in.Now)
		acceptsCandidate := accepts(candidate, in.Now)
		if acceptsServed && !acceptsCandidate || accepts(served, afterSettle) && !accepts(candidate, afterSettle) {
			breaksBundle = true
		}
		if b.IsCurrent() {
			allAcceptServed = allAcceptServed && acceptsServed
			allAcceptCandidate = allAcceptCandidate && acceptsCandidate
		}
	}
	return breaksBundle, allAcceptCandidate && !allAcceptServed
}

// DelayKey identifies what a delay before Candidates[0] waits for. It does not change while successive candidates
// omit the same names, because rotations in quick succession could otherwise extend the delay past a revocation.
func (in SelectionInput) DelayKey() string {
	if in.Serving == nil || len(in.Candidates) == 0 {
		return ""
	}
	if in.computeDelayReason() != NameMayBeRequired {
		return fmt.Sprint(in.Serving.ID, in.Candidates[0].ID)
	}
	candidate := pki.NewLeafSpec(in.Candidates[0].Leaf())
	omittedNames := slices.DeleteFunc(pki.NewLeafSpec(in.Serving.Leaf()).Names, func(name string) bool {
		return slices.Contains(candidate.Names, name)
	})
	return fmt.Sprint(in.Serving.ID, omittedNames, candidate.ClientAuth)
}
