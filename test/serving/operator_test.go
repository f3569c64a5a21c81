package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// testOperator is an operator in this process, with a validating webhook on the shared cluster.
// A test modifies settings, options and defaultServer, and then calls newManager and start.
type testOperator struct {
	t             *testing.T
	installation  *fixture.Installation
	settings      webhookserver.Options
	options       manager.Options
	defaultServer *webhook.DefaultServer
	webhookAddr   string

	// cancel cancels the context of the manager's Start. stopped is closed when Start has returned startErr.
	ctx      context.Context
	cancel   context.CancelFunc
	stopped  chan struct{}
	startErr error
}

func newTestOperator(t *testing.T) *testOperator {
	t.Helper()
	installation := fixture.New(t, getSharedCluster(), fixture.Validating)
	webhookPort := process.ReservePort(t)
	o := &testOperator{
		t:            t,
		installation: installation,
		settings:     installation.Options(),
		webhookAddr:  process.LoopbackAddr(webhookPort),
		stopped:      make(chan struct{}),
		defaultServer: &webhook.DefaultServer{
			Options: webhook.Options{Host: "127.0.0.1", Port: webhookPort, CertDir: t.TempDir()},
		},
	}
	o.ctx, o.cancel = context.WithCancel(t.Context())
	o.settings.Certs.CertDir = ""
	o.settings.Certs.Metrics = prometheus.NewRegistry()
	o.options = manager.Options{
		WebhookServer:          o.defaultServer,
		HealthProbeBindAddress: process.LoopbackAddr(process.ReservePort(t)),
		Metrics:                metricsserver.Options{BindAddress: "0"},
		Cache:                  cache.Options{DefaultNamespaces: map[string]cache.Config{installation.Namespace: {}}},
		Controller:             config.Controller{SkipNameValidation: new(true)},
	}
	return o
}

func (o *testOperator) grantPermissions() {
	o.t.Helper()
	if o.settings.Certs.Enabled {
		o.installation.GrantPermissions(o.settings.Certs)
	}
}

func (o *testOperator) grantConfigMapReads() {
	o.installation.Account.Grant(controlplane.Rules{Namespaced: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch"}},
	}})
}

// newManager grants the permissions for o.settings, and calls NewManager.
func (o *testOperator) newManager() manager.Manager {
	o.t.Helper()
	o.grantPermissions()
	mgr, err := o.settings.NewManager(o.installation.Account.Config(), o.options)
	scope.Must(o.t, err)
	return mgr
}

func (o *testOperator) registerHandlers(server webhook.Server) {
	probe.Register(server.Register, o.webhookAddr)
}

// start runs mgr until the test ends, and adds the operator to the Service.
func (o *testOperator) start(mgr manager.Manager) {
	go func() {
		defer close(o.stopped)
		o.startErr = mgr.Start(o.ctx)
	}()
	o.t.Cleanup(func() {
		if err := o.stop(); o.t.Failed() {
			o.t.Logf("Start returned %v", err)
		}
	})
	o.installation.Service.Add(o.webhookAddr, func() error { return o.probe("/readyz") })
}

// stop cancels the manager's context, and returns the result of Start.
func (o *testOperator) stop() error {
	o.t.Helper()
	o.cancel()
	return o.waitStopped()
}

func (o *testOperator) waitStopped() error {
	o.t.Helper()
	waitForClose(o.t, "Start returns", o.stopped)
	return o.startErr
}

// probe requests path from the health probe server. The error contains the response body.
func (o *testOperator) probe(path string) error {
	client := &http.Client{Timeout: wait.DefaultTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + o.options.HealthProbeBindAddress + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s: %s", path, resp.Status, body)
	}
	return err
}

func (o *testOperator) waitReady() {
	o.t.Helper()
	wait.Until(o.t, "the operator is ready", func() error {
		select {
		case <-o.stopped:
			o.t.Fatalf("Start returned before the operator was ready: %v", o.startErr)
		default:
		}
		return o.probe("/readyz")
	})
}

// waitServing waits until the operator is ready and the API server can call its webhook.
func (o *testOperator) waitServing() {
	o.t.Helper()
	o.waitReady()
	o.installation.WaitServing()
}

func newConfigMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Namespace: namespace, Name: name}
}

// performHandshake connects to addr with no client certificate, and does not verify the server.
func performHandshake(addr string, maxVersion uint16) (tls.ConnectionState, error) {
	cfg := &tls.Config{InsecureSkipVerify: true, MaxVersion: maxVersion, NextProtos: []string{"h2", "http/1.1"}}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: wait.DefaultTimeout}, "tcp", addr, cfg)
	if err != nil {
		return tls.ConnectionState{}, err
	}
	defer conn.Close()
	return conn.ConnectionState(), nil
}

func waitForHandshake(t *testing.T, addr string) (state tls.ConnectionState) {
	t.Helper()
	wait.Until(t, "a handshake with "+addr+" succeeds", func() (err error) {
		state, err = performHandshake(addr, tls.VersionTLS13)
		return err
	})
	return state
}

func waitForClose(t *testing.T, description string, channel <-chan struct{}) {
	t.Helper()
	select {
	case <-channel:
	case <-time.After(wait.DefaultTimeout):
		t.Fatalf("timed out waiting until %s", description)
	}
}

func waitForErrorContaining(t *testing.T, expected string, check func() error) {
	t.Helper()
	wait.Until(t, fmt.Sprintf("the check fails with %q", expected), func() error {
		switch err := check(); {
		case err == nil:
			return errors.New("the check passes")
		case !strings.Contains(err.Error(), expected):
			return err
		}
		return nil
	})
}

func checkErrorContains(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got error %v, expected one that contains %q", err, expected)
	}
}
