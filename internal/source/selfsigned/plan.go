package selfsigned

import (
	"errors"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/trust"
)

// maxRoots is the number of roots that ca.crt retains. The chain has one cross-certificate fewer, so it
// verifies against each of them.
const maxRoots = 4

// maxPendingKeys is the number of pending key revocations at which a new revocation request is deferred. It
// prevents a burst of requests from evicting earlier keys from the list.
const maxPendingKeys = 32

// Policy configures new certificates. Valid stored certificates are retained until their own renewal time
// regardless of the policy, so two versions of an operator never overwrite each other's.
type Policy struct {
	pki.Profile
	Timing config.Timing
	// Metadata contains the labels and annotations that the Secret must have.
	Metadata resource.Metadata
}

// action is the kind of write that the Secret requires.
type action int

const (
	// actionNone writes nothing.
	actionNone action = iota
	// actionSkipUnmanaged writes nothing, because an admin or another program manages the Secret.
	actionSkipUnmanaged
	// actionGenerate generates a CA, because there is no usable one.
	actionGenerate
	// actionRotate replaces a usable CA.
	actionRotate
	// actionRevoke replaces the CA and revokes all earlier ones.
	actionRevoke
	// actionRenew replaces the leaf.
	actionRenew
	// actionRestore restores the Secret from state.lastKnownGood.
	actionRestore
	// actionAnnotate writes only labels, annotations, and the history of requests and revocations. The keys
	// and certificates are up to date.
	actionAnnotate
)

// plan is the result of planSecretUpdate.
type plan struct {
	action action
	reason string
	// baseline is the data that the action starts from: state.stored or state.lastKnownGood.
	baseline secretData
	// requestID identifies a new request by an admin or another replica, so that its write does not count
	// towards a write conflict loop. It is empty for any other write.
	requestID string
	// onSchedule indicates a scheduled renewal. The new leaf then drops the names that only other replicas
	// required. A replica that still requires one adds it again.
	onSchedule bool
	// requeueAt is the time at which the plan changes even if the Secret does not. It is zero if there is
	// none.
	requeueAt time.Time
}

func (p plan) requiresWrite() bool { return p.action != actionNone && p.action != actionSkipUnmanaged }

// keyCount returns the number of new private keys that p requires.
func (p plan) keyCount() int {
	return map[action]int{actionGenerate: 2, actionRotate: 2, actionRevoke: 2, actionRenew: 1}[p.action]
}

// isUpToDate reports whether the stored keys and certificates require no change.
func (p plan) isUpToDate() bool { return p.action == actionNone || p.action == actionAnnotate }

// planSecretUpdate returns the action that the Secret requires at now.
func planSecretUpdate(s state, policy Policy, now pki.Clocks) plan {
	if p, unmanaged := planUnmanagedSecret(s, policy, now); unmanaged {
		return p
	}
	baseline, restoring := s.selectBaseline(now)
	p := plan{baseline: baseline}
	signerErr := checkSigner(baseline, s.revoked, now)
	_, pending := s.revoked.Split(now.API)
	switch {
	case baseline.revoke.isPending() && len(pending) < maxPendingKeys:
		p.requestID = s.filterHandledRequest(resource.RevokeAnnotation + baseline.revoke.requested)
		return p.withAction(actionRevoke, "requested by "+resource.RevokeAnnotation)
	case signerErr != nil:
		return p.withAction(actionGenerate, signerErr.Error())
	}

	caRenewAt := now.RenewAt(baseline.signer.Cert, policy.CALifetime)
	if !now.Later().Before(caRenewAt) {
		p.onSchedule = true
		return p.withAction(actionRotate, "the CA was due for renewal")
	}
	p.requeueAt = caRenewAt
	if baseline.revoke.isPending() {
		p.requeueAt = pki.MinTime(p.requeueAt, pending.Next(now.API))
	}
	if baseline.rotate.isPending() {
		earliest := computeEarliestRotationTime(baseline, policy.Timing, now.API)
		if !now.API.Before(earliest) {
			p.requestID = s.filterHandledRequest(resource.RotateAnnotation + baseline.rotate.requested)
			return p.withAction(actionRotate, "requested by "+resource.RotateAnnotation)
		}
		p.requeueAt = pki.MinTime(p.requeueAt, earliest)
	}
	if err := checkLeaf(baseline, s.revoked, now); err != nil {
		return p.withAction(actionRenew, err.Error())
	}
	if leaf := baseline.keyPair.Leaf(); policy.LeafSpec.Check(leaf) != nil {
		if pki.IsIssuedByHookcert(leaf) && len(pki.NewLeafSpec(leaf).Names) < maxNames {
			p.requestID = s.filterHandledRequest(leaf.SerialNumber.String())
		}
		return p.withAction(actionRenew, "the certificate was missing a required name or key usage")
	}
	renewAt := computeLeafRenewalTime(baseline, policy, now)
	p.requeueAt = pki.MinTime(p.requeueAt, renewAt)
	switch {
	case !now.Later().Before(renewAt):
		p.onSchedule = true
		return p.withAction(actionRenew, "the certificate was due for renewal")
	case restoring:
		return p.withAction(actionRestore, "the Secret was deleted, malformed, or reverted to a revoked or expired CA")
	case !s.stored.revoked.Includes(s.revoked) || s.stored.annotationsLost:
		// requeueAt stays set, because a renewal may become due before this write succeeds.
		p.action = actionAnnotate
		p.reason = "its annotations were missing a revocation or a handled request"
	case !s.computeMetadataPatch(policy.Metadata).IsZero():
		p.action = actionAnnotate
		p.reason = "a configured label or annotation was missing"
	}
	return p
}

