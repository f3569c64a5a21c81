package webhookserver_test

import (
	"context"
	"crypto/tls"
	"flag"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/webhookserver"
)

// This operator has defaults in code, and accepts flags as well as environment variables.
func ExampleOptions_NewManager() {
	options := webhookserver.Options{Certs: bootstrap.Options{Service: "webhook-service"}}
	options.BindFlags(flag.CommandLine)
	flag.Parse()

	mgr, err := options.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer:          webhook.NewServer(webhook.Options{Port: 9444}),
		HealthProbeBindAddress: ":8081",
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// A program that cannot call NewManager connects the server to its manager itself.
func ExampleNew() {
	var options webhookserver.Options
	options.BindFlags(flag.CommandLine)
	flag.Parse()

	cfg := ctrl.GetConfigOrDie()
	server, err := webhookserver.New(cfg, webhook.Options{}, options)
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		WebhookServer:          server,
		HealthProbeBindAddress: ":8081",
		Metrics: metricsserver.Options{
			SecureServing: true,
			TLSOpts:       []func(*tls.Config){server.ConfigureTLS},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	// The manager runs its webhook server only after a call of GetWebhookServer.
	if err := mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()); err != nil {
		log.Fatal(err)
	}
}

// The metrics server shares the certificate, and serves its status.
func ExampleServer_Certs() {
	options := webhookserver.Options{Certs: bootstrap.Options{
		Enabled:    true,
		Service:    "webhook-service",
		ExtraNames: []string{"metrics-service.my-namespace.svc"},
	}}
	mgr, err := options.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: metricsserver.Options{SecureServing: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	certs := mgr.GetWebhookServer().(*webhookserver.Server).Certs()
	if err := mgr.AddMetricsServerExtraHandler("/status", certs.StatusHandler()); err != nil {
		log.Fatal(err)
	}
}

type priorityDefaulter struct{}

func (priorityDefaulter) Default(_ context.Context, pod *corev1.Pod) error {
	if pod.Spec.PriorityClassName == "" {
		pod.Spec.PriorityClassName = "workspace"
	}
	return nil
}

// This webhook's patch sets only PriorityClassName. controller-runtime's defaulter would
// also add "resources": {} to every container.
func ExampleWithDefaulter() {
	server := webhook.NewServer(webhook.Options{})
	server.Register("/mutate-pod", webhookserver.WithDefaulter(scheme.Scheme, priorityDefaulter{}))
}
