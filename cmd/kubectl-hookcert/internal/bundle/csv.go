package bundle

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hookcert/hookcert/internal/envflag"
)

// csv is as much of a ClusterServiceVersion as is read. Edits are made on its unstructured form, which keeps every other field.
type csv struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		Install struct {
			Spec struct {
				Deployments []struct {
					Name string
					Spec struct{ Template corev1.PodTemplateSpec }
				}
				Permissions, ClusterPermissions []permission
			}
		}
		InstallModes []struct {
			Type      string
			Supported bool
		}
		WebhookDefinitions []definition
	}
}

type permission struct {
	ServiceAccountName string              `json:"serviceAccountName"`
	Rules              []rbacv1.PolicyRule `json:"rules"`
}

// definition has a webhook's own fields under their own names, but for its name and its clientConfig.
type definition struct {
	admissionv1.MutatingWebhook
	Type, GenerateName, DeploymentName string
	WebhookPath                        *string
	ContainerPort                      int32
	TargetPort                         intstr.IntOrString
}

// otherInstallModes returns the supported modes besides AllNamespaces.
func (c *csv) otherInstallModes() (modes []string) {
	for _, mode := range c.Spec.InstallModes {
		if mode.Supported && mode.Type != "AllNamespaces" {
			modes = append(modes, mode.Type)
		}
	}
	return modes
}

// findItem returns the item with that name in the list at path, so that it can be changed in place.
func findItem(parent map[string]any, name string, path ...string) (map[string]any, error) {
	value, _, _ := unstructured.NestedFieldNoCopy(parent, path...)
	list, _ := value.([]any)
	for _, item := range list {
		if fields, _ := item.(map[string]any); fields["name"] == name {
			return fields, nil
		}
	}
	return nil, fmt.Errorf("it has no %q in %s; check the spelling of its keys", name, strings.Join(path, "."))
}

// setVariable gives one of the library's flags a value by its variable, which a Subscription can override.
func setVariable(container map[string]any, flag, value string) {
	variable := envflag.EnvVar(flag, value)
	if args, ok := container["args"].([]any); ok {
		var kept []any
		for i := 0; i < len(args); i++ {
			text, _ := args[i].(string)
			if text = strings.TrimLeft(text, "-"); text == flag {
				i++ // The value is the next argument.
			} else if !strings.HasPrefix(text, flag+"=") {
				kept = append(kept, args[i])
			}
		}
		if container["args"] = kept; kept == nil {
			delete(container, "args")
		}
	}
	env, _ := container["env"].([]any)
	env = slices.DeleteFunc(env, func(item any) bool {
		fields, _ := item.(map[string]any)
		return fields["name"] == variable.Name
	})
	container["env"] = append(env, map[string]any{"name": variable.Name, "value": variable.Value})
}
