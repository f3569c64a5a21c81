// Package source defines where certificates come from, and implements the sources for external
// certificates and CAs. A source only provides candidates. Injecting their roots, selecting the
// serving certificate and reporting status are the controller's tasks, and the same for all sources.
package source

import (
	"crypto/x509"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// Source provides candidates for the serving certificate.
type Source interface {
	// Reconcile returns the current candidates. The first call starts the source's watches.
	Reconcile(in Input, result *reconcile.Result) Output
}

// Input is the controller's state that a source depends on.
type Input struct {
	// Serving is nil until the replica has a serving certificate.
	Serving *Candidate
	// WasReady indicates that the replica has been ready at some time.
	WasReady bool
	// IsRejected indicates that the replica has never been ready, and that a target rejects Serving.
	IsRejected bool
	// Targets summarizes the targets. Their initial lists have succeeded or failed.
	Targets trust.TargetSummary
}

// Candidate is a key pair that can be served.
type Candidate struct {
	*pki.KeyPair
	// PreviousRoots are the roots of earlier key pairs, which other replicas may still serve.
	PreviousRoots []*x509.Certificate
	// RenewAt and CARenewAt are the planned renewal times, or zero if they are unknown.
	RenewAt   time.Time
	CARenewAt time.Time
	// SelfSigned indicates that the key pair is from the self-signed source.
	SelfSigned bool
	// Fallback indicates that it also substitutes for an external source that has no valid key pair.
	Fallback bool
}

// Output is the result of a source's reconciliation.
type Output struct {
	// Candidates are in order of preference. The controller skips those that are expired or revoked.
	Candidates []*Candidate
	// Pending indicates that the source does not know yet whether it has a candidate.
	Pending bool
	// ManagedSecret is zero except for the self-signed source.
	ManagedSecret ManagedSecret
	// Detection is zero except for the sources that --webhook-cert-source=auto consists of.
	Detection
}

// Detection is what a source of --webhook-cert-source=auto has found.
type Detection struct {
	// Absent indicates that the admin has not provided this source, so the next one applies.
	Absent bool
	// Replaceable allows the next source to take over when the candidate is about to expire.
	Replaceable bool
	// Name is the detected value of --webhook-cert-source. Reason explains Name or Absent.
	Name   string
	Reason string
	// MountDetected indicates that a key pair is mounted, so the operator may have no RBAC permissions.
	MountDetected bool
	// UnderOLM indicates that OLM has mounted its key pair, and therefore manages the webhook configurations.
	UnderOLM bool
}

// ManagedSecret is the state of the self-signed source's Secret that writes to targets depend on.
type ManagedSecret struct {
	// Resource is nil unless the source writes the Secret, and so replaces a revoked key by itself.
	Resource *kube.Resource[corev1.Secret]
	// Revoked are this installation's revocations.
	Revoked pki.KeyTimes
	// Limits is zero unless the Secret is up to date.
	Limits trust.Limits
}

func newInvalidProblem(object string, err error) reconcile.Problem {
	return reconcile.Problem{Reason: reconcile.InvalidSource, Object: object, Message: err.Error()}
}

// newMissingProblem reports a key pair or CA that is missing. That is an error only if it existed before.
func newMissingProblem(object, message string, existedBefore bool) reconcile.Problem {
	problem := reconcile.Problem{Reason: reconcile.Waiting, Object: object, Message: message}
	if existedBefore {
		problem.Reason = reconcile.InvalidSource
	}
	return problem
}
