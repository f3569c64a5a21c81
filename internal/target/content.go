package target

import admissionv1 "k8s.io/api/admissionregistration/v1"

// Content is the union of the fields that an operator can declare for webhook configurations, CRDs
// and APIServices. Its JSON is hashed into [DeclarationAnnotation], so it is part of the stored
// format.
type Content struct {
	// ValidatingWebhook has the same fields as MutatingWebhook, except for reinvocationPolicy.
	Webhooks []admissionv1.MutatingWebhook `json:"webhooks,omitempty"`
	Spec     Spec                          `json:"spec,omitzero"`
}

// Spec is an APIService's spec, or the conversion in a CRD's.
type Spec struct {
	Conversion *Conversion `json:"conversion,omitempty"`

	Group                string                        `json:"group,omitempty"`
	Version              string                        `json:"version,omitempty"`
	GroupPriorityMinimum int32                         `json:"groupPriorityMinimum,omitempty"`
	VersionPriority      int32                         `json:"versionPriority,omitempty"`
	Service              *admissionv1.ServiceReference `json:"service,omitempty"`
	CABundle             []byte                        `json:"caBundle,omitempty"`
}

// Conversion is a CRD's spec.conversion.
type Conversion struct {
	Strategy string `json:"strategy"`
	Webhook  struct {
		ClientConfig             admissionv1.WebhookClientConfig `json:"clientConfig"`
		ConversionReviewVersions []string                        `json:"conversionReviewVersions"`
	} `json:"webhook"`
}
