// Command example-operator runs Workspaces as Deployments. It shows an operator
// with mutating, validating and conversion webhooks that obtains their
// certificate without any other component.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/api/v1alpha1"
	"github.com/hookcert/hookcert/example-operator/internal/admit"
	"github.com/hookcert/hookcert/example-operator/internal/approval"
	"github.com/hookcert/hookcert/example-operator/internal/controller"
	"github.com/hookcert/hookcert/webhookserver"
)

// Leader election.
// +kubebuilder:rbac:namespace=workspace-system,groups=coordination.k8s.io,resources=leases,verbs=create
// +kubebuilder:rbac:namespace=workspace-system,groups=coordination.k8s.io,resources=leases,resourceNames=workspace-operator,verbs=get;update
// +kubebuilder:rbac:namespace=workspace-system,groups="",resources=events,verbs=create;patch

func main() {
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	if err := run(); err != nil {
		logger.Error(err, "Exiting")
		os.Exit(1)
	}
}

func run() error {
	webhookOptions := webhookserver.Options{Certs: bootstrap.Options{Service: "workspace-webhook"}}
	webhookOptions.BindFlags(flag.CommandLine)
	var (
		webhookHost = flag.String("webhook-host", "", "The address that the webhook server listens on; empty means all.")
		webhookPort = flag.Int("webhook-port", webhook.DefaultPort, "The port that the webhook server listens on.")
		healthAddr  = flag.String("health-probe-bind-address", ":8081", "The address of /healthz and /readyz.")
		metricsAddr = flag.String("metrics-bind-address", ":8080", "The address of /metrics and /status, over HTTPS; 0 disables them.")
		leaderElect = flag.Bool("leader-elect", false, "Run the controller on one replica at a time. Webhooks run on all.")
	)
	flag.Parse()

	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	schemeBuilder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, v1.AddToScheme, v1alpha1.AddToScheme)
	if err := schemeBuilder.AddToScheme(scheme); err != nil {
		return err
	}
	// An operator with no flags or defaults for hookcert calls webhookserver.NewManager.
	mgr, err := webhookOptions.NewManager(cfg, ctrl.Options{
		Scheme:                        scheme,
		Cache:                         controller.CacheOptions(),
		WebhookServer:                 webhook.NewServer(webhook.Options{Host: *webhookHost, Port: *webhookPort}),
		HealthProbeBindAddress:        *healthAddr,
		Metrics:                       metricsserver.Options{BindAddress: *metricsAddr, SecureServing: true},
		LeaderElection:                *leaderElect,
		LeaderElectionID:              "workspace-operator",
		LeaderElectionNamespace:       os.Getenv("POD_NAMESPACE"),
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return fmt.Errorf("creating the manager: %w", err)
	}
	server := mgr.GetWebhookServer().(*webhookserver.Server)
	if err := mgr.AddMetricsServerExtraHandler("/status", server.Certs().StatusHandler()); err != nil {
		return err
	}
	// This is the usual check of a controller-runtime operator. The manager adds hookcert's to it.
	if err := mgr.AddReadyzCheck("webhook", server.StartedChecker()); err != nil {
		return err
	}
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}

	ctx := ctrl.SetupSignalHandler()
	key, err := approval.LoadKey(ctx, mgr, os.Getenv("POD_NAMESPACE"))
	if err != nil {
		return err
	}
	admit.Setup(mgr, key)
	if err := controller.Setup(ctx, mgr, key); err != nil {
		return fmt.Errorf("setting up the controller: %w", err)
	}
	return mgr.Start(ctx)
}
