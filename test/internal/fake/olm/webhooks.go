package olm

import (
	"crypto/x509"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hookcert/hookcert/test/internal/testpki"
)

type webhookDefinition struct {
	Type, GenerateName, WebhookPath string
	ContainerPort                   int32
	TargetPort                      intstr.IntOrString
	Rules                           []admissionregistrationv1.RuleWithOperations
	FailurePolicy                   *admissionregistrationv1.FailurePolicyType
	SideEffects                     *admissionregistrationv1.SideEffectClass
	AdmissionReviewVersions         []string
}

// createWebhooks creates the Service, the certificate and the configurations,
// mounts the certificate, and points the CRD at the Service.
func (r *Release) createWebhooks(definitions []webhookDefinition, crd *apiextensionsv1.CustomResourceDefinition) {
	t := r.t
	t.Helper()
	namespace := r.Deployment.Namespace
	service := r.Deployment.Name + "-service"
	ca := testpki.NewCA(t, testpki.Spec{CommonName: "olm-selfsigned-1f2e3d4c5b6a7988", Edit: func(c *x509.Certificate) {
		c.Subject.Organization = []string{"Red Hat, Inc."}
	}})
	leaf := ca.IssueLeaf(t, testpki.Spec{Names: []string{service + "." + namespace + ".svc"}})
	r.create(
		&corev1.Service{ObjectMeta: r.newObjectMeta(namespace, service), Spec: corev1.ServiceSpec{
			Selector: r.Deployment.Spec.Selector.MatchLabels,
			Ports:    []corev1.ServicePort{{Port: definitions[0].ContainerPort, TargetPort: definitions[0].TargetPort}},
		}},
		&corev1.Secret{ObjectMeta: r.newObjectMeta(namespace, service+"-cert"), Data: map[string][]byte{
			"tls.crt": leaf.PEM(), "tls.key": leaf.KeyPEM(), "olmCAKey": ca.PEM(),
		}},
	)
	pod := &r.Deployment.Spec.Template.Spec
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "webhook-cert", Secret: &corev1.SecretVolumeSource{
		SecretName: service + "-cert",
		Items:      []corev1.KeyToPath{{Key: "tls.crt", Path: "tls.crt"}, {Key: "tls.key", Path: "tls.key"}},
	}})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{
		Name:      "webhook-cert",
		MountPath: "/tmp/k8s-webhook-server/serving-certs",
	})

	for _, d := range definitions {
		meta := r.newObjectMeta("", "")
		meta.GenerateName = d.GenerateName + "-"
		meta.Labels["olm.webhook-description-generate-name"] = d.GenerateName
		clientConfig := admissionregistrationv1.WebhookClientConfig{
			CABundle: ca.PEM(),
			Service: &admissionregistrationv1.ServiceReference{
				Namespace: namespace,
				Name:      service,
				Path:      &d.WebhookPath,
				Port:      &d.ContainerPort,
			},
		}
		switch d.Type {
		case "MutatingAdmissionWebhook":
			r.create(&admissionregistrationv1.MutatingWebhookConfiguration{
				ObjectMeta: meta,
				Webhooks: []admissionregistrationv1.MutatingWebhook{{
					Name: d.GenerateName, ClientConfig: clientConfig, Rules: d.Rules,
					FailurePolicy: d.FailurePolicy, SideEffects: d.SideEffects, AdmissionReviewVersions: d.AdmissionReviewVersions,
				}},
			})
		case "ValidatingAdmissionWebhook":
			r.create(&admissionregistrationv1.ValidatingWebhookConfiguration{
				ObjectMeta: meta,
				Webhooks: []admissionregistrationv1.ValidatingWebhook{{
					Name: d.GenerateName, ClientConfig: clientConfig, Rules: d.Rules,
					FailurePolicy: d.FailurePolicy, SideEffects: d.SideEffects, AdmissionReviewVersions: d.AdmissionReviewVersions,
				}},
			})
		case "ConversionWebhook":
			crd.Spec.Conversion.Webhook.ClientConfig = &apiextensionsv1.WebhookClientConfig{
				CABundle: ca.PEM(),
				Service: &apiextensionsv1.ServiceReference{
					Namespace: namespace,
					Name:      service,
					Path:      &d.WebhookPath,
					Port:      &d.ContainerPort,
				},
			}
		default:
			t.Fatalf("webhook %s has the unknown type %q", d.GenerateName, d.Type)
		}
	}
}
