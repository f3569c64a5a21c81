package target_test

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

func TestCheckScope(t *testing.T) {
	formatRule := func(group, resource, operation string) string {
		return `rules: [{apiGroups: ["` + group + `"], resources: ["` + resource + `"], operations: ["` + operation + `"]}]`
	}
	pods := formatRule("", "pods", "CREATE")
	secrets := formatRule("", "secrets", "UPDATE")
	const optOut = `, objectSelector: {matchExpressions: [{key: skip, operator: DoesNotExist}]}`
	for _, tc := range []struct {
		kind              resource.Type
		webhook, expected string
	}{
		{target.Validating, pods, "own Pods"},
		{target.Validating, secrets, "own Secret"},
		{target.Validating, formatRule("*", "leases", "*"), "own Leases"},
		{target.Validating, secrets + optOut, "own Secret"},
		{target.Mutating, formatRule("example.com", "*", "CREATE"), "wildcard resources"},
		{target.Mutating, formatRule("example.com", "widgets", "*"), "every operation"},

		{target.Validating, formatRule("example.com", "*", "*"), ""},
		{target.Validating, formatRule("", "pods", "DELETE"), ""},
		{target.Validating, formatRule("", "pods/exec", "*"), ""},
		{target.Validating, pods + optOut, ""},
		{target.Validating, pods + `, failurePolicy: Ignore`, ""},
		{target.Validating, pods + `, namespaceSelector: {matchLabels: {inject: "true"}}`, ""},
		{
			target.Validating,
			pods + `, namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [ns]}]}`,
			"",
		},
	} {
		const clientConfig = `clientConfig: {service: {namespace: ns, name: webhook}}`
		raw, err := yaml.YAMLToJSON([]byte(`webhooks: [{name: hook, ` + clientConfig + `, ` + tc.webhook + `}]`))
		if err != nil {
			t.Fatal(err)
		}
		got, err := target.Server{Hosts: []string{"webhook.ns.svc"}, Namespace: "ns"}.Decoder(tc.kind)(raw)
		if err != nil {
			t.Fatal(err)
		}
		warnings := strings.Join(got.Warnings, "\n")
		if !strings.Contains(warnings, tc.expected) || tc.expected == "" && warnings != "" {
			t.Errorf("%s {%s}: got %q, expected %q", tc.kind.Kind, tc.webhook, warnings, tc.expected)
		}
	}
}
