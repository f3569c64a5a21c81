package kube

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/reconcile"
)

// Desired is the desired state of an object, relative to its cached state.
// The zero value means that the object is in sync.
type Desired struct {
	// Goal is an opaque ID of the desired state. If the object had reached a goal and requires a write for
	// the same goal again, another client has reverted it. Goal may be empty if it never changes.
	Goal string
	// Write reaches the goal. It is nil if the object is in sync.
	Write *Write
	// Skip indicates that the object must not be written, whether or not it is in sync.
	Skip bool
	// Defer indicates that no write may start yet.
	Defer bool
	// Reload is sent once the object is in sync after a Write with RequiresReload.
	// If it is nil at that time, the reload write is canceled.
	Reload *Reload
}

// Write describes a write that is required.
type Write struct {
	// BuildPatch runs in the write's task, so it may block and must not access the loop's state.
	BuildPatch func(ctx context.Context) (Patch, error)
	// Precondition may be nil.
	Precondition Precondition
	// LastFieldManager is reported as the cause if the write follows a revert. It may be empty.
	LastFieldManager string
	// FixesCalls indicates that calls to the webhook can fail until the write succeeds.
	FixesCalls bool
	// RequiresReload indicates an update that the API server can lose. See [target.ReloadWriteDelay].
	RequiresReload bool
}

// Reload is a write that changes only an annotation, so that the API server reloads a webhook configuration.
type Reload struct {
	Patch Patch
	// NotBefore is a monotonic time that further delays the write. It may be zero.
	NotBefore time.Time
}

// Patch is a PATCH request. Its body must contain a resourceVersion, which makes it a compare-and-swap.
type Patch struct {
	// Type is types.ApplyYAMLPatchType to create an object: unlike a POST, RBAC can restrict that by name.
	Type types.PatchType
	// Body is encoded as JSON.
	Body any
	// OnSuccess, if set, runs in the first Refresh after the request has succeeded.
	OnSuccess func(*reconcile.Result)
}

// Build returns p. It is the Write.BuildPatch of a patch that is already built.
func (p Patch) Build(context.Context) (Patch, error) { return p, nil }

// OnlyIfAbsent is the resourceVersion for an apply that must only create. A create ignores it, and
// every existing object has a newer one, so the apply fails if another client created the object first.
const OnlyIfAbsent = "1"
