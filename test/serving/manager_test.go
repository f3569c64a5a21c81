package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// The tests that set an environment variable or a global flag are not parallel.

func TestNewManager_ReadsEnvironment(t *testing.T) {
	o := newTestOperator(t)
	o.grantPermissions()
	for _, variable := range o.settings.Env() {
		t.Setenv(variable.Name, variable.Value)
	}
	mgr, err := webhookserver.NewManager(o.installation.Account.Config(), o.options)
	scope.Must(t, err)
	if _, ok := mgr.GetWebhookServer().(*webhookserver.Server); !ok {
		t.Errorf("GetWebhookServer returned %T, expected *webhookserver.Server", mgr.GetWebhookServer())
	}
	o.registerHandlers(mgr.GetWebhookServer())
	o.start(mgr)
	o.waitServing()
	scope.Must(t, o.stop())
	o.installation.Account.CheckNothingForbidden()
}

func TestNewManager_SettingPrecedence(t *testing.T) {
	t.Setenv("WEBHOOK_CERT_BOOTSTRAP", "false")
	for name, testCase := range map[string]struct {
		bind            func(*webhookserver.Options, *flag.FlagSet)
		expectedEnabled bool
	}{
		"VariableOverridesCode": {nil, false},
		"FlagOverridesVariable": {(*webhookserver.Options).BindFlags, true},
		"OnlyCertFlagsBound":    {func(o *webhookserver.Options, fs *flag.FlagSet) { o.Certs.BindFlags(fs) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			settings := newBootstrapOptions()
			if testCase.bind != nil {
				flagSet := flag.NewFlagSet("", flag.ContinueOnError)
				testCase.bind(&settings, flagSet)
				scope.Must(t, flagSet.Parse([]string{"--webhook-cert-bootstrap"}))
			}
			mgr, err := settings.NewManager(newTestEnvironment(t).restConfig, manager.Options{})
			scope.Must(t, err)
			actual := mgr.GetWebhookServer().(*webhookserver.Server).Certs().Enabled()
			if actual != testCase.expectedEnabled {
				t.Errorf("Enabled() = %t, expected %t", actual, testCase.expectedEnabled)
			}
		})
	}
}

func TestNewManager_InvalidVariable(t *testing.T) {
	for variable, value := range map[string]string{"WEBHOOK_CERT_BOOTSTRAP": "yes", "WEBHOOK_SHUTDOWN_DELAY": "3"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, value)
			for _, server := range []webhook.Server{nil, &customServer{}} {
				_, err := webhookserver.NewManager(&rest.Config{}, manager.Options{WebhookServer: server})
				checkErrorContains(t, err, variable)
			}
		})
	}
}

// The default server would listen on every interface, so Defaults does not start its manager.
func TestNewManager_NilWebhookServer(t *testing.T) {
	t.Parallel()
	t.Run("Defaults", func(t *testing.T) {
		t.Parallel()
		mgr, err := newBootstrapOptions().NewManager(newTestEnvironment(t).restConfig, manager.Options{})
		scope.Must(t, err)
		server := mgr.GetWebhookServer().(*webhookserver.Server)
		if !server.Certs().Enabled() || server.WebhookMux() == nil {
			t.Errorf("bootstrap enabled: %t, mux: %v", server.Certs().Enabled(), server.WebhookMux())
		}
	})
	t.Run("ServerPassedToAdd", func(t *testing.T) {
		t.Parallel()
		o := newTestOperator(t)
		o.options.WebhookServer = nil
		mgr := o.newManager()
		scope.Must(t, mgr.Add(o.defaultServer))
		o.registerHandlers(o.defaultServer)
		o.start(mgr)
		o.waitServing()
	})
}

// The operator retains the result of webhook.NewServer, and never calls GetWebhookServer.
func TestNewManager_RetainedDefaultServer(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*testOperator) manager.Manager{
		"RegisterBeforeNewManager": func(o *testOperator) manager.Manager {
			o.registerHandlers(o.defaultServer)
			return o.newManager()
		},
		"PassedToAdd": func(o *testOperator) manager.Manager {
			mgr := o.newManager()
			o.registerHandlers(o.defaultServer)
			scope.Must(o.t, mgr.Add(o.defaultServer))
			return mgr
		},
		"OptionsSetAfterNewManager": func(o *testOperator) manager.Manager {
			options := o.defaultServer.Options
			o.defaultServer.Options = webhook.Options{}
			mgr := o.newManager()
			o.defaultServer.Options = options
			o.registerHandlers(o.defaultServer)
			return mgr
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			mgr := setUp(o)
			scope.Must(t, mgr.AddReadyzCheck("readyz", o.defaultServer.StartedChecker()))
			o.start(mgr)
			o.waitServing()
			scope.Must(t, o.stop())
		})
	}
}

