package target

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// Server describes the webhook server for which targets are decoded.
type Server struct {
	// Hosts contains the server's DNS names and IP addresses.
	Hosts []string
	// Ports contains the ports at which a clientConfig URL reaches the server. Other processes may
	// listen on other ports of the same host.
	Ports     []string
	Namespace string
	// NamespaceLabels and PodLabels are nil unless they have been read.
	NamespaceLabels, PodLabels labels.Set
	// Declared are the targets that the operator registers itself.
	Declared []resource.Ref
}

// rawObject contains the fields that hookcert reads from webhook configurations, CRDs and
// APIServices.
type rawObject struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	// MutatingWebhook has the same fields as ValidatingWebhook, plus reinvocationPolicy.
	Webhooks []admissionv1.ValidatingWebhook `json:"webhooks"`
	Spec     struct {
		Conversion struct {
			Webhook struct {
				ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
			} `json:"webhook"`
		} `json:"conversion"`
		Versions []CRDVersion `json:"versions"`

		Service               *admissionv1.ServiceReference `json:"service"`
		CABundle              []byte                        `json:"caBundle"`
		InsecureSkipTLSVerify bool                          `json:"insecureSkipTLSVerify"`
	} `json:"spec"`
	Status struct {
		StoredVersions []string `json:"storedVersions"`
	} `json:"status"`
}

// CRDVersion is an item of a CRD's spec.versions.
type CRDVersion struct {
	Name    string `json:"name"`
	Served  bool   `json:"served"`
	Storage bool   `json:"storage"`
}

// Object is a decoded target with all of its clientConfigs, including those for other servers.
type Object struct {
	kind resource.Type
	// Meta is the object's metadata.
	Meta          metav1.ObjectMeta
	ClientConfigs []ClientConfigRef
	SkipVerify    bool
	// Versions and StoredVersions are a CRD's spec.versions and status.storedVersions.
	Versions       []CRDVersion
	StoredVersions []string
}

// ClientConfigRef is one clientConfig in a target.
type ClientConfigRef struct {
	// Path is the JSON pointer to Config.
	Path   string
	Config admissionv1.WebhookClientConfig
	// Webhook is zero for a CRD or an APIService.
	Webhook admissionv1.ValidatingWebhook
}

// FailsOpen reports whether the webhook's failurePolicy is Ignore.
func (c ClientConfigRef) FailsOpen() bool { return failsOpen(c.Webhook) }

// Parse decodes the JSON in raw as an object of the given kind.
func Parse(kind resource.Type, raw []byte) (*Object, error) {
	var stored rawObject
	if err := json.Unmarshal(raw, &stored); err != nil {
		return nil, err
	}
	return stored.toObject(kind), nil
}

func (stored *rawObject) toObject(kind resource.Type) *Object {
	o := &Object{kind: kind, Meta: stored.Metadata}
	spec := stored.Spec
	switch kind {
	case CRD:
		o.ClientConfigs = []ClientConfigRef{{
			Path:   "/spec/conversion/webhook/clientConfig",
			Config: spec.Conversion.Webhook.ClientConfig,
		}}
		o.Versions = spec.Versions
		o.StoredVersions = stored.Status.StoredVersions
	case APIService:
		o.ClientConfigs = []ClientConfigRef{{
			Path:   "/spec",
			Config: admissionv1.WebhookClientConfig{Service: spec.Service, CABundle: spec.CABundle},
		}}
		o.SkipVerify = spec.InsecureSkipTLSVerify
	default:
		for i, webhook := range stored.Webhooks {
			o.ClientConfigs = append(o.ClientConfigs, ClientConfigRef{
				Path:    fmt.Sprintf("/webhooks/%d/clientConfig", i),
				Config:  webhook.ClientConfig,
				Webhook: webhook,
			})
		}
	}
	return o
}

// Ref returns a reference to o.
func (o *Object) Ref() resource.Ref { return o.kind.Named("", o.Meta.Name) }

// NewTarget converts o to a Target whose Entries are the clientConfigs that call s.
func (s Server) NewTarget(o *Object) *Target {
	t := newTargetFromMetadata(o.kind, &o.Meta)
	t.SkipVerify = o.SkipVerify
	for _, ref := range o.ClientConfigs {
		if s.addClientConfig(t, ref.Webhook.Name, ref.Path, ref.Config) {
			t.Warnings = append(t.Warnings, s.checkScope(ref.Webhook, o.kind == Mutating)...)
		}
	}
	return t
}

// Decoder returns a function that decodes a target of the given kind from JSON. The function sets
// Target.Content only for a target in s.Declared.
func (s Server) Decoder(kind resource.Type) func(raw []byte) (*Target, error) {
	return func(raw []byte) (*Target, error) {
		if kind == resource.ConfigMaps {
			var stored corev1.ConfigMap
			err := json.Unmarshal(raw, &stored)
			return FromConfigMap(&stored.ObjectMeta, stored.Data), err
		}
		o, err := Parse(kind, raw)
		if err != nil {
			return nil, err
		}
		t := s.NewTarget(o)
		if slices.Contains(s.Declared, t.Ref) {
			err = json.Unmarshal(raw, &t.Content)
		}
		return t, err
	}
}

