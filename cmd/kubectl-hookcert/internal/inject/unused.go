package inject

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// removeSuppliers removes the objects and annotations that served only the old certificates.
func (in *injector) removeSuppliers(servers []*server) {
	oldIssuers := map[resource.Ref]bool{}
	for _, s := range servers {
		for _, secret := range slices.Concat(s.oldSecrets, s.metricsSecrets) {
			in.removeSecret(secret, s, servers)
		}
		for _, c := range in.suppliers.certificates {
			if slices.Contains(s.oldSecrets, c.secret) {
				oldIssuers[c.issuer] = true
			}
		}
	}
	for _, c := range in.suppliers.certificates {
		if oldIssuers[c.issuer] && len(c.dnsNames) > 0 && !slices.ContainsFunc(c.dnsNames, func(name string) bool { return !isPlaceholder(name) }) {
			in.removeSecret(c.secret, servers[0], servers)
		}
	}
	in.removeNamed()
	for _, c := range in.suppliers.certificates {
		// Any other Issuer stands for a CA, which may serve what is not in the input.
		var issuer struct {
			Spec struct{ SelfSigned *struct{} }
		}
		if in.decode(c.issuer, &issuer); !in.has(c.ref) && issuer.Spec.SelfSigned != nil && !in.isInUse(c.issuer) {
			in.remove(c.issuer)
		}
	}
	for _, s := range servers {
		for _, service := range in.suppliers.services {
			asked := s.config.Source() == bootstrap.SourceServiceCA && service.ref.Namespace == s.namespace() && service.ref.Name == s.config.Certs.Service
			if asked && service.secret != s.sourceSecret() && in.isInUse(service.secret, service.ref) {
				in.failf("%s already has Service CA fill %s, which is still in use, and it fills one Secret for a Service; pass --%s=%s", service.ref, service.secret, sourceSecretFlag, service.secret.Name)
			}
		}
	}
	in.noteLeftovers(servers)
}

// removeNamed removes the objects that the user has named.
func (in *injector) removeNamed() {
	for _, name := range in.Remove {
		i := slices.IndexFunc(in.file.Objects(), func(o *manifest.Object) bool { return strings.EqualFold(name, o.Kind+"/"+o.Name) })
		if i < 0 { // The same flags must work on the output.
			in.notef("--remove=%s names nothing that is left in the input; the form is Kind/name", name)
			continue
		}
		if ref := in.file.Objects()[i].Ref(in.Namespace); ref.Type == resource.Secrets {
			in.failf("--remove=%s: inject removes no Secret that may hold the only copy of a key; take it out of its manifest", name)
		} else {
			in.remove(ref)
		}
	}
}

// holdsOnlyCertificateOf reports whether the Secret in the input is empty, or holds nothing but a pair for s that is no CA.
func (in *injector) holdsOnlyCertificateOf(ref resource.Ref, s *server) bool {
	var secret corev1.Secret
	in.decode(ref, &secret)
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	for key, value := range secret.StringData {
		data[key] = []byte(value)
	}
	maps.DeleteFunc(data, func(_ string, value []byte) bool { return len(value) == 0 })
	if len(data) == 0 {
		return true
	}
	chain, _ := pki.ParseCertificates(data[corev1.TLSCertKey])
	maps.DeleteFunc(data, func(key string, _ []byte) bool {
		return slices.Contains([]string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, "ca.crt"}, key)
	})
	return len(data) == 0 && len(chain) > 0 && !chain[0].IsCA && chain[0].VerifyHostname(s.hosts()[0]) == nil && otherName(chain[0].DNSNames, s) == ""
}

