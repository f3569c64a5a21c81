package webhookserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// readinessCheckName is the name of the manager's readiness check. /readyz/webhook returns its error.
const readinessCheckName = "webhook"

// NewManager is a replacement for ctrl.NewManager whose webhook server is a [*Server]. It reads its
// settings from the WEBHOOK_* environment variables, and makes no network request for them. With no
// setting, the manager behaves as controller-runtime's does.
//
// options.WebhookServer can be:
//
//   - nil, for controller-runtime's defaults.
//   - The result of webhook.NewServer, whose options and handlers are used. With bootstrap enabled,
//     the bootstrapper's certificate replaces one that TLSOpts sets.
//   - The result of [New], which is used as it is.
//   - Another implementation. That is an error if there is a setting, since it could not be applied.
//
// The manager's GetWebhookServer returns the [*Server], except in the last case. If there is a setting:
//
//   - The manager has the readiness check "webhook". If the operator adds a check with that name,
//     both must pass.
//   - A secure metrics server has the TLS policy and, unless it has a certificate of its own, the
//     webhook server's certificate; see [Server.ConfigureTLS].
//   - With bootstrap enabled, the server runs even if GetWebhookServer is called late or never.
//   - With bootstrap enabled or a shutdown delay, Start drains the webhook server before it stops the
//     controllers and caches. options.GracefulShutdownTimeout covers both, and the shutdown delay is
//     limited to half of it. If leader election is lost, Start returns without waiting for the drain.
func NewManager(cfg *rest.Config, options manager.Options) (manager.Manager, error) {
	return Options{}.NewManager(cfg, options)
}

// NewManager is [NewManager] for options that have defaults in code, or are bound to flags by
// [Options.BindFlags]. In both cases, an environment variable overrides its field.
func (o Options) NewManager(cfg *rest.Config, options manager.Options) (manager.Manager, error) {
	if cfg == nil {
		return manager.New(cfg, options) // It returns controller-runtime's error.
	}
	o.bindEnvironment()
	server, err := o.resolveServer(cfg, options.WebhookServer)
	if err != nil {
		return nil, err
	}
	if server == nil {
		return manager.New(cfg, options)
	}
	m := &dropInManager{server: server, hasImplicitServer: options.WebhookServer == nil}
	if !server.hasSettings() {
		options.WebhookServer = server
		if m.Manager, err = manager.New(cfg, options); err != nil {
			return nil, err
		}
		return m, nil
	}

	if options.Metrics.SecureServing {
		if err := m.configureMetricsServer(&options.Metrics); err != nil {
			return nil, err
		}
	}
	if server.needsDrain() {
		m.drainer = newDrainer(server, &options)
	}
	options.WebhookServer = &serverRunnable{Server: server, manager: m}
	if m.Manager, err = manager.New(cfg, options); err != nil {
		return nil, err
	}
	if err := m.addReadinessCheck(options); err != nil {
		return nil, err
	}
	return m, nil
}

// resolveServer returns the Server for the value of manager.Options.WebhookServer. It returns
// nil for another implementation of webhook.Server, if o has no setting.
func (o Options) resolveServer(cfg *rest.Config, configured webhook.Server) (*Server, error) {
	switch configured := configured.(type) {
	case nil:
		return newDropInServer(cfg, &webhook.DefaultServer{}, o)
	case *webhook.DefaultServer:
		return newDropInServer(cfg, configured, o)
	case *Server:
		return configured, o.checkAppliedTo(configured)
	}
	server, err := New(cfg, webhook.Options{}, o)
	if err != nil || !server.hasSettings() {
		return nil, err
	}
	return nil, fmt.Errorf("cannot apply the settings %s to Options.WebhookServer of type %T; "+
		"use webhook.NewServer or leave it nil, or have that type wrap the result of webhookserver.New",
		o.listVariables(), configured)
}

