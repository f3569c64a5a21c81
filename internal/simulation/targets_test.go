package simulation

import (
	"crypto/x509"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

var targetRefs = []resource.Ref{target.Validating.Named("", "hooks"), target.CRD.Named("", "widgets")}

// targetObject has the fields of both kinds of target. The simulation has its own decoder, so that it shares
// no bug with the production code.
type targetObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []webhookSpec `json:"webhooks,omitempty"`
	Spec              struct {
		Conversion struct {
			Webhook *webhookSpec `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec,omitzero"`
}

type webhookSpec struct {
	ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
}

func (o *targetObject) clientConfig() *admissionv1.WebhookClientConfig {
	if len(o.Webhooks) > 0 {
		return &o.Webhooks[0].ClientConfig
	}
	return &o.Spec.Conversion.Webhook.ClientConfig
}

// buildTarget returns a target as a chart would install it.
func buildTarget(ref resource.Ref, bundle []byte) []byte {
	spec := webhookSpec{admissionv1.WebhookClientConfig{
		Service:  &admissionv1.ServiceReference{Namespace: "ns", Name: "webhook"},
		CABundle: bundle,
	}}
	var o targetObject
	if ref.Type == target.CRD {
		o.Spec.Conversion.Webhook = &spec
	} else {
		o.Webhooks = []webhookSpec{spec}
	}
	return encode(o)
}

// webhook is the client configuration of a target, with its revoked keys. It is zero if the target does not
// exist.
type webhook struct {
	host    string
	bundle  target.Bundle
	revoked pki.KeyTimes
}

func (c *cluster) getWebhook(ref resource.Ref) webhook {
	o := decode[targetObject](c.getObject(ref).json)
	if o == nil {
		return webhook{}
	}
	config := o.clientConfig()
	return webhook{
		host:    config.Service.Name + "." + config.Service.Namespace + ".svc",
		bundle:  target.NewBundle(config.CABundle),
		revoked: pki.ParseKeyTimes(o.Annotations[target.RevokedKeysAnnotation]),
	}
}

func (h webhook) roots() []*x509.Certificate {
	if h.host == "" {
		return nil
	}
	roots, _ := pki.ParseBundle([]byte(h.bundle.Value()))
	return roots
}
