package controller

import (
	"context"
	"crypto"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/status"
)

// Runner runs a Controller against a real cluster, and publishes its state.
// Its fields must not change after Run has started.
type Runner struct {
	RESTConfig *rest.Config
	// Settings is nil if bootstrap is off.
	Settings *Settings
	Node     Node

	Store   *status.Store
	Metrics *status.Metrics
	server  atomic.Pointer[Server]
}

// Node is the machine that a controller runs on. Tests replace it.
type Node struct {
	// Now reads the wall clock.
	Now func() time.Time
	// RootDir is prepended to config.OLMMount.
	RootDir string
}

// NewRunner returns a runner whose metrics have the label bootstrapper=name. settings is nil if bootstrap is off.
func NewRunner(restConfig *rest.Config, settings *Settings, name string) *Runner {
	store := status.NewStore(reconcile.Starting, "has not started")
	return &Runner{
		RESTConfig: restConfig,
		Settings:   settings,
		Node:       Node{Now: time.Now},
		Store:      store,
		Metrics:    status.NewMetrics(name, store),
	}
}

// SetServer sets the webhook server that the controller runs for. It must precede Run.
func (r *Runner) SetServer(server Server) { r.server.Store(&server) }

// Server returns the value of SetServer, or the zero Server. It is safe for concurrent use.
func (r *Runner) Server() Server { return ptr.Deref(r.server.Load(), Server{}) }

// Run reconciles until ctx ends, and returns when all tasks have returned.
func (r *Runner) Run(ctx context.Context, log logr.Logger) error {
	clock := kube.NewClock(r.Node.Now, time.Now)
	loop := reconcile.NewEventLoop(ctx, clock)
	deps := Dependencies{Loop: loop, WatchMount: source.WatchMount, OLMMount: config.OLMMount, Server: r.Server()}
	deps.OLMMount.Dir = filepath.Join(r.Node.RootDir, deps.OLMMount.Dir)
	reporter := &status.Reporter{Log: log, Metrics: r.Metrics, Clock: clock}

	// With bootstrap off, only a required TLS profile needs the cluster.
	if r.Settings != nil || deps.Server.TLSPolicy != nil && deps.Server.TLSPolicy.Required() {
		api, err := kube.NewRESTAPI(r.RESTConfig, clock)
		if err != nil {
			return err
		}
		defer api.Close()
		deps.API = api
	}
	var sink *kube.EventSink
	if settings := r.Settings; settings != nil {
		deps.NewKey = func(context.Context) (crypto.Signer, error) { return settings.Profile.Algorithm.NewKey() }
		sink = kube.NewEventSink(ctx, deps.API, settings.Timing.ForbiddenEventDelay())
		reporter.Events = status.NewEventEmitter(ctx, sink, settings.Service, settings.Timing.MaxRetryDelay())
	}

	controller := New(r.Settings, deps)
	loop.Run(func(result *reconcile.Result) {
		snapshot := controller.Reconcile(result)
		if snapshot != nil {
			// This problem bypasses the controller, because it neither blocks readiness nor can be emitted as an Event.
			if !snapshot.ReadOnly {
				snapshot.Problems = append(snapshot.Problems, sink.Problems()...)
			}
			r.Store.Publish(snapshot)
		}
		reporter.Report(result.Events, snapshot)
	})
	return nil
}

// Handle is embedded in bootstrap.Bootstrapper. It gives package webhookserver
// and the tests access to the Runner, through RunnerOf, without adding to the public API.
type Handle struct{ runner *Runner }

// NewHandle returns the handle of runner.
func NewHandle(runner *Runner) Handle { return Handle{runner} }

func (h Handle) getRunner() *Runner { return h.runner }

// RunnerOf returns the Runner of a bootstrap.Bootstrapper.
func RunnerOf(bootstrapper interface{ getRunner() *Runner }) *Runner { return bootstrapper.getRunner() }
