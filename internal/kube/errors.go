package kube

import (
	"cmp"
	"errors"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// These match the API server's messages, because the status code does not distinguish the causes.
var (
	// The second alternative is how OwnerReferencesPermissionEnforcement reports an RBAC denial.
	// The third is how Kubernetes up to 1.31 denies an apply that would create the object.
	rbacPattern      = regexp.MustCompile(`is forbidden:(?: User "[^"]*" cannot (\w+)| cannot set an ownerRef on a resource you can't (\w+)| ?$| RBAC: )`)
	admissionPattern = regexp.MustCompile(`admission webhook "|failed calling webhook "|AdmissionPolicy '`)
	// webhookPattern captures the webhook's name and, if the call to it failed, its URL.
	webhookPattern = regexp.MustCompile(`(?:admission|failed calling) webhook "([^"]+)"(?:: (?:failed to call webhook: )?Post "([^"]+)")?`)
	// etcd and its client each have a size limit, which the API server reports as an internal error.
	objectSizePattern     = regexp.MustCompile(`etcdserver: request is too large|trying to send message larger than max|Request entity too large`)
	annotationSizePattern = regexp.MustCompile(`metadata\.annotations: Too long`)
)

// newRequestError classifies err, the failure of a request with verb on ref.
func newRequestError(verb string, ref resource.Ref, err error) *reconcile.Error {
	classified := &reconcile.Error{Reason: reconcile.APIError, Verb: verb, Ref: ref, Err: err}
	statusErr, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return classified
	}
	message := statusErr.Error()
	details := statusErr.ErrStatus.Details
	rbacMatch := rbacPattern.FindStringSubmatch(message)
	switch {
	case objectSizePattern.MatchString(message), apierrors.IsRequestEntityTooLargeError(err):
		classified.Reason = reconcile.Refused
		classified.Detail = reconcile.ObjectTooLarge
	case admissionPattern.MatchString(message):
		classified.Reason = reconcile.Refused
		if match := webhookPattern.FindStringSubmatch(message); match != nil {
			classified.WebhookName = match[1]
			classified.WebhookURL = match[2]
		}
	case apierrors.IsForbidden(err) && rbacMatch != nil:
		classified.Reason = reconcile.Forbidden
		// An apply is sent as a patch, but can be denied as a create.
		classified.DeniedVerb = cmp.Or(rbacMatch[1], rbacMatch[2], "create")
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err) && details != nil && len(details.Causes) > 0:
		classified.Reason = reconcile.Refused
		if annotationSizePattern.MatchString(message) {
			classified.Detail = reconcile.AnnotationsTooLarge
		}
	case apierrors.IsConflict(err):
		classified.Detail = reconcile.WriteConflict
	}
	return classified
}

// errPreconditionFailed is wrapped by the error of a Precondition whose object has changed.
var errPreconditionFailed = errors.New("discarding the planned write")

// isStaleWrite reports whether a write failed only because it was planned from an outdated state.
// That is normal, because all replicas attempt each write.
func isStaleWrite(err error) bool {
	return errors.Is(err, errPreconditionFailed) ||
		apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}
