package webhookserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

// controller-runtime's default file names, for its webhook server and its metrics server.
const (
	defaultCertName = "tls.crt"
	defaultKeyName  = "tls.key"
)

var errNotStarted = errors.New("webhook server has not been started yet")

// Server is a [webhook.Server] that runs a [bootstrap.Bootstrapper].
type Server struct {
	// defaultServer is controller-runtime's server. It registers the handlers and their
	// metrics. It also serves the handlers if usesDefaultServer is true.
	defaultServer *webhook.DefaultServer
	// base has its defaults filled in, and its last TLSOpts element applies policy.
	base webhook.Options
	// options have the flags and environment variables applied.
	options    Options
	restConfig *rest.Config
	// isDropIn is true if NewManager created the server in place of defaultServer. The operator's
	// code was then written for controller-runtime's server.
	isDropIn bool

	certs         *bootstrap.Bootstrapper
	shutdownDelay time.Duration
	policy        *tlspolicy.DynamicPolicy
	// authenticator is nil unless Options.CallerCA is set.
	authenticator *clientAuthenticator

	conversionPaths pathSet
	hasHandlers     atomic.Bool
	// certsExposed is true once Certs has been called. certs must not be replaced afterwards.
	certsExposed atomic.Bool
	// started is true once serve has opened the listener, and draining once its context is canceled.
	started  atomic.Bool
	draining atomic.Bool
}

var _ webhook.Server = (*Server)(nil)

// New validates the options and returns a server. It makes no network request.
// An operator that calls ctrl.NewManager should use [NewManager] instead.
func New(cfg *rest.Config, base webhook.Options, opts Options) (*Server, error) {
	opts.applyOverrides()
	explicitPolicy, parseErr := tlspolicy.Parse(opts.TLSMinVersion, opts.TLSCipherSuites, opts.TLSGroups)
	policy, profileErr := tlspolicy.NewDynamicPolicy(explicitPolicy, opts.TLSProfile)
	authenticator, callerErr := newClientAuthenticator(opts)
	if err := errors.Join(opts.serverFlags.Err(), parseErr, profileErr, callerErr); err != nil {
		return nil, err
	}
	if policy.Required() && cfg == nil {
		return nil, fmt.Errorf("%s: the value cluster requires a rest.Config, but cfg is nil",
			envflag.Label(tlspolicy.ProfileFlag))
	}
	s := &Server{options: opts, restConfig: cfg, policy: policy, authenticator: authenticator}
	switch {
	case opts.ShutdownDelay != nil && *opts.ShutdownDelay < 0:
		return nil, fmt.Errorf("%s: invalid value %s: must not be negative",
			envflag.Label(shutdownDelayFlag), opts.ShutdownDelay)
	case opts.ShutdownDelay != nil:
		s.shutdownDelay = *opts.ShutdownDelay
	case opts.Certs.Enabled:
		s.shutdownDelay = config.DefaultShutdownDelay
	}

	s.base = withDefaults(base, opts.Certs)
	s.base.TLSOpts = append(slices.Clone(base.TLSOpts), policy.Configure)
	s.defaultServer = &webhook.DefaultServer{Options: s.base}
	if err := s.validateClientAuth(); err != nil {
		return nil, err
	}
	if err := s.createBootstrapper(); err != nil {
		return nil, err
	}
	return s, nil
}

// withDefaults fills the unset fields of base from certs, or else with controller-runtime's defaults.
func withDefaults(base webhook.Options, certs bootstrap.Options) webhook.Options {
	base.Port = cmp.Or(base.Port, webhook.DefaultPort)
	base.CertDir = cmp.Or(base.CertDir, certs.CertDir, config.DefaultMount().Dir)
	base.CertName = cmp.Or(base.CertName, certs.CertName, defaultCertName)
	base.KeyName = cmp.Or(base.KeyName, certs.KeyName, defaultKeyName)
	if base.WebhookMux == nil {
		base.WebhookMux = http.NewServeMux()
	}
	return base
}

func (s *Server) validateClientAuth() error {
	if s.authenticator != nil && s.base.ClientCAName != "" {
		return fmt.Errorf("%s: conflicts with ClientCAName %q in the operator's webhook.Options; set only one of them",
			envflag.Label(callerCAFlag), s.base.ClientCAName)
	}
	return nil
}

// createBootstrapper sets s.certs from s.options and s.base.
func (s *Server) createBootstrapper() error {
	certOptions := s.options.Certs
	certOptions.CertDir = s.base.CertDir
	certOptions.CertName = s.base.CertName
	certOptions.KeyName = s.base.KeyName
	// A negative port disables the server, so no webhook may be configured to call it.
	if s.base.Port < 0 {
		certOptions = bootstrap.Options{}
	}
	certs, err := bootstrap.New(s.restConfig, certOptions)
	if err != nil {
		return err
	}
	s.certs = certs
	return nil
}

// Certs returns the server's bootstrapper, which reports the certificate's status
// and can share the certificate with another server. The bootstrapper is never
// nil. The server starts the bootstrapper, so the caller must not.
func (s *Server) Certs() *bootstrap.Bootstrapper {
	s.certsExposed.Store(true)
	return s.certs
}

