package kube

import (
	"context"
	"encoding/json"
	"errors"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

var errDenied = errors.New("the SelfSubjectAccessReview was denied")

// AccessReview checks the permission to patch an object that requires no write yet. A missing
// permission would otherwise be detected at the next rotation, months after the rollout that removed it.
type AccessReview struct {
	api     API
	ref     resource.Ref
	retrier *reconcile.Retrier
	// isComplete is true once a review has succeeded or failed.
	// A failed review proves nothing, so it counts as allowed.
	isComplete bool
	isDenied   bool
}

// NewAccessReview returns the review for ref. A ref without a name stands for all objects of its type.
func NewAccessReview(client Client, ref resource.Ref) *AccessReview {
	return &AccessReview{api: client.API, ref: ref, retrier: client.NewRetrier()}
}

// Reconcile runs the review, repeats it while it is denied, and reports a denial.
// It blocks readiness until the first result.
func (a *AccessReview) Reconcile(result *reconcile.Result) {
	if (!a.isComplete || a.isDenied) && a.retrier.CanStart(result) {
		a.retrier.Start(func(ctx context.Context) (func(), error) {
			err := a.review(ctx)
			return func() {
				a.isComplete = true
				a.isDenied = errors.Is(err, errDenied) || a.isDenied && err != nil
			}, err
		})
	}
	switch {
	case !a.isComplete:
		result.AddBlocker(
			reconcile.NotSynced, reconcile.NewStartingCause(a.ref.String(), "checking the permission to patch it"),
		)
	case a.isDenied:
		result.AddProblem(reconcile.NewForbiddenProblem(a.ref, "patch"))
	}
}

// IsDenied reports whether the last completed review was denied.
func (a *AccessReview) IsDenied() bool { return a.isDenied }

// review creates a SelfSubjectAccessReview, which every authenticated user may do.
func (a *AccessReview) review(ctx context.Context) error {
	body, err := json.Marshal(authorizationv1.SelfSubjectAccessReview{
		APIVersion: resource.AccessReviews.APIVersion(),
		Kind:       resource.AccessReviews.Kind,
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb:      "patch",
			Group:     a.ref.Group,
			Version:   "v1",
			Resource:  a.ref.Plural,
			Namespace: a.ref.Namespace,
			Name:      a.ref.Name,
		}},
	})
	if err != nil {
		return err
	}
	request := Request{Verb: "create", Ref: resource.Ref{Type: resource.AccessReviews}, Body: body}
	response, err := send(ctx, a.api, request, Decode[authorizationv1.SelfSubjectAccessReview])
	if err == nil && !response.Status.Allowed {
		return errDenied
	}
	return err
}
