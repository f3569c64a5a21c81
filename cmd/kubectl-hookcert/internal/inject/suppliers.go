package inject

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

var issuers = resource.Type{Group: resource.Certificates.Group, Kind: "Issuer"}

// servingCertAnnotations ask Service CA to fill a Secret. The first beats the second.
var servingCertAnnotations = []string{
	"service.beta.openshift.io/serving-cert-secret-name", "service.alpha.openshift.io/serving-cert-secret-name",
}

// suppliers are the objects that have cert-manager or Service CA fill a Secret.
type suppliers struct {
	certificates []certificate
	services     []annotatedService
}

// certificate is as much of cert-manager's Certificate as inject needs.
type certificate struct {
	ref, secret resource.Ref
	// issuer is zero unless the Certificate names an Issuer. A ClusterIssuer may serve what is not in the input.
	issuer   resource.Ref
	dnsNames []string
	isCA     bool
}

// annotatedService is a Service with one of servingCertAnnotations.
type annotatedService struct {
	ref, secret resource.Ref
}

func (in *injector) findSuppliers() (found suppliers) {
	for _, o := range in.file.Objects() {
		ref := o.Ref(in.Namespace)
		if ref.Type != resource.Certificates {
			continue
		}
		var object struct {
			Spec struct {
				SecretName string
				DNSNames   []string
				IsCA       bool
				IssuerRef  struct{ Group, Kind, Name string }
			}
		}
		if err := o.Decode(&object); err != nil {
			in.fail(err)
			continue
		}
		if ref.Namespace == "" {
			in.failf("%s: %s has no namespace; pass -n with the one that it is installed in", o.Position, ref)
		}
		c := certificate{ref: ref, secret: resource.Secrets.Named(ref.Namespace, object.Spec.SecretName), dnsNames: object.Spec.DNSNames, isCA: object.Spec.IsCA}
		if issuer := object.Spec.IssuerRef; cmp.Or(issuer.Group, issuers.Group) == issuers.Group && cmp.Or(issuer.Kind, issuers.Kind) == issuers.Kind {
			c.issuer = issuers.Named(ref.Namespace, issuer.Name)
		}
		found.certificates = append(found.certificates, c)
	}
	for _, service := range in.input.Services {
		if name := cmp.Or(service.Annotations[servingCertAnnotations[0]], service.Annotations[servingCertAnnotations[1]]); name != "" {
			found.services = append(found.services, annotatedService{
				ref: resource.Services.Named(service.Namespace, service.Name), secret: resource.Secrets.Named(service.Namespace, name),
			})
		}
	}
	return found
}

// of names what fills secret, or returns "".
func (all suppliers) of(secret resource.Ref) string {
	for _, c := range all.certificates {
		if c.secret == secret {
			return c.ref.String()
		}
	}
	for _, service := range all.services {
		if service.secret == secret {
			return "Service CA for " + service.ref.String()
		}
	}
	return ""
}

// issuedFor returns the Secrets that get a certificate for one of s's Services.
func (all suppliers) issuedFor(s *server) (secrets []resource.Ref) {
	for _, called := range s.services {
		for _, c := range all.certificates {
			if c.ref.Namespace == s.namespace() && slices.Contains(c.dnsNames, called.Host()) {
				secrets = appendNew(secrets, c.secret)
			}
		}
		for _, service := range all.services {
			if service.ref == called.Ref {
				secrets = appendNew(secrets, service.secret)
			}
		}
	}
	return secrets
}

func (c certificate) isInjectedInto(object *target.Object) bool {
	return object.Meta.Annotations[injectFromCertificate] == c.ref.Namespace+"/"+c.ref.Name
}

// injectedSecrets returns the Secrets from which cainjector takes the bundles of s's targets.
func (in *injector) injectedSecrets(s *server) (secrets []resource.Ref) {
	for _, t := range s.targets {
		object := in.input.Target(t.Ref)
		if namespace, name, ok := strings.Cut(object.Meta.Annotations[injectFromSecret], "/"); ok {
			secrets = appendNew(secrets, resource.Secrets.Named(namespace, name))
		}
		for _, c := range in.suppliers.certificates {
			if c.isInjectedInto(object) {
				secrets = appendNew(secrets, c.secret)
			}
		}
	}
	return secrets
}
