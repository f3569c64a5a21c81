package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const (
	suggestedNamespace = "operatorframework.io/suggested-namespace"
	// The library replaces this Service with its own.
	placeholderNamespace, placeholderService = "system", "webhook-service"
	// maxVariable is Linux's limit for one variable, less room for its name.
	maxVariable = 127 << 10
)

// declaration is an object for the operator to register.
type declaration struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Webhooks []admissionv1.MutatingWebhook `json:"webhooks,omitempty"`
	Spec     struct {
		Conversion *target.Conversion `json:"conversion,omitempty"`
	} `json:"spec,omitzero"`
}

// settleWebhooks gives the webhooks to the operator, or leaves them wholly to OLM.
func (c *converter) settleWebhooks() error {
	if c.KeepDefinitions {
		// OLM makes a Service of its own, and keeps the bundles.
		c.variables["webhook-cert-targets"] = "none"
		for _, o := range c.ofKind("Service") {
			if o.Name == c.service.Ref.Name {
				c.remove(o)
			}
		}
		return nil
	}
	if modes := c.csv.otherInstallModes(); len(modes) > 0 {
		return fmt.Errorf("%s supports the install mode %s, but webhooks that the operator registers cover every namespace; "+
			"support only AllNamespaces, or pass --keep-webhook-definitions", c.csvObject.Position, modes[0])
	}
	configurations, err := c.configurations()
	if err != nil {
		return err
	}
	conversions, err := c.conversions()
	if err != nil {
		return err
	}
	var documents []string
	for _, d := range slices.Concat(configurations, conversions) {
		text, err := yaml.Marshal(d)
		if err != nil {
			return err
		}
		documents = append(documents, string(text))
	}
	register := strings.Join(documents, "---\n")
	if len(register) > maxVariable {
		return fmt.Errorf("the webhooks take %d KiB, and a variable holds %d; embed them in the operator, for Options.Register", len(register)>>10, maxVariable>>10)
	}
	c.variables["webhook-cert-register"], c.variables["webhook-cert-owner"] = register, "olm"
	if c.OLM == "v1" {
		c.variables["webhook-cert-owner"] = "clusterrole/" + c.ownerRole()
	}
	// An admin can add no permission to a bundle, and under v1 no variable, so the bundle names the Secret.
	if certs := c.config.Certs; certs.SourceSecret == "" && cmp.Or(certs.Source, bootstrap.SourceAuto) == bootstrap.SourceAuto {
		c.variables["webhook-cert-source-secret"] = c.service.Ref.Name + "-ca"
	}
	return c.csvObject.Edit(func(object *unstructured.Unstructured) error {
		unstructured.RemoveNestedField(object.Object, "spec", "webhookdefinitions")
		if c.Namespace == "" {
			return nil
		}
		return unstructured.SetNestedField(object.Object, c.Namespace, "metadata", "annotations", suggestedNamespace)
	})
}