// dropInManager is a controller-runtime manager that runs a Server. It embeds the interface, and so
// has the methods of whichever version of controller-runtime the operator links.
type dropInManager struct {
	manager.Manager

	server *Server
	// hasImplicitServer is true if manager.Options.WebhookServer was nil.
	hasImplicitServer bool
	// policyServer is nil unless the metrics server needs a TLS profile that server may not be running to watch.
	policyServer *Server
	// drainer is nil if the manager stops in controller-runtime's order.
	drainer *drainer
	// hasReadinessCheck is true if checkReadiness is registered.
	hasReadinessCheck bool
	// serverScheduled is true once server has been added to the embedded manager.
	serverScheduled atomic.Bool

	mu      sync.Mutex
	started bool
	// addedServer is the first DefaultServer that was passed to Add, if hasImplicitServer is true.
	addedServer *webhook.DefaultServer
}

// GetWebhookServer returns the *Server. As in controller-runtime, the first call also schedules it to run.
func (m *dropInManager) GetWebhookServer() webhook.Server {
	m.mu.Lock() // Wait for prepareServer, which modifies the server.
	m.serverScheduled.Store(true)
	m.mu.Unlock()
	m.scheduleServer()
	return m.server
}

// scheduleServer adds the server to the embedded manager's runnables, which is a side effect of its getter.
func (m *dropInManager) scheduleServer() { m.Manager.GetWebhookServer() }

// Add adds runnable to the manager. Adding the webhook server, or the DefaultServer that it replaces,
// only schedules the webhook server, because two servers cannot listen on one port.
func (m *dropInManager) Add(runnable manager.Runnable) error {
	defaultServer, isDefaultServer := runnable.(*webhook.DefaultServer)
	m.mu.Lock()
	isWebhookServer := runnable == manager.Runnable(m.server) || defaultServer == m.server.defaultServer
	// Whether this is the operator's only webhook server is known when the manager starts.
	isDeferred := isDefaultServer && m.hasImplicitServer && m.server.hasSettings() && !m.started && m.addedServer == nil
	if isDeferred {
		m.addedServer = defaultServer
	}
	m.mu.Unlock()
	switch {
	case isWebhookServer:
		m.GetWebhookServer()
	case !isDeferred:
		return m.Manager.Add(runnable)
	}
	return nil
}

// AddReadyzCheck adds a readiness check. controller-runtime replaces an earlier check of
// the same name, so a check named readinessCheckName is combined with checkReadiness.
func (m *dropInManager) AddReadyzCheck(name string, check healthz.Checker) error {
	if name != readinessCheckName || !m.hasReadinessCheck {
		return m.Manager.AddReadyzCheck(name, check)
	}
	return m.Manager.AddReadyzCheck(name, func(req *http.Request) error {
		if err := m.checkReadiness(req); err != nil {
			return err
		}
		return check(req)
	})
}

// addReadinessCheck registers checkReadiness, or logs why the manager cannot serve it.
func (m *dropInManager) addReadinessCheck(options manager.Options) error {
	const message = "Not serving the webhook readiness check; the pod can receive calls before it is ready for them"
	switch {
	case options.HealthProbeBindAddress == "" || options.HealthProbeBindAddress == "0":
		m.GetLogger().Info(message, "reason", "HealthProbeBindAddress is not set")
		return nil
	case cmp.Or(options.ReadinessEndpointName, "/readyz") == cmp.Or(options.LivenessEndpointName, "/healthz"):
		// controller-runtime panics if both kinds of check exist for one path.
		m.GetLogger().Info(message, "reason", "ReadinessEndpointName equals LivenessEndpointName")
		return nil
	}
	m.hasReadinessCheck = true
	return m.Manager.AddReadyzCheck(readinessCheckName, m.checkReadiness)
}

func (m *dropInManager) checkReadiness(req *http.Request) error {
	if m.policyServer != nil {
		if err := m.policyServer.checkReadiness(req); err != nil {
			return err
		}
	}
	// An operator that has disabled its webhooks never schedules the server.
	if !m.serverScheduled.Load() {
		return nil
	}
	return m.server.checkReadiness(req)
}

