package bootstrap

import (
	"flag"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/internal/envflag"
)

// Options configure a [Bootstrapper]. Only Service has no default.
// They can be a named field of a configuration file's type; see [Options.UnmarshalJSON].
type Options struct {
	// Enabled enables certificate management. While it is false, the other
	// options have no effect and the cluster is never contacted.
	Enabled bool `json:"enabled,omitempty"`

	// Source selects the source of the certificate:
	//
	//   - "auto", the default: "files" while a key pair is mounted, as under OLM; else "ca" or
	//     "secret" if SourceSecret exists, depending on its content; and otherwise "self-signed"
	//   - "self-signed": a CA that hookcert generates and stores in Secret
	//   - "ca": leaf certificates issued by the external CA in SourceSecret
	//   - "files": the key pair in CertDir
	//   - "secret": the key pair in SourceSecret
	//   - "cert-manager": a key pair that Issuer issues into SourceSecret
	//   - "service-ca": a key pair that OpenShift's Service CA issues into SourceSecret
	Source string `json:"source,omitempty"`
	// Fallback serves a self-signed certificate while Source has no valid certificate.
	// Without it, the server is not ready until Source provides one.
	Fallback bool `json:"fallback,omitempty"`

	// Service is the name of the Service that routes to the server. It is required unless URL is set.
	Service string `json:"service,omitempty"`
	// Namespace is that of Service and the Secrets. It defaults to the pod's:
	// $POD_NAMESPACE, or else the service account's.
	Namespace string `json:"namespace,omitempty"`
	// Secret is the Secret that hookcert writes. It defaults to Service + "-cert".
	Secret string `json:"secret,omitempty"`
	// SecretLabels and SecretAnnotations are set on Secret, for admission policies and
	// backup tools. With "cert-manager" they are also set on the Certificate and its Secret.
	SecretLabels      map[string]string `json:"secretLabels,omitempty"`
	SecretAnnotations map[string]string `json:"secretAnnotations,omitempty"`
	// SourceSecret is the Secret that hookcert only reads. The sources "ca",
	// "secret", "cert-manager" and "service-ca" require it, and "auto" accepts it.
	SourceSecret string `json:"sourceSecret,omitempty"`
	// Issuer is the issuer for "cert-manager", as Kind[.group]/name.
	Issuer string `json:"issuer,omitempty"`

	// Targets are the objects whose caBundle is managed, each as kind[/name]. The
	// kinds are "validating", "mutating", "crd" and "apiservice". A bare kind
	// selects every object that references this server, and requires the permission to list and
	// watch all objects of that kind. "configmap/NAME" publishes the roots as ca.crt in a ConfigMap of
	// Namespace, which is created if it is missing. The single item "none" selects no target.
	// It defaults to "validating" and "mutating" or, if Register is set, to only the registered objects.
	Targets []string `json:"targets,omitempty"`
	// ExtraNames are additional DNS names and IP addresses for the certificate. A
	// clientConfig that references one is also managed: as name.namespace.svc, or by a URL
	// with the port of URL or the port that package webhookserver listens on.
	ExtraNames []string `json:"extraNames,omitempty"`
	// URL is where the API server reaches a server that is outside the cluster, such
	// as "https://127.0.0.1:9443". The certificate covers its host, and the webhooks in
	// Register call it, with their paths appended, instead of Service. With a URL,
	// Service defaults to "webhook-service", and Namespace outside a pod to "default".
	URL string `json:"url,omitempty"`
	// ClientAuth adds the client authentication usage to the leaf certificate.
	ClientAuth bool `json:"clientAuth,omitempty"`

	// Lifetime is the validity period of new leaf certificates, which are renewed after two thirds of it.
	// It defaults to 90 days.
	Lifetime time.Duration `json:"lifetime,omitempty"`
	// CALifetime is the validity period of new CAs. It defaults to two years.
	CALifetime time.Duration `json:"caLifetime,omitempty"`
	// KeyAlgorithm is the algorithm of new keys: "ecdsa-p256", the default, "ecdsa-p384",
	// "rsa-2048", "rsa-3072" or "rsa-4096". With "cert-manager", the default is cert-manager's.
	KeyAlgorithm string `json:"keyAlgorithm,omitempty"`
	// Settle is the propagation delay between injecting a new root and serving a certificate that requires it.
	// An API server that lags more than this may fail calls. It defaults to 5s.
	Settle time.Duration `json:"settle,omitempty"`

	// ExportDir, if set, receives the serving key pair and its roots as tls.crt,
	// tls.key and ca.crt, for a server that watches files.
	ExportDir string `json:"exportDir,omitempty"`
	// CertDir, CertName and KeyName locate the key pair for "auto" and "files", with the
	// defaults of controller-runtime's webhook server. The roots are in ca.crt
	// in the same directory. Package webhookserver takes all three from its webhook.Options.
	CertDir  string `json:"certDir,omitempty"`
	CertName string `json:"certName,omitempty"`
	KeyName  string `json:"keyName,omitempty"`

	// Register lists objects to create with their caBundle, for packaging that
	// cannot ship them: webhook configurations, APIServices, and
	// CustomResourceDefinitions, of which only spec.conversion is set. Each is
	// also a target. controller-gen's placeholder Service, system/webhook-service,
	// is replaced with Service; see [ParseManifest]. Nothing is registered if "auto"
	// detects the key pair that OLM mounts, because OLM then manages the webhooks.
	Register []client.Object `json:"-"`
	// RegisterManifest, if set, replaces Register. It is input for [ParseManifest],
	// with which an OLM bundle makes an operator register its webhooks without a code change.
	RegisterManifest string `json:"registerManifest,omitempty"`
	// RegisterPolicy selects the response to an external edit of a registered object:
	//
	//   - "preserve", the default: the edit is preserved, and is reported in [Status.Problems]
	//   - "enforce": the edit is reverted, and a webhook that references this server
	//     but is not declared is removed
	//
	// Under either policy, a deleted object is recreated.
	RegisterPolicy string `json:"registerPolicy,omitempty"`
	// Owner sets ownerReferences, so that the registered objects are garbage-collected at uninstall.
	// It is "clusterrole/" and a name, "olm" for the ClusterRoles that OLM generated
	// for the running ClusterServiceVersion, or "none" if the objects must outlive the operator.
	// Under OLM v0 it defaults to "olm". Elsewhere Register requires it, unless URL is set.
	Owner string `json:"owner,omitempty"`

	// Name distinguishes several bootstrappers in one process, in logs and in the
	// label "bootstrapper". It defaults to Namespace + "/" + Service.
	Name string `json:"name,omitempty"`
	// Metrics is the registry for the metrics, from New until Start returns.
	// It defaults to controller-runtime's registry.
	Metrics prometheus.Registerer `json:"-"`

	flags *envflag.Set
}

