package target_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// storedObject is a target of any kind. A round trip through it normalizes fuzzed JSON to what an
// API server would send: no duplicate, null or wrongly cased field.
type storedObject struct {
	Metadata metav1.ObjectMeta             `json:"metadata"`
	Webhooks []admissionv1.MutatingWebhook `json:"webhooks,omitempty"`
	Spec     struct {
		Conversion struct {
			Strategy string `json:"strategy,omitempty"`
			Webhook  struct {
				ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig,omitzero"`
			} `json:"webhook,omitzero"`
		} `json:"conversion,omitzero"`

		Service  *admissionv1.ServiceReference `json:"service,omitempty"`
		CABundle []byte                        `json:"caBundle,omitempty"`
		Insecure bool                          `json:"insecureSkipTLSVerify,omitempty"`
	} `json:"spec,omitzero"`
}

// findBundles returns a pointer to the caBundle of each entry that calls one of hosts.
func (s *storedObject) findBundles(kind resource.Type, hosts []string) (bundles []*[]byte) {
	addBundle := func(config admissionv1.WebhookClientConfig, bundle *[]byte) {
		if slices.Contains(hosts, target.Host(config)) {
			bundles = append(bundles, bundle)
		}
	}
	switch kind {
	case target.CRD:
		config := &s.Spec.Conversion.Webhook.ClientConfig
		addBundle(*config, &config.CABundle)
	case target.APIService:
		addBundle(admissionv1.WebhookClientConfig{Service: s.Spec.Service}, &s.Spec.CABundle)
	default:
		for i := range s.Webhooks {
			addBundle(s.Webhooks[i].ClientConfig, &s.Webhooks[i].ClientConfig.CABundle)
		}
	}
	return bundles
}

func marshalJSON(t *testing.T, value any) []byte {
	t.Helper()
	raw, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

// A patch must apply, and must change only the managed bundles and annotations.
func FuzzBuildPatch(f *testing.F) {
	const service = `"service":{"namespace":"ns","name":"webhook"}`
	kinds := []resource.Type{target.Validating, target.Mutating, target.CRD, target.APIService}
	for kind, object := range []string{
		`{"webhooks":[{"clientConfig":{"url":"https://else","caBundle":"b2xk"}},{"clientConfig":{` + service + `,"caBundle":"b2xk"}},{"clientConfig":{"url":"https://webhook.ns.svc:1"}}]}`,
		`{"metadata":{"annotations":{"a/b~":"c","hookcert.io/revoked-keys":"x"}},"webhooks":[{"rules":[{"apiGroups":["*"],"resources":["*"],"operations":["*"]}],"clientConfig":{` + service + `}}]}`,
		`{"metadata":{"annotations":{},"managedFields":[{"manager":"m","fieldsV1":{"f:caBundle":{}}}]},"spec":{"conversion":{"strategy":"Webhook","webhook":{"clientConfig":{` + service + `}}}}}`,
		`{"metadata":{"labels":{"a":"b"}},"spec":{` + service + `,"caBundle":"b2xk"}}`,
	} {
		f.Add(uint8(kind), []byte(object), []byte("old"), kind%2 == 0)
	}
	server := target.Server{Hosts: []string{"webhook.ns.svc"}, Namespace: "ns"}
	keys := pki.KeyTimes{{1}: pkitest.Start}

	f.Fuzz(func(t *testing.T, kindIndex uint8, raw, bundle []byte, revoke bool) {
		kind := kinds[int(kindIndex)%len(kinds)]
		decode := func(raw []byte) (*target.Target, error) {
			return server.Decoder(kind)(raw)
		}
		_, _ = decode(raw) // Any input may be rejected, but none may panic.
		var object storedObject
		if json.Unmarshal(raw, &object) != nil {
			return
		}
		object.Metadata.ResourceVersion = "7"
		before, err := json.Marshal(object)
		if err != nil || json.Unmarshal(before, new(storedObject)) != nil {
			return
		}
		decoded, err := decode(before)
		if err != nil {
			t.Fatalf("%s: %v", before, err)
		}
		managedBundles := object.findBundles(kind, server.Hosts)
		hasBundle := func(e target.Entry, b *[]byte) bool { return e.Bundle.Value() == string(*b) }
		if !slices.EqualFunc(decoded.Entries, managedBundles, hasBundle) {
			t.Fatalf("%s has %d entries for this server, but decodes as %+v",
				before, len(managedBundles), decoded.Entries)
		}
		if !decoded.IsManaged() || len(bundle) == 0 {
			return
		}

		// Each entry gets a distinct bundle, so that a write to the wrong entry is detected.
		change := target.Change{Settled: keys}
		for i, field := range managedBundles {
			*field = slices.Concat(bundle, bytes.Repeat([]byte{'\n'}, i))
			change.Bundles = append(change.Bundles, target.NewBundle(*field))
		}
		metav1.SetMetaDataAnnotation(&object.Metadata, target.SettledAnnotation, keys.String())
		if revoke {
			change.Revoked = keys
			metav1.SetMetaDataAnnotation(&object.Metadata, target.RevokedKeysAnnotation, keys.String())
		}
		ops := marshalJSON(t, decoded.BuildPatch(change))
		patch, err := jsonpatch.DecodePatch(ops)
		if err != nil {
			t.Fatal(err)
		}
		after, err := patch.Apply(before)
		if expected := marshalJSON(t, object); err != nil || !jsonpatch.Equal(after, expected) {
			t.Fatalf("patch %s applied to\n%s gives\n%s, expected\n%s; error %v", ops, before, after, expected, err)
		}
		patched, err := decode(after)
		isUpdated := func(e target.Entry, b target.Bundle) bool { return e.Bundle == b }
		if err != nil || patched.Settled.String() != keys.String() ||
			!slices.EqualFunc(patched.Entries, change.Bundles, isUpdated) {
			t.Fatalf("%s decodes as %+v; error %v", after, patched, err)
		}
	})
}
