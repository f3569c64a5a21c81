package target_test

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const serviceRef = `service: {namespace: ns, name: webhook}`

func convertToJSON(t *testing.T, text string) []byte {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func decodeTarget(t *testing.T, kind resource.Type, raw []byte) *target.Target {
	t.Helper()
	server := target.Server{
		Hosts:     []string{"webhook.ns.svc", "hook.example.com", "::1", "webhook.ns.svc.cluster.local"},
		Ports:     []string{"8443", "443"},
		Namespace: "ns",
	}
	got, err := server.Decoder(kind)(raw)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestDecoder_MatchesEntries(t *testing.T) {
	const other = `{clientConfig: {service: {namespace: else, name: webhook}}}`
	const secondEntryPath = "/webhooks/1/clientConfig/caBundle"
	for name, tc := range map[string]struct {
		kind                resource.Type
		object, path, other string
		managed             bool
	}{
		"Service": {
			target.Validating,
			`webhooks: [` + other + `, {clientConfig: {` + serviceRef + `}}, ` + other + `]`,
			secondEntryPath,
			"webhook.else.svc",
			true,
		},
		"NonCanonicalURL": {
			target.Mutating,
			`webhooks: [{}, {clientConfig: {url: "https://Hook.Example.com.:8443/x"}}]`,
			secondEntryPath,
			"",
			true,
		},
		"IPAddress": {
			target.Mutating,
			`webhooks: [{clientConfig: {url: "%"}}, {clientConfig: {url: "https://[0:0::1]/"}}]`,
			secondEntryPath,
			"",
			true,
		},
		"OtherPortOnSameHost": {
			target.Mutating, `webhooks: [{clientConfig: {url: "https://[::1]:23443"}}]`, "", "[::1]:23443", false,
		},
		"AnyServicePort": {
			target.Mutating,
			`webhooks: [{}, {clientConfig: {url: "https://webhook.ns.svc.cluster.local:1"}}]`,
			secondEntryPath,
			"",
			true,
		},
		"OnlyOtherServer": {target.Validating, `webhooks: [` + other + `]`, "", "webhook.else.svc", false},
		"CRD": {
			target.CRD,
			`spec: {conversion: {webhook: {clientConfig: {` + serviceRef + `}}}}`,
			"/spec/conversion/webhook/clientConfig/caBundle",
			"",
			true,
		},
		"CRDWithoutWebhook": {target.CRD, `spec: {conversion: {strategy: None}}`, "", "", false},
		"APIService":        {target.APIService, `spec: {` + serviceRef + `}`, "/spec/caBundle", "", true},
		"APIServiceSkipVerify": {
			target.APIService, `spec: {insecureSkipTLSVerify: true, ` + serviceRef + `}`, "/spec/caBundle", "", false,
		},
	} {
		got := decodeTarget(t, tc.kind, convertToJSON(t, tc.object))
		var paths string
		for _, entry := range got.Entries {
			paths += entry.Path
		}
		if paths != tc.path || strings.Join(got.OtherHosts, ",") != tc.other ||
			got.IsManaged() != tc.managed || got.CallsServer() != (tc.path != "") {
			t.Errorf("%s: entry paths = %q, OtherHosts = %q, IsManaged = %t",
				name, paths, got.OtherHosts, got.IsManaged())
		}
	}
}

func TestDecoder_ExternalInjector(t *testing.T) {
	for metadata, expected := range map[string]string{
		`annotations: {cert-manager.io/inject-ca-from: ns/c}`:               "cert-manager",
		`annotations: {cert-manager.io/inject-ca-from-secret: ns/s}`:        "cert-manager",
		`annotations: {cert-manager.io/inject-apiserver-ca: "true"}`:        "cert-manager",
		`annotations: {cert-manager.io/inject-apiserver-ca: "false"}`:       "",
		`annotations: {service.beta.openshift.io/inject-cabundle: "True"}`:  "Service CA",
		`annotations: {service.alpha.openshift.io/inject-cabundle: "true"}`: "Service CA",
		`labels: {olm.webhook-description-generate-name: hook}`:             "OLM",
		`labels: {olm.managed: "true"}`:                                     "",
	} {
		got := decodeTarget(
			t, target.APIService, convertToJSON(t, `{metadata: {`+metadata+`}, spec: {`+serviceRef+`}}`),
		)
		if got.ExternalInjector != expected || got.IsManaged() != (expected == "") {
			t.Errorf("%s: ExternalInjector = %q, IsManaged = %t; expected %q",
				metadata, got.ExternalInjector, got.IsManaged(), expected)
		}
	}
}
