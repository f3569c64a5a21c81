// Package serviceca is a fake of OpenShift's Service CA in one namespace. It was written from that
// operator's source, and has not been compared with a running one.
package serviceca

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// The annotations by which a Service requests a Secret, and a target requests the roots.
const (
	RequestAnnotation = prefix + "serving-cert-secret-name"
	InjectAnnotation  = prefix + "inject-cabundle"
)

// AlphaRequestAnnotation is the older form of RequestAnnotation, which takes precedence.
const AlphaRequestAnnotation = alphaPrefix + "serving-cert-secret-name"

// The annotations in which Service CA counts its failures for a Service. It
// stops retrying once either is MaxFailures.
const (
	FailuresAnnotation      = errorAnnotation + "-num"
	AlphaFailuresAnnotation = alphaPrefix + "serving-cert-generation-error-num"
	MaxFailures             = "10"
)

const (
	prefix           = "service.beta.openshift.io/"
	alphaPrefix      = "service.alpha.openshift.io/"
	originAnnotation = prefix + "originating-service-uid"
	errorAnnotation  = prefix + "serving-cert-generation-error"
	manager          = "service-ca-operator"
	subject          = "openshift-service-serving-signer@1700000000"
)

// Operator is a running fake Service CA.
type Operator struct {
	in *fixture.Installation

	mu sync.Mutex
	// signer signs leaves, which are followed by chain.
	signer *testpki.Cert
	chain  []*x509.Certificate
	// roots is the published bundle, and nextRoots the bundle that corresponds to signer.
	roots, nextRoots []byte
}

// Start publishes the roots, and serves the installation's Service and targets until the test ends.
func Start(in *fixture.Installation) *Operator {
	in.T.Helper()
	ca := testpki.NewCA(in.T, testpki.Spec{CommonName: subject})
	o := &Operator{in: in, signer: ca, chain: []*x509.Certificate{ca.Certificate}, nextRoots: ca.PEM()}
	o.PublishRoots()
	fake.RunController(in.T, o.reconcile)
	return o
}

// Rotate replaces the CA by one with the same subject, cross-signed both ways,
// and returns it. The Secret is reissued automatically, but the roots change only with PublishRoots.
func (o *Operator) Rotate() *testpki.Cert {
	o.mu.Lock()
	defer o.mu.Unlock()
	old := o.signer
	next := testpki.NewCA(o.in.T, testpki.Spec{CommonName: subject})
	crossSign := func(issuer, cert *testpki.Cert) *x509.Certificate {
		return issuer.IssueIntermediate(o.in.T,
			testpki.Spec{CommonName: subject, Key: cert.Key, Edit: func(c *x509.Certificate) {
				c.SubjectKeyId = cert.SubjectKeyId
				c.AuthorityKeyId = issuer.SubjectKeyId
			}}).Certificate
	}
	o.signer = next
	o.chain = []*x509.Certificate{next.Certificate, crossSign(old, next)}
	o.nextRoots = testpki.EncodePEM(next.Certificate, crossSign(next, old))
	return next
}

// Signer returns the current signing CA.
func (o *Operator) Signer() *testpki.Cert {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.signer
}

// PublishRoots updates the ConfigMap and the annotated targets to the current CA.
func (o *Operator) PublishRoots() {
	o.in.T.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.roots = o.nextRoots
	roots := corev1ac.ConfigMap("openshift-service-ca.crt", o.in.Namespace).WithData(map[string]string{
		"service-ca.crt": string(o.roots),
	})
	scope.Must(o.in.T, o.in.Cluster.Client.Apply(o.in.T.Context(), roots, client.FieldOwner(manager)))
}

func (o *Operator) reconcile(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.issue(ctx); err != nil {
		return err
	}
	return fake.InjectBundles(ctx, o.in, manager, func(target metav1.Object, bundle []byte) []byte {
		if target.GetAnnotations()[InjectAnnotation] == "true" {
			return o.roots
		}
		return bundle
	})
}

func (o *Operator) issue(ctx context.Context) error {
	api := o.in.Cluster.Client
	namespace := o.in.Namespace
	var service corev1.Service
	if err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: fixture.ServiceName}, &service); err != nil {
		return err
	}
	name := cmp.Or(service.Annotations[RequestAnnotation], service.Annotations[AlphaRequestAnnotation])
	if name == "" || service.Annotations[FailuresAnnotation] == MaxFailures ||
		service.Annotations[AlphaFailuresAnnotation] == MaxFailures {
		return nil
	}
	var secret corev1.Secret
	switch err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case secret.Annotations[originAnnotation] != string(service.UID):
		service.Annotations[errorAnnotation] = "secret " + namespace + "/" + name + " does not have corresponding service UID"
		return api.Update(ctx, &service)
	case bytes.Contains(secret.Data["tls.crt"], o.signer.PEM()):
		return nil
	}
	leaf := o.in.IssueLeaf(o.signer)
	return api.Apply(ctx, corev1ac.Secret(name, namespace).WithType(corev1.SecretTypeTLS).
		WithAnnotations(map[string]string{
			prefix + "originating-service-name": service.Name,
			originAnnotation:                    string(service.UID),
		}).
		WithData(fixture.Files{"tls.crt": append(leaf.PEM(), testpki.EncodePEM(o.chain...)...), "tls.key": leaf.KeyPEM()}),
		client.FieldOwner(manager))
}
