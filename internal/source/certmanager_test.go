package source

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

func TestParseIssuer(t *testing.T) {
	for text, expected := range map[string]config.Issuer{
		"Issuer/a":            {Group: "cert-manager.io", Kind: "Issuer", Name: "a"},
		"ClusterIssuer/a.b":   {Group: "cert-manager.io", Kind: "ClusterIssuer", Name: "a.b"},
		"Vault.example.com/a": {Group: "example.com", Kind: "Vault", Name: "a"},
		"Issuer":              {},
		"issuer/a":            {},
		"Issuer/A":            {},
		"Issuer/a/b":          {},
		"Vault./a":            {},
		".example.com/a":      {},
	} {
		actual, err := config.ParseIssuer(text)
		if actual != expected || (err != nil) != (expected == config.Issuer{}) {
			t.Errorf("%q: got %+v and error %v, expected %+v", text, actual, err, expected)
		}
	}
}

func TestCertManager_WritesCertificate(t *testing.T) {
	const ready = `status: {conditions: [{type: Ready, status: "True"}]}`
	const unmanaged = ready + `, metadata: {annotations: null}`
	issued := newTLSSecret(t, pkitest.NewKeyPair(t, pkitest.NewCA(t, start, day), start, day))
	for name, c := range map[string]struct {
		// overlay is merged into the declared Certificate. It is empty if the Certificate does not exist.
		overlay         string
		secret          *corev1.Secret
		expectWrite     bool
		expectedReasons string
	}{
		"Missing":                  {"", nil, true, "Waiting"},
		"WouldOverwriteSecret":     {"", issued, false, "NotOurs"},
		"InSync":                   {ready, issued, false, ""},
		"Edited":                   {ready + `, spec: {secretName: other}`, issued, true, ""},
		"UnmanagedWithSameSecret":  {unmanaged + `, spec: {dnsNames: [a]}`, issued, false, ""},
		"UnmanagedWithOtherSecret": {unmanaged + `, spec: {secretName: other}`, issued, false, "NotOurs"},
		"NotReady": {
			`status: {conditions: [{type: Ready, status: "False"}]}`, issued, false, "Waiting",
		},
		"IssuanceFailed": {
			`status: {conditions: [{type: Issuing, status: "False"}]}`, issued, false, "InvalidSource",
		},
	} {
		t.Run(name, func(t *testing.T) {
			loop := &reconciletest.FakeLoop{Time: start}
			s := NewCertManager(newClient(loop), newConfig())
			var live *certificate
			if c.overlay != "" {
				live = &certificate{Spec: s.spec}
				live.Spec.DNSNames = slices.Clone(s.spec.DNSNames)
				live.Annotations = map[string]string{target.DeclarationAnnotation: s.digest}
				if err := yaml.Unmarshal([]byte("{"+c.overlay+"}"), live); err != nil {
					t.Fatal(err)
				}
			}
			setCached(loop, s.certificate, live)
			setCached(loop, s.issued.secret, c.secret)
			result := reconcile.NewResult(loop)
			s.Reconcile(Input{}, result)
			isWriting := s.certificate.IsWriting(result)
			if isWriting != c.expectWrite || joinReasons(result) != c.expectedReasons {
				t.Errorf("got write %t and problems %v, expected %t and %q",
					isWriting, result.Problems, c.expectWrite, c.expectedReasons)
			}
		})
	}
}

// The expected digest is the one that commit ee5d119 stores.
func TestCertManager_DigestIsStable(t *testing.T) {
	cfg := newConfig()
	cfg.SecretMetadata = resource.Metadata{Labels: map[string]string{"a": "b"}}
	s := NewCertManager(kube.Client{}, cfg)
	if expected := "97bd4b3b14252e0d9dbc349177164ab9"; s.digest != expected {
		t.Errorf("got digest %s, expected %s", s.digest, expected)
	}
}
