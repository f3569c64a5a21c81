package kube

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

var secretRef = resource.Secrets.Named("ns", "cert")

func newStatusError(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Reason: reason, Message: message}}
}

func newForbiddenError(message string) error {
	return newStatusError(http.StatusForbidden, metav1.StatusReasonForbidden, message)
}

func newRBACError(verb string) error {
	return newForbiddenError(`secrets "cert" is forbidden: User "u" cannot ` + verb +
		` resource "secrets" in API group "" in the namespace "ns"`)
}

func TestNewRequestError(t *testing.T) {
	const internalError = http.StatusInternalServerError
	newInvalidError := func(message string) error {
		return newStatusError(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, message)
	}
	immutableData := field.ErrorList{field.Forbidden(field.NewPath("data"), "immutable")}
	for name, test := range map[string]struct {
		err      error
		expected reconcile.Reason
		// expectedVerb is the verb in the missing RBAC rule, if any.
		expectedVerb string
	}{
		"RBAC":                    {newRBACError("patch"), reconcile.Forbidden, "patch"},
		"RBACApplyCreate":         {newRBACError("create"), reconcile.Forbidden, "create"},
		"RBACApplyCreateUpTo1.31": {newForbiddenError(`secrets "cert" is forbidden: `), reconcile.Forbidden, "create"},
		"RBACOwnerReference": {
			newForbiddenError(`secrets "cert" is forbidden: cannot set an ownerRef on a resource you can't delete: , <nil>`),
			reconcile.Forbidden, "delete",
		},
		"EtcdSizeLimit": {newStatusError(internalError, "", "etcdserver: request is too large"), reconcile.Refused, ""},
		"WebhookDeniesWith403": {
			newForbiddenError(
				`admission webhook "a.example.com" denied the request: secrets is forbidden: User "u" cannot do that`),
			reconcile.Refused, "",
		},
		"WebhookUnreachable": {
			newStatusError(internalError, metav1.StatusReasonInternalError,
				`failed calling webhook "a.example.com": no endpoints`),
			reconcile.Refused, "",
		},
		"AdmissionPolicy": {
			newInvalidError(`ValidatingAdmissionPolicy 'p' with binding 'b' denied request`),
			reconcile.Refused, "",
		},
		"Quota": {newForbiddenError(`secrets "cert" is forbidden: exceeded quota: q`), reconcile.Refused, ""},
		"Validation": {
			apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "cert", immutableData),
			reconcile.Refused, "",
		},
		"InapplicablePatch": {newInvalidError("the server rejected our request"), reconcile.APIError, ""},
		"TooManyRequests":   {apierrors.NewTooManyRequests("busy", 1), reconcile.APIError, ""},
		"NetworkError":      {errors.New("connection refused"), reconcile.APIError, ""},
	} {
		t.Run(name, func(t *testing.T) {
			actual := reconcile.NewErrorProblem(resource.Ref{}, newRequestError("patch", secretRef, test.err), 1)
			if actual.Reason != test.expected || actual.Object != "Secret ns/cert" {
				t.Errorf("got %s for %q, expected %s for Secret ns/cert", actual.Reason, actual.Object, test.expected)
			}
			hasVerb := strings.Contains(actual.Rule, `verbs: ["`+test.expectedVerb+`"]`)
			if hasVerb != (test.expectedVerb != "") {
				t.Errorf("Rule = %q, expected the verb %q", actual.Rule, test.expectedVerb)
			}
		})
	}
}
