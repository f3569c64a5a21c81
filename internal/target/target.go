// Package target decodes the objects that contain a caBundle, and builds patches for them. These
// targets are webhook configurations, CRDs with a conversion webhook, APIServices, and ConfigMaps
// that publish the roots to other clients. The package does no I/O.
package target

import (
	"path"
	"strings"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// The kinds of target.
var (
	Validating = resource.Type{
		Group:  "admissionregistration.k8s.io",
		Plural: "validatingwebhookconfigurations",
		Kind:   "ValidatingWebhookConfiguration",
	}
	Mutating = resource.Type{
		Group:  "admissionregistration.k8s.io",
		Plural: "mutatingwebhookconfigurations",
		Kind:   "MutatingWebhookConfiguration",
	}
	CRD = resource.Type{
		Group:  "apiextensions.k8s.io",
		Plural: "customresourcedefinitions",
		Kind:   "CustomResourceDefinition",
	}
	APIService = resource.Type{Group: "apiregistration.k8s.io", Plural: "apiservices", Kind: "APIService"}
)

// Kinds maps each kind prefix in --webhook-cert-targets to its resource type.
var Kinds = map[string]resource.Type{
	"validating": Validating,
	"mutating":   Mutating,
	"crd":        CRD,
	"apiservice": APIService,
	"configmap":  resource.ConfigMaps,
}

// IsConfiguration reports whether kind is one of the two kinds of webhook configuration.
func IsConfiguration(kind resource.Type) bool { return kind == Validating || kind == Mutating }

// Name formats ref as an item of --webhook-cert-targets.
func Name(ref resource.Ref) string {
	for prefix, kind := range Kinds {
		if kind == ref.Type {
			return path.Join(prefix, ref.Name)
		}
	}
	return ""
}

// ParseName is the inverse of [Name]. It does not validate the object's name.
func ParseName(item string) (ref resource.Ref, ok bool) {
	prefix, name, _ := strings.Cut(item, "/")
	kind, ok := Kinds[prefix]
	return kind.Named("", name), ok
}

// The annotations that hookcert uses on a target. They are part of the stored format.
const (
	// SettledAnnotation lists the roots that the last write added, each with the time by which
	// every API server will have observed it. Without it, a replica that has just started could not
	// distinguish a new root from a settled one. The reload write to a webhook configuration
	// empties it (see ReloadWriteDelay), so there a value also indicates that this write is pending.
	SettledAnnotation = "hookcert.io/settled-at"
	// RevokedKeysAnnotation lists the keys that must never be added to a bundle again.
	RevokedKeysAnnotation = "hookcert.io/revoked-keys"
	// UnusedRootsAnnotation lists the roots that are scheduled for removal, each with its deadline.
	UnusedRootsAnnotation = "hookcert.io/unused-roots"
	// UnrevokeAnnotation is set by an administrator. It lists the keys to delete from every
	// target's RevokedKeysAnnotation.
	UnrevokeAnnotation = "hookcert.io/unrevoke"
	// DeclarationAnnotation is the digest of the most recently registered declaration.
	DeclarationAnnotation = "hookcert.io/declaration"
	// EnforcedAnnotation is the time of the last reload write to a registered configuration. It is never read.
	EnforcedAnnotation = "hookcert.io/enforced-at"
)

// Bundle is the content of a caBundle. It is interned, so equal bundles share one allocation.
type Bundle = unique.Handle[string]

// NewBundle returns pem as a Bundle.
func NewBundle(pem []byte) Bundle { return unique.Make(string(pem)) }

// Entry is a clientConfig in a target that calls this server.
type Entry struct {
	// Name is the webhook's name, or empty for a CRD or an APIService.
	Name string
	// Path is the JSON pointer to the caBundle.
	Path string
	// Host is the name that the API server verifies. It is empty for a ConfigMap, whose clients
	// choose the name.
	Host   string
	Bundle Bundle
}

// Endpoint is the host and URL path that a clientConfig calls.
type Endpoint struct{ Host, Path string }

// Target contains the fields of an object that hookcert uses. It is immutable.
type Target struct {
	Ref             resource.Ref
	ResourceVersion string
	Entries         []Entry
	// OtherHosts contains the hosts of the clientConfigs that do not call this server.
	OtherHosts []string
	// LocalEndpoints contains those of the other clientConfigs that may be intended for this server
	// if it is misconfigured: calls to another Service in its namespace, or to another port of one
	// of its hosts.
	LocalEndpoints []Endpoint
	// SkipVerify is an APIService's insecureSkipTLSVerify, which forbids a bundle.
	SkipVerify bool
	// ExternalInjector is the name of the controller that injects the caBundle, or empty if
	// hookcert does. hookcert never writes a target that has an external injector.
	ExternalInjector string
	// LastFieldManager is the field manager to report if a write by hookcert was reverted.
	LastFieldManager string
	// ExternalWriteTime is the time, in whole seconds, of the last write by another field manager
	// that owns a caBundle in the target. It is zero if there is none.
	ExternalWriteTime time.Time
	// Warnings describes the webhook rules that are too broad.
	Warnings []string

	// HasAnnotations is true if metadata.annotations exists, and HasData if a ConfigMap's data
	// does.
	HasAnnotations, HasData bool

	// Settled is the parsed SettledAnnotation.
	Settled pki.KeyTimes
	// Revoked is the parsed RevokedKeysAnnotation.
	Revoked pki.KeyTimes
	// Unused is the parsed UnusedRootsAnnotation.
	Unused pki.KeyTimes
	// Unrevoked is the parsed UnrevokeAnnotation.
	Unrevoked pki.KeyTimes

	Declaration string
	Owners      []metav1.OwnerReference
	// Content is nil unless the operator declares the target.
	Content *Content
}

// GetResourceVersion returns t.ResourceVersion, like the method of metav1.Object.
func (t *Target) GetResourceVersion() string { return t.ResourceVersion }

// VerifiedEntries returns the entries for which an API server verifies the serving certificate. t
// may be nil, for a target that does not exist.
func (t *Target) VerifiedEntries() []Entry {
	if t == nil || t.SkipVerify {
		return nil
	}
	return t.Entries
}

// CallsServer reports whether t, which may be nil, has an entry that calls this server.
func (t *Target) CallsServer() bool { return t != nil && len(t.Entries) > 0 }

// IsManaged reports whether hookcert injects the bundles of t, which may be nil.
func (t *Target) IsManaged() bool { return len(t.VerifiedEntries()) > 0 && t.ExternalInjector == "" }
