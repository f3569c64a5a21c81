package fake

import (
	"bytes"
	"context"
	"encoding/base64"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture"
)

// InjectBundles sets each target's caBundle to the result of computeBundle, with an update under the given
// field manager.
func InjectBundles(
	ctx context.Context, in *fixture.Installation, manager string,
	computeBundle func(target metav1.Object, bundle []byte) []byte,
) error {
	for _, kind := range in.Kinds() {
		target, err := in.Lookup(kind)
		if err != nil {
			return err
		}
		config := clientConfig(kind, target)
		encoded, _ := config["caBundle"].(string)
		actual, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return err
		}
		if expected := computeBundle(target, actual); !bytes.Equal(expected, actual) {
			config["caBundle"] = base64.StdEncoding.EncodeToString(expected)
			if err := in.Cluster.Client.Update(ctx, target, client.FieldOwner(manager)); err != nil {
				return err
			}
		}
	}
	return nil
}

func clientConfig(kind fixture.Kind, target *unstructured.Unstructured) map[string]any {
	var config any
	switch kind {
	case fixture.CRD:
		config, _, _ = unstructured.NestedFieldNoCopy(target.Object, "spec", "conversion", "webhook", "clientConfig")
	case fixture.APIService:
		config = target.Object["spec"]
	default:
		config = target.Object["webhooks"].([]any)[0].(map[string]any)["clientConfig"]
	}
	return config.(map[string]any)
}
