// Command knative is the benchmark's operator on Knative's webhook package. It
// is a module of its own because Knative pins other versions of Kubernetes.
//
// That package listens on every address, with no option to do otherwise, so
// this program exits if a non-loopback interface is up.
package main

import (
	"context"
	"flag"
	"log"
	"net"

	admissionv1 "k8s.io/api/admission/v1"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/reconciler"
	"knative.dev/pkg/signals"
	"knative.dev/pkg/webhook"
	"knative.dev/pkg/webhook/certificates"
	"knative.dev/pkg/webhook/configmaps"
)

func main() {
	options := webhook.Options{ServiceName: "webhook", DisableNamespaceOwnership: true}
	flag.IntVar(&options.Port, "webhook-port", 0, "The port that the webhook server listens on.")
	flag.StringVar(&options.SecretName, "secret", "", "The Secret that stores the certificate.")
	name := flag.String("validating", "", "The ValidatingWebhookConfiguration.")
	cfg := injection.ParseAndGetRESTConfigOrDie()
	cfg.QPS = -1
	requireLoopback()

	ctx := webhook.WithOptions(signals.NewContext(), options)
	ctx = sharedmain.WithHealthProbesDisabled(sharedmain.WithHADisabled(ctx))
	sharedmain.MainWithConfig(ctx, "webhook", cfg, certificates.NewController,
		func(ctx context.Context, _ configmap.Watcher) *controller.Impl {
			impl := configmaps.NewAdmissionController(ctx, *name, "/validate", nil)
			impl.Reconciler = allowAllAdmitter{impl.Reconciler.(admitter)}
			return impl
		})
}

func requireLoopback() {
	interfaces, err := net.Interfaces()
	if err != nil {
		log.Fatal(err)
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			log.Fatalf("interface %s is up: run in a network namespace that has only loopback", i.Name)
		}
	}
}

type admitter interface {
	controller.Reconciler
	reconciler.LeaderAware
	webhook.AdmissionController
	webhook.StatelessAdmissionController
}

// allowAllAdmitter allows every request with a warning, as the other operators' handler does.
type allowAllAdmitter struct{ admitter }

func (allowAllAdmitter) Admit(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{"probe-handled-by=bench"}}
}