func newTargetFromMetadata(kind resource.Type, meta *metav1.ObjectMeta) *Target {
	return &Target{
		Ref:               kind.Named("", meta.Name),
		ResourceVersion:   meta.ResourceVersion,
		ExternalInjector:  ExternalInjector(meta),
		LastFieldManager:  resource.LastFieldManager(meta.ManagedFields, "caBundle"),
		ExternalWriteTime: resource.LastExternalWriteTime(meta.ManagedFields, "caBundle"),
		HasAnnotations:    len(meta.Annotations) > 0,
		Settled:           pki.ParseKeyTimes(meta.Annotations[SettledAnnotation]),
		Revoked:           pki.ParseKeyTimes(meta.Annotations[RevokedKeysAnnotation]),
		Unused:            pki.ParseAllKeyTimes(meta.Annotations[UnusedRootsAnnotation]),
		Unrevoked:         pki.ParseKeys(meta.Annotations[UnrevokeAnnotation]),
		Declaration:       meta.Annotations[DeclarationAnnotation],
		Owners:            meta.OwnerReferences,
	}
}

// addClientConfig appends config to t.Entries and returns true if config calls s. Otherwise it
// records config in t.OtherHosts and, where applicable, t.LocalEndpoints.
func (s Server) addClientConfig(t *Target, name, path string, config admissionv1.WebhookClientConfig) bool {
	host := Host(config)
	if s.IsCalledBy(config) {
		entry := Entry{Name: name, Path: path + "/caBundle", Host: host, Bundle: NewBundle(config.CABundle)}
		t.Entries = append(t.Entries, entry)
		return true
	}
	endpoint := Endpoint{Host: host, Path: extractPath(config)}
	sameHost := slices.Contains(s.Hosts, host)
	if sameHost {
		endpoint.Host = net.JoinHostPort(host, Port(*config.URL))
	}
	if host != "" && !slices.Contains(t.OtherHosts, endpoint.Host) {
		t.OtherHosts = append(t.OtherHosts, endpoint.Host)
	}
	if sameHost || strings.HasSuffix(host, ServiceHost(s.Namespace, "")) {
		t.LocalEndpoints = append(t.LocalEndpoints, endpoint)
	}
	return false
}

// IsCalledBy reports whether config refers to s. Every port of the server's Service matches, even
// if config addresses the Service by URL.
func (s Server) IsCalledBy(config admissionv1.WebhookClientConfig) bool {
	host := Host(config)
	if !slices.Contains(s.Hosts, host) {
		return false
	}
	return config.Service != nil || strings.Contains(host+".", ".svc.") || slices.Contains(s.Ports, Port(*config.URL))
}

// Port returns the port of the HTTPS URL address, or "" if address does not parse.
func Port(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return cmp.Or(strings.TrimLeft(u.Port(), "0"), "443")
}

func extractPath(config admissionv1.WebhookClientConfig) string {
	if config.Service != nil {
		return ptr.Deref(config.Service.Path, "")
	}
	u, err := url.Parse(ptr.Deref(config.URL, ""))
	if err != nil {
		return ""
	}
	return u.Path
}

// Host returns the name against which the API server verifies the certificate when it calls config.
func Host(config admissionv1.WebhookClientConfig) string {
	if config.Service != nil {
		return ServiceHost(config.Service.Namespace, config.Service.Name)
	}
	if config.URL == nil {
		return ""
	}
	u, err := url.Parse(*config.URL)
	if err != nil {
		return ""
	}
	return NormalizeHost(u.Hostname())
}

// ServiceHost returns the name that the API server verifies for a Service.
func ServiceHost(namespace, name string) string { return name + "." + namespace + ".svc" }

// NormalizeHost returns the canonical form of a DNS name or IP address, for comparison.
func NormalizeHost(host string) string {
	if ip := net.ParseIP(host); ip != nil {
		return ip.String()
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// ExternalInjector returns the name of the controller from which the annotations or labels in meta
// request caBundle injection, or "" if there is none. The label olm.managed is not such a request:
// OLM sets it on every CRD that it installs.
func ExternalInjector(meta *metav1.ObjectMeta) string {
	switch annotations := meta.Annotations; {
	case annotations["cert-manager.io/inject-ca-from"] != "",
		annotations["cert-manager.io/inject-ca-from-secret"] != "",
		annotations["cert-manager.io/inject-apiserver-ca"] == "true":
		return "cert-manager"
	case strings.EqualFold(annotations["service.beta.openshift.io/inject-cabundle"], "true"),
		strings.EqualFold(annotations["service.alpha.openshift.io/inject-cabundle"], "true"):
		return "Service CA"
	case meta.Labels["olm.webhook-description-generate-name"] != "":
		return "OLM"
	}
	return ""
}
