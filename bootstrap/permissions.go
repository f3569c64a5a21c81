package bootstrap

import (
	"cmp"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/internal/target"
)

// Rules are RBAC rules.
type Rules struct {
	// Cluster rules belong in a ClusterRole.
	Cluster []rbacv1.PolicyRule
	// Namespaced rules belong in a Role in the Service's namespace.
	Namespaced []rbacv1.PolicyRule
}

// Objects returns a ClusterRole, a Role in namespace, and the bindings that grant
// both to a ServiceAccount in that namespace. Each object has the given name, and
// its apiVersion and kind, so it can be applied. A role with no rules is omitted.
//
// Kubernetes lets a controller create them only if it has the same permissions itself.
func (r Rules) Objects(name, namespace, serviceAccount string) []client.Object {
	newTypeMeta := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	newRoleRef := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	subject := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: serviceAccount}
	var objects []client.Object
	if meta := (metav1.ObjectMeta{Name: name}); len(r.Cluster) > 0 {
		// Each role is a deep copy, because a client decodes the API server's response into it.
		role := rbacv1.ClusterRole{TypeMeta: newTypeMeta("ClusterRole"), ObjectMeta: meta, Rules: r.Cluster}
		objects = append(objects, role.DeepCopy(), &rbacv1.ClusterRoleBinding{
			TypeMeta:   newTypeMeta("ClusterRoleBinding"),
			ObjectMeta: meta,
			RoleRef:    newRoleRef(role.Kind),
			Subjects:   []rbacv1.Subject{subject},
		})
	}
	if meta := (metav1.ObjectMeta{Name: name, Namespace: namespace}); len(r.Namespaced) > 0 {
		role := rbacv1.Role{TypeMeta: newTypeMeta("Role"), ObjectMeta: meta, Rules: r.Namespaced}
		objects = append(objects, role.DeepCopy(), &rbacv1.RoleBinding{
			TypeMeta:   newTypeMeta("RoleBinding"),
			ObjectMeta: meta,
			RoleRef:    newRoleRef(role.Kind),
			Subjects:   []rbacv1.Subject{subject},
		})
	}
	return objects
}

// Permissions returns the minimal RBAC rules that a bootstrapper requires with opts
// once it is enabled. The rules for the source "auto" cover each source that it can select.
// A mounted key pair with no ca.crt, such as OLM's, requires none of them.
//
// Every target must have a name, so [Options.Targets] cannot be left at its default.
// The permission to patch every webhook configuration allows escalation to cluster admin.
func Permissions(opts Options) (Rules, error) {
	opts, err := opts.withOverrides()
	if err != nil {
		return Rules{}, err
	}
	// Rules do not name the namespace, so they can be computed before it is known.
	opts.Namespace = cmp.Or(opts.Namespace, "default")
	s, err := opts.parse(false)
	if err != nil {
		return Rules{}, err
	}
	for _, ref := range s.Targets {
		if ref.Name == "" {
			return Rules{}, newOptionError("targets",
				"each target must have a name, as in %s/NAME, "+
					"because rules for a whole kind would let the operator patch every %s",
				target.Name(ref), ref.Kind)
		}
	}
	return Rules{Cluster: s.ClusterRules(), Namespaced: s.NamespacedRules()}, nil
}
