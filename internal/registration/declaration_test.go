package registration

import (
	"encoding/json"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/target"
)

const (
	validating = `apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: x}`
	crd        = `apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: x}`
	apiService = `apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: x}`

	placeholderClientConfig = `clientConfig: {service: {namespace: system, name: webhook-service}, caBundle: Cg==}`
	webhookConfigYAML       = validating + `, webhooks: [{name: a, ` + placeholderClientConfig +
		`}, {name: b, ` + placeholderClientConfig + `}]`
	conversionCRDYAML = crd + `, spec: {conversion: {strategy: Webhook, webhook: {` +
		placeholderClientConfig + `}}}`
)

func parseDeclaration(t *testing.T, fields string) (Declaration, error) {
	t.Helper()
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), &object.Object); err != nil {
		t.Fatal(err)
	}
	server := target.Server{Hosts: []string{pkitest.Host}, Namespace: "ns"}
	return NewDeclaration(&object, server, Address{Service: "webhook"})
}

func mustParseDeclaration(t *testing.T, fields string) Declaration {
	t.Helper()
	d, err := parseDeclaration(t, fields)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestNewDeclaration_RejectsInvalidObjects(t *testing.T) {
	injected := strings.Replace(webhookConfigYAML, "name: x",
		"name: x, annotations: {cert-manager.io/inject-ca-from: a/b}", 1)
	for fields, expected := range map[string]string{
		`apiVersion: v1, kind: Secret`:                           "cannot be registered",
		strings.Replace(webhookConfigYAML, "/v1", "/v1beta1", 1): "cannot be registered",
		strings.Replace(webhookConfigYAML, "name: x", "", 1):     "has no name",
		crd: "has no conversion webhook",
		apiService + `, spec: {service: {namespace: else, name: other}}`: `calls "other.else.svc"`,
		injected: "injection by cert-manager",
	} {
		if _, err := parseDeclaration(t, fields); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("{%s}: got %v, expected %q", fields, err, expected)
		}
	}
}

func TestBuildApplyConfiguration(t *testing.T) {
	newEntry := func(name, bundle string) target.Entry {
		return target.Entry{Name: name, Bundle: target.NewBundle([]byte(bundle))}
	}
	for name, c := range map[string]struct {
		fields  string
		live    *target.Target
		bundles string
	}{
		"NewConfigurationGetsRoots": {webhookConfigYAML, nil, "roots roots"},
		"NewAPIServiceGetsRoots":    {apiService + `, spec: {service: {}, caBundle: Cg==}`, nil, "roots"},
		"WebhooksRetainBundles": {
			webhookConfigYAML,
			&target.Target{ResourceVersion: "7", Entries: []target.Entry{newEntry("b", "B"), newEntry("a", "A")}},
			"A B",
		},
		"NewWebhookCopiesFirstBundle": {
			webhookConfigYAML, &target.Target{ResourceVersion: "7", Entries: []target.Entry{newEntry("a", "A")}}, "A A",
		},
	} {
		d := mustParseDeclaration(t, c.fields)
		raw, err := json.Marshal(d.buildApplyConfiguration(c.live, []byte("roots"), nil))
		if err != nil {
			t.Fatal(err)
		}
		got, err := target.Server{Hosts: []string{pkitest.Host}}.Decoder(d.Ref.Type)(raw)
		if err != nil {
			t.Fatal(err)
		}
		var bundles []string
		for _, e := range got.Entries {
			bundles = append(bundles, e.Bundle.Value())
		}
		if strings.Join(bundles, " ") != c.bundles || got.Declaration != d.digest ||
			c.live != nil && got.ResourceVersion != c.live.ResourceVersion {
			t.Errorf("%s: got %s, expected the bundles %q, the digest and the live resourceVersion",
				name, raw, c.bundles)
		}
	}
}

