package config

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// NamespacedRules returns the RBAC rules that c requires in the Service's namespace.
func (c *Config) NamespacedRules() []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	if c.Source == SourceAuto || c.Source == SourceSelfSigned || c.Fallback {
		rules = append(rules, c.Secret.Rule("create", "get", "list", "patch", "watch"))
	}
	if c.SourceSecret.Name != "" {
		rules = append(rules, c.SourceSecret.Rule("list", "watch"))
	}
	switch c.Source {
	case SourceCertManager:
		rules = append(
			rules, resource.Certificates.Named("", c.SourceSecret.Name).Rule("create", "list", "patch", "watch"),
		)
	case SourceServiceCA:
		rules = append(rules,
			c.Service.Rule("list", "patch", "watch"),
			resource.ConfigMaps.Named("", ServiceCAConfigMap).Rule("list", "watch"))
	}
	for _, ref := range c.Targets {
		if ref.Type == resource.ConfigMaps {
			rules = append(rules, ref.Rule("create", "list", "patch", "watch"))
		}
	}
	return append(rules, resource.Ref{Type: resource.Events}.Rule("create"))
}

// ClusterRules returns the cluster-scoped RBAC rules that c requires.
func (c *Config) ClusterRules() []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	addRule := func(ref resource.Ref, verbs ...string) {
		i := slices.IndexFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return rule.Resources[0] == ref.Plural && slices.Equal(rule.Verbs, verbs) && len(rule.ResourceNames) > 0
		})
		if i >= 0 {
			rules[i].ResourceNames = append(rules[i].ResourceNames, ref.Name)
			return
		}
		rules = append(rules, ref.Rule(verbs...))
	}
	for _, ref := range c.AllTargets() {
		if ref.Type != resource.ConfigMaps {
			addRule(ref, "list", "patch", "watch")
		}
	}
	owner := c.Registration.Owner
	for _, ref := range c.Registration.Objects {
		switch {
		case ref.Type == target.CRD:
		case owner != nil:
			// Nothing is deleted, but the admission plugin OwnerReferencesPermissionEnforcement
			// requires the verb delete to set ownerReferences.
			addRule(ref, "create", "delete")
		default:
			addRule(ref, "create")
		}
	}
	if owner != nil {
		addRule(owner.Ref, "list")
	}
	return rules
}
