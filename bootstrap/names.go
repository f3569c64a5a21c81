package bootstrap

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// readPodNamespace returns the namespace that the process runs in, if it is in a pod.
func readPodNamespace() string {
	if namespace := os.Getenv("POD_NAMESPACE"); namespace != "" {
		return namespace
	}
	namespace, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	return strings.TrimSpace(string(namespace))
}

func validateName(flag, value, description string, validate func(string) []string) error {
	if value == "" {
		return newOptionError(flag, "required: must be %s", description)
	}
	if len(validate(value)) > 0 {
		return newOptionError(flag, "invalid value %q: must be %s, in lower-case letters, digits and '-'",
			value, description)
	}
	return nil
}

func (s *settings) setNames(o Options) error {
	namespace := o.Namespace
	s.Service = resource.Services.Named(namespace, o.Service)
	s.Secret = resource.Secrets.Named(namespace, cmp.Or(o.Secret, o.Service+"-cert"))
	s.SourceSecret = resource.Secrets.Named(namespace, o.SourceSecret)
	errs := []error{
		validateName("service",
			o.Service, "the name of the Service that routes to the server", validation.IsDNS1123Label),
		validateName("namespace",
			namespace, "the Service's namespace, which outside a pod has no default", validation.IsDNS1123Label),
	}
	if o.Secret != "" {
		errs = append(errs, validateName("secret", o.Secret, "a Secret's name", validation.IsDNS1123Subdomain))
	}
	names := []string{target.ServiceHost(namespace, o.Service)}
	for _, extraName := range o.ExtraNames {
		name := target.NormalizeHost(extraName)
		if !isValidHost(name) {
			errs = append(errs, newOptionError("extra-names",
				"invalid value %q: must be a DNS name or an IP address, with no scheme, port or wildcard", extraName))
		} else if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	s.Profile.Owner = namespace + "/" + s.Secret.Name
	s.Profile.LeafSpec = pki.LeafSpec{Names: names, ClientAuth: o.ClientAuth}
	return errors.Join(errs...)
}

func isValidHost(name string) bool {
	return net.ParseIP(name) != nil || len(validation.IsDNS1123Subdomain(name)) == 0
}

// setURL accepts the URLs that are valid in a clientConfig, and adds the host to the certificate's names.
func (s *settings) setURL(o Options) error {
	if o.URL == "" {
		return nil
	}
	// The value is omitted from the error, because it may contain a password.
	u, err := url.Parse(o.URL)
	if err != nil || u.Scheme != "https" || u.User != nil || strings.ContainsAny(o.URL, "?#") ||
		!isValidHost(target.NormalizeHost(u.Hostname())) {
		return newOptionError("url",
			"invalid value: must be https://host[:port][/path], with no user, query or fragment")
	}
	host := target.NormalizeHost(u.Hostname())
	if ip := net.ParseIP(host); ip != nil && ip.IsUnspecified() {
		return newOptionError("url",
			"invalid host %q: must be the address that the API server calls, not the one that the server listens on",
			host)
	}
	s.URL = strings.TrimRight(u.String(), "/")
	if !slices.Contains(s.Profile.LeafSpec.Names, host) {
		s.Profile.LeafSpec.Names = append(s.Profile.LeafSpec.Names, host)
	}
	return nil
}
