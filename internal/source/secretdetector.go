package source

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// SecretDetector is the second source of --webhook-cert-source=auto. It acts as [CA] or [Secret],
// depending on the content of --webhook-cert-source-secret, and is absent until that Secret has existed.
type SecretDetector struct {
	secret  *kube.Resource[corev1.Secret]
	ca      *CA
	keyPair *Secret
	// name is the source for the Secret's last usable content. It stays set if the Secret is
	// deleted, because that is often the first step of replacing it.
	name string
	// inspected is the Secret that name was determined from.
	inspected *corev1.Secret
}

// NewSecretDetector returns the source for cfg.SourceSecret.
func NewSecretDetector(client kube.Client, cfg *config.Config, newKey KeyFunc) *SecretDetector {
	d := &SecretDetector{ca: NewCA(client, cfg, newKey), keyPair: NewSecret(client, cfg)}
	d.secret = d.ca.secret
	d.keyPair.secret = d.secret // Both sources use one watch.
	return d
}

// Reconcile implements Source.
func (d *SecretDetector) Reconcile(in Input, result *reconcile.Result) (output Output) {
	if secret := d.secret.Object(); secret != nil && secret != d.inspected {
		d.inspected = secret
		switch keyPair, err := ReadSecretData(secret.Data).Parse(); {
		case !NewFile(secret.Data, "ca.key").IsEmpty(), err == nil && keyPair.Leaf().IsCA:
			d.name = config.SourceCA
		case err == nil || d.name == "":
			d.name = config.SourceSecret
		}
	}
	switch d.name {
	case config.SourceCA:
		output = d.ca.Reconcile(in, result)
	case config.SourceSecret:
		output = d.keyPair.Reconcile(in, result)
	default:
		d.secret.Refresh(result)
		if !d.secret.HasSynced() {
			// Until the Secret has been read, a self-signed certificate could override the admin's choice.
			return Output{Pending: true}
		}
		return Output{Detection: Detection{Absent: true, Reason: d.secret.Ref.String() + " does not exist"}}
	}
	output.Detection = Detection{Name: d.name, Reason: d.secret.Ref.String() + " exists"}
	return output
}
