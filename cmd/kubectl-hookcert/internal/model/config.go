package model

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/webhookserver"
)

// Config is a container's settings for hookcert. In a cluster the pod describes them. In manifests
// they are read from its arguments and variables, which cannot show what the operator sets in its code.
type Config struct {
	Container *corev1.Container
	// Options have the pod's namespace if they name none.
	webhookserver.Options
	// Given holds the text of each flag that is set, as an argument or as a variable.
	Given map[string]string
	// Hidden are the flags whose values come from another object.
	Hidden []string
	// Err is about the values that do not parse.
	Err error
	// FoundMount says that the source "auto" serves a mounted pair.
	FoundMount bool
	// CertMount is where the container mounts a Secret as its serving certificate, if it does.
	CertMount *corev1.VolumeMount
}

// NewFlags returns the library's flags, bound to options. They ignore the plugin's own environment.
func NewFlags(options *webhookserver.Options) *flag.FlagSet {
	flags := flag.NewFlagSet("hookcert", flag.ContinueOnError)
	options.BindFlags(flags)
	*options = webhookserver.Options{}
	return flags
}

// DescribedConfig returns the configuration that a running container has described.
func DescribedConfig(container *corev1.Container, pod *status.PodInfo) *Config {
	c := &Config{Container: container, FoundMount: pod.MountDetected}
	c.ShutdownDelay = &pod.ShutdownDelay
	c.Certs = bootstrap.Options{
		Enabled: true, Source: pod.Source, Fallback: pod.Fallback, Namespace: pod.Namespace, Service: pod.Service,
		Secret: pod.Secret, SourceSecret: pod.SourceSecret, Targets: pod.Targets, ExtraNames: pod.Hosts[min(1, len(pod.Hosts)):],
	}
	if len(pod.Targets) == 0 {
		c.Certs.Targets = []string{"none"}
	}
	if pod.Source == bootstrap.SourceSelfSigned || pod.Source == bootstrap.SourceFiles {
		c.Certs.SourceSecret = "" // The source "auto" has passed it over.
	}
	if pod.Source == bootstrap.SourceCertManager {
		c.Certs.Issuer = "Issuer/any" // No check depends on it.
	}
	return c
}

// ReadConfig returns the configuration in the manifest of one of pod's containers, for a pod in namespace.
func ReadConfig(pod *corev1.PodTemplateSpec, container *corev1.Container, namespace string) *Config {
	c := &Config{Container: container, Given: map[string]string{}}
	env, hidden := environment(c.Container, namespace, pod.Annotations)
	flags := NewFlags(&c.Options)
	flags.VisitAll(func(f *flag.Flag) {
		text, given := Argument(c.Container, f)
		text, known := expand(text, env)
		if !given {
			variable := envflag.Variable(f.Name)
			text, known = env[variable], !slices.Contains(hidden, variable)
		}
		switch {
		case !known:
			c.Hidden = append(c.Hidden, f.Name)
		case given || strings.TrimSpace(text) != "":
			c.Given[f.Name] = text
			if err := flags.Set(f.Name, text); err != nil {
				c.Err = errors.Join(c.Err, fmt.Errorf("%s: invalid value %q: %w", envflag.Label(f.Name), text, err))
			}
		}
	})
	c.Certs.Namespace = cmp.Or(c.Certs.Namespace, env["POD_NAMESPACE"], namespace)
	c.CertMount = certMount(&pod.Spec, c.Container, c.Certs.Secret)
	c.FoundMount = c.CertMount != nil && cmp.Or(c.Certs.Source, bootstrap.SourceAuto) == bootstrap.SourceAuto
	return c
}

// IsBoolFlag reports whether a flag takes no value from the argument after it.
func IsBoolFlag(value flag.Value) bool {
	boolean, ok := value.(interface{ IsBoolFlag() bool })
	return ok && boolean.IsBoolFlag()
}

// Argument returns the last value that container's command line gives f.
func Argument(container *corev1.Container, f *flag.Flag) (value string, given bool) {
	args := slices.Concat(container.Command, container.Args)
	for i, arg := range args {
		name, text, hasText := strings.Cut(arg, "=")
		switch {
		case name != "-"+f.Name && name != "--"+f.Name:
		case hasText:
			value, given = text, true
		case IsBoolFlag(f.Value):
			value, given = "true", true
		case i+1 < len(args):
			value, given = args[i+1], true
		}
	}
	return value, given
}

