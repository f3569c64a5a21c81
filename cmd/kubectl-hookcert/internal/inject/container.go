package inject

import (
	"flag"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/webhookserver"
)

// The library's flags that inject sets or depends on.
const (
	bootstrapFlag     = "webhook-cert-bootstrap"
	sourceFlag        = "webhook-cert-source"
	fallbackFlag      = "webhook-cert-fallback"
	serviceFlag       = "webhook-cert-service"
	namespaceFlag     = "webhook-cert-namespace"
	secretFlag        = "webhook-cert-secret"
	sourceSecretFlag  = "webhook-cert-source-secret"
	issuerFlag        = "webhook-cert-issuer"
	targetsFlag       = "webhook-cert-targets"
	extraNamesFlag    = "webhook-cert-extra-names"
	urlFlag           = "webhook-cert-url"
	ownerFlag         = "webhook-cert-owner"
	policyFlag        = "webhook-cert-register-policy"
	shutdownDelayFlag = "webhook-shutdown-delay"
)

func libraryFlags() *flag.FlagSet { return model.NewFlags(&webhookserver.Options{}) }

// editPod changes the spec of s's pods, and reads the result into s.
func (in *injector) editPod(s *server, change func(pod, container map[string]any)) {
	in.edit(s.workload.Ref, func(workload *unstructured.Unstructured) error {
		pod, err := mapAt(workload.Object, "spec", "template", "spec")
		if err != nil {
			return err
		}
		named := func(c corev1.Container) bool { return c.Name == s.container }
		key, i := "containers", slices.IndexFunc(s.pod.Containers, named)
		if i < 0 {
			key, i = "initContainers", slices.IndexFunc(s.pod.InitContainers, named)
		}
		container, err := itemAt(pod, key, i)
		if err != nil {
			return err
		}
		change(pod, container)
		return nil
	})
	var workload struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	if err := in.objects[s.workload.Ref][0].Decode(&workload); err != nil {
		in.fail(err)
		return
	}
	s.pod = &workload.Spec.Template.Spec
	s.config = model.ReadConfig(&workload.Spec.Template, model.Container(s.pod, s.container), s.namespace())
}

// set gives one of the library's flags a value, or none if value is empty. It uses the
// variable, which an admin can override, and removes any argument, which would beat the variable.
func (in *injector) set(s *server, name, value string) {
	if s.config.Given[name] == value && !slices.Contains(s.config.Hidden, name) {
		return
	}
	in.removeArgument(s, libraryFlags().Lookup(name))
	variable := envflag.Variable(name)
	isVariable := hasField("name", variable)
	in.editPod(s, func(_, container map[string]any) {
		env, _ := container["env"].([]any)
		found := slices.ContainsFunc(env, isVariable)
		if value == "" {
			if found {
				removeItems(container, "env", isVariable)
				in.changef("%s: removed %s", s, variable)
			}
			return
		}
		entry := map[string]any{"name": variable, "value": envflag.EnvVar(name, value).Value}
		for i := range env {
			if isVariable(env[i]) {
				env[i] = entry
			}
		}
		if !found {
			container["env"] = append(env, entry)
		}
		in.changef("%s: set %s=%s", s, variable, value)
	})
}

// removeArgument takes each use of f, with its value, off the container's command line.
func (in *injector) removeArgument(s *server, f *flag.Flag) {
	hadArgs := len(s.config.Container.Args) > 0
	in.editPod(s, func(_, container map[string]any) {
		// The value of a flag at the end of command is the first of args.
		valueFollows := false
		for _, key := range []string{"command", "args"} {
			list, _ := container[key].([]any)
			var kept []any
			for _, arg := range list {
				text, _ := arg.(string)
				switch {
				case valueFollows:
					valueFollows = false
				case flagName(text) == f.Name:
					valueFollows = !model.IsBoolFlag(f.Value) && !strings.Contains(text, "=")
					in.changef("%s: removed the argument %s", s, text)
				default:
					kept = append(kept, arg)
				}
			}
			if len(kept) > 0 {
				container[key] = kept
			} else if len(list) > 0 {
				delete(container, key)
			}
		}
	})
	if hadArgs && len(commandLine(s.config.Container)) == 0 {
		in.notef("%s has no arguments left, so it gets the image's default ones, if there are any", s)
	}
}

// flagName returns the name of the flag that arg gives, or "".
func flagName(arg string) string {
	name, _, _ := strings.Cut(arg, "=")
	name, isFlag := strings.CutPrefix(name, "-")
	if !isFlag {
		return ""
	}
	return strings.TrimPrefix(name, "-")
}

func commandLine(c *corev1.Container) []string { return slices.Concat(c.Command, c.Args) }

// raiseGracePeriod gives the server the time to drain.
func (in *injector) raiseGracePeriod(s *server) {
	period := int64(corev1.DefaultTerminationGracePeriodSeconds)
	if given := s.pod.TerminationGracePeriodSeconds; given != nil {
		period = *given
	}
	if needed := s.config.NeededGracePeriod(); period < needed {
		in.editPod(s, func(pod, _ map[string]any) { pod["terminationGracePeriodSeconds"] = needed })
		in.changef("%s: raised terminationGracePeriodSeconds from %d to %d, so that the server can drain", s.workload.Ref, period, needed)
	}
}
