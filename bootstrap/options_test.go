package bootstrap_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
)

// parseFlags returns valid options with args applied. Each of args omits the prefix --webhook-cert-.
func parseFlags(t *testing.T, args ...string) (bootstrap.Options, error) {
	t.Helper()
	opts := bootstrap.Options{Enabled: true, Service: "webhook", Namespace: "ns", Metrics: prometheus.NewRegistry()}
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	opts.BindFlags(fs)
	var flags []string
	for _, arg := range args {
		flags = append(flags, "--webhook-cert-"+arg)
	}
	err := fs.Parse(flags)
	return opts, err
}

func checkErrorContains(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, expected one with %q", err, part)
		}
	}
}

func TestNew_InvalidOptionErrorNamesFlagAndFix(t *testing.T) {
	for _, c := range []struct{ args, flag, advice string }{
		{"service=", "service", "required"},
		{"service=webhook.ns.svc", "service", "name of the Service"},
		{"namespace=NS", "namespace", "lower-case"},
		{"secret=a/b", "secret", "Secret's name"},
		{"source=vault", "source", "self-signed ca files"},
		{"source=ca", "source-secret", "required"},
		{"source=self-signed source-secret=corporate", "source-secret", "ca secret cert-manager service-ca"},
		{"source-secret=webhook-cert", "source-secret", "another name"},
		{"register=[", "register", "parse manifest"},
		{"source=secret source-secret=webhook-cert fallback", "source-secret", "another name"},
		{"issuer=ClusterIssuer/corp", "issuer", "source=cert-manager"},
		{"source=cert-manager source-secret=tls", "issuer", "ClusterIssuer/name"},
		{"source=cert-manager source-secret=tls issuer=clusterissuer/corp", "issuer", "ClusterIssuer/name"},
		{"source=cert-manager source-secret=tls issuer=Issuer/corp lifetime=10m", "lifetime", "at least 1h0m0s"},
		{"source=service-ca source-secret=tls client-auth", "client-auth", "another source"},
		{"source=service-ca source-secret=tls extra-names=metrics.ns.svc", "extra-names",
			"must contain webhook.ns.svc"},
		{"targets=webhook/x", "targets", "validating, mutating, crd and apiservice"},
		{"targets=crd/", "targets", "optional /name"},
		{"targets=none,crd", "targets", "none alone"},
		{"extra-names=https://example.com", "extra-names", "DNS name or an IP address"},
		{"extra-names=*.example.com", "extra-names", "wildcard"},
		{"lifetime=1s", "lifetime", "at least 3s"},
		{"ca-lifetime=1s", "ca-lifetime", "at least 3s"},
		{"lifetime=90d", "lifetime", "2160h"},
		{"settle=0", "settle", "positive"},
		{"key-algorithm=rsa-1024", "key-algorithm", "ecdsa-p384 rsa-2048"},
		{"owner=olm", "owner", "registers no webhooks"},
		{"register-policy=always", "register-policy", "preserve or enforce"},
		{"register-policy=enforce", "register-policy", "registers no webhooks"},
		{"secret-labels=team", "secret-labels", "key=value"},
		{"secret-labels=team=a/b", "secret-labels", "alphanumeric"},
		{"secret-annotations=hookcert.io/revoke=1", "secret-annotations", "prefix hookcert.io/ is reserved"},
		{"secret-annotations=cert-manager.io/certificate-name=a", "secret-annotations", "managed by cert-manager"},
		{"url=localhost:9443", "url", "https://host"},
		{"url=http://localhost", "url", "https://host"},
		{"url=https://ann:secret@localhost", "url", "no user"},
		{"url=https://0.0.0.0:9443", "url", "that the API server calls"},
		{"url=https://localhost source=service-ca source-secret=tls", "url", "only for a Service"},
	} {
		t.Run(c.args, func(t *testing.T) {
			opts, err := parseFlags(t, strings.Fields(c.args)...)
			if err == nil {
				_, err = bootstrap.New(&rest.Config{}, opts)
			}
			checkErrorContains(t, err, "-webhook-cert-"+c.flag, c.advice)
		})
	}
}

