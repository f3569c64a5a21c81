package packaging

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// A developer deploys the operator, runs it out of cluster, and deploys it again.
func TestRegistration_SwitchesFromServiceToURLOnly(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.CreateFrom(fixture.CRD, in.NewBundleCRD())
	in.AddKinds(fixture.Validating, fixture.Mutating)
	localURL := "https://" + process.LoopbackAddr(int(in.Service.Port()))

	startReplica := func(url string) *operator.InProcess {
		opts := in.NewRegistrationOptions(in.NewValidatingManifest(), in.Manifest(fixture.Mutating), in.NewBundleCRD())
		opts.Certs.URL = url
		return operator.StartInProcess(in, opts, operator.Options{})
	}

	for _, url := range []string{"", localURL, localURL + "/"} {
		r := startReplica(url)
		r.WaitReady()
		in.WaitServing()
		config := in.GetValidatingConfiguration().Webhooks[0].ClientConfig
		if (config.Service == nil) != (url != "") || url != "" && !strings.HasPrefix(*config.URL, localURL+"/validat") {
			t.Errorf("with URL %q, clientConfig is %v", url, config.String())
		}
		scope.Must(t, r.CheckNoProblem())
		scope.Must(t, r.Stop())
	}

	// The pod cannot detect that the out-of-cluster process has stopped.
	pod := startReplica("")
	pod.WaitProblem(bootstrap.ReasonNotOurs, "127.0.0.1")
}

const controllerGenManifest = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validating-webhook-configuration}
webhooks:
- name: validate.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service: {namespace: system, name: webhook-service, path: /validate}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates]}
`

func TestEnvtest_RequiresNoCertificateFiles(t *testing.T) {
	t.Parallel()
	env := &envtest.Environment{ControlPlane: envtest.ControlPlane{
		APIServer: &envtest.APIServer{Path: process.FindBinary(t, "kube-apiserver")},
		Etcd:      &envtest.Etcd{Path: process.FindBinary(t, "etcd")},
	}}
	env.ControlPlaneStartTimeout = wait.DefaultTimeout
	env.ControlPlaneStopTimeout = wait.DefaultTimeout
	cfg, err := env.Start()
	scope.Must(t, err)
	t.Cleanup(func() { scope.Must(t, env.Stop()) })

	webhookPort := process.ReservePort(t)
	opts := webhookserver.Options{
		Certs: bootstrap.Options{
			Enabled: true, URL: "https://" + process.LoopbackAddr(webhookPort), Metrics: prometheus.NewRegistry(),
		},
	}
	opts.Certs.Register, err = bootstrap.ParseManifest([]byte(controllerGenManifest))
	scope.Must(t, err)
	server, err := webhookserver.New(
		cfg, webhook.Options{Host: "127.0.0.1", Port: webhookPort, CertDir: t.TempDir()}, opts,
	)
	scope.Must(t, err)
	server.Register("/validate", &admission.Webhook{Handler: admission.HandlerFunc(func(
		context.Context, admission.Request,
	) admission.Response {
		return admission.Denied("the handler ran")
	})})
	stopped := make(chan error)
	go func() { stopped <- server.Start(logr.NewContext(t.Context(), logr.Discard())) }()
	t.Cleanup(func() { scope.Must(t, <-stopped) })

	ctx, cancel := context.WithTimeout(t.Context(), wait.DefaultTimeout)
	defer cancel()
	scope.Must(t, server.Certs().WaitReady(ctx))
	c, err := client.New(cfg, client.Options{})
	scope.Must(t, err)
	scope.Must(
		t,
		c.Get(
			ctx, client.ObjectKey{Name: "validating-webhook-configuration"},
			&admissionregistrationv1.ValidatingWebhookConfiguration{},
		),
	)
	wait.Until(t, "the webhook handles a request", func() error {
		template := &corev1.PodTemplate{Namespace: "default", Name: "a"}
		template.Template.Spec.Containers = []corev1.Container{{Name: "a", Image: "a"}}
		if err := c.Create(ctx, template, client.DryRunAll); !strings.Contains(fmt.Sprint(err), "the handler ran") {
			return fmt.Errorf("create the PodTemplate: expected the handler's denial, got %w", err)
		}
		return nil
	})
}
