package resource

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Metadata is a set of labels and annotations.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// NewMetadata returns an object's labels and annotations.
func NewMetadata(meta metav1.ObjectMeta) Metadata {
	return Metadata{Labels: meta.Labels, Annotations: meta.Annotations}
}

// IsZero reports whether m has no entries.
func (m Metadata) IsZero() bool { return len(m.Labels)+len(m.Annotations) == 0 }

// MissingFrom returns the entries of m whose keys are not in other.
func (m Metadata) MissingFrom(other Metadata) Metadata {
	return m.without(other, func(_, _ string) bool { return true })
}

// DifferentIn returns the entries of m that are missing from other or have a different value in it.
func (m Metadata) DifferentIn(other Metadata) Metadata {
	return m.without(other, func(a, b string) bool { return a == b })
}

func (m Metadata) without(other Metadata, equal func(a, b string) bool) Metadata {
	subtract := func(a, b map[string]string) map[string]string {
		remaining := maps.Clone(a)
		maps.DeleteFunc(remaining, func(key, value string) bool {
			otherValue, found := b[key]
			return found && equal(value, otherValue)
		})
		return remaining
	}
	return Metadata{Labels: subtract(m.Labels, other.Labels), Annotations: subtract(m.Annotations, other.Annotations)}
}

// ApplyTo sets the entries of m on meta, and preserves its other labels and annotations.
func (m Metadata) ApplyTo(meta *metav1.ObjectMeta) {
	for key, value := range m.Labels {
		metav1.SetMetaDataLabel(meta, key, value)
	}
	for key, value := range m.Annotations {
		metav1.SetMetaDataAnnotation(meta, key, value)
	}
}
