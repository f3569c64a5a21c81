package library

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/certmanager"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Venafi, and Vault with its default settings, reject a request with an empty subject.
// The test uses a dedicated cluster, because cert-manager's CRDs must not be installed in the shared cluster.
func TestCertManagerSource_CertificateSubject(t *testing.T) {
	t.Parallel()
	c := controlplane.Start(t)
	certmanager.InstallCRDs(t, c)

	for name, length := range map[string]int{"CommonNameAtLimit": 64, "CommonNameTooLong": 65} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, c)
			opts := in.NewSourceOptions("cert-manager")
			suffix := "." + in.Namespace + ".svc"
			opts.Certs.Service = strings.Repeat("w", length-len(suffix))
			operator.StartInProcess(in, opts, operator.Options{})
			certmanager.GetCertificate(in, fixture.SourceSecretName)
			// Vault with its default settings also rejects an ECDSA key.
			stored, _, err := c.API.Do(t.Context(), http.MethodGet, buildCertificatePath(in), nil)
			if err != nil || strings.Contains(string(stored), `"algorithm"`) {
				t.Errorf("expected a Certificate without a key algorithm, got error %v and body %s", err, stored)
			}
			commonName, subject := getCertificateSubject(in)
			if length <= 64 && commonName != opts.Certs.Service+suffix || length > 64 && (commonName != "" ||
				len(subject) == 0) {
				t.Errorf("unexpected commonName %q or subject %v", commonName, subject)
			}
		})
	}
	t.Run("UnissuedLegacyCertificateGetsSubject", func(t *testing.T) {
		t.Parallel()
		in := fixture.New(t, c)
		applyCertificateWithoutSubject(in)
		certmanager.FailIssuance(in, fixture.SourceSecretName, "the common_name field is required")
		operator.StartInProcess(in, in.NewSourceOptions("cert-manager"), operator.Options{})
		wait.Until(t, "the Certificate's commonName is the Service's DNS name", func() error {
			if commonName, _ := getCertificateSubject(in); commonName != in.DNSName() {
				return fmt.Errorf("commonName is %q", commonName)
			}
			return nil
		})
	})
	t.Run("IssuedLegacyCertificateIsUnchanged", func(t *testing.T) {
		t.Parallel()
		in := fixture.New(t, c, fixture.Validating)
		applyCertificateWithoutSubject(in)
		certmanager.SetIssuer(in, "corporate", testpki.NewCA(t, testpki.Spec{}))
		certmanager.StartController(in)
		wait.Until(t, "the Certificate is Ready", func() error {
			conditions := certmanager.GetCertificate(in, fixture.SourceSecretName).Status.Conditions
			if !meta.IsStatusConditionTrue(conditions, "Ready") {
				return fmt.Errorf("conditions are %+v", conditions)
			}
			return nil
		})
		opts := in.NewSourceOptions("cert-manager")
		pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
		pod.WaitReady()
		pod.WaitNoProblem()
		wait.CheckInvariant(t, 2*opts.Certs.Settle, "the Certificate is not written", func() error {
			if writes := in.Account.Requests(time.Time{}).Writes().ForResources("certificates"); len(writes) > 0 {
				return fmt.Errorf("unexpected Certificate writes:%s", writes)
			}
			return nil
		})
	})
}

func buildCertificatePath(in *fixture.Installation) string {
	return "/apis/cert-manager.io/v1/namespaces/" + in.Namespace + "/certificates/" + fixture.SourceSecretName
}

func getCertificateSubject(in *fixture.Installation) (commonName string, subject map[string]any) {
	in.T.Helper()
	body, _, err := in.Cluster.API.Do(in.T.Context(), http.MethodGet, buildCertificatePath(in), nil)
	scope.Must(in.T, err)
	var certificate struct {
		Spec struct {
			CommonName string
			Subject    map[string]any
		}
	}
	scope.Must(in.T, json.Unmarshal(body, &certificate))
	return certificate.Spec.CommonName, certificate.Spec.Subject
}

// applyCertificateWithoutSubject applies the Certificate byte for byte as the versions that set no subject did.
func applyCertificateWithoutSubject(in *fixture.Installation) {
	in.T.Helper()
	spec := fmt.Appendf(nil,
		`{"secretName":%q,"issuerRef":{"group":"cert-manager.io","kind":"Issuer","name":"corporate"},`+
			`"dnsNames":[%q],"ipAddresses":[],"duration":"2160h0m0s","usages":["digital signature","server auth"],`+
			`"privateKey":{"algorithm":"ECDSA","size":256,"rotationPolicy":"Always"}}`, fixture.SourceSecretName, in.DNSName())
	digest := sha256.Sum256(spec)
	body := fmt.Appendf(nil, `{"apiVersion":"cert-manager.io/v1","kind":"Certificate",`+
		`"metadata":{"name":%q,"annotations":{"hookcert.io/declaration":"%x"}},"spec":%s}`,
		fixture.SourceSecretName, digest[:16], spec)
	_, _, err := in.Cluster.API.Do(in.T.Context(), http.MethodPatch, buildCertificatePath(in)+"?fieldManager=hookcert",
		body)
	scope.Must(in.T, err)
}
