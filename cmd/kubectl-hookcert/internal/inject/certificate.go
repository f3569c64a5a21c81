package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/resource"
)

// replaceCertificate moves the server from the certificate that it has in the input to that of its source.
func (in *injector) replaceCertificate(s *server, servers []*server) {
	issued := in.suppliers.issuedFor(s)
	mounts := in.certificateMounts(s, issued)
	mounted := s.secretsOf(mounts...)
	s.oldSecrets = appendNew(slices.Clone(mounted), slices.Concat(issued, in.injectedSecrets(s))...)

	source := s.config.Certs.Source
	auto := source == "" || source == bootstrap.SourceAuto
	mountsOwn := slices.Contains(mounted, s.ownSecret()) && !in.isSupplied(s.ownSecret())
	if auto && s.wasEnabled && len(mounts) > 0 && !mountsOwn {
		source = bootstrap.SourceFiles
		in.notef("%s already uses hookcert, which serves the pair that is mounted at %s; to replace that pair, pass --%s=%s", s, mounts[0].MountPath, sourceFlag, bootstrap.SourceSelfSigned)
	}
	if s.mayWriteOwnSecret() {
		in.chooseOwnSecret(s, mounted, servers)
	}
	switch source {
	case bootstrap.SourceFiles:
		if len(mounts) == 0 && s.config.CertMount == nil {
			in.notef("%s has the source %s, but inject sees no certificate mounted at %s; it will not be ready without one", s, bootstrap.SourceFiles, defaultCertDir)
		}
		s.keepsBundles = !slices.ContainsFunc(mounted, in.hasRoot)
	case bootstrap.SourceSecret:
		// What fills the bundles now is right only for the Secret that the server already uses.
		sameSecret := slices.Contains(s.oldSecrets, s.sourceSecret()) || !in.chosen(sourceSecretFlag) || (s.wasEnabled && len(s.oldSecrets) == 0)
		s.keepsBundles = sameSecret && !in.hasRoot(s.sourceSecret())
	case bootstrap.SourceCertManager:
		for _, c := range in.suppliers.certificates {
			if c.secret == s.sourceSecret() && c.ref.Name != c.secret.Name {
				in.notef("%s fills %s, for which the source %s orders a Certificate of its own; to follow the one that is there, pass --%s=%s", c.ref, c.secret, source, sourceFlag, bootstrap.SourceSecret)
			}
		}
	}
	s.keepsBundles = s.keepsBundles || s.hasNoTargets()
	if source == bootstrap.SourceFiles {
		return
	}

	for _, mount := range mounts {
		in.unmount(s, mount)
	}
	if !auto || s.wasEnabled || in.chosen(sourceFlag) {
		return
	}
	possible := s.possibleCertificateMounts()
	for _, mount := range possible {
		in.notef("%s mounts %s at %s; if that is only the old webhook certificate, remove the volume", s, s.secretsOf(mount)[0], mount.MountPath)
	}
	// The source "auto" would go on serving a pair that is still mounted.
	if len(possible) > 0 || len(in.certificateMounts(s, issued)) > 0 || s.config.CertMount != nil {
		in.set(s, sourceFlag, bootstrap.SourceSelfSigned)
	}
}

// chooseOwnSecret names the Secret that hookcert writes, if the default will not do.
func (in *injector) chooseOwnSecret(s *server, mounted []resource.Ref, servers []*server) {
	if s.config.Certs.Secret != "" {
		if supplier := in.suppliers.of(s.ownSecret()); supplier != "" {
			in.failf("%s would write %s, which %s fills; give %s another name", s, s.ownSecret(), supplier, envflag.Label(secretFlag))
		}
		return
	}
	// An empty Secret is shipped for cert-controller to fill. hookcert reads the same layout,
	// so it takes over the CA of a running installation, and old and new pods agree.
	if len(mounted) == 1 && !s.wasEnabled && in.isEmptySecret(mounted[0]) && !in.isSupplied(mounted[0]) {
		shared := slices.ContainsFunc(servers, func(other *server) bool {
			// The pod as it was given still has the mounts that an earlier step has removed.
			given := &server{workload: other.workload, pod: &other.workload.Pod.Spec}
			return other != s && slices.Contains(given.secretsOf(model.Container(given.pod, other.container).VolumeMounts...), mounted[0])
		})
		if !shared && mounted[0] != s.sourceSecret() {
			if mounted[0] != s.ownSecret() {
				in.set(s, secretFlag, mounted[0].Name)
			}
			return
		}
	}
	// A Secret outlives the Certificate that filled it, and hookcert would serve its pair until that expires.
	if taken := s.ownSecret(); in.isSupplied(taken) || taken == s.sourceSecret() {
		in.set(s, secretFlag, s.config.Certs.Service+"-hookcert")
		in.notef("%s keeps its certificate in %s, because the default, %s, has another owner", s, s.ownSecret(), taken.Name)
	}
}

// isSupplied reports whether the input has a Secret filled, or ships it in a form that hookcert cannot fill.
func (in *injector) isSupplied(secret resource.Ref) bool {
	return in.suppliers.of(secret) != "" || (in.has(secret) && !in.isEmptySecret(secret))
}

// isEmptySecret reports whether the input ships a Secret for a program to fill.
func (in *injector) isEmptySecret(ref resource.Ref) bool {
	var secret corev1.Secret
	in.decode(ref, &secret)
	opaque := secret.Type == "" || secret.Type == corev1.SecretTypeOpaque
	mutable := secret.Immutable == nil || !*secret.Immutable
	return in.has(ref) && len(secret.Data)+len(secret.StringData) == 0 && opaque && mutable
}

// hasRoot reports whether the input shows that a Secret has a ca.crt.
func (in *injector) hasRoot(ref resource.Ref) bool {
	var secret corev1.Secret
	in.decode(ref, &secret)
	if len(secret.Data["ca.crt"])+len(secret.StringData["ca.crt"]) > 0 {
		return true
	}
	// An issuer may give no ca.crt, but cainjector would then have had none to inject.
	return slices.ContainsFunc(in.suppliers.certificates, func(c certificate) bool {
		return c.secret == ref && slices.ContainsFunc(in.input.Targets, c.isInjectedInto)
	})
}
