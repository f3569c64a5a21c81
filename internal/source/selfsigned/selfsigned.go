// Package selfsigned is the source that generates a CA and a leaf, and stores them in the managed Secret.
//
// Every replica plans for itself and writes by compare-and-swap. A replica whose write conflicts
// uses what the other replica stored, so there is no leader election to wait for.
package selfsigned

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
)

// Source implements source.Source.
type Source struct {
	policy Policy
	secret *kube.Resource[corev1.Secret]
	access *kube.AccessReview

	state state
	// observed is the Secret that state.stored was parsed from.
	observed *corev1.Secret

	keys *source.KeyGenerator
	// keysSubmitted indicates that a write with the current keys has started.
	keysSubmitted bool

	// inMemory is served while the Secret has no valid key pair and cannot be written.
	inMemory     secretData
	inMemoryKeys *source.KeyGenerator
}

// New returns the source for cfg.Secret.
func New(client kube.Client, cfg *config.Config, newKey source.KeyFunc) *Source {
	s := &Source{
		policy:       Policy{Profile: cfg.Profile, Timing: cfg.Timing, Metadata: cfg.SecretMetadata},
		secret:       kube.NewResource(client, cfg.Secret, kube.Decode[corev1.Secret]),
		access:       kube.NewAccessReview(client, cfg.Secret),
		keys:         source.NewKeyGenerator(client, cfg.Secret, newKey),
		inMemoryKeys: source.NewKeyGenerator(client, cfg.Secret, newKey),
	}
	s.secret.OnChange(func(*corev1.Secret) { s.discardSubmittedKeys() })
	return s
}

// Reconcile implements source.Source.
func (s *Source) Reconcile(in source.Input, result *reconcile.Result) source.Output {
	s.secret.Refresh(result)
	if !s.secret.HasSynced() {
		return source.Output{Pending: true}
	}
	s.updateState(in.Targets.Revoked, result.Now.API)

	plan := planSecretUpdate(s.state, s.policy, result.Now)
	result.RequeueAt(plan.requeueAt)
	s.syncSecret(plan, in.Targets.Roots, result)
	s.state.updateLastKnownGood(plan, result.Now)
	return s.buildOutput(plan, in, result)
}

// Stop ends the watch on the Secret and discards unused keys, until the next Reconcile.
func (s *Source) Stop(result *reconcile.Result) {
	s.secret.Stop(result)
	s.keys.Reconcile(0, result)
	s.inMemoryKeys.Reconcile(0, result)
}

// updateState updates s.state from the cached Secret and from the revocations that the targets record.
func (s *Source) updateState(revokedOnTargets pki.KeyTimes, now time.Time) {
	if secret := s.secret.Object(); secret != s.observed {
		s.observed = secret
		s.state.observeSecret(secret, s.policy.Timing, now)
		s.state.metadataSynced = s.state.metadataSynced || s.state.computeMetadataPatch(s.policy.Metadata).IsZero()
	}
	s.state.mergeRevocations(revokedOnTargets)
	// The clock may have been set back since the Secret was read.
	s.state.revoked = clampFutureTimes(s.state.revoked, s.policy.Timing, now)
	s.state.delayedRevocations = clampFutureTimes(s.state.delayedRevocations, s.policy.Timing, now)
}

func (s *Source) buildOutput(plan plan, in source.Input, result *reconcile.Result) source.Output {
	output := source.Output{ManagedSecret: source.ManagedSecret{Revoked: s.state.effectiveRevocations()}}
	var stored *source.Candidate
	if plan.action == actionSkipUnmanaged {
		stored = s.loadUnmanagedCandidate(plan, in, result)
	} else {
		stored, _ = newCandidate(plan.baseline, s.policy, s.policy.LeafSpec, result.Now)
		output.ManagedSecret.Resource = s.secret
		s.checkWritable(plan, result)
	}
	if plan.isUpToDate() && stored != nil {
		output.ManagedSecret.Limits = computeLimits(plan.baseline, s.policy, result.Now.API)
	}

	if inMemory := s.reconcileInMemory(plan, stored, in.WasReady, result); inMemory != nil {
		output.Candidates = append(output.Candidates, inMemory)
		result.AddProblem(s.newProblem(reconcile.InMemory,
			"has no valid certificate and cannot be written; "+
				"this replica serves a short-lived certificate from memory until it can"))
	}
	if stored != nil {
		output.Candidates = append(output.Candidates, stored)
	}
	// During a migration, the previous tool may control the caBundles for as long as its pods run.
	// Serving its key pair lets this pod become ready, so that the rollout can continue and stop them.
	if legacy := s.state.stored.legacyKeyPair; legacy != nil && (!in.WasReady || in.Serving.ID == legacy.ID) &&
		in.Targets.OnlyReferencedNames(s.policy.LeafSpec).Check(legacy.Leaf()) == nil {
		output.Candidates = append(output.Candidates, &source.Candidate{KeyPair: legacy, SelfSigned: true})
	}
	return output
}

// loadUnmanagedCandidate reports a Secret that must not be written, and returns its key pair if
// that can be served. It cannot be reissued, so it needs only the names that targets reference.
func (s *Source) loadUnmanagedCandidate(plan plan, in source.Input, result *reconcile.Result) *source.Candidate {
	candidate, err := newCandidate(plan.baseline, s.policy,
		in.Targets.OnlyReferencedNames(s.policy.LeafSpec), result.Now)
	if err != nil {
		result.AddProblem(s.newProblem(reconcile.NotOurs,
			"its key pair cannot be served ("+err.Error()+"), and it "+plan.reason))
		return nil
	}
	result.AddProblem(s.newProblem(reconcile.NotOurs, plan.reason))
	candidate.RenewAt = time.Time{}
	candidate.CARenewAt = time.Time{}
	return candidate
}

// checkWritable reports what would make a later write of the Secret fail.
func (s *Source) checkWritable(plan plan, result *reconcile.Result) {
	if secret := s.secret.Object(); secret != nil && ptr.Deref(secret.Immutable, false) {
		result.AddProblem(s.newProblem(reconcile.Immutable,
			"is immutable, so its certificate cannot be renewed; "+
				"remove that field from its manifest, back up any data that is not hookcert's, "+
				"and delete the Secret while a replica runs, which restores only hookcert's data"))
	}
	if plan.action == actionNone && !s.secret.HasWritten() {
		s.access.Reconcile(result)
	}
}

// newCandidate returns the key pair in data, or an error if it is not valid for leafSpec at now.
func newCandidate(data secretData, policy Policy, leafSpec pki.LeafSpec, now pki.Clocks) (*source.Candidate, error) {
	if data.keyPair == nil {
		return nil, errors.New("tls.crt or tls.key is missing or malformed")
	}
	if err := now.Check(data.keyPair.CheckValidity); err != nil {
		return nil, err
	}
	if err := leafSpec.Check(data.keyPair.Leaf()); err != nil {
		return nil, err
	}
	candidate := &source.Candidate{KeyPair: data.keyPair, SelfSigned: true}
	if data.signerIssuedLeaf {
		candidate.PreviousRoots = data.roots[1:]
		candidate.RenewAt = computeLeafRenewalTime(data, policy, now)
		candidate.CARenewAt = now.RenewAt(data.signer.Cert, policy.CALifetime)
	}
	return candidate, nil
}

func (s *Source) newProblem(reason reconcile.Reason, message string) reconcile.Problem {
	return reconcile.Problem{Reason: reason, Object: s.secret.Ref.String(), Message: message}
}
