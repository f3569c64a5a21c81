package target

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// startupWrite is an API write without which the operator cannot start. A fail-closed webhook that
// matches it can prevent its own server from restarting.
type startupWrite struct {
	group, resource, description string
	operations                   []admissionv1.OperationType
	// hasPodLabels is true if the written objects have the pod's labels. Otherwise they have no
	// labels.
	hasPodLabels bool
}

var (
	createOnly     = []admissionv1.OperationType{admissionv1.Create}
	createOrUpdate = []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
)

var startupWrites = []startupWrite{
	{"", "pods", "Pods", createOnly, true},
	{"", "pods/binding", "Pods' scheduling", createOnly, false},
	{"", "secrets", "Secret", createOrUpdate, false},
	{"coordination.k8s.io", "leases", "Leases", createOrUpdate, false},
}

// checkScope returns a warning for each rule of webhook that is too broad.
func (s Server) checkScope(webhook admissionv1.ValidatingWebhook, mutating bool) []string {
	var warnings []string
	for i, rule := range webhook.Rules {
		addWarning := func(format string, args ...any) {
			prefix := fmt.Sprintf("webhook %q, rules[%d]: ", webhook.Name, i)
			warnings = append(warnings, prefix+fmt.Sprintf(format, args...))
		}
		hasWildcard := slices.ContainsFunc(rule.Resources, func(r string) bool { return strings.HasPrefix(r, "*") })
		if mutating && hasWildcard {
			addWarning("mutates wildcard resources; list the resources that it changes")
		}
		if mutating && slices.Contains(rule.Operations, admissionv1.OperationAll) {
			addWarning("mutates on every operation; list the operations that it needs, usually CREATE and UPDATE")
		}
		for _, write := range startupWrites {
			if write.matchesRule(rule) && write.isBlockedBy(webhook, s) {
				addWarning("fails closed on the operator's own %s, which it needs in order to start; "+
					"add to its namespaceSelector {key: %s, operator: NotIn, values: [%s]}",
					write.description, corev1.LabelMetadataName, s.Namespace)
			}
		}
	}
	return warnings
}

func (w startupWrite) matchesRule(rule admissionv1.RuleWithOperations) bool {
	resource, subresource, _ := strings.Cut(w.resource, "/")
	patterns := []string{"*/*", w.resource, resource + "/*", strings.TrimSuffix("*/"+subresource, "/")}
	return (rule.Scope == nil || *rule.Scope != admissionv1.ClusterScope) &&
		containsAny(rule.APIGroups, "*", w.group) &&
		containsAny(rule.Resources, patterns...) &&
		(slices.Contains(rule.Operations, admissionv1.OperationAll) || containsAny(rule.Operations, w.operations...))
}

// isBlockedBy reports whether webhook fails closed and its selectors match w. It returns false if
// the result depends on unknown data: a CEL match condition, or labels that have not been read.
func (w startupWrite) isBlockedBy(webhook admissionv1.ValidatingWebhook, s Server) bool {
	if failsOpen(webhook) || len(webhook.MatchConditions) > 0 {
		return false
	}
	namespaceSelector := parseSelector(webhook.NamespaceSelector)
	objectSelector := parseSelector(webhook.ObjectSelector)
	requirements, _ := namespaceSelector.Requirements()
	selectsByNameOnly := !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() != corev1.LabelMetadataName
	})
	namespaceLabels := labels.Merge(s.NamespaceLabels, labels.Set{corev1.LabelMetadataName: s.Namespace})
	if s.NamespaceLabels == nil && !selectsByNameOnly || !namespaceSelector.Matches(namespaceLabels) {
		return false
	}
	if w.hasPodLabels {
		return objectSelector.Empty() || s.PodLabels != nil && objectSelector.Matches(s.PodLabels)
	}
	return objectSelector.Matches(labels.Set{})
}

func failsOpen(webhook admissionv1.ValidatingWebhook) bool {
	return webhook.FailurePolicy != nil && *webhook.FailurePolicy == admissionv1.Ignore
}

func parseSelector(s *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if s == nil || err != nil {
		return labels.Everything()
	}
	return parsed
}

func containsAny[T comparable](list []T, values ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(values, item) })
}
