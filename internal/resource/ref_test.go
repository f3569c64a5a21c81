package resource_test

import (
	"fmt"
	"testing"

	"github.com/hookcert/hookcert/internal/resource"
)

func TestRef_NamePathAndRule(t *testing.T) {
	for _, tc := range []struct {
		ref              resource.Ref
		name, path, rule string
	}{
		{
			resource.Secrets.Named("ns", "s"),
			"Secret ns/s",
			"/api/v1/namespaces/ns/secrets",
			`[""] ["secrets"] ["s"] ["get"]`,
		},
		{
			resource.Certificates.Named("ns", "c"),
			"Certificate ns/c",
			"/apis/cert-manager.io/v1/namespaces/ns/certificates",
			`["cert-manager.io"] ["certificates"] ["c"] ["get"]`,
		},
		{
			resource.ClusterRoles.Named("", ""),
			"clusterroles",
			"/apis/rbac.authorization.k8s.io/v1/clusterroles",
			`["rbac.authorization.k8s.io"] ["clusterroles"] [] ["get"]`,
		},
	} {
		r := tc.ref.Rule("get")
		rule := fmt.Sprintf("%q %q %q %q", r.APIGroups, r.Resources, r.ResourceNames, r.Verbs)
		if tc.ref.String() != tc.name || tc.ref.CollectionPath() != tc.path || rule != tc.rule {
			t.Errorf("got %s, %s, %s; expected %s, %s, %s",
				tc.ref, tc.ref.CollectionPath(), rule, tc.name, tc.path, tc.rule)
		}
	}
}

func TestRefCovers(t *testing.T) {
	object := resource.ClusterRoles.Named("", "a")
	for ref, expected := range map[resource.Ref]bool{
		object:                               true,
		{Type: resource.ClusterRoles}:        true,
		resource.ClusterRoles.Named("", "b"): false,
		{Type: resource.Secrets}:             false,
	} {
		if ref.Covers(object) != expected {
			t.Errorf("(%s).Covers(%s) = %t, expected %t", ref, object, !expected, expected)
		}
	}
}
