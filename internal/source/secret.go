package source

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// Secret is the source for a key pair in --webhook-cert-source-secret.
type Secret struct {
	secret *kube.Resource[corev1.Secret]
	loader externalLoader
}

// NewSecret returns the source for cfg.SourceSecret.
func NewSecret(client kube.Client, cfg *config.Config) *Secret {
	return &Secret{
		secret: kube.NewResource(client, cfg.SourceSecret, kube.Decode[corev1.Secret]),
		loader: externalLoader{object: cfg.SourceSecret.String(), leafSpec: cfg.Profile.LeafSpec},
	}
}

// Reconcile implements Source.
func (s *Secret) Reconcile(in Input, result *reconcile.Result) Output {
	return s.reconcileFiles(s.readFiles(), "does not exist, or has no tls.crt and tls.key", in, result)
}

// readFiles returns the PEM data in the cached Secret.
func (s *Secret) readFiles() PEMFiles {
	if secret := s.secret.Object(); secret != nil {
		return ReadSecretData(secret.Data)
	}
	return ReadSecretData(nil)
}

// reconcileFiles watches the Secret and loads files. missingMessage is reported while files is empty.
func (s *Secret) reconcileFiles(files PEMFiles, missingMessage string, in Input, result *reconcile.Result) Output {
	s.secret.Refresh(result)
	if !s.secret.HasSynced() {
		return Output{Pending: true}
	}
	return s.loader.reconcile(files, missingMessage, in.Targets, result)
}
