// Command cert-controller-operator hosts the handlers of package probe, with a
// certificate from github.com/open-policy-agent/cert-controller at its defaults.
// It represents an operator before its migration to hookcert.
package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/go-logr/logr"
	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/operator/probe"
)

var kinds = map[string]rotator.WebhookType{
	"validating": rotator.Validating,
	"mutating":   rotator.Mutating,
	"crd":        rotator.CRDConversion,
	"apiservice": rotator.APIService,
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "cert-controller-operator:", err)
		os.Exit(1)
	}
}

func run() error {
	certs := &rotator.CertRotator{CAName: "operator-ca", CAOrganization: "example", IsReady: make(chan struct{})}
	flag.StringVar(&certs.SecretKey.Namespace, "namespace", "", "The Secret's namespace.")
	flag.StringVar(&certs.SecretKey.Name, "secret", "", "The Secret, which must exist.")
	flag.StringVar(&certs.CertDir, "cert-dir", "", "Where the Secret is mounted.")
	flag.StringVar(&certs.DNSName, "dns-name", "", "The name in the certificate.")
	targets := flag.String("targets", "", "A list of kind/name.")
	webhookOptions := webhook.Options{TLSOpts: []func(*tls.Config){probe.DisableHTTP2}}
	flag.StringVar(&webhookOptions.Host, "webhook-host", "127.0.0.1", "The address that the webhook server listens on.")
	flag.IntVar(&webhookOptions.Port, "webhook-port", webhook.DefaultPort, "The port that the webhook server listens on.")
	var options ctrl.Options
	flag.StringVar(&options.HealthProbeBindAddress, "health-probe-bind-address", "0", "The address of /readyz.")
	flag.StringVar(&options.Metrics.BindAddress, "metrics-bind-address", "0", "The address of /metrics.")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	for target := range strings.SplitSeq(*targets, ",") {
		kind, name, _ := strings.Cut(target, "/")
		certs.Webhooks = append(certs.Webhooks, rotator.WebhookInfo{Type: kinds[kind], Name: name})
	}

	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	webhookOptions.CertDir = certs.CertDir
	server := webhook.NewServer(webhookOptions)
	options.WebhookServer = server
	mgr, err := ctrl.NewManager(cfg, options)
	if err != nil {
		return err
	}
	if err := errors.Join(rotator.AddRotator(mgr, certs),
		mgr.AddReadyzCheck("webhook", server.StartedChecker())); err != nil {
		return err
	}
	go func() {
		<-certs.IsReady
		probe.Register(server.Register, net.JoinHostPort(webhookOptions.Host, strconv.Itoa(webhookOptions.Port)))
		mgr.GetWebhookServer() // This getter also adds the server to the manager, which starts it.
	}()
	return mgr.Start(ctrl.SetupSignalHandler())
}