// removeSecret removes a Secret that held only s's certificate and that nothing uses, and what fills it.
func (in *injector) removeSecret(secret resource.Ref, s *server, servers []*server) {
	suppliers := []resource.Ref{secret}
	certificates := slices.DeleteFunc(slices.Clone(in.suppliers.certificates), func(c certificate) bool { return c.secret != secret || !in.has(c.ref) })
	services := slices.DeleteFunc(slices.Clone(in.suppliers.services), func(s annotatedService) bool { return s.secret != secret })
	for _, c := range certificates {
		suppliers = append(suppliers, c.ref)
	}
	for _, service := range services {
		suppliers = append(suppliers, service.ref)
	}
	if len(suppliers) == 1 && !in.has(secret) {
		return
	}
	if slices.ContainsFunc(servers, func(s *server) bool { return s.namespace() == secret.Namespace && s.reads(secret) }) {
		return
	}
	if !in.holdsOnlyCertificateOf(secret, s) || slices.ContainsFunc(certificates, func(c certificate) bool { return c.isCA || len(c.dnsNames) == 0 }) {
		in.notef("%s stays, with what fills it, because it may hold a CA's key or another server's", secret)
		return
	}
	if user, found := in.findUser(secret, suppliers...); found {
		in.notef("%s stays, with what fills it, because %s still refers to it", secret, user)
		return
	}
	for _, c := range certificates {
		if user, found := in.findUser(c.ref); found {
			in.notef("%s stays, because %s still refers to it", c.ref, user)
			return
		}
		if name := otherName(c.dnsNames, s); name != "" && !slices.Contains(s.metricsSecrets, secret) {
			in.notef("%s stays, because it is also for %s", c.ref, name)
			return
		}
	}
	in.remove(secret)
	for _, service := range services {
		in.removeAnnotations(service.ref, servingCertAnnotations...)
	}
	for _, c := range certificates {
		in.remove(c.ref)
	}
}

// reads reports whether hookcert gets the server's certificate from secret.
func (s *server) reads(secret resource.Ref) bool {
	isOwn := s.mayWriteOwnSecret() && secret == s.ownSecret()
	isMounted := s.config.Source() == bootstrap.SourceFiles && slices.Contains(s.secretsOf(s.config.Container.VolumeMounts...), secret)
	return secret == s.sourceSecret() || isOwn || isMounted
}

// isPlaceholder reports whether name is still as kubebuilder wrote it. The scaffold ships such a
// Certificate for a metrics server that it does not set up, and that alone would need cert-manager.
func isPlaceholder(name string) bool {
	return strings.HasPrefix(name, "SERVICE_NAME.SERVICE_NAMESPACE.svc")
}

// otherName returns one of dnsNames that is not a form of the server's names, or "".
func otherName(dnsNames []string, s *server) string {
	for _, name := range dnsNames {
		isServed := slices.ContainsFunc(s.hosts(), func(host string) bool {
			return strings.HasPrefix(host+".", name+".") || strings.Contains("."+name+".", "."+host+".")
		})
		if !isServed && name != "localhost" && !isPlaceholder(name) {
			return name
		}
	}
	return ""
}

// noteLeftovers tells of the objects that still need cert-manager, or that would overwrite the bundles.
func (in *injector) noteLeftovers(servers []*server) {
	var needs []string
	for _, o := range in.file.Objects() {
		ref := o.Ref(in.Namespace)
		if ref.Group == resource.Certificates.Group {
			needs = append(needs, ref.Kind+" "+ref.Name)
		}
		if ref.Group == "batch" && ref.Kind == "Job" {
			in.checkCertgen(o, servers)
		}
	}
	wanted := slices.ContainsFunc(servers, func(s *server) bool { return s.config.Source() != bootstrap.SourceSelfSigned })
	if len(needs) > 0 && !wanted {
		in.notef("the output still needs cert-manager, for %s; --remove=Kind/name takes one of those out", strings.Join(withoutRepeats(needs), ", "))
	}
}

func (in *injector) checkCertgen(o *manifest.Object, servers []*server) {
	ref := o.Ref(in.Namespace)
	var job struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Image string } }
			}
		}
	}
	in.decode(ref, &job)
	// In an umbrella chart the Job may be another operator's.
	patchesOurs := slices.ContainsFunc(servers, func(s *server) bool {
		return slices.ContainsFunc(s.targets, func(t *target.Target) bool { return slices.Contains(slices.Collect(o.Words()), t.Ref.Name) })
	})
	for _, c := range job.Spec.Template.Spec.Containers {
		if strings.Contains(c.Image, "kube-webhook-certgen") && patchesOurs {
			in.failf("%s runs kube-webhook-certgen, which would overwrite the bundles; see docs/porting.md, and pass --remove=Job/%s", ref, ref.Name)
		}
	}
}