// flagPrefix is the prefix of every flag's name.
const flagPrefix = "webhook-cert-"

// BindFlags defines the flags --webhook-cert-*, and reads the environment
// variable of each, such as WEBHOOK_CERT_SOURCE. A flag overrides its variable,
// which overrides o's field, whether that is set before or afterwards.
// [New] returns an error for a variable with an invalid value.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	f := envflag.New(fs)
	o.flags = f
	f.Bool(&o.Enabled, flagPrefix+"bootstrap",
		"Provision and renew the webhook certificate, and inject its CA into the targets.")
	f.String(&o.Source, flagPrefix+"source",
		"The source of the certificate: auto (if unset), self-signed, ca, files, secret, cert-manager or service-ca.")
	f.Bool(&o.Fallback, flagPrefix+"fallback",
		"Serve a self-signed certificate while the configured source has no valid certificate.")
	f.String(&o.Service, flagPrefix+"service", "The name of the Service that routes to the server.")
	f.String(&o.Namespace, flagPrefix+"namespace", "The namespace of the Service and the Secrets; the pod's if unset.")
	f.String(&o.Secret, flagPrefix+"secret", "The Secret to write; <service>-cert if unset.")
	f.Map(&o.SecretLabels, flagPrefix+"secret-labels",
		"Labels for the Secret that hookcert writes or requests from cert-manager, as key=value,key=value.")
	f.Map(&o.SecretAnnotations, flagPrefix+"secret-annotations",
		"Annotations for the Secret that hookcert writes or requests from cert-manager, as key=value,key=value.")
	f.String(&o.SourceSecret, flagPrefix+"source-secret",
		"The Secret to read, for ca, secret, cert-manager and service-ca; auto uses it if it exists.")
	f.String(&o.Issuer, flagPrefix+"issuer", "The issuer for cert-manager, as Kind[.group]/name.")
	f.List(&o.Targets, flagPrefix+"targets",
		"The objects whose caBundle is managed: "+
			"none, or a list of validating, mutating, crd and apiservice, each with an optional /name, "+
			"and of configmap/name; validating,mutating if unset.")
	f.List(&o.ExtraNames, flagPrefix+"extra-names", "Additional DNS names and IP addresses for the certificate.")
	f.String(&o.URL, flagPrefix+"url", "The https URL at which the API server reaches a server outside the cluster.")
	f.Bool(&o.ClientAuth, flagPrefix+"client-auth", "Add the client authentication usage to the certificate.")
	f.Duration(&o.Lifetime, flagPrefix+"lifetime", "The lifetime of new certificates; 2160h (90 days) if unset.")
	f.Duration(&o.CALifetime, flagPrefix+"ca-lifetime", "The lifetime of new CAs; 17520h (2 years) if unset.")
	f.String(&o.KeyAlgorithm, flagPrefix+"key-algorithm",
		"The algorithm of new keys: ecdsa-p256 (if unset), ecdsa-p384, rsa-2048, rsa-3072 or rsa-4096.")
	f.Duration(&o.Settle, flagPrefix+"settle",
		"The delay between injecting a new root and serving a certificate that requires it; 5s if unset.")
	f.String(&o.ExportDir, flagPrefix+"export-dir",
		"A directory to which the serving key pair and its roots are exported.")
	f.String(&o.RegisterManifest, flagPrefix+"register",
		"The webhook configurations for the operator to register, as YAML or JSON; kubectl hookcert bundle sets it.")
	f.String(&o.RegisterPolicy, flagPrefix+"register-policy",
		"The policy for external edits of a webhook that the operator registers: preserve (if unset) or enforce.")
	f.String(&o.Owner, flagPrefix+"owner",
		"The owner of the webhooks that the operator registers: "+
			"clusterrole/<name>, olm (if unset under OLM v0) or none.")
}

// applyOverrides sets each field whose flag or environment variable is set.
func (o *Options) applyOverrides() { o.flags.Replay(o.BindFlags) }

// Env returns the environment variables that pass these options to a container, if
// its program calls [Options.BindFlags]. It is for a controller that deploys its
// own webhook server. It omits the fields that are unset or have no flag.
func (o Options) Env() []corev1.EnvVar {
	o.applyOverrides()
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	o.BindFlags(fs)
	return envflag.Defined(fs).Env()
}
