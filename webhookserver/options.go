package webhookserver

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

const (
	shutdownDelayFlag = "webhook-shutdown-delay"
	callerCAFlag      = "webhook-caller-ca"
	callerNamesFlag   = "webhook-caller-names"
	callerPolicyFlag  = "webhook-caller-policy"
)

// Options configure what a [Server] adds to controller-runtime's webhook server.
// They can be a named field of a configuration file's type; see [Options.UnmarshalJSON].
type Options struct {
	// Certs configure the certificate. Unless Certs.Enabled is set, the server
	// reads the certificate from files, as controller-runtime's server does.
	Certs bootstrap.Options `json:"certs,omitzero"`

	// TLSMinVersion is "VersionTLS12", the default, or "VersionTLS13". If it is set,
	// it overrides the version that the TLSOpts of webhook.Options choose.
	TLSMinVersion string `json:"tlsMinVersion,omitempty"`
	// TLSCipherSuites are the IANA names of the cipher suites for TLS 1.2. If they
	// are set, they override TLSOpts too. The default is Go's list. The cipher
	// suites of TLS 1.3 cannot be configured.
	TLSCipherSuites []string `json:"tlsCipherSuites,omitempty"`
	// TLSGroups are the names of the key exchange groups, such as "X25519MLKEM768"
	// and "secp256r1". If they are set, they override TLSOpts too.
	TLSGroups []string `json:"tlsGroups,omitempty"`
	// TLSProfile selects when to apply OpenShift's TLS profile, which overrides TLSOpts
	// but not the three fields above. A change of the profile needs no restart.
	//
	//   - "auto", the default: if the cluster's tlsAdherence requires it and Certs.Enabled is set
	//   - "cluster": always. The server is not ready until it has read the profile
	//   - "none": never
	TLSProfile string `json:"tlsProfile,omitempty"`

	// CallerCA is a PEM file of CAs, which is reloaded when it changes. If it is set, every
	// path except a conversion webhook's requires a client certificate that is issued by
	// one of those CAs, and has one of CallerNames as its common name.
	CallerCA    string   `json:"callerCA,omitempty"`
	CallerNames []string `json:"callerNames,omitempty"`
	// CallerPolicy is "require", the default, or "audit", which admits every client
	// and counts the requests that "require" would reject.
	CallerPolicy string `json:"callerPolicy,omitempty"`

	// ShutdownDelay is how long the server continues to serve after its context is canceled.
	// The server is unready during the delay, which gives Kubernetes time to remove
	// the pod from the Service. The delay must fit into the pod's termination
	// grace period. It defaults to 3s if Certs.Enabled is set, and otherwise to 0.
	ShutdownDelay *time.Duration `json:"shutdownDelay,omitempty"`

	// certFlags are the flags of Certs, and serverFlags those of the other fields. Both are nil before BindFlags.
	certFlags   *envflag.Set
	serverFlags *envflag.Set
}

// BindFlags defines the flags of [bootstrap.Options.BindFlags], and --webhook-tls-*,
// --webhook-caller-* and --webhook-shutdown-delay, each with its environment variable.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	o.Certs.BindFlags(fs)
	o.certFlags = envflag.Defined(fs)
	o.bindServerFlags(fs)
}

func (o *Options) bindServerFlags(fs *flag.FlagSet) {
	flags := envflag.New(fs)
	o.serverFlags = flags
	flags.String(&o.TLSMinVersion, tlspolicy.MinVersionFlag,
		"The webhook server's minimum TLS version: VersionTLS12 (if unset) or VersionTLS13.")
	flags.List(&o.TLSCipherSuites, tlspolicy.CipherSuitesFlag,
		"The webhook server's cipher suites for TLS 1.2, by their IANA names; Go's defaults if unset.")
	flags.List(&o.TLSGroups, tlspolicy.GroupsFlag,
		"The webhook server's key exchange groups, such as X25519MLKEM768,secp256r1; Go's defaults if unset.")
	flags.String(&o.TLSProfile, tlspolicy.ProfileFlag,
		"When to apply OpenShift's TLS profile: "+
			"auto (if unset) if the cluster requires it, cluster always, none never.")
	flags.String(&o.CallerCA, callerCAFlag,
		"A PEM file of CAs; admission paths then require a client certificate issued by one of them.")
	flags.List(&o.CallerNames, callerNamesFlag, "The allowed common names of that client certificate.")
	flags.String(&o.CallerPolicy, callerPolicyFlag,
		"How to handle an unauthenticated request: require (if unset) rejects it, and audit only counts it.")
	flags.OptionalDuration(&o.ShutdownDelay, shutdownDelayFlag,
		"How long the webhook server continues to serve after a termination signal; with bootstrap, 3s if unset.")
}

// applyOverrides sets each field that has a flag or an environment variable, even if
// all of Certs has been replaced since BindFlags.
func (o *Options) applyOverrides() {
	o.serverFlags.Replay(o.bindServerFlags)
	o.certFlags.Replay(o.Certs.BindFlags)
}

// bindEnvironment applies the environment variables to the fields that are not bound to flags.
func (o *Options) bindEnvironment() {
	if o.serverFlags != nil {
		return
	}
	flagSet := flag.NewFlagSet("", flag.ContinueOnError)
	if isBoundToFlags(o.Certs) {
		o.bindServerFlags(flagSet) // Binding Certs again would discard its parsed flags.
	} else {
		o.BindFlags(flagSet)
	}
}

// isBoundToFlags reports whether certs.BindFlags has been called. Nothing else sets an unexported field.
func isBoundToFlags(certs bootstrap.Options) bool {
	for field, value := range reflect.ValueOf(certs).Fields() {
		if !field.IsExported() && !value.IsZero() {
			return true
		}
	}
	return false
}

// checkAppliedTo returns an error if o has a setting that New did not receive for server,
// and which would therefore be ignored.
func (o Options) checkAppliedTo(server *Server) error {
	applied := server.options.Env()
	for _, variable := range o.Env() {
		// If the server has read the variable, a different value is from a flag, which takes precedence.
		wasRead := server.options.serverFlags != nil && os.Getenv(variable.Name) != ""
		if !wasRead && !slices.Contains(applied, variable) {
			return fmt.Errorf("cannot apply the setting %s, because Options.WebhookServer was created by "+
				"webhookserver.New without it; call BindFlags on the options for New, or use webhook.NewServer",
				variable.Name)
		}
	}
	return nil
}

// listVariables returns the names of the environment variables that correspond to the settings of o.
func (o Options) listVariables() []string {
	var names []string
	for _, variable := range o.Env() {
		names = append(names, variable.Name)
	}
	return names
}

// Env is [bootstrap.Options.Env] for all of the options, including Certs.
func (o Options) Env() []corev1.EnvVar {
	o.applyOverrides()
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	o.BindFlags(fs)
	return envflag.Defined(fs).Env()
}
