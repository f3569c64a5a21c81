package kubebuilder

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

var (
	webhookMarker = regexp.MustCompile(`(?m)^\s*// ?\+kubebuilder:webhook:.*\bmutating=(true|false)`)
	setsWebhook   = regexp.MustCompile(`(?m)^[^#\n]*\b(strategy|value)"?: *"?Webhook\b`)
)

// findTargets finds the webhook configurations, and the CRDs that have a conversion webhook.
func (p *project) findTargets() {
	p.addGeneratedConfigurations()
	for _, name := range p.deployed.files {
		for _, o := range p.objectsIn(name) {
			if p.callsService(o) || hasConversionWebhook(o) {
				p.addTarget(o.Ref(""))
			}
		}
	}
	for _, item := range p.deployed.patches {
		// With a target, kustomize ignores the name in the patch, and a JSON patch has none.
		if item.Target.Kind == target.CRD.Kind && item.Target.Name != "" && setsWebhook.MatchString(item.Patch) {
			p.addTarget(target.CRD.Named("", item.Target.Name))
		} else if setsWebhook.MatchString(item.Patch) {
			for _, o := range p.parse(item.Path, item.Patch) {
				if hasConversionWebhook(o) {
					p.addTarget(o.Ref(""))
				}
			}
		}
	}
	if len(p.targets) == 0 {
		p.tree.Failf("the project has no webhook marker, webhook configuration or conversion patch; run kubebuilder create webhook first")
	}
	slices.SortFunc(p.targets, func(a, b resource.Ref) int { return cmp.Compare(target.Name(a), target.Name(b)) })
}

func (p *project) addTarget(ref resource.Ref) {
	if p.checkNames(ref.Name); !slices.Contains(p.targets, ref) {
		p.targets = append(p.targets, ref)
	}
}

// addGeneratedConfigurations adds those that controller-gen has written, or will write when it next runs.
func (p *project) addGeneratedConfigurations() {
	for _, o := range p.objectsIn("config/webhook/manifests.yaml") {
		if ref := o.Ref(""); target.IsConfiguration(ref.Type) {
			p.addTarget(ref)
		}
	}
	for _, name := range p.tree.List(".", ".go") {
		for _, marker := range webhookMarker.FindAllStringSubmatch(p.tree.Read(name), -1) {
			ref := target.Validating.Named("", "validating-webhook-configuration")
			if marker[1] == "true" {
				ref = target.Mutating.Named("", "mutating-webhook-configuration")
			}
			if !slices.ContainsFunc(p.targets, func(found resource.Ref) bool { return found.Type == ref.Type }) {
				p.addTarget(ref)
			}
		}
	}
}

// callsService reports whether o is a webhook configuration that calls the project's Service, with or without namePrefix.
func (p *project) callsService(o *manifest.Object) bool {
	var configuration admissionv1.MutatingWebhookConfiguration
	return target.IsConfiguration(o.Ref("").Type) && o.Decode(&configuration) == nil &&
		slices.ContainsFunc(configuration.Webhooks, func(w admissionv1.MutatingWebhook) bool {
			return w.ClientConfig.Service != nil && strings.HasSuffix(w.ClientConfig.Service.Name, p.service)
		})
}

func hasConversionWebhook(o *manifest.Object) bool {
	var crd struct {
		Spec struct{ Conversion struct{ Strategy string } }
	}
	return o.Kind == target.CRD.Kind && o.Decode(&crd) == nil && crd.Spec.Conversion.Strategy == "Webhook"
}
