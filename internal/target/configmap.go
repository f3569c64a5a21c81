package target

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/resource"
)

// RootsKey is the ConfigMap data key that contains the roots.
const RootsKey = "ca.crt"

// IsConfigMap reports whether t is a ConfigMap, which publishes the roots to clients other than the
// API server. t may be nil.
func (t *Target) IsConfigMap() bool { return t != nil && t.Ref.Type == resource.ConfigMaps }

// FromConfigMap converts a ConfigMap to a Target with one entry.
func FromConfigMap(meta *metav1.ObjectMeta, data map[string]string) *Target {
	t := newTargetFromMetadata(resource.ConfigMaps, meta)
	t.Ref.Namespace = meta.Namespace
	t.HasData = len(data) > 0
	t.LastFieldManager = resource.LastFieldManager(meta.ManagedFields, RootsKey)
	t.ExternalWriteTime = resource.LastExternalWriteTime(meta.ManagedFields, RootsKey)
	t.Entries = []Entry{{Path: "/data/" + RootsKey, Bundle: NewBundle([]byte(data[RootsKey]))}}
	return t
}

// NewConfigMap returns the ConfigMap to create for t, which does not exist yet, with change
// applied.
func (t *Target) NewConfigMap(change Change) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		APIVersion: t.Ref.APIVersion(), Kind: t.Ref.Kind,
		Namespace: t.Ref.Namespace, Name: t.Ref.Name, Annotations: t.buildAnnotations(change),
		Data: map[string]string{RootsKey: change.Bundles[0].Value()},
	}
}
