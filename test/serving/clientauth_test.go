package serving

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/webhookserver"
)

// newClientConfig returns the configuration of a client that has a certificate from ca. It uses
// TLS 1.2, where a rejection is part of the handshake, so that the alert is not lost to a reset.
func newClientConfig(t *testing.T, ca *testpki.Cert) *tls.Config {
	cert := ca.IssueLeaf(t, testpki.Spec{
		CommonName: "kube-apiserver",
		Edit:       func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} },
	}).TLSCertificate()
	cfg := newTLS12Config()
	cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	return cfg
}

// setClientCA sets ClientCAName, and returns the configuration of a client with a certificate from that CA.
func (env *testEnvironment) setClientCA() *tls.Config {
	clientCA := testpki.NewCA(env.t, testpki.Spec{})
	env.writeFile("clients.crt", clientCA.PEM())
	env.base.ClientCAName = "clients.crt"
	return newClientConfig(env.t, clientCA)
}

// postAnonymously posts an empty ConversionReview with no client certificate, and follows redirects.
func (env *testEnvironment) postAnonymously(path string, http2 bool) (status int, body string) {
	env.t.Helper()
	transport := newTransport(http2)
	review := strings.NewReader(`{"request":{"uid":"the-uid"}}`)
	resp, err := (&http.Client{Transport: transport}).Post(env.buildURL(path), "application/json", review)
	scope.Must(env.t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	scope.Must(env.t, err)
	return resp.StatusCode, string(data)
}

func TestClientCA_RejectsOtherClients(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		env.startAndWait(opts, env.setClientCA())
		env.checkRejected(newTLS12Config(), "a client certificate is required")
		env.checkRejected(newClientConfig(t, env.ca), "unknown certificate authority")
	})
}

func TestClientCA_ExemptsOnlyConversion(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		authorizedClient := env.setClientCA()
		server := env.newServer(opts)
		env.startServer(server)
		env.waitForCall(authorizedClient)
		server.Register("/convert", conversion.NewWebhookHandler(scheme.Scheme, conversion.NewRegistry()))
		server.Register("/versions", conversion.NewWebhookHandler(scheme.Scheme, conversion.NewRegistry()))
		server.Register("/", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "handled") }))

		for _, http2 := range []bool{false, true} {
			for _, path := range []string{"/convert?timeout=30s", "/versions"} {
				status, body := env.postAnonymously(path, http2)
				if status != http.StatusOK || !strings.Contains(body, "the-uid") {
					t.Errorf("%s: got %d %s, expected a conversion", path, status, body)
				}
			}
			for _, path := range []string{
				"/hook", "/", "/convert/", "/convert/../hook", "/convert%2F..%2Fhook", "/hook?/convert", "/Convert",
			} {
				status, body := env.postAnonymously(path, http2)
				if status != http.StatusForbidden || !strings.Contains(body, "ClientCAName") {
					t.Errorf("%s: got %d %s, expected a 403 that names ClientCAName", path, status, body)
				}
			}
		}
		env.waitForCall(authorizedClient)
		env.checkRejected(newClientConfig(t, env.ca), "unknown certificate authority")
	})
}

func TestClientCA_AdmissionWebhookAtConversionPath(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	authorizedClient := env.setClientCA()
	server := env.newServer(newBootstrapOptions())
	server.Register("/convert", &admission.Webhook{})
	server.Register("/versions", conversion.NewWebhookHandler(scheme.Scheme, conversion.NewRegistry()))
	env.startServer(server)
	env.waitForCall(authorizedClient)
	if status, body := env.postAnonymously("/convert", false); status != http.StatusForbidden {
		t.Errorf("got %d %s, expected 403", status, body)
	}
}

func TestClientCA_GetConfigForClient(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(_ *testing.T, env *testEnvironment, opts webhookserver.Options) {
		perClientConfig := &tls.Config{Certificates: []tls.Certificate{env.writeKeyPair().TLSCertificate()}}
		env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) {
			c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return perClientConfig, nil }
		}}
		env.startAndWait(opts, env.setClientCA())
		env.checkRejected(newTLS12Config(), "a client certificate is required")
	})
}

func TestCallerCA_EnforcedInEveryMode(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		callerCA := testpki.NewCA(t, testpki.Spec{})
		// The file has a byte order mark and CRLF line endings, as an editor on Windows saves it.
		env.writeFile("callers.crt", []byte("\ufeff"+strings.ReplaceAll(string(callerCA.PEM()), "\n", "\r\n")))
		opts.CallerCA = env.base.CertDir + "/callers.crt"
		opts.CallerNames = []string{"kube-apiserver"}
		env.startAndWait(opts, newClientConfig(t, callerCA))
		env.checkRejected(newTLS12Config(), "client presented no certificate")
		env.checkRejected(newClientConfig(t, env.ca), "verify client certificate")
	})
}
