package inject

import (
	"flag"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// metricsCertFlag matches the flags by which operators are told of their metrics server's files, such as kubebuilder's --metrics-cert-path.
var metricsCertFlag = regexp.MustCompile(`(?i)^metrics?[-_.].*(cert|key|tls)`)

// metricsMounts returns the mounts of a certificate that another program issues, and that are named for metrics.
func (in *injector) metricsMounts(s *server) []corev1.VolumeMount {
	return slices.DeleteFunc(slices.Clone(s.config.Container.VolumeMounts), func(mount corev1.VolumeMount) bool {
		secrets := s.secretsOf(mount)
		return len(secrets) != 1 || in.suppliers.of(secrets[0]) == "" || !strings.Contains(strings.ToLower(mount.MountPath+secrets[0].Name), "metric")
	})
}

// replaceMetricsCertificate moves the metrics server, and the monitors that verify it, to the webhook server's certificate.
func (in *injector) replaceMetricsCertificate(s *server) {
	mounts := in.metricsMounts(s)
	if len(mounts) > 0 && !in.Metrics {
		in.notef("%s keeps its metrics certificate in %s; if its image gives Server.ConfigureTLS to the metrics server, pass --metrics", s, s.secretsOf(mounts[0])[0])
	}
	if len(mounts) == 0 || !in.Metrics {
		return
	}
	if s.hasNoTargets() {
		in.failf("%s has --%s=none, so it cannot publish its CA for Prometheus; leave --metrics out", s, targetsFlag)
		return
	}
	s.metricsSecrets = s.secretsOf(mounts...)
	for _, mount := range mounts {
		for _, arg := range commandLine(s.config.Container) {
			f := &flag.Flag{Name: flagName(arg)}
			if value, _ := model.Argument(s.config.Container, f); metricsCertFlag.MatchString(f.Name) && strings.HasPrefix(value+"/", strings.TrimSuffix(mount.MountPath, "/")+"/") {
				in.removeArgument(s, f)
			}
		}
		in.unmount(s, mount)
	}
	roots := resource.ConfigMaps.Named(s.namespace(), s.config.Certs.Service+"-roots")
	in.set(s, targetsFlag, strings.Join(slices.Sorted(slices.Values(appendNew(model.TargetItems(s.config.Certs), target.Name(roots)))), ","))
	for _, o := range in.file.Objects() {
		if ref := o.Ref(in.Namespace); ref.Group == "monitoring.coreos.com" && ref.Namespace == s.namespace() {
			in.pointMonitorAt(ref, roots, s)
		}
	}
}

// pointMonitorAt has the endpoints of a ServiceMonitor or PodMonitor that used one of s's metrics Secrets verify with roots.
func (in *injector) pointMonitorAt(monitor, roots resource.Ref, s *server) {
	in.edit(monitor, func(object *unstructured.Unstructured) error {
		spec, _ := object.Object["spec"].(map[string]any)
		services, _ := spec["endpoints"].([]any)
		pods, _ := spec["podMetricsEndpoints"].([]any)
		for _, endpoint := range slices.Concat(services, pods) {
			fields, _ := endpoint.(map[string]any)
			config, _ := fields["tlsConfig"].(map[string]any)
			isOld := func(path ...string) bool {
				name, _, _ := unstructured.NestedString(config, path...)
				return slices.Contains(s.metricsSecrets, resource.Secrets.Named(s.namespace(), name))
			}
			if isOld("keySecret", "name") {
				delete(config, "cert")
				delete(config, "keySecret")
			}
			if isOld("ca", "secret", "name") {
				config["ca"], config["serverName"] = map[string]any{"configMap": map[string]any{"name": roots.Name, "key": "ca.crt"}}, s.hosts()[0]
				in.changef("%s: now verifies with %s", monitor, roots)
			}
		}
		return nil
	})
}