// withAction returns p with the given action and reason, and without a requeue time.
func (p plan) withAction(a action, reason string) plan {
	p.action = a
	p.reason = reason
	p.requeueAt = time.Time{}
	return p
}

// checkSigner returns an error if the CA in data cannot issue certificates at now.
func checkSigner(data secretData, revoked pki.KeyTimes, now pki.Clocks) error {
	switch {
	case data.signer == nil && !data.hasCAKey:
		return errors.New("there was no CA")
	case data.signer == nil:
		return errors.New("ca.crt or ca.key was malformed")
	case revoked.Has(data.signer.Cert):
		return errors.New("the CA was revoked")
	case !now.IsValid(data.signer.Cert):
		return errors.New("the CA was expired or not yet valid")
	}
	return nil
}

// checkLeaf returns an error if the leaf in data is unusable at now.
func checkLeaf(data secretData, revoked pki.KeyTimes, now pki.Clocks) error {
	switch {
	case data.keyPair == nil || !data.signerIssuedLeaf:
		return errors.New("tls.crt or tls.key was missing or malformed")
	case revoked.Has(data.keyPair.Leaf()):
		return errors.New("the certificate was revoked")
	case !pki.IsValidAt(data.keyPair.Leaf(), now.Earlier()) && !now.IsRecentlyIssuedUnderSkew(data.keyPair.Leaf()):
		return errors.New("the certificate was expired or not yet valid")
	}
	return nil
}

// computeLeafRenewalTime returns the time at which the leaf is replaced, alone or with its CA. data must have
// a signer and a key pair.
func computeLeafRenewalTime(data secretData, policy Policy, now pki.Clocks) time.Time {
	withCA := now.RenewAt(data.signer.Cert, policy.CALifetime)
	if !data.keyPair.Leaf().NotAfter.Before(data.signer.Cert.NotAfter) {
		return withCA
	}
	return pki.MinTime(withCA, now.RenewAt(data.keyPair.Leaf(), policy.Lifetime))
}

// computeEarliestRotationTime returns the time from which a rotation may evict the oldest root from ca.crt. By
// then every replica and API server has had time to switch to that root's successor.
func computeEarliestRotationTime(data secretData, timing config.Timing, now time.Time) time.Time {
	if len(data.roots) < maxRoots || timing.IsEstablished(data.roots[maxRoots-2], now) {
		return time.Time{} // no delay
	}
	return pki.IssuedAt(data.roots[maxRoots-2]).Add(timing.RetirementDelay())
}

// computeLimits returns the roots of data that must not be evicted from a bundle for a new root. data must
// have a signer and a key pair.
func computeLimits(data secretData, policy Policy, now time.Time) trust.Limits {
	limits := trust.Limits{Owner: policy.Owner}
	for i, root := range data.roots {
		if i == 0 || !policy.Timing.IsEstablished(data.roots[i-1], now) {
			limits.InUse = append(limits.InUse, root)
		}
	}
	return limits
}
