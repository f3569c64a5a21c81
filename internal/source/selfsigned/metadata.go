package selfsigned

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hookcert/hookcert/internal/resource"
)

// CheckMetadata rejects labels and annotations that the API server would reject, and those that would change
// how hookcert manages the Secret.
func CheckMetadata(m resource.Metadata) error {
	invalid := metavalidation.ValidateLabels(m.Labels, field.NewPath("labels"))
	invalid = append(invalid, apivalidation.ValidateAnnotations(m.Annotations, field.NewPath("annotations"))...)
	if len(invalid) > 0 {
		return invalid.ToAggregate()
	}
	for key := range m.Annotations {
		if strings.HasPrefix(key, "hookcert.io/") {
			return fmt.Errorf("invalid key %q: the prefix hookcert.io/ is reserved", key)
		}
	}
	var secret corev1.Secret
	m.ApplyTo(&secret.ObjectMeta)
	if owner := findExternalOwner(&secret); owner != "" {
		return fmt.Errorf("a label or annotation identifies the Secret as managed by %s; remove it", owner)
	}
	return nil
}

// computeMetadataPatch returns the entries of desired that the next write must set. A missing key is always set. A
// different value is replaced only until s.metadataSynced is true, so that two versions of an operator do not
// enter a write conflict loop.
func (s state) computeMetadataPatch(desired resource.Metadata) resource.Metadata {
	if s.metadataSynced {
		return desired.MissingFrom(resource.NewMetadata(s.stored.meta))
	}
	return desired.DifferentIn(resource.NewMetadata(s.stored.meta))
}
