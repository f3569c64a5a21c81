// Package resource identifies Kubernetes objects and inspects their metadata and field managers. It
// does no I/O.
package resource

import (
	"path"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Type identifies an API resource. Every resource that hookcert uses has the version v1.
type Type struct {
	Group, Plural, Kind string
}

// The resource types that hookcert uses, other than those in package target.
var (
	Secrets       = Type{"", "secrets", "Secret"}
	Services      = Type{"", "services", "Service"}
	ConfigMaps    = Type{"", "configmaps", "ConfigMap"}
	Events        = Type{"", "events", "Event"}
	Certificates  = Type{"cert-manager.io", "certificates", "Certificate"}
	ClusterRoles  = Type{rbacv1.GroupName, "clusterroles", "ClusterRole"}
	AccessReviews = Type{"authorization.k8s.io", "selfsubjectaccessreviews", "SelfSubjectAccessReview"}
)

// APIVersion returns the apiVersion of objects of type t.
func (t Type) APIVersion() string {
	return schema.GroupVersion{Group: t.Group, Version: "v1"}.String()
}

// Named returns a reference to one object of type t. namespace is empty for a cluster-scoped
// object.
func (t Type) Named(namespace, name string) Ref {
	return Ref{Type: t, Namespace: namespace, Name: name}
}

// Ref refers to one object or, if Name is empty, to all objects of a type.
type Ref struct {
	Type
	Namespace, Name string
}

// String formats r for a message.
func (r Ref) String() string {
	if r.Name == "" {
		return r.Plural
	}
	return r.Kind + " " + path.Join(r.Namespace, r.Name)
}

// Covers reports whether r refers to other, by name or as one of all objects of its type.
func (r Ref) Covers(other Ref) bool {
	return r.Type == other.Type && (r.Name == "" || r.Name == other.Name)
}

// Rule returns the RBAC rule that allows verbs on r.
func (r Ref) Rule(verbs ...string) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{APIGroups: []string{r.Group}, Resources: []string{r.Plural}, Verbs: verbs}
	if r.Name != "" {
		rule.ResourceNames = []string{r.Name}
	}
	return rule
}

// CollectionPath returns the URL path of the collection that contains r.
func (r Ref) CollectionPath() string {
	prefix := "/apis"
	if r.Group == "" {
		prefix = "/api"
	}
	if r.Namespace == "" {
		return path.Join(prefix, r.APIVersion(), r.Plural)
	}
	return path.Join(prefix, r.APIVersion(), "namespaces", r.Namespace, r.Plural)
}