func TestNewManager_CertDirChangedAfterCerts(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	mgr := o.newManager()
	mgr.GetWebhookServer().(*webhookserver.Server).Certs()
	o.defaultServer.Options.CertDir = t.TempDir()
	checkErrorContains(t, mgr.Start(t.Context()), "set them before NewManager")
}

// Some kubebuilder scaffolds set GetCertificate from a certwatcher, and do not set CertDir.
func TestNewManager_CertWatcherInTLSOpts(t *testing.T) {
	const certPathFlag = "webhook-cert-path"
	if flag.Lookup(certPathFlag) == nil {
		flag.String(certPathFlag, "", "The scaffold's flag, which only tests set.")
	}
	for name, testCase := range map[string]struct{ bootstrap, setFlag, expectMounted bool }{
		"BootstrapDisabled":    {expectMounted: true},
		"BootstrapEnabled":     {bootstrap: true},
		"MountLocatedFromFlag": {bootstrap: true, setFlag: true, expectMounted: true},
	} {
		t.Run(name, func(t *testing.T) {
			o := newTestOperator(t)
			o.settings.Certs.Enabled = testCase.bootstrap
			o.settings.Certs.Targets = []string{"none"}
			certDir, mounted := o.writeKeyPair()
			if testCase.setFlag {
				scope.Must(t, flag.Set(certPathFlag, certDir))
				t.Cleanup(func() { scope.Must(t, flag.Set(certPathFlag, "")) })
			}
			watcher, err := certwatcher.New(filepath.Join(certDir, "tls.crt"), filepath.Join(certDir, "tls.key"))
			scope.Must(t, err)
			o.defaultServer.Options.CertDir = ""
			o.defaultServer.Options.TLSOpts = []func(*tls.Config){
				probe.DisableHTTP2,
				func(cfg *tls.Config) { cfg.GetCertificate = watcher.GetCertificate },
			}
			mgr := o.newManager()
			scope.Must(t, mgr.Add(watcher))
			o.registerHandlers(mgr.GetWebhookServer())
			o.start(mgr)
			o.waitReady()

			state := waitForHandshake(t, o.webhookAddr)
			if actual := state.PeerCertificates[0].Equal(mounted.Certificate); actual != testCase.expectMounted {
				t.Errorf("serving the mounted certificate: %t, expected %t", actual, testCase.expectMounted)
			}
			if state.NegotiatedProtocol != "http/1.1" {
				t.Errorf("negotiated %q, although TLSOpts disables HTTP/2", state.NegotiatedProtocol)
			}
		})
	}
}

func TestNewManager_ServerFromNew(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	o.grantPermissions()
	restConfig := o.installation.Account.Config()
	server, err := webhookserver.New(restConfig, o.defaultServer.Options, o.settings)
	scope.Must(t, err)
	o.options.WebhookServer = server

	_, err = webhookserver.Options{TLSMinVersion: "VersionTLS13"}.NewManager(restConfig, o.options)
	checkErrorContains(t, err, "WEBHOOK_TLS_MIN_VERSION")

	mgr, err := webhookserver.NewManager(restConfig, o.options)
	scope.Must(t, err)
	if mgr.GetWebhookServer() != server {
		t.Error("GetWebhookServer returned another server")
	}
	o.registerHandlers(server)
	o.start(mgr)
	o.waitServing()
	o.cancel()
	// StartedChecker remains the readiness check.
	waitForErrorContaining(t, "shutting down", func() error { return server.StartedChecker()(nil) })
}

// customServer is an operator's own implementation of webhook.Server.
type customServer struct{ webhook.Server }

func TestNewManager_CustomServer(t *testing.T) {
	t.Parallel()
	restConfig := newTestEnvironment(t).restConfig
	server := &customServer{webhook.NewServer(webhook.Options{})}
	options := manager.Options{WebhookServer: server}

	mgr, err := webhookserver.NewManager(restConfig, options)
	scope.Must(t, err)
	if mgr.GetWebhookServer() != server {
		t.Errorf("GetWebhookServer returned %T, expected the operator's server", mgr.GetWebhookServer())
	}
	for variable, settings := range map[string]webhookserver.Options{
		"WEBHOOK_CERT_BOOTSTRAP":  newBootstrapOptions(),
		"WEBHOOK_TLS_MIN_VERSION": {TLSMinVersion: "VersionTLS13"},
	} {
		_, err := settings.NewManager(restConfig, options)
		checkErrorContains(t, err, variable)
		checkErrorContains(t, err, "*serving.customServer")
	}
}

func TestNewManager_NoHealthProbeAddress(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	o.options.HealthProbeBindAddress = ""
	mgr := o.newManager()
	o.registerHandlers(mgr.GetWebhookServer())
	o.start(mgr)
	o.installation.Service.RouteUnready(true)
	o.installation.WaitServing()
	scope.Must(t, o.stop())
}

