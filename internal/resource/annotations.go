package resource

// Annotations on the managed Secret. An administrator sets the first three to request an operation.
// The last two record the value of the most recently processed request. They are part of the stored
// format.
const (
	RotateAnnotation     = "hookcert.io/rotate"
	RevokeAnnotation     = "hookcert.io/revoke"
	AdoptAnnotation      = "hookcert.io/adopt"
	LastRotateAnnotation = "hookcert.io/last-rotate"
	LastRevokeAnnotation = "hookcert.io/last-revoke"
)
