package selfsigned

import (
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/trust"
)

// reconcileInMemory returns a candidate that exists only in memory, if stored is missing or about
// to expire and the Secret cannot be written. Otherwise it returns nil. The write may be blocked by
// this operator's own webhook, which fails closed because it has no certificate.
func (s *Source) reconcileInMemory(
	secretPlan plan, stored *source.Candidate, wasReady bool, result *reconcile.Result,
) *source.Candidate {
	if !s.requiresInMemory(secretPlan, stored, wasReady, result) {
		s.inMemory = secretData{}
		s.inMemoryKeys.Reconcile(0, result)
		return nil
	}

	// The in-memory data is planned like the Secret, so it reuses a valid stored CA and is renewed.
	policy := s.policy
	policy.Lifetime = min(policy.Lifetime, trust.InMemoryLifetime)
	policy.CALifetime = min(policy.CALifetime, trust.InMemoryLifetime)
	baseline := s.inMemory
	if baseline.keyPair == nil {
		baseline = secretPlan.baseline
		// Rotation and revocation requests are handled only in the Secret.
		baseline.rotate = request{}
		baseline.revoke = request{}
		baseline.adopt = true // Otherwise the plan could skip the data as unmanaged.
	}
	plan := planSecretUpdate(state{stored: baseline, revoked: s.state.revoked}, policy, result.Now)
	result.RequeueAt(plan.requeueAt)
	switch hasKeys := s.inMemoryKeys.Reconcile(plan.keyCount(), result); {
	case plan.isUpToDate():
		s.inMemory = baseline
	case hasKeys:
		issued, err := plan.issueCertificates(policy, s.inMemoryKeys.Keys(), s.state.revoked, nil, result.Now)
		if err != nil {
			return nil // The write of the Secret fails with the same error, and reports it.
		}
		s.inMemory = issued
		s.inMemoryKeys.Discard()
		result.Requeue() // The next plan has the renewal time.
	}
	candidate, _ := newCandidate(s.inMemory, policy, policy.LeafSpec, result.Now)
	return candidate
}

func (s *Source) requiresInMemory(
	secretPlan plan, stored *source.Candidate, wasReady bool, result *reconcile.Result,
) bool {
	if !secretPlan.requiresWrite() || secretPlan.isUpToDate() {
		return false
	}
	if stored != nil && !s.state.revoked.HasKeyPair(stored.KeyPair) {
		fallbackTime := s.policy.Timing.FallbackTime(stored.KeyPair)
		result.RequeueAt(fallbackTime)
		if result.Now.Earlier().Before(fallbackTime) {
			return false
		}
	}
	// A replica that RBAC denies the write does not become ready, whatever it serves.
	cannotBecomeReady := !wasReady && reconcile.IsForbidden(s.secret.WriteErr())
	return s.inMemory.keyPair != nil || s.secret.IsStalled(result) && !cannotBecomeReady
}
