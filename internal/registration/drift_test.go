package registration

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const serverClientConfig = `clientConfig: {service: {namespace: ns, name: webhook, port: 443}, caBundle: Cg==}`

// decodeTarget decodes fields as an object of d's kind, as the controller's watch does.
func decodeTarget(t *testing.T, d Declaration, fields string) *target.Target {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte("{" + fields + "}"))
	if err != nil {
		t.Fatal(err)
	}
	live, err := target.Server{Hosts: []string{pkitest.Host}, Declared: []resource.Ref{d.Ref}}.Decoder(d.Ref.Type)(raw)
	if err != nil {
		t.Fatal(err)
	}
	return live
}

// withFirstWebhookFields returns the stored form of webhookConfigYAML, with fields added to its first webhook.
func withFirstWebhookFields(fields string) string {
	return validating + `, webhooks: [{name: a, ` + serverClientConfig + `, ` + fields +
		`}, {name: b, ` + serverClientConfig + `}]`
}

func withNamespaceRequirement(requirement string) string {
	return withFirstWebhookFields(`namespaceSelector: {matchExpressions: [{` + requirement + `}]}`)
}

// Every edit is drift, except for a bundle, a default or a platform's exclusion.
func TestComputeDrift(t *testing.T) {
	const service = `, spec: {group: g, version: v1, service: {namespace: ns, name: webhook}`
	for name, c := range map[string]struct{ declared, live, expected string }{
		"ServerDefaults": {
			webhookConfigYAML,
			withFirstWebhookFields(`failurePolicy: Fail, matchPolicy: Equivalent, timeoutSeconds: 10, objectSelector: {}, namespaceSelector: {}`),
			"",
		},
		"ReorderedWebhooks": {
			webhookConfigYAML,
			validating + `, webhooks: [{name: b, ` + serverClientConfig + `}, {name: a, ` + serverClientConfig + `}]`,
			"",
		},
		"AKSExclusion": {
			webhookConfigYAML,
			withNamespaceRequirement(`key: control-plane, operator: DoesNotExist`),
			"",
		},
		"OtherServerWebhook": {
			webhookConfigYAML,
			withFirstWebhookFields(`}, {name: c, clientConfig: {url: "https://elsewhere"}`),
			"",
		},
		"TwoFieldsEdited": {
			webhookConfigYAML,
			withFirstWebhookFields(`failurePolicy: Ignore, matchConditions: [{name: never, expression: "false"}]`),
			`webhook "a" differs in failurePolicy, matchConditions`,
		},
		"UnknownExclusion": {
			webhookConfigYAML,
			withNamespaceRequirement(`key: team, operator: NotIn, values: [x]`),
			`webhook "a" differs in namespaceSelector`,
		},
		"AKSKeyUsedForInclusion": {
			webhookConfigYAML,
			withNamespaceRequirement(`key: control-plane, operator: Exists`),
			`webhook "a" differs in namespaceSelector`,
		},
		"WebhookRenamed": {
			webhookConfigYAML,
			validating + `, webhooks: [{name: a, ` + serverClientConfig + `}, {name: c, ` + serverClientConfig + `}]`,
			`webhook "b" is missing; webhook "c" is not declared`,
		},
		"WebhookRedirected": {
			webhookConfigYAML,
			validating + `, webhooks: [{name: a, clientConfig: {url: "https://elsewhere"}}, {name: b, ` +
				serverClientConfig + `}]`,
			`webhook "a" differs in clientConfig`,
		},
		"ConversionInSync": {
			conversionCRDYAML,
			crd + `, spec: {conversion: {strategy: Webhook, webhook: {` + serverClientConfig + `}}}`,
			"",
		},
		"ConversionEdited": {
			conversionCRDYAML,
			crd + `, spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v9], ` +
				serverClientConfig + `}}}`,
			"spec.conversion.webhook differs in conversionReviewVersions",
		},
		"APIServiceInSync": {apiService + service + `}`, apiService + service + `, caBundle: Cg==}`, ""},
		"APIServiceSkipsTLSVerify": {
			apiService + service + `}`,
			apiService + service + `, insecureSkipTLSVerify: true}`,
			"spec differs in insecureSkipTLSVerify",
		},
	} {
		d := mustParseDeclaration(t, c.declared)
		if got := strings.Join(d.computeDrift(decodeTarget(t, d, c.live)), "; "); got != c.expected {
			t.Errorf("%s: got %q, expected %q", name, got, c.expected)
		}
	}
}

// If a digest changed, a new release would apply its declarations over an admin's edits.
func TestDeclarationDigest_MatchesFormat1(t *testing.T) {
	for fields, expected := range map[string]string{
		webhookConfigYAML: "2c65081544050b66bd8f29d93b626326",
		conversionCRDYAML: "9a28d1d8a2faa8bccc1a238556787fbb",
		apiService + `, spec: {group: g, version: v1, groupPriorityMinimum: 1, versionPriority: 2, service: {}}`: "ab949f933676ee9bc52b4b2fe8d12b35",
	} {
		if got := mustParseDeclaration(t, fields).digest; got != expected {
			t.Errorf("{%s}: got %s, expected %s", fields, got, expected)
		}
	}
}