// ConfigureTLS is an element for the TLSOpts of another server in the process, and must be the last one.
// That server then has this server's TLS policy and, if bootstrap is enabled, its certificate.
// [NewManager] applies it to the manager's metrics server.
//
// While there is no certificate, the other server presents an untrusted one, so that a client that
// skips verification can still read the metrics and the status.
func (s *Server) ConfigureTLS(cfg *tls.Config) {
	s.policy.Configure(cfg)
	if !s.certs.Enabled() {
		return
	}
	cfg.Certificates = nil
	cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if cert, err := s.certs.GetCertificate(nil); err == nil {
			return cert, nil
		}
		return status.UntrustedCertificate()
	}
}

// Register serves hook at path. It panics if path is already registered, as
// controller-runtime's server does.
//
// With [Options.CallerCA] or the ClientCAName of [webhook.Options], every hook except a conversion webhook
// requires a client certificate. The API server presents none for conversion. A conversion webhook is
// controller-runtime's conversion handler, or any hook at /convert that is not an admission webhook.
func (s *Server) Register(path string, hook http.Handler) {
	s.defaultServer.Register(path, hook)
	s.recordHandler(path, hook)
}

func (s *Server) recordHandler(path string, hook http.Handler) {
	s.hasHandlers.Store(true)
	if isConversionWebhook(path, hook) {
		s.conversionPaths.add(path)
	}
}

// WebhookMux returns the mux that hooks are registered on.
func (s *Server) WebhookMux() *http.ServeMux { return s.base.WebhookMux }

// NeedLeaderElection returns false, so that a manager runs the server on every replica.
func (s *Server) NeedLeaderElection() bool { return false }

// Start serves until ctx is canceled. The server then drains: it fails its readiness check,
// continues to serve for the shutdown delay, and waits for in-flight requests.
func (s *Server) Start(ctx context.Context) error {
	log := logf.FromContext(ctx).WithName("webhook")
	s.options.serverFlags.LogRepeated(log)
	// The bootstrapper logs its own flags only if it is enabled. A repeated flag may be the reason why it is disabled.
	if !s.certs.Enabled() {
		s.options.certFlags.LogRepeated(log)
	}
	switch {
	case s.usesDefaultServer():
		return s.defaultServer.Start(ctx)
	case s.base.Port < 0:
		// Open no listener, although controller-runtime before v0.25 replaces a negative port
		// with 9443. Another server may still use the TLS policy, through ConfigureTLS.
		return s.runController(ctx, serverState{server: s, tlsConfig: new(tls.Config)})
	}
	return s.serve(ctx, log)
}

// StartedChecker returns a health check, whose meaning depends on the server's constructor.
//
// For a server that [NewManager] created, it passes once the server listens, as controller-runtime's
// does, and can be a liveness check. The manager has a readiness check of its own.
//
// For a server from [New], it is the readiness check, and must not be used for liveness. It passes if
// the server is listening, is not shutting down, and passes [bootstrap.Bootstrapper.ReadyCheck].
// A server that a negative port disables waits only for a required TLS profile.
func (s *Server) StartedChecker() healthz.Checker {
	if s.isDropIn {
		return s.checkStarted
	}
	return s.checkReadiness
}

// checkStarted does not depend on the certificate or the drain, because a restart fixes neither.
func (s *Server) checkStarted(req *http.Request) error {
	switch {
	case s.usesDefaultServer():
		return s.defaultServer.StartedChecker()(req)
	case s.base.Port >= 0 && !s.started.Load():
		return errNotStarted
	}
	return nil
}

func (s *Server) checkReadiness(req *http.Request) error {
	if s.draining.Load() {
		return errors.New("webhook server is shutting down")
	}
	if err := s.checkStarted(req); err != nil {
		return err
	}
	if s.usesDefaultServer() || s.base.Port < 0 && !s.policy.Required() {
		return nil
	}
	return controller.RunnerOf(s.certs).Store.Load().CheckReady()
}

// usesDefaultServer reports whether Start delegates to controller-runtime's server.
func (s *Server) usesDefaultServer() bool {
	if s.isDropIn && !s.hasSettings() {
		return true
	}
	return !s.needsDrain() && s.authenticator == nil && !s.policy.Required() &&
		s.base.ClientCAName == "" && s.base.Port >= 0
}

// needsDrain reports whether the server is configured for a shutdown that fails no call.
func (s *Server) needsDrain() bool { return s.certs.Enabled() || s.shutdownDelay > 0 }

// hasSettings reports whether any of s.options has an effect. Certs has none while bootstrap is disabled.
func (s *Server) hasSettings() bool {
	hasTLSPolicy := s.options.TLSMinVersion != "" || len(s.options.TLSCipherSuites) > 0 ||
		len(s.options.TLSGroups) > 0 || s.policy.Required()
	return s.options.Certs.Enabled || s.needsDrain() || s.authenticator != nil || hasTLSPolicy
}
