package trust

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// State describes whether a target trusts the served certificate chain. Its values are public API,
// because they appear in Status.
type State string

// The states of a target. A call is guaranteed to pass TLS verification only in Trusted and
// Unverified.
const (
	// Trusted means that the target accepts the served chain.
	Trusted State = "Trusted"
	// Settling means that the target accepts the served chain, but an API server may still have an
	// earlier bundle cached, or the chain's root is scheduled for removal.
	Settling State = "Settling"
	// Untrusted means that the target rejects the served chain.
	Untrusted State = "Untrusted"
	// Absent means that the target does not exist.
	Absent State = "Absent"
	// Unrelated means that no entry of the target calls this server.
	Unrelated State = "Unrelated"
	// Unverified means that the target sets insecureSkipTLSVerify.
	Unverified State = "Unverified"
	// Unknown means that the target's watch is down, so the cached object may be stale.
	Unknown State = "Unknown"
)

// EvaluationInput is the state from which [Verifier.EvaluateTarget] determines whether calls
// through one target pass TLS verification, now and after the next planned key pair switch.
type EvaluationInput struct {
	// Target is nil if the object does not exist.
	Target *target.Target
	// History contains the target's earlier bundles. It may be nil.
	History *History
	// Stale is true if Target may be out of date.
	Stale bool
	// Serving is nil if no key pair is served yet. Next is nil unless a switch is planned.
	Serving, Next *pki.KeyPair
	Now           pki.Clocks
}

// TargetStatus is the result of [Verifier.EvaluateTarget].
type TargetStatus struct {
	State State
	// Reason is a human-readable cause of State, with the remediation if one is known.
	Reason string
	// NextRejection explains why the target rejects [EvaluationInput.Next]. It is empty if the
	// target accepts that key pair.
	NextRejection string
}

// EvaluateTarget computes the status of in.Target from its actual bundles and host names.
// Readiness, Status, metrics, Events and logs all derive from this result, and
// [Verifier.SelectCertificate] uses the same verification.
func (v *Verifier) EvaluateTarget(in EvaluationInput) TargetStatus {
	status := TargetStatus{}
	status.State, status.Reason = v.computeState(in)
	// While the watch is down the caBundle may have changed, so a trusted target becomes
	// Unknown. An untrusted one stays Untrusted, so that its alert keeps firing.
	if in.Stale && slices.Contains([]State{Trusted, Settling, Unverified}, status.State) {
		status.State = Unknown
		status.Reason = "may have changed, because the watch on it is down"
	}
	if in.Next != nil {
		status.NextRejection = v.ExplainRejection(in.Target, in.Next, in.Now)
	}
	return status
}

func (v *Verifier) computeState(in EvaluationInput) (State, string) {
	t := in.Target
	switch {
	case t == nil:
		return Absent, "does not exist; its caBundle will be injected when it is created"
	case len(t.Entries) == 0 && len(t.OtherHosts) == 0:
		return Unrelated, "calls no server, so it is skipped"
	case len(t.Entries) == 0:
		return Unrelated, fmt.Sprintf(
			"calls %s and not this server, so it is skipped", strings.Join(t.OtherHosts, ", "),
		)
	case t.SkipVerify:
		return Unverified, "has insecureSkipTLSVerify, which forbids a caBundle; remove that field to have it verified"
	case in.Serving == nil:
		return Untrusted, "no serving certificate is available yet"
	}
	if rejection := v.ExplainRejection(t, in.Serving, in.Now); rejection != "" {
		return Untrusted, "rejects the served certificate " + rejection
	}
	switch {
	case in.History != nil && in.History.PastRejects(in.Serving, v, in.Now):
		return Settling, "its caBundle changed recently; waiting for every API server to observe the change"
	case in.History != nil && t.ExternalInjector == "" && in.History.ProjectedRejects(in.Serving, v, in.Now):
		return Settling, "its root is scheduled for removal; waiting for this replica to cancel the removal"
	case t.ExternalInjector != "":
		return Trusted, "its caBundle is managed by " + t.ExternalInjector
	}
	return Trusted, ""
}

// ExplainRejection returns the reason why a current bundle of t rejects keyPair, followed by a
// remediation. It returns "" if every bundle accepts keyPair. t may be nil.
func (v *Verifier) ExplainRejection(t *target.Target, keyPair *pki.KeyPair, now pki.Clocks) string {
	for _, entry := range t.VerifiedEntries() {
		if err := v.verifyByEitherClock(keyPair, entry.Bundle, entry.Host, now); err != nil {
			return "(" + err.Error() + "); " + suggestRemediation(err, t, keyPair, entry.Host, now)
		}
	}
	return ""
}

// suggestRemediation returns the fix for err, the error from verifying keyPair for host.
func suggestRemediation(err error, t *target.Target, keyPair *pki.KeyPair, host string, now pki.Clocks) string {
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return "reissue the certificate with the subject alternative name " + host
	case now.Check(keyPair.CheckValidity) != nil:
		return "the certificate is outside its validity period, so no caBundle can accept it"
	case t.ExternalInjector != "":
		return fmt.Sprintf("its caBundle is managed by %s: remove the annotation or label that requests injection, "+
			"or serve the certificate from %[1]s", t.ExternalInjector)
	case len(keyPair.Roots) == 0:
		return "the source provides no root to inject: add ca.crt to the source, or set the caBundle manually"
	}
	return "the root has not been injected into its caBundle yet"
}
