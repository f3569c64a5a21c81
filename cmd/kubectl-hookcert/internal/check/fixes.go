package check

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// This file builds the commands that fix findings. Each goes through text.Command.

func (c *checker) command(namespace string, words ...string) string {
	if namespace != "" {
		words = append([]string{"--namespace=" + namespace}, words...)
	}
	return text.Command(slices.Concat(c.Kubectl, words)...)
}

// kubectl returns the command verb on ref. verb may be several words.
func (c *checker) kubectl(ref resource.Ref, verb string, args ...string) string {
	return c.command(ref.Namespace, slices.Concat(strings.Fields(verb), []string{strings.ToLower(ref.Kind) + "/" + ref.Name}, args)...)
}

func (c *checker) edit(ref resource.Ref) string { return c.kubectl(ref, "edit") }

func (c *checker) logs(pod string) string {
	return c.kubectl(model.Pods.Named(c.in.Ref.Namespace, pod), "logs", "--all-containers", "--tail=50")
}

func (c *checker) events() string {
	return c.command(c.in.Ref.Namespace, "get", "events", "--field-selector=source="+resource.FieldManager)
}

func (c *checker) inject() string {
	return text.Command(slices.Concat(c.Kubectl[:1], []string{"hookcert", "inject"}, c.Kubectl[1:], []string{"--filename=" + c.File})...)
}

func (c *checker) patch(ref resource.Ref, kind string, patch any) string {
	body, _ := json.Marshal(patch) // plain data always encodes
	return c.kubectl(ref, "patch", "--type="+kind, "--patch="+string(body))
}

// jsonPatch writes as hookcert, because Flux drops the fields that kubectl has set.
func (c *checker) jsonPatch(ref resource.Ref, ops ...target.Op) string {
	return c.patch(ref, "json", ops) + " --field-manager=" + resource.FieldManager
}

// patchPod returns the command that merges the set fields of spec into w's pods.
func (c *checker) patchPod(w *model.Workload, spec corev1.PodSpec) string {
	if w.Ref.Type == model.Pods {
		return c.kubectl(w.Ref, "describe") // which names the workload to change
	}
	// The Go types write these fields even if they are not set, and a null would delete all containers.
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	return c.patch(w.Ref, "strategic", map[string]any{"spec": map[string]any{"template": map[string]any{"spec": fields}}})
}

// setFlag returns the command that gives one of hookcert's flags a value.
func (c *checker) setFlag(w *model.Workload, config *model.Config, name, value string) string {
	container := corev1.Container{Name: config.Container.Name}
	if _, given := model.Argument(config.Container, &flag.Flag{Name: name}); given {
		// An argument beats a variable, and the last argument beats the others.
		earlier := func(arg string) bool { return strings.HasPrefix(strings.TrimLeft(arg, "-"), name+"=") }
		container.Args = append(slices.DeleteFunc(slices.Clone(config.Container.Args), earlier), "--"+name+"="+value)
	} else if w.Ref.Type != model.Pods {
		return c.kubectl(w.Ref, "set env", "--containers="+container.Name, envflag.Variable(name)+"="+value)
	}
	return c.patchContainer(w, container)
}

// patchContainer returns the command that merges the set fields of container into w's container or sidecar of that name.
func (c *checker) patchContainer(w *model.Workload, container corev1.Container) string {
	if slices.ContainsFunc(w.Pod.Spec.InitContainers, func(other corev1.Container) bool { return other.Name == container.Name }) {
		return c.patchPod(w, corev1.PodSpec{InitContainers: []corev1.Container{container}})
	}
	return c.patchPod(w, corev1.PodSpec{Containers: []corev1.Container{container}})
}

// addReadinessProbe uses controller-runtime's /readyz if the container has that, and otherwise the webhook's port. That is not enough for hookcert.
func (c *checker) addReadinessProbe(w *model.Workload, config *model.Config) string {
	listener, _ := c.in.Listener(c.in.Ports()[0], &w.Pod.Spec)
	handler := corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(listener.Port)}}
	address, _ := model.Argument(config.Container, &flag.Flag{Name: "health-probe-bind-address"})
	if _, port, err := net.SplitHostPort(address); err == nil {
		handler = corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.Parse(port)}}
	} else if live := config.Container.LivenessProbe; config.Enabled() && live != nil && live.HTTPGet != nil {
		handler = corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: live.HTTPGet.Port, Scheme: live.HTTPGet.Scheme}}
	} else if config.Enabled() {
		return c.edit(w.Ref)
	}
	return c.patchContainer(w, corev1.Container{Name: config.Container.Name, ReadinessProbe: &corev1.Probe{ProbeHandler: handler}})
}

// withCaution returns command, and records the caution that a finding prints before that command.
// Each command that deletes or hides an object needs one.
func (c *checker) withCaution(command, format string, args ...any) string {
	c.cautions[command] = fmt.Sprintf(format, args...)
	return command
}