// configurations returns the admission webhooks of the CSV, in one configuration of each kind.
func (c *converter) configurations() (all []declaration, err error) {
	for kind, definitionType := range map[resource.Type]string{target.Mutating: "MutatingAdmissionWebhook", target.Validating: "ValidatingAdmissionWebhook"} {
		d := declaration{APIVersion: kind.APIVersion(), Kind: kind.Kind}
		for _, def := range c.csv.Spec.WebhookDefinitions {
			if def.Type != definitionType {
				continue
			}
			hook := def.MutatingWebhook
			hook.Name = def.GenerateName
			hook.ClientConfig.Service = &admissionv1.ServiceReference{Namespace: placeholderNamespace, Name: placeholderService, Path: def.WebhookPath}
			if def.ContainerPort != 0 {
				hook.ClientConfig.Service.Port = &def.ContainerPort
			}
			if err := c.restoreSelectors(kind, &hook); err != nil {
				return nil, err
			}
			d.Webhooks = append(d.Webhooks, hook)
		}
		if d.Metadata.Name, err = c.configurationName(kind); err != nil {
			return nil, err
		}
		if len(d.Webhooks) > 0 {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, func(a, b declaration) int { return cmp.Compare(a.Kind, b.Kind) })
	return all, nil
}

// configurationName returns the name that the operator's targets give its configuration of a kind, or else the Deployment's.
func (c *converter) configurationName(kind resource.Type) (name string, err error) {
	for _, item := range c.config.Certs.Targets {
		if ref, _ := target.ParseName(item); ref.Type == kind && ref.Name != "" {
			if name != "" {
				return "", fmt.Errorf("the Deployment %s has two targets of the kind %s, and the CSV does not say which webhook is in which; merge them", c.workload.Ref.Name, kind.Kind)
			}
			name = ref.Name
		}
	}
	return cmp.Or(name, c.workload.Ref.Name), nil
}

// restoreSelectors gives hook the two fields that operator-sdk has dropped, if the user has passed the manifests.
func (c *converter) restoreSelectors(kind resource.Type, hook *admissionv1.MutatingWebhook) error {
	if c.Rendered == nil {
		return nil
	}
	for _, o := range c.Rendered.Objects() {
		var rendered declaration
		if o.Kind != kind.Kind {
			continue
		}
		if err := o.Decode(&rendered); err != nil {
			return err
		}
		if i := slices.IndexFunc(rendered.Webhooks, func(w admissionv1.MutatingWebhook) bool { return w.Name == hook.Name }); i >= 0 {
			hook.NamespaceSelector, hook.MatchConditions = rendered.Webhooks[i].NamespaceSelector, rendered.Webhooks[i].MatchConditions
			return nil
		}
	}
	return fmt.Errorf("%s has no webhook %s in a %s; pass the manifests that the bundle was generated from", c.Rendered.Name, hook.Name, kind.Kind)
}

// conversions returns the conversion webhooks, and settles which Service the shipped CRDs call. They keep the
// strategy Webhook: with None, the API server would store and serve objects unconverted until the operator starts.
func (c *converter) conversions() (all []declaration, err error) {
	for _, o := range c.ofKind(target.CRD.Kind) {
		var d declaration
		if err := o.Decode(&d); err != nil {
			return nil, err
		}
		if d.Spec.Conversion == nil || d.Spec.Conversion.Webhook.ClientConfig.Service == nil || d.Spec.Conversion.Webhook.ClientConfig.Service.Name != c.service.Ref.Name {
			continue
		}
		config := &d.Spec.Conversion.Webhook.ClientConfig
		config.CABundle, config.Service.Namespace, config.Service.Name = nil, placeholderNamespace, placeholderService
		if err := c.shipCRD(o); err != nil {
			return nil, err
		}
		all = append(all, d)
	}
	return all, nil
}

func (c *converter) shipCRD(o *manifest.Object) error {
	// OLM v0 writes a CRD only at an install or an upgrade, so the operator can replace a placeholder.
	namespace, name := placeholderNamespace, placeholderService
	if c.OLM == "v1" {
		// OLM v1 restores every field that the bundle sets, so the bundle must have the real Service.
		namespace, name = cmp.Or(c.Namespace, c.csv.Metadata.Annotations[suggestedNamespace]), c.service.Ref.Name
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("the CRD %s has a conversion webhook, so a bundle for OLM v1 works in one namespace only; name a valid one with -n", o.Name)
		}
	}
	return o.Edit(func(object *unstructured.Unstructured) error {
		at := func(fields ...string) []string {
			return append([]string{"spec", "conversion", "webhook", "clientConfig"}, fields...)
		}
		unstructured.RemoveNestedField(object.Object, at("caBundle")...)
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "cert-manager.io/inject-ca-from")
		return cmp.Or(unstructured.SetNestedField(object.Object, namespace, at("service", "namespace")...), unstructured.SetNestedField(object.Object, name, at("service", "name")...))
	})
}
