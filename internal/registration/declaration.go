package registration

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// controller-gen writes this placeholder Service, which kustomize normally replaces with the real one.
const (
	placeholderNamespace = "system"
	PlaceholderService   = "webhook-service"
)

// Declaration is the desired state of an object, with its client configurations set to the operator's Service.
type Declaration struct {
	Ref    resource.Ref
	body   body
	digest string
}

// body is the serialized form of a Declaration. Its JSON is the input of the stored digest.
type body struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metadata `json:"metadata"`
	target.Content  `json:",inline"`
}

// metadata is the registered subset of metav1.ObjectMeta. It is a separate type because its JSON is part of
// the stored digest, and the JSON of an ObjectMeta depends on the version of apimachinery.
type metadata struct {
	Name            string                  `json:"name,omitempty"`
	ResourceVersion string                  `json:"resourceVersion,omitempty"`
	Labels          map[string]string       `json:"labels,omitempty"`
	Annotations     map[string]string       `json:"annotations,omitempty"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

// Address is the address at which the API server calls this server.
type Address struct {
	// Service is the name of the Service in the server's namespace.
	Service string
	// URL, if set, replaces each Service reference. An APIService cannot call a URL.
	URL string
}

// NewDeclaration validates object, and returns a Declaration that calls server at address. It does not modify
// object.
func NewDeclaration(object client.Object, server target.Server, address Address) (Declaration, error) {
	raw, err := json.Marshal(object)
	if err != nil {
		return Declaration{}, err
	}
	b := new(body)
	if err := json.Unmarshal(raw, b); err != nil {
		return Declaration{}, err
	}
	kind, ok := resolveKind(object, b.TypeMeta)
	if !ok {
		return Declaration{}, fmt.Errorf("%T of kind %q cannot be registered: must be a v1 "+
			"ValidatingWebhookConfiguration, MutatingWebhookConfiguration, CustomResourceDefinition or APIService",
			object, b.Kind)
	}
	if b.Metadata.Name == "" {
		return Declaration{}, fmt.Errorf("a %s has no name", kind.Kind)
	}
	b.TypeMeta = metav1.TypeMeta{APIVersion: kind.APIVersion(), Kind: kind.Kind}
	b.Metadata = metadata{Name: b.Metadata.Name, Labels: b.Metadata.Labels, Annotations: b.Metadata.Annotations}
	d := Declaration{Ref: kind.Named("", b.Metadata.Name)}
	if err := b.setClientConfigs(kind, server, address); err != nil {
		return Declaration{}, fmt.Errorf("%s: %w", d.Ref, err)
	}
	meta := &metav1.ObjectMeta{Labels: b.Metadata.Labels, Annotations: b.Metadata.Annotations}
	if injector := target.ExternalInjector(meta); injector != "" {
		return Declaration{}, fmt.Errorf("%s requests caBundle injection by %s; remove that annotation or label",
			d.Ref, injector)
	}
	d.body = *b
	d.digest = kube.Digest(b)
	return d, nil
}

// Ports returns the ports of the URLs that d calls.
func (d Declaration) Ports() (ports []string) {
	urls := []*string{ptr.Deref(d.body.Spec.Conversion, target.Conversion{}).Webhook.ClientConfig.URL}
	for _, hook := range d.body.Webhooks {
		urls = append(urls, hook.ClientConfig.URL)
	}
	for _, url := range urls {
		if url != nil {
			ports = append(ports, target.Port(*url))
		}
	}
	return ports
}

// resolveKind returns the kind of object. It checks the Go type first, because the TypeMeta of a typed object
// is usually empty.
func resolveKind(object client.Object, meta metav1.TypeMeta) (resource.Type, bool) {
	switch object.(type) {
	case *admissionv1.ValidatingWebhookConfiguration:
		return target.Validating, true
	case *admissionv1.MutatingWebhookConfiguration:
		return target.Mutating, true
	case *apiextensionsv1.CustomResourceDefinition:
		return target.CRD, true
	}
	for _, kind := range target.Kinds {
		if kind != resource.ConfigMaps && meta.Kind == kind.Kind && meta.APIVersion == kind.APIVersion() {
			return kind, true
		}
	}
	return resource.Type{}, false
}

// setClientConfigs replaces placeholder Services, and checks that every client configuration then calls
// server.
func (b *body) setClientConfigs(kind resource.Type, server target.Server, address Address) error {
	var configs []*admissionv1.WebhookClientConfig
	switch kind {
	case target.CRD:
		if b.Spec.Conversion == nil || b.Spec.Conversion.Strategy != string(apiextensionsv1.WebhookConverter) {
			return errors.New("has no conversion webhook; set spec.conversion.strategy to Webhook")
		}
		configs = append(configs, &b.Spec.Conversion.Webhook.ClientConfig)
	case target.APIService:
		b.Spec.CABundle = nil
		configs = append(configs, &admissionv1.WebhookClientConfig{Service: b.Spec.Service})
	default:
		for i := range b.Webhooks {
			configs = append(configs, &b.Webhooks[i].ClientConfig)
		}
	}
	for _, config := range configs {
		config.CABundle = nil
		if ref := config.Service; ref != nil && (ref.Namespace == "" || ref.Namespace == placeholderNamespace) {
			ref.Namespace = server.Namespace
			if ref.Name == "" || ref.Name == PlaceholderService {
				ref.Name = address.Service
			}
		}
		if host := target.Host(*config); !slices.Contains(server.Hosts, host) {
			return fmt.Errorf("calls %q, which is not this server; name the Service %s/%s, "+
				"or add that host to --webhook-cert-extra-names", host, placeholderNamespace, PlaceholderService)
		}
		if config.Service != nil && address.URL != "" && kind != target.APIService {
			config.URL = new(address.URL + ptr.Deref(config.Service.Path, ""))
			config.Service = nil
		}
	}
	return nil
}

// selectBundle returns the caBundle for the entry name of live, or roots if live is nil or has no entries. An
// existing bundle is retained, so that only bundle injection changes bundles.
func selectBundle(live *target.Target, name string, roots []byte) []byte {
	if live == nil || len(live.Entries) == 0 {
		return roots
	}
	i := slices.IndexFunc(live.Entries, func(e target.Entry) bool { return e.Name == name })
	return []byte(live.Entries[max(i, 0)].Bundle.Value())
}

// buildApplyConfiguration returns the object to apply over live, which may be nil.
func (d Declaration) buildApplyConfiguration(live *target.Target, roots []byte, owners []metav1.OwnerReference) body {
	b := d.body
	b.Metadata.Annotations = map[string]string{target.DeclarationAnnotation: d.digest}
	maps.Copy(b.Metadata.Annotations, d.body.Metadata.Annotations)
	b.Metadata.OwnerReferences = owners
	b.Metadata.ResourceVersion = kube.OnlyIfAbsent
	if live != nil {
		b.Metadata.ResourceVersion = live.ResourceVersion
	}
	b.Webhooks = slices.Clone(b.Webhooks)
	for i := range b.Webhooks {
		b.Webhooks[i].ClientConfig.CABundle = selectBundle(live, b.Webhooks[i].Name, roots)
	}
	if d.Ref.Type == target.APIService {
		b.Spec.CABundle = selectBundle(live, "", roots)
	}
	return b
}

// buildConversionPatch returns the patch that sets the conversion webhook of the CRD live to this server.
func (d Declaration) buildConversionPatch(live *target.Target, roots []byte) []target.Op {
	c := *d.body.Spec.Conversion
	c.Webhook.ClientConfig.CABundle = selectBundle(live, "", roots)
	return []target.Op{
		target.NewAddOp("/spec/conversion", c), target.NewAnnotationOp(target.DeclarationAnnotation, d.digest),
	}
}

// buildAddressPatch returns the operations that switch the webhooks of live from a Service to a URL, or back.
// Server-side apply cannot remove a field that another field manager set, and the API server rejects a webhook
// that has both.
func (d Declaration) buildAddressPatch(live *target.Target, roots []byte) (ops []target.Op) {
	if live == nil {
		return nil
	}
	for i, hook := range live.Content.Webhooks {
		declared := findWebhook(d.body.Webhooks, hook.Name)
		if declared != nil && (declared.ClientConfig.URL == nil) != (hook.ClientConfig.URL == nil) {
			config := declared.ClientConfig
			config.CABundle = selectBundle(live, hook.Name, roots)
			ops = append(ops, target.NewAddOp(fmt.Sprintf("/webhooks/%d/clientConfig", i), config))
		}
	}
	return ops
}

// findWebhook returns the webhook with the given name, or nil.
func findWebhook(hooks []admissionv1.MutatingWebhook, name string) *admissionv1.MutatingWebhook {
	if i := slices.IndexFunc(hooks, func(hook admissionv1.MutatingWebhook) bool { return hook.Name == name }); i >= 0 {
		return &hooks[i]
	}
	return nil
}
