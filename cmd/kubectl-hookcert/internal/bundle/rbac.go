package bundle

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

// ownerRole names the ClusterRole that owns the webhook configurations under OLM v1. The roles that v1 generates change their names.
func (c *converter) ownerRole() string { return c.workload.Ref.Name + "-webhook-owner" }

// grant replaces the rules that hookcert has in the manifests with those that it needs in this bundle.
func (c *converter) grant() error {
	for _, name := range c.tree.List("manifests", ".yaml") {
		if strings.HasPrefix(c.tree.Read(name), header) {
			c.tree.Remove(name)
		}
	}
	given := c.config.Certs
	given.Service = c.service.Ref.Name
	old, err := model.NeededRules(given, nil)
	if err != nil {
		return fmt.Errorf("the Deployment %s would not start: %w", c.workload.Ref.Name, err)
	}
	var needed bootstrap.Rules
	if !c.KeepDefinitions {
		options, err := c.options()
		if err == nil {
			needed, err = bootstrap.Permissions(options)
		}
		if err != nil {
			return fmt.Errorf("the Deployment %s would not start: %w", c.workload.Ref.Name, err)
		}
	}
	if c.config.TLSProfile != tlspolicy.None {
		needed.Cluster = append(needed.Cluster, tlspolicy.Object.Rule("list", "watch"))
	}

	install, account := c.csv.Spec.Install.Spec, c.workload.ServiceAccount()
	otherCluster, cluster := takeRules(install.ClusterPermissions, account, old.Cluster)
	otherNamespaced, namespaced := takeRules(install.Permissions, account, old.Namespaced)
	cluster, namespaced = withRules(cluster, needed.Cluster), withRules(namespaced, needed.Namespaced)

	var added []client.Object
	if len(c.csv.otherInstallModes()) > 0 {
		otherNamespaced = append(otherNamespaced, permission{account, namespaced})
	} else {
		// OLM would grant the CSV's permissions in every namespace. The right to create
		// one Secret by name in kube-system yields the token of any account there.
		added = c.role(account, namespaced)
	}
	if c.OLM == "v1" && !c.KeepDefinitions {
		added = append(added, &rbacv1.ClusterRole{TypeMeta: rbacKind("ClusterRole"), Name: c.ownerRole(), Rules: []rbacv1.PolicyRule{}})
	}
	for _, object := range added {
		if err := c.add(object); err != nil {
			return err
		}
	}
	return c.setPermissions(append(otherCluster, permission{account, cluster}), otherNamespaced)
}

// takeRules takes account's rules out of permissions. It returns them without those that name only what hookcert needed before.
func takeRules(permissions []permission, account string, old []rbacv1.PolicyRule) (others []permission, rules []rbacv1.PolicyRule) {
	rules = []rbacv1.PolicyRule{} // A CSV may have an empty list here, but not a null.
	for _, p := range permissions {
		if p.ServiceAccountName != account {
			others = append(others, p)
			continue
		}
		for _, rule := range p.Rules {
			named := len(rule.ResourceNames) > 0
			// init gives each name a second form, for a Helm chart.
			rule.ResourceNames = slices.DeleteFunc(slices.Clone(rule.ResourceNames), func(name string) bool { return strings.HasPrefix(name, "{{") })
			if wasHookcerts, _ := validation.Covers(old, []rbacv1.PolicyRule{rule}); !named || len(rule.ResourceNames) > 0 && !wasHookcerts {
				rules = append(rules, rule)
			}
		}
	}
	return others, rules
}

// withRules adds those of more that rules do not cover.
func withRules(rules, more []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for _, rule := range more {
		if covered, _ := validation.Covers(rules, []rbacv1.PolicyRule{rule}); !covered {
			rules = append(rules, rule)
		}
	}
	return rules
}

func rbacKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

// role returns a Role and its binding, which OLM puts into the operator's namespace alone.
func (c *converter) role(account string, rules []rbacv1.PolicyRule) []client.Object {
	if len(rules) == 0 {
		return nil
	}
	meta := metav1.ObjectMeta{Name: c.workload.Ref.Name}
	if c.OLM == "v0" {
		meta.OwnerReferences = c.csvAsOwner() // v0 would leave them behind at an uninstall.
	}
	return []client.Object{
		&rbacv1.Role{TypeMeta: rbacKind("Role"), ObjectMeta: meta, Rules: rules},
		&rbacv1.RoleBinding{
			TypeMeta: rbacKind("RoleBinding"), ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
			// OLM does not rewrite subjects. With no namespace, the API server takes the binding's own.
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: account}},
		},
	}
}

func (c *converter) add(object client.Object) error {
	kind := object.GetObjectKind().GroupVersionKind().Kind
	for _, o := range c.ofKind(kind) {
		if o.Name == object.GetName() {
			return fmt.Errorf("%s has the name of the %s that this command adds; rename it", o.Position, kind)
		}
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	unstructured.RemoveNestedField(fields, "metadata", "creationTimestamp") // Older versions of apimachinery write a null.
	text, err := yaml.Marshal(fields)
	c.tree.Write("manifests/hookcert_"+strings.ToLower(kind)+".yaml", header+string(text))
	return err
}

func (c *converter) setPermissions(cluster, namespaced []permission) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&struct {
		Cluster    []permission `json:"clusterPermissions,omitempty"`
		Namespaced []permission `json:"permissions,omitempty"`
	}{cluster, namespaced})
	if err != nil {
		return err
	}
	return c.csvObject.Edit(func(object *unstructured.Unstructured) error {
		unstructured.RemoveNestedField(object.Object, "spec", "install", "spec", "permissions")
		for key, value := range fields {
			if err := unstructured.SetNestedField(object.Object, value, "spec", "install", "spec", key); err != nil {
				return err
			}
		}
		return nil
	})
}
