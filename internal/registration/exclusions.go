package registration

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/target"
)

// aksKeys are the label keys with which AKS excludes its own namespaces from webhooks. AKS adds such a
// requirement to each namespaceSelector, and adds it again whenever it is removed, so it is not drift.
var aksKeys = []string{"control-plane", "kubernetes.azure.com/managedby"}

// exclusion is a requirement in a webhook's namespaceSelector that excludes the namespaces with a label.
type exclusion struct {
	webhook     string
	requirement metav1.LabelSelectorRequirement
}

// listAKSExclusions returns the AKS exclusions that the webhooks of live have and d does not declare.
func (d Declaration) listAKSExclusions(live *target.Target) (added []exclusion) {
	for _, hook := range live.Content.Webhooks {
		declared := findWebhook(d.body.Webhooks, hook.Name)
		if declared == nil || hook.NamespaceSelector == nil {
			continue
		}
		for _, r := range hook.NamespaceSelector.MatchExpressions {
			excludes := r.Operator == metav1.LabelSelectorOpNotIn || r.Operator == metav1.LabelSelectorOpDoesNotExist
			isEqual := func(other metav1.LabelSelectorRequirement) bool { return equality.Semantic.DeepEqual(r, other) }
			isDeclared := declared.NamespaceSelector != nil &&
				slices.ContainsFunc(declared.NamespaceSelector.MatchExpressions, isEqual)
			if excludes && !isDeclared && slices.Contains(aksKeys, r.Key) {
				added = append(added, exclusion{hook.Name, r})
			}
		}
	}
	return added
}
