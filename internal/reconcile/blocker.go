package reconcile

// Blocker is a reason why a replica may not be ready. The controller decides which kinds apply.
type Blocker struct {
	Kind BlockerKind
	// Cause is the reason and message of the condition Ready.
	Cause Problem
}

// BlockerKind classifies a Blocker.
type BlockerKind int

// The kinds of Blocker.
const (
	// NoValidCertificate indicates that the serving certificate is missing or expired.
	NoValidCertificate BlockerKind = iota
	// NotSynced indicates that a read or write that start-up requires has not completed.
	NotSynced
	// NotTrusted indicates that a target rejects the serving certificate.
	NotTrusted
	// TrustUnknown indicates that calls through a target may be failing: its caBundle has not
	// reached every API server, or its watch is down.
	TrustUnknown
	// PermissionDenied indicates that RBAC denies a request.
	PermissionDenied
	// Misconfigured indicates that calls meant for this server address another name.
	Misconfigured
)

// NewStartingCause returns the Cause of a blocker that is part of a normal start-up.
func NewStartingCause(object, message string) Problem {
	return Problem{Reason: Starting, Object: object, Message: message}
}