func TestBindFlags_Precedence(t *testing.T) {
	t.Setenv("WEBHOOK_CERT_SERVICE", " from-env\n")
	t.Setenv("WEBHOOK_CERT_TARGETS", "crd/a, mutating")
	t.Setenv("WEBHOOK_CERT_NAMESPACE", "")
	t.Setenv("WEBHOOK_CERT_SECRET", "from-env")
	t.Setenv("WEBHOOK_CERT_SETTLE", "soon")
	opts, err := parseFlags(t, "secret=from-flag", "settle=7s")
	if err != nil || opts.Service != "from-env" || opts.Namespace != "ns" || opts.Secret != "from-flag" ||
		opts.Settle != 7*time.Second || !slices.Equal(opts.Targets, []string{"crd/a", "mutating"}) {
		t.Fatalf("got %+v, error %v", opts, err)
	}
	if _, err := bootstrap.New(&rest.Config{}, opts); err != nil {
		t.Errorf("New rejects an invalid variable that a flag overrides: %v", err)
	}
}

func TestNew_RejectsInvalidBooleanVariable(t *testing.T) {
	t.Setenv("WEBHOOK_CERT_BOOTSTRAP", "yes")
	var opts bootstrap.Options
	opts.BindFlags(flag.NewFlagSet("", flag.ContinueOnError))
	_, err := bootstrap.New(&rest.Config{}, opts)
	checkErrorContains(t, err, "WEBHOOK_CERT_BOOTSTRAP", "true or false")
}

func TestNew_DefaultsToPodNamespace(t *testing.T) {
	t.Setenv("POD_NAMESPACE", "Not A Namespace")
	opts, _ := parseFlags(t, "namespace=")
	_, err := bootstrap.New(&rest.Config{}, opts)
	checkErrorContains(t, err, `"Not A Namespace"`)
}

func TestBootstrapper_DisabledByDefault(t *testing.T) {
	b, err := bootstrap.New(nil, bootstrap.Options{})
	if err != nil || b.Enabled() {
		t.Fatalf("got error %v, expected a disabled bootstrapper", err)
	}
	checkErrorContains(t, b.ReadyCheck(nil), "--webhook-cert-bootstrap")
	checkErrorContains(t, b.WaitReady(t.Context()), "--webhook-cert-bootstrap")
	if cert, err := b.GetCertificate(nil); cert != nil || !errors.Is(err, bootstrap.ErrNoCertificate) {
		t.Errorf("got certificate %v and error %v", cert, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := b.Start(ctx); err != nil {
		t.Error(err)
	}
	checkErrorContains(t, b.Start(ctx), "twice")
}

func TestNew_RejectsInvalidRegisterObjects(t *testing.T) {
	newWebhookConfig := func(namespace string, annotations map[string]string) client.Object {
		return &admissionv1.ValidatingWebhookConfiguration{
			Name: "hooks", Annotations: annotations,
			Webhooks: []admissionv1.ValidatingWebhook{{ClientConfig: admissionv1.WebhookClientConfig{
				Service: &admissionv1.ServiceReference{Namespace: namespace, Name: "webhook-service"},
			}}},
		}
	}
	for expected, objects := range map[string][]client.Object{
		"cannot be registered":                {&corev1.Secret{}},
		"has no name":                         {&admissionv1.MutatingWebhookConfiguration{}},
		"Register[0]":                         {nil},
		`calls "webhook-service.another.svc"`: {newWebhookConfig("another", nil)},
		"injection by cert-manager": {
			newWebhookConfig("system", map[string]string{"cert-manager.io/inject-ca-from": "a/b"}),
		},
		"listed twice": {newWebhookConfig("system", nil), newWebhookConfig("system", nil)},
	} {
		opts, _ := parseFlags(t)
		opts.Register = objects
		_, err := bootstrap.New(&rest.Config{}, opts)
		checkErrorContains(t, err, expected)
	}
}

func TestNew_RegistrationRequiresOwner(t *testing.T) {
	hooks := &admissionv1.ValidatingWebhookConfiguration{Name: "hooks"}
	for name, c := range map[string]struct {
		owner, url, csv string
		expectError     bool
	}{
		"Unset": {expectError: true},
		"None":  {owner: "none"},
		"OLMv0": {csv: "operator.v1"},
		"URL":   {url: "https://127.0.0.1:9443"},
	} {
		t.Setenv("OPERATOR_CONDITION_NAME", c.csv)
		opts, _ := parseFlags(t)
		opts.Register = []client.Object{hooks}
		opts.Owner = c.owner
		opts.URL = c.url
		if _, err := bootstrap.New(&rest.Config{}, opts); c.expectError {
			checkErrorContains(t, err, "--webhook-cert-owner")
		} else if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPermissions_RejectsUnnamedTargets(t *testing.T) {
	for _, targets := range [][]string{nil, {"validating/hooks", "crd"}} {
		_, err := bootstrap.Permissions(bootstrap.Options{Service: "webhook", Targets: targets})
		checkErrorContains(t, err, "each target must have a name")
	}
}