func TestNewManager_SharedProbePath(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	o.options.LivenessEndpointName = "/readyz"
	mgr := o.newManager()
	scope.Must(t, mgr.AddHealthzCheck("ping", healthz.Ping))
	o.registerHandlers(mgr.GetWebhookServer())
	o.start(mgr)
	o.waitServing()
}

// The operator's checks neither replace hookcert's nor are replaced by it, and StartedChecker is safe for liveness.
func TestNewManager_HealthChecks(t *testing.T) {
	t.Parallel()
	for _, checkName := range []string{"readyz", "webhook"} {
		t.Run(checkName, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			o.settings.ShutdownDelay = new(3 * time.Second)
			// With no permissions, there is no certificate.
			mgr, err := o.settings.NewManager(o.installation.Account.Config(), o.options)
			scope.Must(t, err)
			server := mgr.GetWebhookServer()
			o.registerHandlers(server)
			operatorReady, markOperatorReady := context.WithCancel(t.Context())
			defer markOperatorReady()
			scope.Must(t, mgr.AddReadyzCheck(checkName, func(*http.Request) error {
				if operatorReady.Err() == nil {
					return errors.New("operator is not ready")
				}
				return nil
			}))
			scope.Must(t, mgr.AddHealthzCheck("started", server.StartedChecker()))
			scope.Must(t, mgr.AddHealthzCheck("retained", o.defaultServer.StartedChecker()))
			if server.StartedChecker()(nil) == nil {
				t.Error("StartedChecker passed before Start")
			}

			o.start(mgr)
			waitForErrorContaining(t, "Forbidden", func() error { return o.probe("/readyz/webhook") })
			scope.Must(t, o.probe("/healthz"))

			o.grantPermissions()
			waitForErrorContaining(t, "operator is not ready", func() error { return o.probe("/readyz/" + checkName) })
			markOperatorReady()
			o.waitServing()

			o.cancel()
			waitForErrorContaining(t, "shutting down", func() error { return o.probe("/readyz/webhook") })
			scope.Must(t, o.probe("/healthz"))
		})
	}
}

func TestNewManager_GetWebhookServerNeverCalled(t *testing.T) {
	t.Parallel()
	for name, bootstrap := range map[string]bool{"BootstrapEnabled": true, "BootstrapDisabled": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			o.settings.Certs.Enabled = bootstrap
			o.start(o.newManager())
			o.waitReady()
			conn, err := net.Dial("tcp", o.webhookAddr)
			if err == nil {
				conn.Close()
			}
			if isListening := err == nil; isListening != bootstrap {
				t.Errorf("listening: %t, expected %t", isListening, bootstrap)
			}
			scope.Must(t, o.stop())
		})
	}
}

func TestNewManager_GetWebhookServerCalledAfterStart(t *testing.T) {
	t.Parallel()
	for name, bootstrap := range map[string]bool{"BootstrapEnabled": true, "BootstrapDisabled": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			o.settings.Certs.Enabled = bootstrap
			if !bootstrap {
				o.defaultServer.Options.CertDir, _ = o.writeKeyPair()
			}
			mgr := o.newManager()
			o.start(mgr)
			<-mgr.Elected()
			o.registerHandlers(mgr.GetWebhookServer())
			o.waitReady()
			waitForHandshake(t, o.webhookAddr)
			if bootstrap {
				o.waitServing()
			}
			o.cancel()
			waitForErrorContaining(t, "shutting down", func() error { return o.probe("/readyz/webhook") })
			scope.Must(t, o.stop())
		})
	}
}

func TestNewManager_SecureMetrics(t *testing.T) {
	t.Parallel()
	// Each function configures the metrics server, and returns its own certificate, if any.
	for name, configure := range map[string]func(*testOperator) *testpki.Cert{
		"NoCertificate": func(*testOperator) *testpki.Cert { return nil },
		"CertDir": func(o *testOperator) (cert *testpki.Cert) {
			o.options.Metrics.CertDir, cert = o.writeKeyPair()
			return cert
		},
		"TLSOpts": func(o *testOperator) *testpki.Cert {
			_, cert := o.writeKeyPair()
			o.options.Metrics.TLSOpts = append(o.options.Metrics.TLSOpts, func(cfg *tls.Config) {
				cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
					return new(cert.TLSCertificate()), nil
				}
			})
			return cert
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			o.settings.TLSMinVersion = "VersionTLS13"
			metricsAddr := process.LoopbackAddr(process.ReservePort(t))
			o.options.Metrics = metricsserver.Options{BindAddress: metricsAddr, SecureServing: true, CertDir: t.TempDir()}
			ownCert := configure(o)
			o.start(o.newManager())
			o.waitReady()

			expected := waitForHandshake(t, o.webhookAddr).PeerCertificates[0]
			if ownCert != nil {
				expected = ownCert.Certificate
			}
			if actual := waitForHandshake(t, metricsAddr).PeerCertificates[0]; !actual.Equal(expected) {
				t.Errorf("metrics certificate is issued by %s, expected %s", actual.Issuer, expected.Issuer)
			}
			_, err := performHandshake(metricsAddr, tls.VersionTLS12)
			checkErrorContains(t, err, "protocol version")
		})
	}
}