// configureMetricsServer appends an element to options.TLSOpts that applies the TLS policy and,
// unless the metrics server has a certificate of its own, the webhook server's certificate.
func (m *dropInManager) configureMetricsServer(options *metricsserver.Options) error {
	source := m.server
	// With bootstrap disabled, m.server runs only if the operator has webhooks. The metrics server
	// must follow a required profile regardless, so a server with no listener watches it.
	if !source.certs.Enabled() && source.policy.Required() && options.BindAddress != "0" {
		var err error
		if source, err = New(source.restConfig, webhook.Options{Port: -1}, source.options); err != nil {
			return err
		}
		m.policyServer = source
	}
	certDir := cmp.Or(options.CertDir, filepath.Join(os.TempDir(), "k8s-metrics-server", "serving-certs"))
	certPath := filepath.Join(certDir, cmp.Or(options.CertName, defaultCertName))
	keyPath := filepath.Join(certDir, cmp.Or(options.KeyName, defaultKeyName))
	// Clone TLSOpts, because kubebuilder's scaffold shares its array with the webhook server.
	options.TLSOpts = append(slices.Clone(options.TLSOpts), func(cfg *tls.Config) {
		if hasCertificate(cfg) || fileExists(certPath) && fileExists(keyPath) {
			source.policy.Configure(cfg)
		} else {
			source.ConfigureTLS(cfg)
		}
	})
	return nil
}

// fileExists is the test that controller-runtime's metrics server applies to its certificate and key.
func fileExists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Start runs the manager until ctx is canceled or a runnable fails.
func (m *dropInManager) Start(ctx context.Context) error {
	runnables, err := m.prepareServer()
	if err != nil {
		return err
	}
	for _, runnable := range runnables {
		if err := m.Manager.Add(runnable); err != nil {
			return err
		}
	}
	if m.serverScheduled.Load() {
		m.scheduleServer()
	}
	if m.drainer == nil {
		return m.Manager.Start(ctx)
	}
	return m.drainer.runManager(ctx, m.Manager)
}

// prepareServer finalizes the options of m.server and decides whether it runs. It returns the
// other runnables that Start must add.
func (m *dropInManager) prepareServer() ([]manager.Runnable, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.started {
		return nil, errors.New("manager already started")
	}
	m.started = true

	var runnables []manager.Runnable
	if m.policyServer != nil {
		runnables = append(runnables, m.policyServer)
	}
	switch {
	case m.addedServer == nil:
	case m.serverScheduled.Load():
		runnables = append(runnables, m.addedServer) // The operator has two webhook servers.
	default:
		m.server.replaceDefaultServer(m.addedServer)
		m.serverScheduled.Store(true)
	}
	if m.server.isDropIn && m.server.hasSettings() {
		if err := m.server.syncDefaultServer(); err != nil {
			return nil, err
		}
		// The operator has no reference to an implicit DefaultServer, so that one needs no takeover.
		isSharedWithOperator := !m.hasImplicitServer || m.server.defaultServer == m.addedServer
		if isSharedWithOperator && !m.server.usesDefaultServer() {
			if err := m.server.takeOverDefaultServer(); err != nil {
				return nil, err
			}
		}
	}
	// Bootstrap must not wait for GetWebhookServer. The operator may call that only after its caches
	// have synced or the certificate exists, and the metrics server needs the certificate too.
	if m.server.certs.Enabled() {
		m.serverScheduled.Store(true)
	}
	return runnables, nil
}

// serverRunnable is the webhook server of the embedded manager.
type serverRunnable struct {
	*Server
	manager *dropInManager
}

// Start runs the server with the manager's logger, unless BaseContext supplies another.
func (r *serverRunnable) Start(ctx context.Context) error {
	if _, err := logr.FromContext(ctx); err != nil {
		ctx = logr.NewContext(ctx, r.manager.GetLogger())
	}
	if r.manager.drainer == nil {
		return r.Server.Start(ctx)
	}
	return r.manager.drainer.runServer(ctx)
}
