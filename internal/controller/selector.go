package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// filterUsable returns the candidates of output that are neither expired nor revoked.
func filterUsable(output source.Output, revoked pki.KeyTimes, result *reconcile.Result) []*source.Candidate {
	var usable []*source.Candidate
	for _, candidate := range output.Candidates {
		switch {
		case result.Now.Check(candidate.CheckValidity) != nil:
		case !revoked.HasKeyPair(candidate.KeyPair):
			usable = append(usable, candidate)
		case output.ManagedSecret.Resource == nil: // The self-signed source replaces a revoked key by itself.
			result.AddProblem(reconcile.Problem{
				Reason: reconcile.InvalidSource,
				Object: "certificate " + pki.Describe(candidate.Leaf()),
				Message: fmt.Sprintf("its key or its CA's key is revoked in a target's %s annotation; "+
					"supply a certificate with new keys", target.RevokedKeysAnnotation),
			})
		}
	}
	return usable
}

// certificateSelector holds the serving certificate, and changes it when trust.Verifier.SelectCertificate allows that.
type certificateSelector struct {
	verifier *trust.Verifier
	timing   config.Timing

	// serving is nil until the source has provided a usable candidate.
	serving *source.Candidate
	// delayKey has been unchanged since the monotonic time delayStart.
	delayKey   string
	delayStart time.Time
}

type selectorInput struct {
	// candidates are usable, and in order of preference.
	candidates       []*source.Candidate
	bundles          []trust.BundleInUse
	targetsNotSynced bool
	// revoked are the revocations that have taken effect.
	revoked pki.KeyTimes
}

// Reconcile returns the serving certificate, or nil.
func (s *certificateSelector) Reconcile(in selectorInput, result *reconcile.Result) *source.Candidate {
	input := trust.SelectionInput{
		Bundles:          in.bundles,
		TargetsNotSynced: in.targetsNotSynced,
		Revoked:          in.revoked,
		Timing:           s.timing,
		Now:              result.Now,
	}
	for _, candidate := range in.candidates {
		input.Candidates = append(input.Candidates, candidate.KeyPair)
	}
	if s.serving != nil {
		input.Serving = s.serving.KeyPair
	}
	if key := input.DelayKey(); key != s.delayKey {
		s.delayKey = key
		s.delayStart = result.Monotonic
	}
	input.PreferredFor = result.Monotonic.Sub(s.delayStart)

	selection := s.verifier.SelectCertificate(input)
	result.RequeueAt(selection.RequeueAt)
	// If the source no longer provides the selected key pair, it remains the serving certificate as it is.
	isSelected := func(candidate *source.Candidate) bool { return candidate.ID == selection.KeyPair.ID }
	if i := slices.IndexFunc(in.candidates, isSelected); i >= 0 {
		s.setServingCertificate(in.candidates[i], selection.Reason, result)
	}
	return s.serving
}

// setServingCertificate makes candidate the serving certificate. If it already is, only the renewal times can change.
func (s *certificateSelector) setServingCertificate(
	candidate *source.Candidate, reason trust.SelectionReason, result *reconcile.Result,
) {
	previous := s.serving
	s.serving = candidate
	action := reconcile.Reloaded
	switch {
	case previous == nil:
		action = reconcile.Loaded
	case previous.ID == candidate.ID:
		return
	case previous.SelfSigned && !candidate.SelfSigned:
		action = reconcile.HandedOver
	}
	leaf := candidate.Leaf()
	result.AddEvent(action, "certificate "+pki.Describe(leaf), "serving serial %X from %q, valid until %s: %s",
		leaf.SerialNumber, leaf.Issuer.CommonName, pki.FormatTime(candidate.NotAfter()), reason)
	result.Requeue() // The sources depend on the serving certificate: a fallback may now stop.
}
