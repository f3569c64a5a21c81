package kube

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/reconcile"
)

// Precondition is a check that runs immediately before a write, and cancels it by returning an error.
type Precondition func(ctx context.Context) error

// RequireUnchanged returns a precondition for a write to another object. It makes a consistent
// read of r, and fails unless the result is equal to the cached state, from which that write was
// planned. equal receives the zero value for an object that does not exist.
//
// If RBAC denies the read, the precondition passes and Refresh reports the denial. Waiting for
// the permission would prevent the repair of an emptied caBundle.
func (r *Resource[T]) RequireUnchanged(equal func(a, b *T) bool) Precondition {
	cached := r.cache.object
	resourceVersion := r.cache.resourceVersion
	generation := r.cache.generation
	return func(ctx context.Context) error {
		stored, err := r.get(ctx)
		switch {
		case reconcile.IsForbidden(err):
			r.client.Loop.Enqueue(r.noteDeniedRead)
			return nil
		case err != nil:
			return fmt.Errorf("read %s before the write: %w", r.Ref, err)
		case !equal(zeroIfNil(stored), zeroIfNil(cached)):
			r.client.Loop.Enqueue(func() { r.cache.observeRead(stored, generation) })
			return fmt.Errorf("%s changed after resourceVersion %s; %w", r.Ref, resourceVersion, errPreconditionFailed)
		}
		return nil
	}
}

func zeroIfNil[T any](object *T) *T {
	if object == nil {
		return new(T)
	}
	return object
}

// get makes a consistent read. It returns nil if the object does not exist.
func (r *Resource[T]) get(ctx context.Context) (*T, error) {
	object, err := send(ctx, r.client.API, Request{Verb: "get", Ref: r.Ref}, r.decode)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

func (r *Resource[T]) noteDeniedRead() {
	if r.reader == nil {
		r.reader = r.client.NewRetrier()
	}
}

// retryDeniedRead repeats a denied read until it succeeds, so that the problem ends when the permission is granted.
func (r *Resource[T]) retryDeniedRead(result *reconcile.Result) {
	if r.reader == nil {
		return
	}
	if r.reader.CanStart(result) {
		r.reader.Start(func(ctx context.Context) (func(), error) {
			if _, err := r.get(ctx); err != nil {
				return nil, err
			}
			return func() { r.reader = nil }, nil
		})
	}
	r.reader.ReportError(r.Ref, result)
}
