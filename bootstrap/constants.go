package bootstrap

// The values of [Options.Source] and [Status.Source].
const (
	SourceAuto        = "auto"
	SourceSelfSigned  = "self-signed"
	SourceCA          = "ca"
	SourceFiles       = "files"
	SourceSecret      = "secret"
	SourceCertManager = "cert-manager"
	SourceServiceCA   = "service-ca"
)

// The values of [Options.KeyAlgorithm].
const (
	KeyECDSAP256 = "ecdsa-p256"
	KeyECDSAP384 = "ecdsa-p384"
	KeyRSA2048   = "rsa-2048"
	KeyRSA3072   = "rsa-3072"
	KeyRSA4096   = "rsa-4096"
)

// The values of [Options.RegisterPolicy].
const (
	RegisterPreserve = "preserve"
	RegisterEnforce  = "enforce"
)

// The values of [Status.Callers].
const (
	// CallersAny indicates that the admission paths accept every client.
	CallersAny = "Any"
	// CallersAudited indicates that the admission paths accept every client, and count the unauthenticated ones.
	CallersAudited = "Audited"
	// CallersAuthenticated indicates that the admission paths accept only a client with a trusted certificate.
	CallersAuthenticated = "Authenticated"
)

// The values of [TargetStatus.State].
const (
	// StateTrusted is a target whose caBundle verifies the serving certificate.
	StateTrusted = "Trusted"
	// StateSettling is a target that trusts the serving certificate, but whose caBundle an API server
	// may not have observed yet, or whose required root is scheduled for removal.
	StateSettling = "Settling"
	// StateUntrusted is a target whose caBundle does not verify the serving certificate.
	StateUntrusted = "Untrusted"
	// StateAbsent is a named target that does not exist.
	StateAbsent = "Absent"
	// StateUnrelated is a named target whose clientConfigs do not reference this server.
	StateUnrelated = "Unrelated"
	// StateUnverified is an APIService that sets insecureSkipTLSVerify.
	StateUnverified = "Unverified"
	// StateUnknown is a target whose watch is failing, so that its cached state may be outdated.
	StateUnknown = "Unknown"
)

// The values of [Problem.Reason] that make [ConditionDegraded] true.
// docs/troubleshooting.md explains each.
const (
	// ReasonForbidden is a request that RBAC denied.
	ReasonForbidden = "Forbidden"
	// ReasonRefused is a write that admission, validation, a quota or a size limit rejected.
	ReasonRefused = "Refused"
	// ReasonAPIError is a request or watch that failed for any other cause, or timed out.
	ReasonAPIError = "APIError"
	// ReasonInvalidSource is an external certificate, key or CA that is invalid or deleted, or a failing issuer.
	ReasonInvalidSource = "InvalidSource"
	// ReasonExpiring is a certificate or CA that has expired or is about to, and that hookcert cannot renew.
	ReasonExpiring = "Expiring"
	// ReasonNotOurs is an unmanaged object that hookcert would have to overwrite.
	ReasonNotOurs = "NotOurs"
	// ReasonRival is a conflicting field manager that repeatedly reverts hookcert's writes.
	ReasonRival = "Rival"
	// ReasonUntrusted is a target whose caBundle does not verify the serving certificate.
	ReasonUntrusted = "Untrusted"
	// ReasonHeldBack is a target whose caBundle does not verify the next certificate, which is therefore not served.
	ReasonHeldBack = "HeldBack"
	// ReasonTargetMissing is a named target that does not exist, or a conversion webhook with no CRD as a target.
	ReasonTargetMissing = "TargetMissing"
	// ReasonNotCalled is a named target that does not reference this server, or a server that no target references.
	ReasonNotCalled = "NotCalled"
	// ReasonClockSkew is a node clock that differs from the API server's by more than a minute.
	ReasonClockSkew = "ClockSkew"
	// ReasonImmutable is a managed Secret that is immutable, so that its certificate cannot be renewed.
	ReasonImmutable = "Immutable"
	// ReasonIssueFailed is a private key or certificate that could not be generated.
	ReasonIssueFailed = "IssueFailed"
	// ReasonOwnerMissing is an [Options.Owner] that does not exist.
	ReasonOwnerMissing = "OwnerMissing"
	// ReasonInMemory is a certificate that exists only in memory, because the managed Secret cannot be written.
	ReasonInMemory = "InMemory"
	// ReasonExportFailed is an [Options.ExportDir] that cannot be written.
	ReasonExportFailed = "ExportFailed"
	// ReasonInvalidTLSProfile is a cluster TLS profile that is missing or invalid.
	ReasonInvalidTLSProfile = "InvalidTLSProfile"
	// ReasonInvalidCallerCA is a --webhook-caller-ca file that is unreadable or invalid.
	ReasonInvalidCallerCA = "InvalidCallerCA"
)

// The values of [Problem.Reason] that are informational.
const (
	// ReasonWaiting is an object or certificate that another program has not provided yet.
	ReasonWaiting = "Waiting"
	// ReasonBroadScope is a webhook whose rules match more requests than is safe.
	ReasonBroadScope = "BroadScope"
	// ReasonDrifted is a registered object that differs from its declaration.
	ReasonDrifted = "Drifted"
)

// The annotations that an admin, or a program, sets on [Options.Secret].
const (
	// AnnotationRotate rotates the self-signed CA each time its value changes. By default the
	// old CA is pruned from the caBundles 55 minutes later.
	AnnotationRotate = "hookcert.io/rotate"
	// AnnotationRevoke rotates the CA in the same way, and also revokes the previous CAs.
	AnnotationRevoke = "hookcert.io/revoke"
	// AnnotationAdopt, set to "true", allows hookcert to overwrite unmanaged data in the Secret.
	AnnotationAdopt = "hookcert.io/adopt"
)

// The annotations in which hookcert records the value of the last request that it has processed.
const (
	AnnotationLastRotate = "hookcert.io/last-rotate"
	AnnotationLastRevoke = "hookcert.io/last-revoke"
)
