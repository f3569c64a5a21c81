package selfsigned

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
)

// maxHandledRequests is the number of handled requests that a replica retains to distinguish them from new
// ones.
const maxHandledRequests = 16

// state is the input of planSecretUpdate.
type state struct {
	stored secretData
	// lastKnownGood is the last secretData with a usable signer and key pair that this replica observed. A
	// deleted or malformed Secret is restored from it.
	lastKnownGood secretData
	// revoked contains every revocation of this installation that the replica has observed.
	revoked pki.KeyTimes
	// delayedRevocations contains a later effective time for each revocation that was stored while the replica was
	// watching.
	delayedRevocations pki.KeyTimes
	// hasRead indicates that the replica has read the Secret before.
	hasRead bool
	// metadataSynced indicates that the Secret has had all desired labels and annotations at some time.
	metadataSynced bool
	// handledRequests lists the IDs of the requests that the replica handled most recently.
	handledRequests []string
}

// observeSecret updates s from a new version of the Secret.
func (s *state) observeSecret(secret *corev1.Secret, timing config.Timing, now time.Time) {
	s.stored = parseSecret(secret)
	before := s.revoked
	for _, list := range []pki.KeyTimes{s.stored.revoked, pki.ParseKeyTimes(s.stored.history.RevokedKeys)} {
		s.revoked = s.revoked.Merge(clampFutureTimes(list, timing, now))
	}
	// The writer computed the effective time before its write, which may have been slow. The overlap therefore
	// starts at the write time in managedFields, which has a resolution of one second, or else at now.
	storedAt := now
	if writeTime := s.stored.caWriteTime; !writeTime.IsZero() {
		storedAt = pki.MinTime(now, writeTime.Add(time.Second))
	}
	if _, recent := s.revoked.Without(before).Split(now.Add(-maxWriteDuration)); s.hasRead {
		effectiveAt := storedAt.Add(timing.RevocationDelay())
		_, s.delayedRevocations = s.delayedRevocations.Union(recent.ReplaceAfter(time.Time{}, effectiveAt)).Split(now)
	}
	s.hasRead = true
}

// maxWriteDuration is an upper bound on the duration of a write.
const maxWriteDuration = time.Minute

// effectiveRevocations returns the revocations, each with the time at which this replica applies it.
func (s state) effectiveRevocations() pki.KeyTimes {
	revocations := maps.Clone(s.revoked)
	for key, at := range revocations {
		revocations[key] = pki.MaxTime(at, s.delayedRevocations[key])
	}
	return revocations
}

// clampFutureTimes returns revoked with each time after timing.MaxRevocationTime reset. Such a revocation
// would not take effect, and would evict others from the list.
func clampFutureTimes(revoked pki.KeyTimes, timing config.Timing, now time.Time) pki.KeyTimes {
	return revoked.ReplaceAfter(timing.MaxRevocationTime(now), now.Add(timing.RevocationDelay()))
}

// filterHandledRequest returns requestID, or "" if the replica has already handled that request.
func (s state) filterHandledRequest(requestID string) string {
	if slices.Contains(s.handledRequests, requestID) {
		return ""
	}
	return requestID
}

// recordHandledRequest records the requestID of a successful write.
func (s *state) recordHandledRequest(requestID string) {
	if requestID != "" {
		s.handledRequests = append(s.handledRequests[max(0, len(s.handledRequests)+1-maxHandledRequests):], requestID)
	}
}

// mergeRevocations adds the revocations that the targets record to s.revoked.
func (s *state) mergeRevocations(revoked pki.KeyTimes) {
	// A shared target may also record another installation's revocations. The list is merged only if it
	// contains one of this installation's keys.
	if s.stored.hasKeyIn(revoked) || s.lastKnownGood.hasKeyIn(revoked) {
		s.revoked = s.revoked.Merge(revoked)
	}
}

// updateLastKnownGood stores p.baseline, if the Secret is managed and the baseline has a usable signer and a
// key pair from that signer.
func (s *state) updateLastKnownGood(p plan, now pki.Clocks) {
	if p.action != actionSkipUnmanaged && p.baseline.signerIssuedLeaf && p.baseline.keyPair != nil &&
		checkSigner(p.baseline, s.revoked, now) == nil {
		s.lastKnownGood = p.baseline
	}
}

// selectBaseline returns the data that a plan starts from, and whether that is s.lastKnownGood.
func (s state) selectBaseline(now pki.Clocks) (secretData, bool) {
	stored := s.stored
	lastKnownGood := s.lastKnownGood
	if checkSigner(lastKnownGood, s.revoked, now) != nil {
		return stored, false
	}
	if checkSigner(stored, s.revoked, now) == nil {
		leafLostUnderSameCA := stored.keyPair == nil && stored.signer.Cert.Equal(lastKnownGood.signer.Cert)
		if !leafLostUnderSameCA {
			return stored, false
		}
	}
	lastKnownGood.rotate = mergeRequest(stored.rotate, lastKnownGood.rotate)
	lastKnownGood.revoke = mergeRequest(stored.revoke, lastKnownGood.revoke)
	lastKnownGood.legacyKeyPair = stored.legacyKeyPair
	lastKnownGood.legacyRoots = stored.legacyRoots
	return lastKnownGood, true
}
