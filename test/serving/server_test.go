// Package serving tests the webhook server with real handshakes. Only the tests of
// NewManager need a cluster.
package serving

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

const serverName = "webhook.system.svc"

// getSharedCluster returns the cluster of the tests that need one. It starts on first use.
var getSharedCluster func() *controlplane.Cluster

func TestMain(m *testing.M) {
	logf.SetLogger(logr.Discard())
	var testExitCode int
	harnessExitCode := scope.Main(func(t scope.T) {
		getSharedCluster = sync.OnceValue(func() *controlplane.Cluster { return controlplane.Start(t) })
		testExitCode = m.Run()
	})
	os.Exit(cmp.Or(harnessExitCode, testExitCode))
}

// testEnvironment provides a server with a key pair on disk, a port, and a fake API server
// that only counts its requests.
type testEnvironment struct {
	t               *testing.T
	ca              *testpki.Cert
	base            webhook.Options
	restConfig      *rest.Config
	apiRequestCount atomic.Int32
}

func newTestEnvironment(t *testing.T) *testEnvironment {
	t.Helper()
	env := &testEnvironment{
		t:    t,
		ca:   testpki.NewCA(t, testpki.Spec{}),
		base: webhook.Options{Host: "127.0.0.1", Port: process.ReservePort(t), CertDir: t.TempDir()},
	}
	api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { env.apiRequestCount.Add(1) }))
	t.Cleanup(api.Close)
	env.restConfig = &rest.Config{Host: api.URL}
	env.writeKeyPair()
	return env
}

func (env *testEnvironment) addr() string { return process.LoopbackAddr(env.base.Port) }

func (env *testEnvironment) buildURL(path string) string { return "https://" + env.addr() + path }

func (env *testEnvironment) writeFile(name string, data []byte) {
	env.t.Helper()
	scope.Must(env.t, os.WriteFile(filepath.Join(env.base.CertDir, name), data, 0o600))
}

func (env *testEnvironment) writeKeyPair() *testpki.Cert {
	env.t.Helper()
	leaf := env.ca.IssueLeaf(env.t, testpki.Spec{Names: []string{serverName}})
	env.writeFile("tls.key", leaf.KeyPEM())
	env.writeFile("tls.crt", leaf.ChainPEM())
	return leaf
}

// newBootstrapOptions returns options that enable bootstrap with the source "files".
func newBootstrapOptions() webhookserver.Options {
	return webhookserver.Options{
		Certs: bootstrap.Options{
			Enabled: true, Source: "files", Service: "webhook", Namespace: "system", Metrics: prometheus.NewRegistry(),
		},
		ShutdownDelay: new(time.Duration(0)),
	}
}

// runInEveryMode runs test for each implementation of the listener and of certificate loading.
func runInEveryMode(t *testing.T, test func(*testing.T, *testEnvironment, webhookserver.Options)) {
	t.Helper()
	for name, opts := range map[string]webhookserver.Options{
		"BootstrapEnabled":           newBootstrapOptions(),
		"BootstrapDisabled":          {},
		"BootstrapDisabledWithDelay": {ShutdownDelay: new(time.Millisecond)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newTestEnvironment(t), opts)
		})
	}
}

func (env *testEnvironment) newServer(opts webhookserver.Options) *webhookserver.Server {
	env.t.Helper()
	server, err := webhookserver.New(env.restConfig, env.base, opts)
	scope.Must(env.t, err)
	return server
}

// run starts server, and returns a function that stops it and returns the result of Start.
func (env *testEnvironment) startServer(server webhook.Server) (stop func() error) {
	server.Register("/hook", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "handled") }))
	ctx, cancel := context.WithCancel(env.t.Context())
	done := make(chan error, 1)
	go func() { done <- server.Start(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	env.t.Cleanup(func() {
		if err := stop(); err != nil {
			env.t.Errorf("Start: %v", err)
		}
	})
	return stop
}

// serve runs a server until the test ends, and waits until a client with cfg can call it.
func (env *testEnvironment) startAndWait(opts webhookserver.Options, cfg *tls.Config) *tls.ConnectionState {
	env.t.Helper()
	env.startServer(env.newServer(opts))
	return env.waitForCall(cfg)
}

func (env *testEnvironment) waitForCall(cfg *tls.Config) (state *tls.ConnectionState) {
	env.t.Helper()
	wait.Until(env.t, "the server responds", func() (err error) {
		state, err = env.callHook(cfg)
		return err
	})
	return state
}

// call makes a request on a new connection, and verifies the server.
func (env *testEnvironment) callHook(cfg *tls.Config) (*tls.ConnectionState, error) {
	cfg = cfg.Clone()
	cfg.ServerName = serverName
	cfg.RootCAs = x509.NewCertPool()
	cfg.RootCAs.AddCert(env.ca.Certificate)
	transport := &http.Transport{TLSClientConfig: cfg, ForceAttemptHTTP2: true, DisableKeepAlives: true}
	client := &http.Client{Transport: transport, Timeout: wait.DefaultTimeout}
	resp, err := client.Get(env.buildURL("/hook"))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "handled" {
		return nil, errors.Join(fmt.Errorf("the handler did not run: %s", body), err)
	}
	return resp.TLS, nil
}
