package serving

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// runWithStockServer runs test for controller-runtime's server, and for hookcert's with bootstrap disabled.
func runWithStockServer(t *testing.T, test func(t *testing.T, env *testEnvironment, newServer func() webhook.Server)) {
	t.Helper()
	for name, delay := range map[string]time.Duration{
		"Stock": 0, "BootstrapDisabled": 0, "BootstrapDisabledWithDelay": time.Millisecond,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t)
			registry := prometheus.NewRegistry()
			test(t, env, func() webhook.Server {
				if name == "Stock" {
					return webhook.NewServer(env.base)
				}
				// While bootstrap is disabled, its options are not validated.
				return env.newServer(webhookserver.Options{
					Certs:         bootstrap.Options{Source: "invalid", Metrics: registry},
					ShutdownDelay: &delay,
				})
			})
			if n := env.apiRequestCount.Load(); n > 0 {
				t.Errorf("the API server received %d requests", n)
			}
			if families, err := registry.Gather(); err != nil || len(families) > 0 {
				t.Errorf("metrics: %v, %v", families, err)
			}
		})
	}
}

func TestBootstrapDisabled_ServesAndReloadsFiles(t *testing.T) {
	t.Parallel()
	runWithStockServer(t, func(t *testing.T, env *testEnvironment, newServer func() webhook.Server) {
		server := newServer()
		ready := server.StartedChecker()
		if ready(nil) == nil {
			t.Error("ready before Start")
		}
		stop := env.startServer(server)
		wait.Until(t, "the server is ready", func() error { return ready(nil) })
		if got := env.waitForCall(&tls.Config{}).NegotiatedProtocol; got != "h2" {
			t.Errorf("negotiated %q", got)
		}
		next := env.writeKeyPair()
		wait.Until(t, "the new key pair is served", func() error {
			if !env.waitForCall(&tls.Config{}).PeerCertificates[0].Equal(next.Certificate) {
				return errors.New("the previous certificate is served")
			}
			return nil
		})
		scope.Must(t, stop())
		if _, err := env.callHook(&tls.Config{}); err == nil || ready(nil) == nil {
			t.Error("serving or ready after Start returned")
		}
	})
}

func TestBootstrapDisabled_MissingFiles(t *testing.T) {
	t.Parallel()
	runWithStockServer(t, func(t *testing.T, env *testEnvironment, newServer func() webhook.Server) {
		env.base.CertDir = t.TempDir()
		if err := newServer().Start(t.Context()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Start: %v", err)
		}
	})
}

func TestBootstrapDisabled_CertificateInTLSOpts(t *testing.T) {
	t.Parallel()
	runWithStockServer(t, func(t *testing.T, env *testEnvironment, newServer func() webhook.Server) {
		customCert := env.writeKeyPair()
		env.base.CertDir = t.TempDir()
		env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) {
			c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return new(customCert.TLSCertificate()), nil
			}
		}}
		env.startServer(newServer())
		if !env.waitForCall(&tls.Config{}).PeerCertificates[0].Equal(customCert.Certificate) {
			t.Error("another certificate is served")
		}
	})
}
