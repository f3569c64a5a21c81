package operator

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// InProcess is a replica that runs in this process, with no manager.
type InProcess struct {
	*Pod
	Server *webhookserver.Server
	// Registry contains this replica's metrics and no others.
	Registry *prometheus.Registry

	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// StartInProcess starts a replica and does not wait for it. Its log has one line for
// each record, in which an error-level record has the key "error" and no "level".
func StartInProcess(in *fixture.Installation, hooks webhookserver.Options, opts Options) *InProcess {
	t := in.T
	t.Helper()
	cfg := opts.prepare(in, hooks.Certs)
	webhookPort := process.ReservePort(t)
	r := &InProcess{
		Pod:      &Pod{Addr: process.LoopbackAddr(webhookPort), t: t, service: in.Service, log: &process.Log{}},
		Registry: prometheus.NewRegistry(),
		done:     make(chan struct{}),
	}
	r.exited = r.Exited

	hooks.Certs.Metrics = r.Registry
	var err error
	r.Server, err = webhookserver.New(cfg, webhook.Options{
		Host: "127.0.0.1", Port: webhookPort,
		CertDir: hooks.Certs.CertDir, CertName: hooks.Certs.CertName, KeyName: hooks.Certs.KeyName,
		TLSOpts: []func(*tls.Config){probe.DisableHTTP2},
	}, hooks)
	scope.Must(t, err)
	probe.Register(r.Server.Register, r.Addr)
	for path, handler := range opts.Handlers {
		r.Server.Register(path, handler)
	}
	r.serveProbes()

	runner := controller.RunnerOf(r.Server.Certs())
	runner.Node.RootDir = opts.RootDir
	if opts.Now != nil {
		runner.Node.Now = opts.Now
	}
	logger := funcr.New(func(prefix, args string) {
		fmt.Fprintln(r.log, time.Now().Format("15:04:05.000"), prefix, args)
	}, funcr.Options{Verbosity: 1})
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logger))
	r.cancel = cancel
	go func() {
		defer close(r.done)
		if r.err = r.Server.Start(ctx); r.err != nil {
			logger.Error(r.err, "Start returned")
		}
	}()

	// A test's context is canceled before its cleanups run, so its replicas drain concurrently.
	context.AfterFunc(t.Context(), r.cancel)
	t.Cleanup(func() {
		_ = r.Stop() // An error is in the log.
		if t.Failed() {
			t.Logf("log of replica %s:\n%s", r.Addr, r.log.Tail())
		}
	})
	r.AddEndpoint()
	return r
}

func (r *InProcess) serveProbes() {
	ready := r.Server.StartedChecker()
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, req *http.Request) {
		if err := ready(req); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	mux.Handle("/metrics", promhttp.HandlerFor(r.Registry, promhttp.HandlerOpts{}))
	mux.Handle("/status", r.Server.Certs().StatusHandler())
	server := httptest.NewServer(mux)
	r.t.Cleanup(server.Close)
	r.HealthAddr = server.Listener.Addr().String()
	r.MetricsAddr = r.HealthAddr
}

// Exited reports whether the server's Start has returned.
func (r *InProcess) Exited() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Terminate begins a graceful shutdown and does not wait.
func (r *InProcess) Terminate() { r.cancel() }

// Stop shuts the replica down gracefully, and returns what its Start returned.
func (r *InProcess) Stop() error {
	r.t.Helper()
	r.cancel()
	select {
	case <-r.done:
	case <-time.After(wait.DefaultTimeout):
		r.t.Fatalf("replica %s did not stop within %s", r.Addr, wait.DefaultTimeout)
	}
	r.service.Remove(r.Addr)
	return r.err
}