// serveOnlyStorageVersion returns the command after which a CRD serves the one version that needs no conversion.
// It never unserves that version: the garbage collector would take the 404 for a deleted owner, and the namespace
// controller would skip the objects. The strategy None would serve and store the objects unconverted.
func (c *checker) serveOnlyStorageVersion(t *model.Target) string {
	var ops []target.Op
	for i, version := range t.Object.Versions {
		if version.Served != version.Storage {
			// The test operations fail the patch if the versions have changed since the check.
			path := fmt.Sprintf("/spec/versions/%d/", i)
			ops = append(ops, target.NewTestOp(path+"name", version.Name), target.NewTestOp(path+"storage", version.Storage), target.NewAddOp(path+"served", version.Storage))
		}
	}
	command := c.jsonPatch(t.Ref, ops...)
	unserved := strings.Join(t.OtherServedVersions(), " or ")
	if unserved == "" {
		return command
	}
	caution := fmt.Sprintf("the fix hides the objects from clients of %[1]s, and the garbage collector can then delete an object whose ownerReferences "+
		"name this kind in %[1]s; change such references to %[2]s first", unserved, t.StorageVersion().Name)
	if stored := t.OtherStoredVersions(); len(stored) > 0 {
		caution += "; an object that is stored in " + strings.Join(stored, " or ") + " is then unreadable in every version until the operator runs"
	}
	return c.withCaution(command, "%s", caution)
}

// removeCalls returns the command that stops t, which is no CRD, from calling the Service. It never deletes another Service's webhook.
func (c *checker) removeCalls(t *model.Target) string {
	if t.Ref.Type == target.APIService {
		return c.withCaution(c.kubectl(t.Ref, "delete"), "the fix deletes the APIService, which hides every object of that API version; "+
			"the garbage collector can then delete their dependents")
	}
	const effect = "the API server then admits requests without validation or mutation by this operator"
	if len(t.Calls) == len(t.Object.ClientConfigs) {
		return c.withCaution(c.kubectl(t.Ref, "delete"), "the fix deletes the %s; %s", t.Ref.Kind, effect)
	}
	var webhooks []map[string]string
	for _, call := range t.Calls {
		webhooks = append(webhooks, map[string]string{"name": call.Webhook.Name, "$patch": "delete"})
	}
	return c.withCaution(c.patch(t.Ref, "strategic", map[string]any{"webhooks": webhooks}), "the fix deletes the webhooks that call %s; %s", c.in.Ref, effect)
}

// removeInjectorAnnotations returns the command that removes whatever makes t another manager's.
func (c *checker) removeInjectorAnnotations(t *model.Target) string {
	var removals []string
	for _, key := range slices.Sorted(maps.Keys(t.Object.Meta.Annotations)) {
		if target.ExternalInjector(&metav1.ObjectMeta{Annotations: map[string]string{key: t.Object.Meta.Annotations[key]}}) != "" {
			removals = append(removals, key+"-")
		}
	}
	if len(removals) == 0 {
		return c.edit(t.Ref)
	}
	return c.kubectl(t.Ref, "annotate", removals...)
}

// grant returns the commands that create and bind a role for each missing rule.
func (c *checker) grant(w *model.Workload, namespace string, missing bootstrap.Rules) string {
	var commands []string
	create := func(kind, namespace string, rules []rbacv1.PolicyRule) {
		for _, rule := range byResource(rules) {
			account := w.Ref.Namespace + ":" + w.ServiceAccount()
			name := fmt.Sprintf("%s-hookcert-%.4x", w.Ref.Name, sha256.Sum256([]byte(account+rule.String())))
			words := []string{"create", kind, name, "--verb=" + strings.Join(rule.Verbs, ","), "--resource=" + strings.TrimSuffix(rule.Resources[0]+"."+rule.APIGroups[0], ".")}
			for _, object := range rule.ResourceNames {
				words = append(words, "--resource-name="+object)
			}
			commands = append(commands, c.command(namespace, words...), c.command(namespace, "create", kind+"binding", name, "--"+kind+"="+name, "--serviceaccount="+account))
		}
	}
	create("clusterrole", "", missing.Cluster)
	create("role", namespace, missing.Namespaced)
	return strings.Join(commands, " && ")
}

// issuerFix returns the command that shows why whoever keeps the certificate has not fixed it.
func (c *checker) issuerFix() string {
	namespace := c.in.Ref.Namespace
	switch {
	case c.setupFix != "":
		return c.setupFix
	case c.hookcert != nil:
		return c.events()
	case c.result.Source == bootstrap.SourceCertManager:
		return c.command(namespace, "describe", "certificates.cert-manager.io")
	case c.hasWorkload() && len(c.in.Workloads) == 1:
		return c.kubectl(c.in.Workloads[0].Ref, "rollout restart")
	}
	return c.kubectl(c.in.Ref, "describe")
}
