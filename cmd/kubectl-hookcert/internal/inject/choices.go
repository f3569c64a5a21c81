package inject

import (
	"cmp"
	"flag"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/resource"
)

// checkChoices refuses flags that cannot apply, and containers whose settings cannot be seen or cannot work.
func (in *injector) checkChoices(servers []*server) {
	for _, name := range slices.Sorted(maps.Keys(in.Flags)) {
		switch {
		case libraryFlags().Lookup(name) == nil:
			in.failf("--%s is not a flag of hookcert's", name)
		case len(servers) > 1 && slices.Contains([]string{serviceFlag, targetsFlag, extraNamesFlag}, name):
			in.failf("--%s cannot apply to both %s and %s; leave it out, or set its variable in the container that it is for", name, servers[0], servers[1])
		}
	}
	if text, given := in.Flags[bootstrapFlag]; given {
		if on, _ := strconv.ParseBool(text); !on {
			in.failf("--%s=%s would turn off what inject sets up; leave it out", bootstrapFlag, text)
		}
	}
	for _, s := range servers {
		in.checkScripts(s)
		in.checkHidden(s)
		in.checkToken(s)
	}
}

func (in *injector) chosen(name string) bool {
	_, given := in.Flags[name]
	return given
}

// settingInScript matches a flag, or an assignment to a variable, among the words of a shell command.
var settingInScript = regexp.MustCompile(`\s["']?--?([\w-]+)|\b(WEBHOOK_\w+)=`)

// checkScripts refuses settings in a shell command, which inject can neither read nor edit.
func (in *injector) checkScripts(s *server) {
	var variables []string
	flags := libraryFlags()
	flags.VisitAll(func(f *flag.Flag) { variables = append(variables, envflag.Variable(f.Name)) })
	for _, arg := range commandLine(s.config.Container) {
		for _, match := range settingInScript.FindAllStringSubmatch(arg, -1) {
			if flags.Lookup(match[1]) != nil || certDirFlag.MatchString(match[1]) || slices.Contains(variables, match[2]) {
				in.failf("%s has %s inside a shell command, which inject cannot edit; make it an argument of its own, or remove it", s, cmp.Or(match[2], "--"+match[1]))
			}
		}
	}
}

// decisiveFlags are those on which the edits and the RBAC rules depend.
var decisiveFlags = []string{
	bootstrapFlag, sourceFlag, fallbackFlag, serviceFlag, namespaceFlag, secretFlag,
	sourceSecretFlag, issuerFlag, targetsFlag, extraNamesFlag, shutdownDelayFlag,
}

// checkHidden refuses decisive settings whose values are in another object, unless the user overrides them.
func (in *injector) checkHidden(s *server) {
	hidden := map[string]string{}
	for _, from := range s.config.Container.EnvFrom {
		var ref resource.Ref
		switch {
		case from.ConfigMapRef != nil:
			ref = resource.ConfigMaps.Named(s.namespace(), from.ConfigMapRef.Name)
		case from.SecretRef != nil:
			ref = resource.Secrets.Named(s.namespace(), from.SecretRef.Name)
		default:
			continue
		}
		var object struct{ Data, StringData map[string]string }
		in.decode(ref, &object)
		if !in.has(ref) {
			in.notef("%s takes variables from %s, which is not in the input; inject assumes that none of them is hookcert's", s, ref)
		}
		for _, data := range []map[string]string{object.Data, object.StringData} {
			for key, value := range data {
				if value != "" {
					hidden[from.Prefix+key] = ref.String()
				}
			}
		}
	}
	for _, name := range decisiveFlags {
		from := hidden[envflag.Variable(name)]
		switch {
		case slices.Contains(s.config.Hidden, name) && !in.chosen(name):
			from = "another object"
		case from == "" || s.config.Given[name] != "" || in.Flags[name] != "":
			continue
		}
		in.failf("%s gets %s from %s, where inject cannot follow or edit it; put the value into the container's env, or pass --%s to override it", s, envflag.Label(name), from, name)
	}
}

var serviceAccounts = resource.Type{Kind: "ServiceAccount"}

// checkToken refuses a pod that cannot call the API server. Mounting a token is for the pod's owner to decide.
func (in *injector) checkToken(s *server) {
	setIn, automount := s.workload.Ref, s.pod.AutomountServiceAccountToken
	if automount == nil {
		var account corev1.ServiceAccount
		setIn = serviceAccounts.Named(s.namespace(), s.workload.ServiceAccount())
		in.decode(setIn, &account)
		automount = account.AutomountServiceAccountToken
	}
	mountsToken := slices.ContainsFunc(s.config.Container.VolumeMounts, func(m corev1.VolumeMount) bool {
		return path.Clean(m.MountPath) == "/var/run/secrets/kubernetes.io/serviceaccount"
	})
	if automount != nil && !*automount && !mountsToken {
		in.failf("%s has automountServiceAccountToken: false, but hookcert calls the API server; set it to true in the pods of %s", setIn, s.workload.Ref)
	}
}
