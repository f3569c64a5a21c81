package target

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// ReloadWriteDelay is the minimum time between a write to a webhook configuration and the reload
// write that follows it.
//
// kube-apiserver can miss an update to a webhook configuration. It caches each configuration by
// name, evicts the entry on an update, and repopulates the cache from a list. An update that
// arrives between that list and the repopulation is ignored until the next update or resync, with
// no visible indication. See getConfiguration in
// k8s.io/apiserver/pkg/admission/configuration/validating_webhook_manager.go.
//
// Any write can hit that race, because a change to any configuration of the same kind triggers a
// repopulation. A replica that has changed a configuration therefore makes a reload write: it
// changes an annotation, which makes the API server load the object again. If the API server misses
// the reload write too, the cached version is already correct.
const ReloadWriteDelay = time.Second

// Change is the content of one write to a target.
type Change struct {
	// Bundles has one element for each of the target's entries.
	Bundles                  []Bundle
	Settled, Revoked, Unused pki.KeyTimes
}

// ChangesBundle reports whether change replaces one of t's bundles.
func (t *Target) ChangesBundle(change Change) bool {
	return !slices.EqualFunc(t.Entries, change.Bundles, func(entry Entry, bundle Bundle) bool {
		return entry.Bundle == bundle
	})
}

// BuildPatch returns the JSON patch that applies change to t.
func (t *Target) BuildPatch(change Change) []Op {
	var ops []Op
	for i, entry := range t.Entries {
		switch bundle := change.Bundles[i]; {
		case bundle == entry.Bundle:
		case !t.IsConfigMap():
			ops = append(ops, NewAddOp(entry.Path, []byte(bundle.Value())))
		case t.HasData:
			ops = append(ops, NewAddOp(entry.Path, bundle.Value()))
		default:
			ops = append(ops, NewAddOp("/data", map[string]string{RootsKey: bundle.Value()}))
		}
	}
	annotations := t.buildAnnotations(change)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		ops = append(ops, NewAnnotationOp(key, annotations[key]))
	}
	return t.NewPatch(ops...)
}

// buildAnnotations returns the annotations that change sets on t.
func (t *Target) buildAnnotations(change Change) map[string]string {
	annotations := map[string]string{SettledAnnotation: change.Settled.String()}
	if len(change.Revoked)+len(t.Revoked) > 0 {
		annotations[RevokedKeysAnnotation] = change.Revoked.String()
	}
	if len(change.Unused)+len(t.Unused) > 0 {
		annotations[UnusedRootsAnnotation] = change.Unused.String()
	}
	return annotations
}

// NewPatch returns a JSON patch that applies ops and fails unless the object's resourceVersion is
// still t.ResourceVersion. JSON patch is the only patch type that modifies a list item without
// taking ownership of the rest of the list or replacing it.
func (t *Target) NewPatch(ops ...Op) []Op {
	if !t.HasAnnotations {
		ops = slices.Insert(ops, 0, NewAddOp("/metadata/annotations", struct{}{}))
	}
	return append(ops, NewAddOp("/metadata/resourceVersion", t.ResourceVersion))
}

// Op is one operation of a JSON patch.
type Op struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// NewAddOp returns an operation that sets the field at path to value.
func NewAddOp(path string, value any) Op { return Op{Op: "add", Path: path, Value: value} }

// NewTestOp returns an operation that fails the whole patch unless the field at path equals value.
func NewTestOp(path string, value any) Op { return Op{Op: "test", Path: path, Value: value} }

// NewAnnotationOp returns an operation that sets the annotation key to value.
func NewAnnotationOp(key, value string) Op {
	return NewAddOp("/metadata/annotations/"+strings.ReplaceAll(key, "/", "~1"), value)
}
