package v1alpha1_test

import (
	"errors"
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/randfill"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/api/v1alpha1"
)

func TestConversion_RoundTrip(t *testing.T) {
	filler := randfill.NewWithSeed(1).Funcs(
		func(*metav1.TypeMeta, randfill.Continue) {}, // The conversion webhook sets TypeMeta.
		func(s *v1.State, c randfill.Continue) { *s = []v1.State{v1.Running, v1.Stopped}[c.Intn(2)] },
	)
	for range 100 {
		var expected, got v1.Workspace
		var old v1alpha1.Workspace
		filler.Fill(&expected)
		if err := errors.Join(old.ConvertFrom(expected.DeepCopy()), old.ConvertTo(&got)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(got.Spec, expected.Spec) || !reflect.DeepEqual(got.Status, expected.Status) ||
			got.Name != expected.Name {
			t.Fatalf("after a round trip:\n     got %+v\nexpected %+v", got, expected)
		}
	}
}
