package certmanager

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

const (
	controllerManager = "cert-manager-certificates-issuing"
	issuerAnnotation  = "cert-manager.io/issuer-name"
)

// StartController issues the Certificates in the installation's namespace, for Issuers of the types CA
// and SelfSigned. Its keys are always P-256, and it renews only on request.
func StartController(in *fixture.Installation) {
	fake.RunController(in.T, func(ctx context.Context) error {
		var list struct{ Items []Certificate }
		if err := getResource(ctx, in, "certificates", &list); err != nil {
			return err
		}
		for _, c := range list.Items {
			if err := reconcile(ctx, in, c); err != nil {
				return err
			}
		}
		return nil
	})
}

type issuer struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ CA *struct{ SecretName string } }
}

func reconcile(ctx context.Context, in *fixture.Installation, c Certificate) error {
	var secret corev1.Secret
	if err := in.Cluster.Client.Get(ctx, client.ObjectKey{Namespace: in.Namespace, Name: c.Spec.SecretName},
		&secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	chain := testpki.DecodePEM(secret.Data["tls.crt"])
	var reason, message string
	switch {
	case len(chain) == 0:
		reason = "DoesNotExist"
		message = "Issuing certificate as Secret does not exist"
	case secret.Annotations[issuerAnnotation] != c.Spec.IssuerRef.Name:
		reason = "IncorrectIssuer"
		message = "Issuing certificate as Secret was previously issued by another issuer"
	case !slices.Equal(chain[0].DNSNames, c.Spec.DNSNames):
		reason = "RequestChanged"
		message = "Fields on existing CertificateRequest resource not up to date: [spec.dnsNames]"
	case !meta.IsStatusConditionTrue(c.Status.Conditions, "Issuing"):
		return setStatus(ctx, in, c, newReadyStatus(chain[0]))
	}

	var issuers struct{ Items []issuer }
	if err := getResource(ctx, in, "issuers", &issuers); err != nil {
		return err
	}
	i := slices.IndexFunc(issuers.Items, func(i issuer) bool { return i.Name == c.Spec.IssuerRef.Name })
	if i < 0 {
		// cert-manager reports a missing issuer only on the CertificateRequest.
		return setStatus(ctx, in, c, status{Conditions: []metav1.Condition{
			{Type: "Issuing", Status: metav1.ConditionTrue, Reason: reason, Message: message},
			{Type: "Ready", Status: metav1.ConditionFalse, Reason: reason, Message: message},
		}})
	}
	leaf, err := issue(ctx, in, c, issuers.Items[i])
	if err != nil {
		return err
	}
	return setStatus(ctx, in, c, newReadyStatus(leaf))
}

func issue(ctx context.Context, in *fixture.Installation, c Certificate, signer issuer) (*x509.Certificate, error) {
	now := time.Now()
	spec := testpki.Spec{
		Names:     slices.Concat(c.Spec.DNSNames, c.Spec.IPAddresses),
		NotBefore: now,
		NotAfter:  now.Add(cmp.Or(c.Spec.Duration.Duration, 2160*time.Hour)),
		Edit: func(template *x509.Certificate) {
			template.Subject.CommonName = ""
			if slices.Contains(c.Spec.Usages, "client auth") {
				template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
			}
		},
	}
	leaf := testpki.NewSelfSigned(in.T, spec)
	if signer.Spec.CA != nil {
		var secret corev1.Secret
		if err := in.Cluster.Client.Get(ctx, client.ObjectKey{Namespace: in.Namespace, Name: signer.Spec.CA.SecretName},
			&secret); err != nil {
			return nil, err
		}
		keyPair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
		if err != nil {
			return nil, err
		}
		leaf = (&testpki.Cert{Certificate: keyPair.Leaf, Key: keyPair.PrivateKey.(crypto.Signer)}).IssueLeaf(in.T, spec)
	}
	secret := corev1ac.Secret(c.Spec.SecretName,
		in.Namespace).WithType(corev1.SecretTypeTLS).WithData(fixture.EncodeKeyPair(leaf)).
		WithLabels(map[string]string{"controller.cert-manager.io/fao": "true"}).
		WithAnnotations(map[string]string{"cert-manager.io/certificate-name": c.Name, issuerAnnotation: signer.Name})
	return leaf.Certificate, in.Cluster.Client.Apply(ctx, secret, client.FieldOwner(controllerManager),
		client.ForceOwnership)
}

func newReadyStatus(leaf *x509.Certificate) status {
	return status{
		Conditions: []metav1.Condition{
			{
				Type:    "Ready",
				Status:  metav1.ConditionTrue,
				Reason:  "Ready",
				Message: "Certificate is up to date and has not expired",
			},
		},
		RenewalTime: metav1.NewTime(leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore) / 3).Truncate(time.Second)),
	}
}

func setStatus(ctx context.Context, in *fixture.Installation, c Certificate, s status) error {
	for i := range s.Conditions {
		s.Conditions[i].LastTransitionTime = c.CreationTimestamp
	}
	if equality.Semantic.DeepEqual(s, c.Status) {
		return nil
	}
	c.Status = s
	return writeStatus(ctx, in, c)
}
