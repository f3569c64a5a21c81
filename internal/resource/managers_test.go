package resource_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/resource"
)

func TestLastFieldManager(t *testing.T) {
	const (
		ownsCABundle = `fieldsV1: {"f:spec": {"f:caBundle": {}}}`
		early        = `time: "2030-01-01T00:00:00Z"`
		late         = `time: "2030-01-02T00:00:00Z"`
	)
	for name, tc := range map[string]struct{ entries, expected string }{
		"FieldOwner": {`{manager: a, ` + late + `}, {manager: b, ` + early + `, ` + ownsCABundle + `}`, "b"},
		"LatestWriterIfUnowned": {
			`{manager: a, ` + early + `}, {manager: b, ` + late + `}, {manager: c, ` + early + `}`, "b",
		},
		"IgnoresHookcert":     {`{manager: hookcert, ` + ownsCABundle + `}`, resource.UnknownFieldManager},
		"IgnoresStatusWriter": {`{manager: a, ` + early + `}, {manager: b, subresource: status, ` + late + `}`, "a"},
	} {
		var entries []metav1.ManagedFieldsEntry
		if err := yaml.Unmarshal([]byte("["+tc.entries+"]"), &entries); err != nil {
			t.Fatal(err)
		}
		if got := resource.LastFieldManager(entries, "caBundle"); got != tc.expected {
			t.Errorf("%s: got %q, expected %q", name, got, tc.expected)
		}
	}
}
