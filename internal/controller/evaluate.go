package controller

import (
	"crypto/x509"
	"net/url"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// report adds the cached problems and blockers of all watches and targets to result, and returns the targets' statuses.
func (s *targetSet) report(result *reconcile.Result) (statuses []status.Target) {
	addCached := func(cached *reconcile.Result) {
		if cached != nil {
			result.Problems = append(result.Problems, cached.Problems...)
			result.Blockers = append(result.Blockers, cached.Blockers...)
		}
	}
	for _, kind := range s.kinds {
		addCached(kind.result)
	}
	for _, t := range s.items {
		addCached(t.result)
		if t.status != nil {
			statuses = append(statuses, *t.status)
		}
	}
	if s.isComplete() {
		s.checkConversionTargets(result)
		s.checkServiceReferenced(statuses, result)
	}
	return statuses
}

// evaluateTarget verifies the serving and the next certificate against t, and reports every state but Trusted and
// Unverified.
func (s *targetSet) evaluateTarget(t *targetState, result *reconcile.Result) *status.Target {
	ref := t.object.Ref
	live := t.object.Object()
	writeErr := t.object.WriteErr()
	evaluation := s.verifier.EvaluateTarget(trust.EvaluationInput{
		Target:  live,
		History: &t.history,
		Stale:   t.object.Watch().Err() != nil,
		Serving: s.input.serving,
		Next:    s.input.next,
		Now:     result.Now,
	})
	newProblem := func(reason reconcile.Reason, message string) reconcile.Problem {
		return reconcile.Problem{Reason: reason, Object: ref.String(), Message: message}
	}

	switch evaluation.State {
	case trust.Trusted:
		if writeErr == nil {
			s.checkPatchPermission(t, result)
		}
	case trust.Unverified:
	case trust.Absent:
		result.AddProblem(newAbsentProblem(t))
	case trust.Unrelated:
		s.reportUnrelated(t, evaluation.Reason, result)
	case trust.Untrusted:
		// If there is no certificate or the write fails, that cause is the problem, and it is already reported.
		if writeErr != nil {
			evaluation.Reason += "; writing it failed: " + reconcile.NewErrorProblem(ref, writeErr, 0).Message
		}
		problem := newProblem(reconcile.Untrusted, evaluation.Reason)
		if s.input.serving != nil {
			result.AddBlocker(reconcile.NotTrusted, problem)
		}
		if s.input.serving != nil && writeErr == nil {
			result.AddProblem(problem)
		}
	case trust.Settling:
		result.AddBlocker(reconcile.TrustUnknown, newProblem(reconcile.Starting, evaluation.Reason))
	case trust.Unknown: // The watch reports that it is down.
		if !isWatchOptional(t.object.Watch(), s.input.access, result) {
			result.AddBlocker(reconcile.TrustUnknown, newProblem(reconcile.Starting, evaluation.Reason))
		}
	}
	if evaluation.NextRejection != "" && writeErr == nil {
		result.AddProblem(newProblem(reconcile.HeldBack,
			"would reject the next certificate, so the current one is served until it expires "+
				evaluation.NextRejection))
	}
	if live != nil && len(live.Warnings) > 0 {
		result.AddProblem(newProblem(reconcile.BroadScope, strings.Join(live.Warnings, ". ")))
	}
	return &status.Target{Kind: ref.Kind, Name: ref.Name, State: evaluation.State, Reason: evaluation.Reason}
}

func newAbsentProblem(t *targetState) reconcile.Problem {
	message := "does not exist; create it, or correct its name in --webhook-cert-targets"
	if t.object.Ref.Type == resource.ConfigMaps {
		message = "does not exist yet; hookcert creates it once the source has a root to publish"
	} else if t.registrar != nil {
		message = "does not exist, though the operator declares it; " +
			"a CRD must be installed, and for any other kind another problem gives the cause"
	}
	return reconcile.Problem{
		Reason:   reconcile.TargetMissing,
		Object:   t.object.Ref.String(),
		Message:  message,
		Debounce: reconcile.DebounceInstall,
	}
}

// checkPatchPermission reports that the replica could not write t, although no write is required yet.
// If all objects of the kind are watched, one review for the kind replaces those of its targets unless it is denied.
func (s *targetSet) checkPatchPermission(t *targetState, result *reconcile.Result) {
	switch {
	case s.input.access == accessOptional || !t.object.Object().IsManaged() || t.object.HasWritten():
	case t.kind.access != nil && !t.kind.access.IsDenied():
		t.kind.access.Reconcile(result)
	default:
		t.access.Reconcile(result)
	}
}

// requeueAtValidityChanges requests a requeue for each time at which a certificate that
// t's evaluation depends on becomes valid or expires, and at which an expired root is pruned.
func (s *targetSet) requeueAtValidityChanges(t *targetState, result *reconcile.Result) {
	requeue := func(certs []*x509.Certificate) {
		for _, cert := range certs {
			result.RequeueAt(cert.NotBefore)
			result.RequeueAt(cert.NotAfter.Add(time.Millisecond))
			result.RequeueAt(s.client.Timing.ExpiredRootPruneTime(cert).Add(time.Millisecond))
		}
	}
	for _, bundle := range slices.Compact(slices.Clone(t.indexed.bundles)) {
		requeue(s.verifier.Roots(bundle.Bundle))
	}
	for _, keyPair := range []*pki.KeyPair{s.input.serving, s.input.next} {
		if keyPair != nil {
			requeue(keyPair.Chain)
			requeue(keyPair.Roots)
		}
	}
}

// explainBlockers gives each blocker of t its root cause, and drops the blockers that cannot be waited for.
func (s *targetSet) explainBlockers(t *targetState, result *reconcile.Result) {
	// The operator's own webhook has no endpoint until a replica is ready, so waiting for a write that it blocks would
	// deadlock.
	if s.isBlockedByOwnWebhook(t.object.WriteErr()) ||
		t.registrar != nil && s.isBlockedByOwnWebhook(t.registrar.WriteErr()) {
		result.Blockers = slices.DeleteFunc(result.Blockers, func(b reconcile.Blocker) bool {
			return b.Kind != reconcile.Misconfigured
		})
	}
	for i, blocker := range result.Blockers {
		if cause := findRootCause(blocker.Cause, result.Problems); cause.Object == blocker.Cause.Object {
			result.Blockers[i].Cause = cause
		}
	}
}

// isBlockedByOwnWebhook reports whether err, which may be nil, comes from an admission webhook that references this
// server.
func (s *targetSet) isBlockedByOwnWebhook(err error) bool {
	failure := reconcile.AsError(err)
	// Two installations of one operator have webhooks with the same name, so the URL decides if it is known.
	if parsed, err := url.Parse(failure.WebhookURL); err == nil && parsed.Host != "" {
		return s.server.IsCalledBy(admissionv1.WebhookClientConfig{URL: &failure.WebhookURL})
	}
	hasName := func(entry target.Entry) bool { return entry.Name == failure.WebhookName }
	return failure.WebhookName != "" && slices.ContainsFunc(s.items, func(t *targetState) bool {
		return slices.ContainsFunc(t.object.Object().VerifiedEntries(), hasName)
	})
}