// An operator with no webhooks and no bootstrap is still unready until its metrics server has the required profile.
func TestNewManager_RequiredTLSProfileWithoutWebhooks(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	o.settings = webhookserver.Options{TLSProfile: "cluster"}
	metricsAddr := process.LoopbackAddr(process.ReservePort(t))
	o.options.Metrics = metricsserver.Options{BindAddress: metricsAddr, SecureServing: true}
	o.start(o.newManager())
	waitForErrorContaining(t, "OpenShift", func() error { return o.probe("/readyz/webhook") })
}

func TestNewManager_NoSettings(t *testing.T) {
	t.Parallel()
	// observeManager runs a manager, and describes its behavior and its API requests.
	observeManager := func(newManager func(*rest.Config, manager.Options) (manager.Manager, error)) string {
		o := newTestOperator(t)
		certDir, cert := o.writeKeyPair()
		o.defaultServer.Options.CertDir = certDir
		o.defaultServer.Options.ClientCAName = "ca.crt"
		metricsAddr := process.LoopbackAddr(process.ReservePort(t))
		o.options.Metrics = metricsserver.Options{BindAddress: metricsAddr, SecureServing: true}
		o.grantConfigMapReads()
		startTime := time.Now()
		mgr, err := newManager(o.installation.Account.Config(), o.options)
		scope.Must(t, err)
		o.registerHandlers(mgr.GetWebhookServer())
		scope.Must(t, mgr.AddHealthzCheck("started", mgr.GetWebhookServer().StartedChecker()))

		// In controller-runtime's order, the webhook server still listens while a runnable stops.
		var shutdownErr error
		scope.Must(t, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			<-ctx.Done()
			_, shutdownErr = performHandshake(o.webhookAddr, tls.VersionTLS13)
			return nil
		})))
		_, err = mgr.GetCache().GetInformer(t.Context(), newConfigMap("", ""))
		scope.Must(t, err)
		o.start(mgr)
		<-mgr.Elected()
		wait.Until(t, "the manager is healthy", func() error { return o.probe("/healthz") })
		_, anonymousErr := performHandshake(o.webhookAddr, tls.VersionTLS12)
		served := waitForHandshake(t, o.webhookAddr).PeerCertificates[0]
		observations := []string{
			fmt.Sprint("serves the mount: ", served.Equal(cert.Certificate)),
			fmt.Sprint("handshake without a client certificate: ", anonymousErr),
			fmt.Sprint("metrics certificate: ", waitForHandshake(t, metricsAddr).PeerCertificates[0].DNSNames),
			fmt.Sprint("readiness: ", o.probe("/readyz")),
		}
		wait.Sleep(t, time.Second) // Leave time for any additional request.
		scope.Must(t, o.stop())
		observations = append(observations, fmt.Sprint("handshake during shutdown: ", shutdownErr))
		return strings.Join(append(observations, describeRequests(o.installation.Account.Requests(startTime))...), "\n")
	}
	expected := observeManager(ctrl.NewManager)
	if actual := observeManager(webhookserver.NewManager); actual != expected {
		t.Errorf("webhookserver.NewManager:\n%s\n\nctrl.NewManager:\n%s", actual, expected)
	}
}

func describeRequests(requests controlplane.Requests) []string {
	var lines []string
	for _, request := range requests {
		lines = append(lines, request.Verb+" "+request.Resource)
	}
	slices.Sort(lines)
	return lines
}

func TestNewManager_NilConfig(t *testing.T) {
	t.Parallel()
	_, err := webhookserver.NewManager(nil, manager.Options{})
	checkErrorContains(t, err, "must specify Config")
}

// writeKeyPair writes tls.crt, tls.key and ca.crt for the Service to a new directory.
func (o *testOperator) writeKeyPair() (certDir string, leaf *testpki.Cert) {
	o.t.Helper()
	ca := testpki.NewCA(o.t, testpki.Spec{})
	leaf = ca.IssueLeaf(o.t, testpki.Spec{Names: []string{o.installation.DNSName()}})
	certDir = o.t.TempDir()
	for name, data := range map[string][]byte{"tls.crt": leaf.ChainPEM(), "tls.key": leaf.KeyPEM(), "ca.crt": ca.PEM()} {
		scope.Must(o.t, os.WriteFile(filepath.Join(certDir, name), data, 0o600))
	}
	return certDir, leaf
}
