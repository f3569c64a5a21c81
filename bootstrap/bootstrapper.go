package bootstrap

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/status"
)

// ErrNoCertificate is the error of a handshake while there is no certificate.
var ErrNoCertificate = errors.New("hookcert has no certificate to serve; its readiness check says why")

// Bootstrapper obtains a serving certificate, and maintains the CA bundles with which
// the API server verifies it. Its methods are safe for concurrent use.
type Bootstrapper struct {
	handle
	runner *controller.Runner
	// store is the runner's, unless bootstrap is off.
	store *status.Store

	flags    *envflag.Set
	name     string
	registry prometheus.Registerer
	started  atomic.Bool
}

// handle makes the embedded field unexported.
type handle = controller.Handle

// New validates opts and registers the metrics. It makes no request, and reads no file except
// the pod's namespace if that is required. If the program's setup fails before Start, New can
// be called again with the same options.
func New(cfg *rest.Config, opts Options) (*Bootstrapper, error) {
	opts, err := opts.withOverrides()
	if err != nil {
		return nil, err
	}
	if !opts.Enabled {
		runner := controller.NewRunner(cfg, nil, "")
		store := status.NewStore(reconcile.Disabled, "is off; turn it on with --"+flagPrefix+"bootstrap")
		return &Bootstrapper{handle: controller.NewHandle(runner), runner: runner, store: store}, nil
	}
	if cfg == nil {
		return nil, errors.New("bootstrap requires a rest.Config, but cfg is nil")
	}
	if opts.Namespace == "" {
		opts.Namespace = readPodNamespace()
	}
	csvName := os.Getenv("OPERATOR_CONDITION_NAME") // OLM v0 sets it.
	settings, err := opts.parse(csvName != "")
	if err != nil {
		return nil, err
	}
	if owner := settings.Registration.Owner; owner != nil {
		if err := owner.SetCSV(settings.Service.Namespace, csvName); err != nil {
			return nil, newOptionError("owner", "%w", err)
		}
	}

	name := cmp.Or(opts.Name, settings.Service.Namespace+"/"+settings.Service.Name)
	runner := controller.NewRunner(cfg, settings, name)
	b := &Bootstrapper{
		handle:   controller.NewHandle(runner),
		runner:   runner,
		store:    runner.Store,
		flags:    opts.flags,
		name:     name,
		registry: opts.Metrics,
	}
	if b.registry == nil {
		b.registry = metrics.Registry
	}
	if err := b.registerMetrics(); err != nil {
		return nil, err
	}
	return b, nil
}

// Start runs until ctx is canceled, and returns when all its goroutines have. It retries after
// every failure of the cluster or the source, and reports those through [Bootstrapper.Status].
// It can be called once. It logs to the logr.Logger in ctx, or else to controller-runtime's
// logger, or if that is not set to log/slog's default.
//
// Run it on every replica, as soon as the server listens. Do not add it to a
// manager whose cache depends on the server: a manager starts its runnables only
// after its caches. Package webhookserver starts it at the right time.
func (b *Bootstrapper) Start(ctx context.Context) error {
	if b.started.Swap(true) {
		return errors.New("the bootstrapper was started twice")
	}
	defer b.runner.Store.PublishStopped()
	log := b.selectLogger(ctx).WithName("hookcert")
	if b.Enabled() {
		if err := b.registerMetrics(); err != nil {
			return err
		}
		defer b.registry.Unregister(b.runner.Metrics)
		log = log.WithValues("bootstrapper", b.name)
		b.flags.LogRepeated(log)
	}
	return b.runner.Run(ctx, log)
}

// selectLogger returns the logger in ctx, or else controller-runtime's. A program that does not
// use package webhookserver has seldom set that one, and then log/slog's default replaces it.
func (b *Bootstrapper) selectLogger(ctx context.Context) logr.Logger {
	_, err := logr.FromContext(ctx)
	if isStandalone := b.runner.Server().State == nil; err != nil && isStandalone && !logf.Log.Enabled() {
		return logr.FromSlogHandler(slog.Default().Handler())
	}
	return logf.FromContext(ctx)
}

// Enabled reports whether bootstrap is enabled. While it is disabled, there is no
// certificate, and the bootstrapper is never ready.
func (b *Bootstrapper) Enabled() bool { return b.runner.Settings != nil }

// NeedLeaderElection returns false, so that a controller-runtime manager runs the bootstrapper on every replica.
func (b *Bootstrapper) NeedLeaderElection() bool { return false }

// GetCertificate returns the serving certificate, which must not be modified. It
// is for [tls.Config.GetCertificate], and neither allocates nor locks.
func (b *Bootstrapper) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if cert := b.store.Load().Certificate; cert != nil {
		return cert, nil
	}
	if isDescriptionHandshake(hello) {
		return status.UntrustedCertificate()
	}
	return nil, ErrNoCertificate
}

// GetClientCertificate returns the serving certificate, for
// [tls.Config.GetClientCertificate]. It requires [Options.ClientAuth].
func (b *Bootstrapper) GetClientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if b.Enabled() && !b.runner.Settings.Profile.LeafSpec.ClientAuth {
		return nil, newOptionError("client-auth",
			"is off, so the certificate has no client authentication usage; turn it on")
	}
	return b.GetCertificate(nil)
}

// ReadyCheck is a healthz.Checker. It first passes when every existing target trusts the
// serving certificate, or cannot be written because of the operator's own webhook. After that it
// fails only on expiry or shutdown. The error has the reason and message of the condition Ready.
func (b *Bootstrapper) ReadyCheck(*http.Request) error { return b.store.Load().CheckReady() }

// WaitReady blocks until [Bootstrapper.ReadyCheck] passes. The files in
// [Options.ExportDir] exist by then. It may be called before Start.
//
// If ctx is canceled first, the error wraps both ctx's error and that of the check. If
// bootstrap is off or has stopped, WaitReady returns an error immediately.
func (b *Bootstrapper) WaitReady(ctx context.Context) error {
	for {
		snapshot := b.store.Load()
		if err := snapshot.CheckReady(); err == nil || snapshot.IsFinal {
			return err
		}
		select {
		case <-snapshot.Changed():
		case <-ctx.Done():
			return fmt.Errorf("wait for the certificate: %w: %w", ctx.Err(), snapshot.CheckReady())
		}
	}
}

// Changed returns a channel that is closed at the next change of
// [Bootstrapper.Status] or [Bootstrapper.CABundle]. Call it again for each change.
// To miss none, get the channel first and read the state afterwards.
func (b *Bootstrapper) Changed() <-chan struct{} { return b.store.Load().Changed() }

// CABundle returns the roots that a client of this server should trust, as PEM.
// It is nil while there is no certificate, and if the source provides no root.
func (b *Bootstrapper) CABundle() []byte { return pki.EncodeCertificates(b.store.Load().Roots) }
