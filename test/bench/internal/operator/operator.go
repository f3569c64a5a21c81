// Package operator is the part of the benchmark's operator that is the same
// whatever supplies its certificate: a manager, its probes and one webhook.
package operator

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/test/internal/operator/probe"
)

// Setup contains the configuration that Main parses from the flags.
type Setup struct {
	Config  *rest.Config
	Manager ctrl.Options
	Webhook webhook.Options
}

// Main parses the flags, and runs the manager that build returns.
func Main(build func(Setup) (ctrl.Manager, error)) {
	var s Setup
	s.Manager.Metrics.SecureServing = true
	flag.StringVar(&s.Manager.Metrics.BindAddress, "metrics-bind-address", "0", "The address of /metrics.")
	flag.StringVar(&s.Webhook.Host, "webhook-host", "127.0.0.1", "The address that the webhook server listens on.")
	flag.IntVar(&s.Webhook.Port, "webhook-port", 0, "The port that the webhook server listens on.")
	flag.StringVar(&s.Webhook.CertDir, "webhook-cert-path", "", "The directory of a mounted certificate.")
	flag.StringVar(&s.Manager.HealthProbeBindAddress, "health-probe-bind-address", "0", "The address of /readyz.")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	s.Config = ctrl.GetConfigOrDie()

	mgr, err := build(s)
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// AllowPath is the path of a controller-runtime admission handler that allows every request.
// Unlike the handlers of package probe, it does not close its connections.
const AllowPath = "/allow"

// RegisterHandlers registers the webhook handlers, which makes mgr start its webhook server.
func RegisterHandlers(mgr ctrl.Manager) {
	probe.Register(mgr.GetWebhookServer().Register, "bench")
	allow := func(context.Context, admission.Request) admission.Response { return admission.Allowed("") }
	mgr.GetWebhookServer().Register(AllowPath, &admission.Webhook{Handler: admission.HandlerFunc(allow)})
}
