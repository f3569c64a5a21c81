package reconcile

import "slices"

// Problem is a deviation from the desired state. The JSON form is part of the pod's description.
type Problem struct {
	Reason Reason `json:"reason"`
	// Object names the subject, such as "Secret shop/webhook-cert".
	Object string `json:"object"`
	// Message gives the cause and the fix. No code depends on its text.
	Message string `json:"message"`
	// Rule is the missing RBAC rule as YAML, if Reason is Forbidden.
	Rule string `json:"rule,omitempty"`
	// Attempts counts the consecutive failures of an operation that is retried.
	Attempts int      `json:"-"`
	Debounce Debounce `json:"-"`
}

func (p Problem) String() string { return p.Object + ": " + p.Message }

// Debounce selects how long a problem must persist before it is reported to the admin.
type Debounce int

// The values of Problem.Debounce.
const (
	// DebounceByReason delays only the reasons that a healthy replica also sees briefly.
	DebounceByReason Debounce = iota
	// DebounceNone is for a problem that is itself the result of a timeout.
	DebounceNone
	// DebounceInstall is for a missing object that Helm or Argo CD may be about to create.
	DebounceInstall
)

// Reason classifies a Problem. The values are public, in Status, Events and metrics.
type Reason string

// The reasons that are errors.
const (
	// Forbidden is a request that RBAC denied.
	Forbidden Reason = "Forbidden"
	// Refused is a write that admission or validation rejected.
	Refused Reason = "Refused"
	// APIError is any other failed request.
	APIError Reason = "APIError"
	// InvalidSource is an external certificate or key that cannot be used, or a failing issuer.
	InvalidSource Reason = "InvalidSource"
	// Expiring is a certificate that is about to expire and that hookcert cannot renew.
	Expiring Reason = "Expiring"
	// NotOurs is an unmanaged object that is in the way of a write.
	NotOurs Reason = "NotOurs"
	// Rival is a conflicting field manager that repeatedly reverts hookcert's writes.
	Rival Reason = "Rival"
	// Untrusted is a target that rejects the serving certificate.
	Untrusted Reason = "Untrusted"
	// HeldBack is a target that rejects the next certificate, which therefore is not served.
	HeldBack Reason = "HeldBack"
	// TargetMissing is a named target that does not exist.
	TargetMissing Reason = "TargetMissing"
	// NotCalled is a named target that does not reference this server, or a server that no target references.
	NotCalled Reason = "NotCalled"
	// ClockSkew is a node clock that differs from the API server's.
	ClockSkew Reason = "ClockSkew"
	// Immutable is a managed Secret that is immutable.
	Immutable Reason = "Immutable"
	// IssueFailed is a key or certificate that could not be generated.
	IssueFailed Reason = "IssueFailed"
	// OwnerMissing is an owner for registered objects that does not exist.
	OwnerMissing Reason = "OwnerMissing"
	// InMemory is a certificate that exists only in memory because the Secret cannot be written.
	InMemory Reason = "InMemory"
	// ExportFailed is an export directory that cannot be written.
	ExportFailed Reason = "ExportFailed"
	// InvalidTLSProfile is a cluster TLS profile that is missing or unusable.
	InvalidTLSProfile Reason = "InvalidTLSProfile"
	// InvalidCallerCA is a --webhook-caller-ca file that is unusable.
	InvalidCallerCA Reason = "InvalidCallerCA"
)

// The informational reasons.
const (
	// Waiting is an object or certificate that another program has not provided yet.
	Waiting Reason = "Waiting"
	// BroadScope is a webhook rule that matches more than is safe.
	BroadScope Reason = "BroadScope"
	// Drifted is a registered object that differs from its declaration.
	Drifted Reason = "Drifted"
)

// The reasons that appear only in the condition Ready.
const (
	// Starting is an operation of a normal start-up that has not completed.
	Starting Reason = "Starting"
	// Stopped is a controller whose context has ended.
	Stopped Reason = "Stopped"
	// Disabled is a bootstrapper that is turned off.
	Disabled Reason = "Disabled"
)

// ErrorReasons lists the reasons that are errors.
var ErrorReasons = []Reason{
	Forbidden, Refused, APIError, InvalidSource, Expiring, NotOurs, Rival, Untrusted, InMemory, ExportFailed,
	HeldBack, TargetMissing, NotCalled, ClockSkew, Immutable, IssueFailed, OwnerMissing,
	InvalidTLSProfile, InvalidCallerCA,
}

// IsError reports whether r is in ErrorReasons.
func (r Reason) IsError() bool { return slices.Contains(ErrorReasons, r) }

// NewSupersededProblem reports an object that another version of the operator has declared
// since this process did. That is normal during a rollout, and a fault if it persists.
func NewSupersededProblem(object string) Problem {
	return Problem{
		Reason: Waiting,
		Object: object,
		Message: "was last declared by another version of the operator; " +
			"if that version no longer runs, restart this one",
	}
}
