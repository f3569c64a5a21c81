package kube

import (
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// Resource is one named API object: its watch, its cached state, and the writes that apply its
// desired state. *T must implement Object.
//
// In each reconciliation its owner calls Refresh, computes the desired state from Object, and,
// unless it only reads the object, passes that state to Sync.
type Resource[T any] struct {
	Ref resource.Ref

	client Client
	decode Decoder[T]
	cache  *cache[T]
	watch  *Watch
	// ownsWatch is false if another component runs the watch.
	ownsWatch bool

	writes writeState
	// reader repeats a precondition's read that RBAC denied. It is nil while none was denied.
	reader *reconcile.Retrier
}

// NewResource returns a resource with its own watch. It makes no request until Refresh.
func NewResource[T any](client Client, ref resource.Ref, decode Decoder[T]) *Resource[T] {
	r := NewResourceForWatch(client, ref, decode, nil)
	r.watch = NewWatch(client, ref, decode, r.HandleEvent)
	r.ownsWatch = true
	return r
}

// NewResourceForWatch returns a resource that is one of the objects of watch. The caller runs that
// watch, and passes the events for ref to HandleEvent.
func NewResourceForWatch[T any](client Client, ref resource.Ref, decode Decoder[T], watch *Watch) *Resource[T] {
	return &Resource[T]{
		Ref:    ref,
		client: client,
		decode: decode,
		cache:  &cache[T]{},
		watch:  watch,
		writes: newWriteState(client),
	}
}

// Share returns a resource with the watch and the cache of r, for a component that manages other
// fields of the object. It has its own backoff, so that one component's failures do not delay the other's writes.
func (r *Resource[T]) Share() *Resource[T] {
	shared := NewResourceForWatch(r.client, r.Ref, r.decode, r.watch)
	shared.cache = r.cache
	return shared
}

// Object returns the newest known state, which must not be modified. It is nil if the object
// does not exist or has never been listed.
func (r *Resource[T]) Object() *T { return r.cache.object }

// HasSynced reports whether the initial list has succeeded.
func (r *Resource[T]) HasSynced() bool { return r.watch.HasSynced() }

// Watch returns the watch that updates the resource.
func (r *Resource[T]) Watch() *Watch { return r.watch }

// OnChange makes the loop call listener with every new state, including those between two reconciliations.
func (r *Resource[T]) OnChange(listener func(*T)) { r.cache.onChange = listener }

// HandleEvent updates the cache from event, which must contain no other object.
func (r *Resource[T]) HandleEvent(event WatchEvent) {
	var object *T
	if len(event.Objects) > 0 && event.Type != Deleted {
		object = any(event.Objects[0]).(*T)
	}
	if event.Type == Listed {
		r.cache.replace(object, event.ResourceVersion)
	} else {
		r.cache.observe(object, event.ResourceVersion)
	}
}

// Refresh runs the resource's own watch and reports its state. It also runs the OnSuccess
// function of a write that has completed since the last call.
func (r *Resource[T]) Refresh(result *reconcile.Result) {
	if r.ownsWatch {
		r.watch.Reconcile(result)
	}
	r.writes.runOnSuccess(result)
	r.retryDeniedRead(result)
}

// Stop ends the resource's own watch and the retries of a failed write, until the next Refresh.
// A write that is in flight completes.
func (r *Resource[T]) Stop(result *reconcile.Result) {
	if r.ownsWatch {
		r.watch.stop()
	}
	r.writes.runOnSuccess(result)
	r.writes.skip()
}
