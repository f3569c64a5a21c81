// Command probe-operator is a minimal operator that uses webhookserver: a
// manager, its probes and metrics, and the handlers of package probe.
package main

import (
	"crypto/tls"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/webhookserver"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "probe-operator:", err)
		os.Exit(1)
	}
}

func run() error {
	var hooks webhookserver.Options
	hooks.BindFlags(flag.CommandLine)
	webhookOptions := webhook.Options{TLSOpts: []func(*tls.Config){probe.DisableHTTP2}}
	flag.StringVar(&webhookOptions.Host, "webhook-host", "127.0.0.1", "The address that the webhook server listens on.")
	flag.IntVar(&webhookOptions.Port, "webhook-port", webhook.DefaultPort, "The port that the webhook server listens on.")
	flag.StringVar(&webhookOptions.CertDir, "webhook-cert-path", "", "The directory of a mounted certificate.")
	flag.StringVar(&webhookOptions.CertName, "webhook-cert-name", "", "The file name of a mounted certificate.")
	flag.StringVar(&webhookOptions.KeyName, "webhook-cert-key", "", "The file name of a mounted key.")
	options := ctrl.Options{LeaderElectionID: "probe-operator", LeaderElectionNamespace: os.Getenv("POD_NAMESPACE")}
	flag.StringVar(&options.HealthProbeBindAddress, "health-probe-bind-address", "0",
		"The address of /healthz and /readyz.")
	flag.BoolVar(&options.LeaderElection, "leader-elect", false, "Enable leader election.")
	metricsAddr := flag.String("metrics-bind-address", "0", "The address of /metrics and /status.")
	klog.InitFlags(nil)
	flag.Parse()
	if klog.V(2).Enabled() {
		ctrl.SetLogger(klog.Background())
	} else {
		ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.Level(-1)})))
	}

	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	server, err := webhookserver.New(cfg, webhookOptions, hooks)
	if err != nil {
		return err
	}
	options.WebhookServer = server
	options.Metrics = metricsserver.Options{
		BindAddress:   *metricsAddr,
		ExtraHandlers: map[string]http.Handler{"/status": server.Certs().StatusHandler()},
	}
	mgr, err := ctrl.NewManager(cfg, options)
	if err != nil {
		return err
	}
	probe.Register(mgr.GetWebhookServer().Register,
		net.JoinHostPort(webhookOptions.Host, strconv.Itoa(webhookOptions.Port)))
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	if err := mgr.AddReadyzCheck("webhook", server.StartedChecker()); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