func TestBuildConversionPatch_TypedCRD(t *testing.T) {
	var object apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal([]byte("{"+conversionCRDYAML+"}"), &object); err != nil {
		t.Fatal(err)
	}
	object.TypeMeta = metav1.TypeMeta{}
	server := target.Server{Hosts: []string{pkitest.Host}, Namespace: "ns"}
	d, err := NewDeclaration(&object, server, Address{Service: "webhook"})
	if err != nil {
		t.Fatal(err)
	}
	ops := d.buildConversionPatch(&target.Target{}, []byte("roots"))
	config := ops[0].Value.(target.Conversion).Webhook.ClientConfig
	if target.Host(config) != pkitest.Host || string(config.CABundle) != "roots" || ops[1].Value != d.digest {
		t.Errorf("got the patch %+v", ops)
	}
	if service := object.Spec.Conversion.Webhook.ClientConfig.Service; service.Name != PlaceholderService {
		t.Errorf("the input object was modified: its Service name is %q", service.Name)
	}
}

func TestPlanAction(t *testing.T) {
	webhooks := mustParseDeclaration(t, webhookConfigYAML)
	conversion := mustParseDeclaration(t, conversionCRDYAML)
	owners := []metav1.OwnerReference{{UID: "current"}}
	newLive := func(digest string, owners ...metav1.OwnerReference) *target.Target {
		return &target.Target{Entries: []target.Entry{{}}, Declaration: digest, Owners: owners}
	}
	for name, c := range map[string]struct {
		d          Declaration
		live       *target.Target
		registered bool
		expected   action
	}{
		"MissingObjectRecreated":       {webhooks, nil, true, actionApply},
		"InSync":                       {webhooks, newLive(webhooks.digest, owners...), false, actionNone},
		"OtherDigest":                  {webhooks, newLive("other"), false, actionApply},
		"OtherDigestAfterRegistration": {webhooks, newLive("other"), true, actionNone},
		"OwnerMissing": {
			webhooks, newLive(webhooks.digest, metav1.OwnerReference{UID: "old"}), false, actionAddOwners,
		},
		"ExternalInjector": {webhooks, &target.Target{ExternalInjector: "OLM"}, false, actionNone},
		"OtherInstallation": {
			webhooks, &target.Target{OtherHosts: []string{"webhook.else.svc"}}, false, actionSkipUnmanaged,
		},
		"CRDNeverCreated":    {conversion, nil, false, actionNone},
		"CRDNeverOwned":      {conversion, newLive(conversion.digest), false, actionNone},
		"CRDWithOtherDigest": {conversion, newLive("other"), false, actionSetConversion},
		"CRDRevertedToPlaceholder": {
			conversion, &target.Target{OtherHosts: []string{"webhook-service.system.svc"}}, true, actionSetConversion,
		},
	} {
		if got := c.d.planAction(c.live, owners, c.registered); got != c.expected {
			t.Errorf("%s: got action %d, expected %d", name, got, c.expected)
		}
	}
}

func TestParseOwner(t *testing.T) {
	for _, c := range []struct {
		text, csv string
		valid     bool
	}{
		{"clusterrole/r", "", true},
		{"olm", "op.v1", true},
		{"olm", "", false},
		{"clusterrole/", "", false},
		{"clusterrole/a/b", "", false},
		{"role/r", "", false},
	} {
		owner, err := config.ParseOwner(c.text)
		if err == nil {
			err = owner.SetCSV("ns", c.csv)
		}
		if (err == nil) != c.valid ||
			c.valid && c.csv != "" && !strings.Contains(owner.LabelSelector, "olm.owner="+c.csv) {
			t.Errorf("%q with CSV %q: got %+v, error %v", c.text, c.csv, owner, err)
		}
	}
}

// These are the digests that commit ee5d119 stores. If they changed, two releases with the same declarations
// would each treat the other's objects as those of a different version.
func TestDeclarationDigest_IsStable(t *testing.T) {
	withMetadata := strings.Replace(webhookConfigYAML, "name: x", "name: x, labels: {a: b}, annotations: {c: d}", 1)
	for fields, expected := range map[string]string{
		withMetadata:      "cf7cad195440ed715caccbc04d43fefe",
		conversionCRDYAML: "9a28d1d8a2faa8bccc1a238556787fbb",
		apiService + `, spec: {group: g, version: v1, service: {}}`: "21c646a59aba40b48333e2a430ba540b",
	} {
		if got := mustParseDeclaration(t, fields).digest; got != expected {
			t.Errorf("{%s}: the digest is %s, expected %s", fields, got, expected)
		}
	}
}
