// Package config holds what the library and the plugin must agree on: the validated settings
// of a controller, their defaults, the timings that derive from them, and the RBAC rules that they require.
package config

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// The values of --webhook-cert-source.
const (
	SourceAuto        = "auto"
	SourceSelfSigned  = "self-signed"
	SourceCA          = "ca"
	SourceFiles       = "files"
	SourceSecret      = "secret"
	SourceCertManager = "cert-manager"
	SourceServiceCA   = "service-ca"
)

// The defaults of the options, other than those in [Timing] and [DefaultMount].
const (
	DefaultLifetime   = 90 * 24 * time.Hour
	DefaultCALifetime = 730 * 24 * time.Hour
	// DefaultShutdownDelay applies only if bootstrap is on.
	DefaultShutdownDelay = 3 * time.Second
)

// ServiceCAConfigMap is the ConfigMap with Service CA's roots that OpenShift creates in every namespace.
const ServiceCAConfigMap = "openshift-service-ca.crt"

// Config is bootstrap.Options after validation and defaulting.
type Config struct {
	// Source is one of the constants such as SourceAuto.
	Source   string
	Fallback bool

	Service resource.Ref
	// Secret is the managed Secret, for a self-signed CA.
	Secret         resource.Ref
	SecretMetadata resource.Metadata
	// SourceSecret is the Secret that is only read. Its name may be empty.
	SourceSecret resource.Ref
	Mount        Mount

	Issuer Issuer
	// IssuerChoosesAlgorithm omits the key algorithm from a cert-manager Certificate.
	IssuerChoosesAlgorithm bool

	Profile   pki.Profile
	Timing    Timing
	ExportDir string
	// URL is empty, or has no trailing slash.
	URL string
	// Targets may omit the registered objects. One without a name stands for all of its kind that reference this
	// server.
	Targets      []resource.Ref
	Registration Registration
}

// Registration describes the objects that the operator registers itself.
type Registration struct {
	Objects []resource.Ref
	// Ports are those of the URLs in the objects' clientConfigs.
	Ports []string
	// Owner is nil if the objects get no ownerReferences.
	Owner *Owner
	// Enforce reverts edits of the objects.
	Enforce bool
}

// Mount is the location of a key pair on disk. Its roots are in ca.crt in the same directory.
type Mount struct {
	Dir      string
	CertName string
	KeyName  string
}

// DefaultMount returns where controller-runtime's webhook server reads its key pair by default.
func DefaultMount() Mount {
	return Mount{
		Dir:      filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs"),
		CertName: "tls.crt",
		KeyName:  "tls.key",
	}
}

// OLMMount is the second location at which OLM mounts its key pair. Unlike the first, it
// depends neither on the server's options nor on TMPDIR.
var OLMMount = Mount{Dir: "/apiserver.local.config/certificates", CertName: "apiserver.crt", KeyName: "apiserver.key"}

// Server returns the addresses by which a target can reference this server. listenPort is 0 if it is unknown.
func (c *Config) Server(listenPort int) target.Server {
	server := target.Server{
		Hosts:     c.Profile.LeafSpec.Names,
		Namespace: c.Service.Namespace,
		Declared:  c.Registration.Objects,
	}
	if listenPort > 0 {
		server.Ports = append(server.Ports, strconv.Itoa(listenPort))
	}
	if c.URL != "" {
		server.Ports = append(server.Ports, target.Port(c.URL))
	}
	server.Ports = append(server.Ports, c.Registration.Ports...)
	return server
}

// AllTargets returns Targets and the registered objects, without duplicates.
func (c *Config) AllTargets() []resource.Ref {
	all := slices.Clone(c.Targets)
	for _, ref := range c.Registration.Objects {
		if !slices.Contains(all, ref) {
			all = append(all, ref)
		}
	}
	return all
}
