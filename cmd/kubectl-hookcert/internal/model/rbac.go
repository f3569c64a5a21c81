package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// NeededRules is bootstrap.Permissions for options that may have a whole kind as a target. For such a
// kind it allows a list and a watch, and a patch only of those of callers that are of that kind.
func NeededRules(options bootstrap.Options, callers []resource.Ref) (bootstrap.Rules, error) {
	var named []string
	var wholeKinds []rbacv1.PolicyRule
	for _, item := range TargetItems(options) {
		kind, ok := target.ParseName(item)
		if !ok || strings.Contains(item, "/") || kind.Type == resource.ConfigMaps {
			named = append(named, item)
			continue
		}
		wholeKinds = append(wholeKinds, kind.Rule("list", "watch"))
		for _, ref := range callers {
			if kind.Covers(ref) {
				named = append(named, target.Name(ref))
			}
		}
	}
	if options.Targets = named; len(named) == 0 {
		options.Targets = []string{"none"}
	}
	rules, err := bootstrap.Permissions(options)
	rules.Cluster = append(rules.Cluster, wholeKinds...)
	return rules, err
}

// TargetItems returns the targets in options, or else the library's default.
func TargetItems(options bootstrap.Options) []string {
	if len(options.Targets) == 0 {
		return []string{"validating", "mutating"}
	}
	return options.Targets
}

// MissingRules returns those of needed that no binding grants to w's ServiceAccount,
// one verb and one name to a rule. namespace is where the namespaced rules are needed.
// uncertain is not nil if the missing rules may be granted by a role that is not known.
func (o *Objects) MissingRules(w *Workload, namespace string, needed bootstrap.Rules) (missing bootstrap.Rules, uncertain error) {
	var cluster, namespaced []rbacv1.PolicyRule
	uncertain = o.WhyUnread(namespace, RBACTypes...)
	for _, binding := range o.bindings {
		binds := func(s rbacv1.Subject) bool {
			return isSubject(s, binding.Namespace, w.Ref.Namespace, w.ServiceAccount())
		}
		inOtherNamespace := binding.Namespace != "" && binding.Namespace != namespace
		if inOtherNamespace || !slices.ContainsFunc(binding.Subjects, binds) {
			continue
		}
		ref := resource.ClusterRoles.Named("", binding.RoleRef.Name)
		if binding.RoleRef.Kind == Roles.Kind {
			ref = Roles.Named(binding.Namespace, binding.RoleRef.Name)
		}
		role := o.roles[ref]
		// Manifests may leave a role to the cluster, and an aggregated role gets its rules only there.
		if role == nil || (role.AggregationRule != nil && len(role.Rules) == 0) {
			if !o.Live && !slices.Contains(irrelevantRoles, ref.Name) {
				uncertain = cmp.Or(uncertain, fmt.Errorf("the rules of %s are not known", ref))
			}
			continue
		}
		namespaced = append(namespaced, role.Rules...)
		if binding.Namespace == "" {
			cluster = append(cluster, role.Rules...)
		}
	}
	_, missing.Cluster = validation.Covers(cluster, needed.Cluster)
	_, missing.Namespaced = validation.Covers(namespaced, needed.Namespaced)
	return missing, uncertain
}

// irrelevantRoles are built in, often bound by webhook servers, and grant nothing that hookcert needs.
var irrelevantRoles = []string{"system:auth-delegator", "extension-apiserver-authentication-reader"}

func isSubject(s rbacv1.Subject, bindingNamespace, namespace, account string) bool {
	switch s.Kind {
	case rbacv1.ServiceAccountKind:
		return s.Name == account && cmp.Or(s.Namespace, bindingNamespace) == namespace
	case rbacv1.UserKind:
		return s.Name == "system:serviceaccount:"+namespace+":"+account
	}
	return slices.Contains([]string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace}, s.Name)
}
