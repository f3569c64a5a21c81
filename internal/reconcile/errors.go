package reconcile

import (
	"errors"
	"fmt"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// Error is a failed operation of a task, with its classification.
type Error struct {
	Reason Reason
	// Detail selects the advice for the admin.
	Detail Detail
	// Verb and Ref identify the API request. They are zero if the operation was not a request.
	Verb string
	Ref  resource.Ref
	// DeniedVerb is the verb that RBAC denied, if Reason is Forbidden. It can differ from Verb.
	DeniedVerb string
	// WebhookName and WebhookURL identify the admission webhook that failed or denied the request, if known.
	WebhookName string
	WebhookURL  string
	Err         error
}

// Detail is a cause of an Error that has specific advice.
type Detail int

// The values of Error.Detail.
const (
	_ Detail = iota
	// WriteConflict is a write with an outdated resourceVersion.
	WriteConflict
	// ObjectTooLarge is an object that exceeds etcd's size limit.
	ObjectTooLarge
	// AnnotationsTooLarge is an object whose annotations exceed the API server's size limit.
	AnnotationsTooLarge
)

var adviceByDetail = map[Detail]string{
	WriteConflict: "; another client updates the object faster than hookcert can write it: " +
		"find it in managedFields or the audit log, and stop it",
	ObjectTooLarge: "; the object would be larger than etcd allows, usually 1.5 MiB: " +
		"split its webhooks among several configurations, or remove old roots from its caBundle",
	AnnotationsTooLarge: "; free space for hookcert's annotations, " +
		"for example by removing kubectl.kubernetes.io/last-applied-configuration " +
		"and using kubectl apply --server-side",
}

func (e *Error) Error() string {
	if e.Verb == "" {
		return e.Err.Error()
	}
	return e.Verb + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// AsError returns the Error in err's chain. Any other err is classified as an APIError.
func AsError(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified
	}
	return &Error{Reason: APIError, Err: err}
}

// IsForbidden reports whether err is a denial by RBAC. err may be nil.
func IsForbidden(err error) bool { return err != nil && AsError(err).Reason == Forbidden }

// NewErrorProblem describes err, the last of attempts consecutive failures. The subject is the
// object of the failed request if err has one, and otherwise ref.
func NewErrorProblem(ref resource.Ref, err error, attempts int) Problem {
	classified := AsError(err)
	if classified.Verb != "" {
		ref = classified.Ref
	}
	problem := Problem{
		Reason:  classified.Reason,
		Object:  ref.String(),
		Message: err.Error() + adviceByDetail[classified.Detail],
	}
	if classified.Reason == Forbidden {
		problem = NewForbiddenProblem(ref, classified.DeniedVerb)
	}
	problem.Attempts = attempts
	return problem
}

// NewForbiddenProblem reports that RBAC denies verb on ref, with the rule that would allow it.
func NewForbiddenProblem(ref resource.Ref, verb string) Problem {
	role := "ClusterRole"
	if ref.Namespace != "" {
		role = "Role in namespace " + ref.Namespace
	}
	fix := "add that verb"
	rule := fmt.Sprintf("- apiGroups: [%q]\n  resources: [%q]\n  verbs: [%q]\n", ref.Group, ref.Plural, verb)
	if ref.Name != "" {
		// If the rules have resourceNames, a misspelled name gets the same denial.
		fix = "check that this name is right, and if it is, " + fix
		rule += fmt.Sprintf("  resourceNames: [%q]\n", ref.Name)
	} else if target.Name(ref) != "" {
		fix = "name each object in --webhook-cert-targets, or " + fix
	}
	return Problem{
		Reason:  Forbidden,
		Object:  ref.String(),
		Message: fmt.Sprintf("no permission to %s; %s to the operator's %s", verb, fix, role),
		Rule:    rule,
	}
}
