package registration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/internal/target"
)

// computeDrift returns one description for each difference between live and d. It ignores bundles, metadata,
// webhooks that call other servers, and the exclusions that AKS adds.
func (d Declaration) computeDrift(live *target.Target) (diffs []string) {
	addDiff := func(subject string, fields []string) {
		if len(fields) > 0 {
			diffs = append(diffs, fmt.Sprintf("%s differs in %s", subject, strings.Join(fields, ", ")))
		}
	}
	switch d.Ref.Type {
	case target.CRD:
		desired := normalizeConversion(d.body.Spec.Conversion).Webhook
		actual := normalizeConversion(live.Content.Spec.Conversion).Webhook
		addDiff("spec.conversion.webhook", diffFields(desired, actual))
	case target.APIService:
		fields := diffFields(normalizeSpec(d.body.Spec), normalizeSpec(live.Content.Spec))
		if live.SkipVerify {
			fields = append(fields, "insecureSkipTLSVerify")
		}
		addDiff("spec", fields)
	default:
		for _, desired := range d.desiredWebhooks(live) {
			if hook := findWebhook(live.Content.Webhooks, desired.Name); hook != nil {
				fields := diffFields(normalizeWebhook(desired), normalizeWebhook(*hook))
				addDiff(fmt.Sprintf("webhook %q", desired.Name), fields)
			} else {
				diffs = append(diffs, fmt.Sprintf("webhook %q is missing", desired.Name))
			}
		}
		for _, entry := range live.Entries {
			if findWebhook(d.body.Webhooks, entry.Name) == nil {
				diffs = append(diffs, fmt.Sprintf("webhook %q is not declared", entry.Name))
			}
		}
	}
	return diffs
}

// desiredWebhooks returns the declared webhooks, with the exclusions that AKS has added to live.
func (d Declaration) desiredWebhooks(live *target.Target) []admissionv1.MutatingWebhook {
	hooks := slices.Clone(d.body.Webhooks)
	for _, added := range d.listAKSExclusions(live) {
		hook := findWebhook(hooks, added.webhook)
		hook.NamespaceSelector = cmp.Or(hook.NamespaceSelector.DeepCopy(), &metav1.LabelSelector{})
		hook.NamespaceSelector.MatchExpressions = append(hook.NamespaceSelector.MatchExpressions, added.requirement)
	}
	return hooks
}

// buildEnforcePatch returns the JSON patch that reverts the drift. Server-side apply cannot be used, because
// it cannot remove what another field manager has added.
func (d Declaration) buildEnforcePatch(live *target.Target, roots []byte) []target.Op {
	annotate := target.NewAnnotationOp(target.DeclarationAnnotation, d.digest)
	switch d.Ref.Type {
	case target.CRD:
		return d.buildConversionPatch(live, roots)
	case target.APIService:
		return []target.Op{target.NewAddOp("/spec", d.buildApplyConfiguration(live, roots, nil).Spec), annotate}
	}
	hooks := d.desiredWebhooks(live)
	for i := range hooks {
		hooks[i].ClientConfig.CABundle = selectBundle(live, hooks[i].Name, roots)
	}
	for _, hook := range live.Content.Webhooks {
		callsServer := slices.ContainsFunc(live.Entries, func(e target.Entry) bool { return e.Name == hook.Name })
		if !callsServer && findWebhook(hooks, hook.Name) == nil {
			hooks = append(hooks, hook)
		}
	}
	return []target.Op{target.NewAddOp("/webhooks", hooks), annotate}
}

// diffFields returns the JSON names of the fields in which the structs a and b differ.
func diffFields[T any](a, b T) []string {
	if equality.Semantic.DeepEqual(a, b) {
		return nil
	}
	encodeFields := func(value T) (fields map[string]json.RawMessage) {
		raw, _ := json.Marshal(value) // cannot fail: value was decoded from JSON
		_ = json.Unmarshal(raw, &fields)
		return fields
	}
	fieldsA := encodeFields(a)
	fieldsB := encodeFields(b)
	union := maps.Clone(fieldsA)
	maps.Copy(union, fieldsB)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(union)), func(name string) bool {
		return bytes.Equal(fieldsA[name], fieldsB[name])
	})
}

// normalizeWebhook returns a copy of hook with the API server's defaults, and without a caBundle.
func normalizeWebhook(hook admissionv1.MutatingWebhook) admissionv1.MutatingWebhook {
	hook = *hook.DeepCopy()
	hook.ClientConfig = normalizeClientConfig(hook.ClientConfig)
	hook.FailurePolicy = cmp.Or(hook.FailurePolicy, new(admissionv1.Fail))
	hook.MatchPolicy = cmp.Or(hook.MatchPolicy, new(admissionv1.Equivalent))
	hook.ReinvocationPolicy = cmp.Or(hook.ReinvocationPolicy, new(admissionv1.NeverReinvocationPolicy))
	hook.TimeoutSeconds = cmp.Or(hook.TimeoutSeconds, ptr.To[int32](10))
	hook.ObjectSelector = cmp.Or(hook.ObjectSelector, &metav1.LabelSelector{})
	hook.NamespaceSelector = cmp.Or(hook.NamespaceSelector, &metav1.LabelSelector{})
	// A platform may insert its requirements at any index.
	slices.SortFunc(hook.NamespaceSelector.MatchExpressions, func(a, b metav1.LabelSelectorRequirement) int {
		return cmp.Compare(a.String(), b.String())
	})
	for i := range hook.Rules {
		hook.Rules[i].Scope = cmp.Or(hook.Rules[i].Scope, new(admissionv1.AllScopes))
	}
	return hook
}

func normalizeConversion(conversion *target.Conversion) target.Conversion {
	normalized := ptr.Deref(conversion, target.Conversion{})
	normalized.Webhook.ClientConfig = normalizeClientConfig(normalized.Webhook.ClientConfig)
	return normalized
}

func normalizeSpec(spec target.Spec) target.Spec {
	spec.Service = normalizeClientConfig(admissionv1.WebhookClientConfig{Service: spec.Service}).Service
	spec.CABundle = nil
	return spec
}

func normalizeClientConfig(config admissionv1.WebhookClientConfig) admissionv1.WebhookClientConfig {
	config.CABundle = nil
	config.Service = config.Service.DeepCopy()
	if config.Service != nil {
		config.Service.Port = cmp.Or(config.Service.Port, ptr.To[int32](443))
	}
	return config
}
