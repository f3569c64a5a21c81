package fake

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// StartAnnotationStripper runs a third party's mutating webhook, which removes an
// annotation from every Secret that is written in the installation's namespace.
// It returns once the API server calls the webhook.
func StartAnnotationStripper(in *fixture.Installation, key string) {
	t := in.T
	t.Helper()
	strip := func(_ context.Context, req admission.Request) admission.Response {
		var secret corev1.Secret
		err := json.Unmarshal(req.Object.Raw, &secret)
		delete(secret.Annotations, key)
		stripped, marshalErr := json.Marshal(secret)
		if err := errors.Join(err, marshalErr); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		return admission.PatchResponseFromRaw(req.Object.Raw, stripped)
	}
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(strip)})
	t.Cleanup(server.Close)

	config := &admissionregistrationv1.MutatingWebhookConfiguration{
		Name: in.Namespace + "-stripper",
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name: "stripper.hookcert.test",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL:      &server.URL,
				CABundle: testpki.EncodePEM(server.Certificate()),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update},
				APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"},
			}},
			NamespaceSelector: &metav1.LabelSelector{
				MatchLabels: map[string]string{corev1.LabelMetadataName: in.Namespace},
			},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
	scope.Must(t, in.Cluster.Client.Create(t.Context(), config))
	t.Cleanup(func() { scope.Must(t, in.Cluster.Client.Delete(context.Background(), config)) })

	wait.Until(t, "the webhook strips "+key, func() error {
		secret := &corev1.Secret{Namespace: in.Namespace, Name: "trial", Annotations: map[string]string{key: "1"}}
		if err := in.Cluster.Client.Create(t.Context(), secret, client.DryRunAll); err != nil {
			return err
		}
		if secret.Annotations[key] != "" {
			return errors.New("the annotation is still present")
		}
		return nil
	})
}
