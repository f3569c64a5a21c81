package inject

import (
	"flag"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
)

// certDirFlag matches the flags by which operators are told their webhook certificate's
// directory, such as kubebuilder's --webhook-cert-path.
var certDirFlag = regexp.MustCompile(`(?i)^(webhooks?[-_.]?)?(server[-_.]?)?(tls[-_.]?)?certs?[-_.]?(dir|path)$`)

// defaultCertDir is where controller-runtime's server looks.
const defaultCertDir = "/tmp/k8s-webhook-server/serving-certs"

// certDirArguments returns the directory that each of the container's flags for one names.
func certDirArguments(c *corev1.Container) map[string]string {
	dirs := map[string]string{}
	for _, arg := range commandLine(c) {
		if name := flagName(arg); certDirFlag.MatchString(name) {
			if dir, _ := model.Argument(c, &flag.Flag{Name: name}); dir != "" {
				dirs[name] = path.Clean(dir)
			}
		}
	}
	return dirs
}

// volume returns the volume behind mount, or an empty one.
func (s *server) volume(mount corev1.VolumeMount) corev1.Volume {
	if i := slices.IndexFunc(s.pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); i >= 0 {
		return s.pod.Volumes[i]
	}
	return corev1.Volume{}
}

// secretsOf returns the Secrets that the mounts hold.
func (s *server) secretsOf(mounts ...corev1.VolumeMount) (secrets []resource.Ref) {
	for _, mount := range mounts {
		volume := s.volume(mount)
		if volume.Secret != nil {
			secrets = appendNew(secrets, resource.Secrets.Named(s.namespace(), volume.Secret.SecretName))
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				secrets = appendNew(secrets, resource.Secrets.Named(s.namespace(), source.Secret.Name))
			}
		}
	}
	return secrets
}

// certificateMounts returns the mounts that are proved to hold the webhook's certificate: those in the
// webhook server's directory, and those of a Secret that is issued for its Service. A flag such as
// --cert-dir may be another server's, so it counts only for a Secret that is shipped empty.
func (in *injector) certificateMounts(s *server, issued []resource.Ref) (mounts []corev1.VolumeMount) {
	dirs := certDirArguments(s.config.Container)
	dirs["webhook server's default"] = defaultCertDir
	for _, mount := range s.config.Container.VolumeMounts {
		volume, secrets := s.volume(mount), s.secretsOf(mount)
		filled := volume.Secret != nil || volume.Projected != nil || volume.CSI != nil
		proved := slices.ContainsFunc(secrets, func(secret resource.Ref) bool { return slices.Contains(issued, secret) })
		for name, dir := range dirs {
			isWebhooks := strings.HasPrefix(strings.ToLower(name), "webhook") || slices.ContainsFunc(secrets, in.isEmptySecret)
			proved = proved || filled && isWebhooks && isMountedIn(mount, dir)
		}
		if proved {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// isMountedIn reports whether mount is the directory dir, or a file in it that is mounted by itself.
func isMountedIn(mount corev1.VolumeMount, dir string) bool {
	at := path.Clean(mount.MountPath)
	return at == dir || (mount.SubPath != "" && path.Dir(at) == dir)
}

// unmount removes a mount, the argument that names its directory and, if no other container
// mounts it, its volume. It removes nothing if the container has another use for the files.
func (in *injector) unmount(s *server, mount corev1.VolumeMount) {
	if use := otherUse(s.config.Container, mount); use != "" {
		in.notef("%s keeps its mount at %s, because %s refers to it; the server must take its certificate from hookcert, not from those files", s, mount.MountPath, use)
		return
	}
	dirs := certDirArguments(s.config.Container)
	for _, arg := range commandLine(s.config.Container) {
		if dir, ok := dirs[flagName(arg)]; ok && isMountedIn(mount, dir) {
			in.removeArgument(s, &flag.Flag{Name: flagName(arg)})
		}
	}
	in.editPod(s, func(_, container map[string]any) {
		removeItems(container, "volumeMounts", hasField("mountPath", mount.MountPath))
	})
	in.changef("%s: removed the mount at %s", s, mount.MountPath)
	for _, c := range slices.Concat(s.pod.InitContainers, s.pod.Containers) {
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == mount.Name }) {
			return
		}
	}
	in.editPod(s, func(pod, _ map[string]any) { removeItems(pod, "volumes", hasField("name", mount.Name)) })
	in.changef("%s: removed the volume %s", s.workload.Ref, mount.Name)
}

// otherUse names an argument, variable or probe that refers to mount's files, other than a flag for the certificate's directory.
func otherUse(c *corev1.Container, mount corev1.VolumeMount) string {
	refers := regexp.MustCompile(`(^|[^\w./-])` + regexp.QuoteMeta(path.Clean(mount.MountPath)) + `($|[^\w.-])`).MatchString
	previous := ""
	for _, arg := range commandLine(c) {
		followsDirFlag := certDirFlag.MatchString(flagName(previous)) && !strings.Contains(previous, "=")
		namesCertDir := certDirFlag.MatchString(flagName(arg)) || followsDirFlag
		previous = arg
		if refers(arg) && !namesCertDir {
			return "the argument " + arg
		}
	}
	for _, v := range c.Env {
		if refers(v.Value) {
			return "the variable " + v.Name
		}
	}
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		if probe != nil && probe.Exec != nil && slices.ContainsFunc(probe.Exec.Command, refers) {
			return "a probe"
		}
	}
	return ""
}

var certificateWord = regexp.MustCompile(`(?i)cert|tls`)

// possibleCertificateMounts returns the mounts of Secrets that the operator's code may take for its certificate's directory.
func (s *server) possibleCertificateMounts() []corev1.VolumeMount {
	return slices.DeleteFunc(slices.Clone(s.config.Container.VolumeMounts), func(mount corev1.VolumeMount) bool {
		return len(s.secretsOf(mount)) == 0 || !certificateWord.MatchString(mount.MountPath) || otherUse(s.config.Container, mount) != ""
	})
}