// environment returns container's variables, and the names of those whose values are not in the pod's spec.
func environment(container *corev1.Container, namespace string, annotations map[string]string) (env map[string]string, hidden []string) {
	fields := map[string]string{"metadata.namespace": namespace}
	for key, value := range annotations {
		fields["metadata.annotations['"+key+"']"] = value
	}
	env = map[string]string{}
	for _, v := range container.Env {
		value, known := expand(v.Value, env)
		if from := v.ValueFrom; from != nil {
			value, known = fields[cmp.Or(from.FieldRef, &corev1.ObjectFieldSelector{}).FieldPath]
		}
		hidden = slices.DeleteFunc(hidden, func(name string) bool { return name == v.Name })
		if known {
			env[v.Name] = value
		} else {
			delete(env, v.Name)
			hidden = append(hidden, v.Name)
		}
	}
	return env, hidden
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

// expand replaces each $(NAME) and each $$, as the kubelet does. It reports whether env defines every name.
func expand(text string, env map[string]string) (expanded string, known bool) {
	known = true
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		value, defined := env[match[2:len(match)-1]]
		known = known && defined
		return value
	})
	return expanded, known
}

// certMount returns container's mount of a Secret at a directory where "auto" looks by default, or that kubebuilder's flag names.
// A mount of hookcert's own Secret does not count.
func certMount(pod *corev1.PodSpec, container *corev1.Container, ownSecret string) *corev1.VolumeMount {
	dirs := []string{"/tmp/k8s-webhook-server/serving-certs", "/apiserver.local.config/certificates"}
	if dir, given := Argument(container, &flag.Flag{Name: "webhook-cert-path"}); given {
		dirs = append(dirs, path.Clean(dir))
	}
	for i, mount := range container.VolumeMounts {
		filled := func(v corev1.Volume) bool {
			return v.Name == mount.Name && v.EmptyDir == nil && (v.Secret == nil || v.Secret.SecretName != ownSecret)
		}
		if slices.Contains(dirs, path.Clean(mount.MountPath)) && slices.ContainsFunc(pod.Volumes, filled) {
			return &container.VolumeMounts[i]
		}
	}
	return nil
}

func mentionsHookcert(container corev1.Container) bool {
	return len(ReadConfig(&corev1.PodTemplateSpec{}, &container, "").Given) > 0
}

// Enabled reports whether c, which may be nil, turns hookcert on.
func (c *Config) Enabled() bool { return c != nil && c.Certs.Enabled }

// Source is the source that the container will use. It is never "auto".
func (c *Config) Source() string {
	switch {
	case c.Certs.Source != "" && c.Certs.Source != bootstrap.SourceAuto:
		return c.Certs.Source
	case c.CertMount != nil:
		return bootstrap.SourceFiles
	}
	return bootstrap.SourceSelfSigned
}

// Signs reports whether hookcert signs the certificate itself, and does not get it from another issuer.
func (c *Config) Signs() bool {
	return c.Source() == bootstrap.SourceSelfSigned || c.Source() == bootstrap.SourceCA
}

// Hosts returns the names in a certificate that hookcert makes with these options.
func Hosts(options bootstrap.Options) []string {
	hosts := []string{target.ServiceHost(options.Namespace, options.Service)}
	for _, name := range options.ExtraNames {
		hosts = append(hosts, target.NormalizeHost(name))
	}
	if u, err := url.Parse(options.URL); err == nil && u.Host != "" {
		hosts = append(hosts, target.NormalizeHost(u.Hostname()))
	}
	return hosts
}

// WithoutRegistration returns options less those that are valid only beside objects that the operator's code registers.
func WithoutRegistration(options bootstrap.Options) bootstrap.Options {
	options.Owner, options.RegisterManifest = "", ""
	if options.RegisterPolicy == bootstrap.RegisterEnforce {
		options.RegisterPolicy = ""
	}
	return options
}

// Drain is how long the server goes on serving after it is told to stop.
func (c *Config) Drain() time.Duration {
	if c.ShutdownDelay != nil {
		return *c.ShutdownDelay
	}
	return config.DefaultShutdownDelay
}

// shutdownMargin is the time that a server needs after its drain, for the requests in flight.
const shutdownMargin = 5 * time.Second

// NeededGracePeriod is the least terminationGracePeriodSeconds that lets the server drain.
func (c *Config) NeededGracePeriod() int64 {
	needed := c.Drain() + shutdownMargin
	if hooks := c.Container.Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep != nil {
		needed += time.Duration(hooks.PreStop.Sleep.Seconds) * time.Second
	}
	return int64((needed + time.Second - 1) / time.Second)
}
