package source

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
)

func TestServiceCA_AnnotatesOnlyUnannotatedService(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, start, day), start, day)
	roots := &corev1.ConfigMap{
		Data: map[string]string{serviceCARootsKey: string(pki.EncodeCertificates(keyPair.Roots))},
	}
	newService := func(secretName, issueError string) *serviceMetadata {
		return &serviceMetadata{Name: "webhook", Annotations: map[string]string{
			alphaPrefix + secretNameAnnotation: secretName,
			betaPrefix + errorAnnotation:       issueError,
		}}
	}
	for name, c := range map[string]struct {
		service         *serviceMetadata
		roots           *corev1.ConfigMap
		expectWrite     bool
		expectedReasons string
	}{
		"ServiceMissing":       {nil, roots, false, "Waiting"},
		"NotAnnotated":         {newService("", ""), roots, true, ""},
		"RequestsSourceSecret": {newService("s", ""), roots, false, ""},
		"RequestsOtherSecret":  {newService("other", ""), roots, false, "NotOurs"},
		"IssuanceFailed":       {newService("s", "failed"), roots, false, "InvalidSource"},
		"RootsMissing":         {newService("s", ""), nil, false, "Waiting"},
	} {
		t.Run(name, func(t *testing.T) {
			loop := &reconciletest.FakeLoop{Time: start}
			s := NewServiceCA(newClient(loop), newConfig())
			secret := newTLSSecret(t, keyPair)
			secret.Annotations = map[string]string{betaPrefix + originAnnotation: "webhook"}
			setCached(loop, s.service, c.service)
			setCached(loop, s.roots, c.roots)
			setCached(loop, s.issued.secret, secret)
			result := reconcile.NewResult(loop)
			output := s.Reconcile(Input{}, result)
			isWriting := s.service.IsWriting(result)
			if isWriting != c.expectWrite || joinReasons(result) != c.expectedReasons {
				t.Errorf("got write %t and problems %v, expected %t and %q",
					isWriting, result.Problems, c.expectWrite, c.expectedReasons)
			}
			if (len(output.Candidates) == 1) != (c.roots != nil) {
				t.Errorf("got %d candidates, expected one only if the roots exist", len(output.Candidates))
			}
		})
	}
}
