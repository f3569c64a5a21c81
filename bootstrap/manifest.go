package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ParseManifest parses YAML or JSON documents for [Options.Register]. If the program embeds
// controller-gen's config/webhook/manifests.yaml, the kubebuilder markers remain
// the only declaration of the webhooks.
//
// Object names are preserved and are cluster-scoped, so replace controller-gen's default
// names with the marker +kubebuilder:webhookconfiguration.
func ParseManifest(manifest []byte) ([]client.Object, error) {
	var objects []client.Object
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		switch {
		case errors.Is(err, io.EOF) && len(objects) == 0:
			return nil, errors.New("parse manifest: it contains no object")
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("parse manifest: object %d: %w", len(objects)+1, err)
		case len(object.Object) > 0:
			objects = append(objects, object)
		}
	}
}
