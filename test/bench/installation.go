package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
)

const (
	serviceName = "webhook"
	// installationLabel selects the ConfigMaps that an installation's webhook matches.
	installationLabel = "hookcert.test/installation"
)

// namespace is shared by all contenders of a scenario, so that they run beside the same objects.
type namespace struct {
	cluster *controlplane.Cluster
	name    string
	// crds, if not empty, names the targets that replace an installation's webhook configuration.
	crds []string
}

// newNamespace starts a cluster, so that no scenario inherits another's objects.
func newNamespace(t scope.T) namespace {
	c := controlplane.Start(t)
	name := c.CreateNamespace(t, "bench")
	scope.Must(t, c.Client.Create(t.Context(), service.NewExternalName(name, serviceName)))
	return namespace{cluster: c, name: name}
}

func (n namespace) client() client.WithWatch { return n.cluster.Client }

// host returns the DNS name that the API server verifies.
func (n namespace) host() string { return serviceName + "." + n.name + ".svc" }

// installation is one contender's Secret, ServiceAccount, Service and webhook configuration.
type installation struct {
	namespace
	t         scope.T
	contender *contender
	// name is the name of the Secret, the webhook configuration and, as Knative requires, the webhook.
	name       string
	account    *controlplane.Account
	service    *service.Proxy
	kubeconfig string
	certDir    string
	args, env  []string
	// bundleInjected is closed when the webhook configuration first has a caBundle.
	bundleInjected chan struct{}
}

// install creates an installation that is deleted when t ends. Its webhook fails closed.
func (n namespace) install(t scope.T, c *contender) *installation {
	id := c.name + "-" + strings.ToLower(rand.Text()[:8])
	s := &installation{
		namespace: n, t: t, contender: c,
		name: id + ".hookcert.test", service: service.Start(t), certDir: t.TempDir(),
	}
	s.service.RouteUnready(true)
	s.account = n.cluster.EnsureAccount(t, n.name, id)
	s.kubeconfig = controlplane.WriteKubeconfig(t, s.account.Config())

	configuration := s.configuration()
	configuration.Webhooks = []admissionv1.ValidatingWebhook{{
		Name: s.name,
		ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{
			Namespace: n.name, Name: serviceName, Port: new(s.service.Port()), Path: new(probe.ValidatePath),
		}},
		// These are the rules that Knative would write.
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps/*"},
			Scope: new(admissionv1.NamespacedScope),
		}},
		ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{installationLabel: s.name}},
		SideEffects:             new(admissionv1.SideEffectClassNone),
		AdmissionReviewVersions: []string{"v1"},
	}}
	scope.Must(t, n.client().Create(t.Context(), configuration))
	t.Cleanup(func() {
		for _, object := range []client.Object{s.configuration(), s.secret()} {
			_ = n.client().Delete(context.Background(), object) // The floor has no Secret.
		}
	})
	s.watchForBundle()
	c.prepare(s)
	return s
}

// installAll creates an installation for each contender.
func (n namespace) installAll(t scope.T, contenders []*contender) []*installation {
	var installations []*installation
	for _, c := range contenders {
		installations = append(installations, n.install(t, c))
	}
	return installations
}

func (s *installation) configuration() *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{Name: s.name}
}

func (s *installation) secret() *corev1.Secret {
	return &corev1.Secret{Namespace: s.namespace.name, Name: s.name}
}

// createEmptySecret creates the Secret empty, as a chart would.
func (s *installation) createEmptySecret() {
	scope.Must(s.t, s.client().Create(s.t.Context(), s.secret()))
}

func (s *installation) watchForBundle() {
	s.bundleInjected = make(chan struct{})
	changes, err := s.client().Watch(s.t.Context(), &admissionv1.ValidatingWebhookConfigurationList{},
		client.MatchingFields{"metadata.name": s.name})
	scope.Must(s.t, err)
	go func() {
		defer changes.Stop()
		for event := range changes.ResultChan() {
			if hasBundle(event) {
				close(s.bundleInjected)
				return
			}
		}
	}()
}

func hasBundle(event watch.Event) bool {
	configuration, ok := event.Object.(*admissionv1.ValidatingWebhookConfiguration)
	return ok && len(configuration.Webhooks[0].ClientConfig.CABundle) > 0
}

func (s *installation) setBundle(pem []byte) {
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":%q}]`,
		base64.StdEncoding.EncodeToString(pem))
	scope.Must(s.t, s.client().Patch(s.t.Context(), s.configuration(), client.RawPatch(types.JSONPatchType, patch)))
}

// call makes the API server call the webhook over a new connection, and returns an error
// unless the handler ran. Calls to one installation must not overlap.
func (s *installation) call(ctx context.Context) error {
	s.service.CloseConnections() // Knative keeps its connections open.
	body := fmt.Appendf(nil, `{"metadata":{"name":"probe","labels":{%q:%q}}}`, installationLabel, s.name)
	path := "/api/v1/namespaces/" + s.namespace.name + "/configmaps?dryRun=All"
	_, header, err := s.cluster.API.Do(ctx, http.MethodPost, path, body)
	if err != nil {
		return err
	}
	if _, signed := probe.ParseServerName(header.Get("Warning")); !signed {
		return errors.New("response has no Warning header from the webhook handler")
	}
	return nil
}
