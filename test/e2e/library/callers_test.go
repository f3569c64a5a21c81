package library

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

const apiServerCommonName = "kube-apiserver-webhook-client"

// writeFileAtomically replaces the file at path with content by renaming a temporary file.
func writeFileAtomically(t *testing.T, path string, content []byte) {
	t.Helper()
	scope.Must(t, errors.Join(os.WriteFile(path+".next", content, 0o600), os.Rename(path+".next", path)))
}

// newWebhookCaller returns a function that posts to the webhook server at addr over one keep-alive connection and
// checks the response status. cert is the client certificate, and may be nil.
func newWebhookCaller(t *testing.T, addr string, cert *testpki.Cert) (checkStatus func(expectedStatus int) error) {
	cfg := &tls.Config{InsecureSkipVerify: true}
	if cert != nil {
		cfg.Certificates = []tls.Certificate{cert.TLSCertificate()}
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: cfg}}
	t.Cleanup(client.CloseIdleConnections)
	return func(expectedStatus int) error {
		resp, err := client.Post("https://"+addr+"/keep-alive", "application/json", nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if body, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode != expectedStatus {
			return errors.Join(fmt.Errorf("status is %s, expected %d: %s", resp.Status, expectedStatus, body), err)
		}
		return nil
	}
}

// newClientAuthHandlers returns a handler that leaves its connections open, and a conversion handler at /convert, the
// path by which the server identifies conversion requests.
func newClientAuthHandlers() map[string]http.Handler {
	handlers := map[string]http.Handler{"/keep-alive": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	probe.Register(func(path string, handler http.Handler) {
		if path == probe.ConvertPath {
			handlers["/convert"] = handler
		}
	}, "converter")
	return handlers
}

// The API server is configured with the two files from docs/security.md.
func TestClientAuth_AllowsOnlyAPIServerDuringCARotation(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	oldCA := testpki.NewCA(t, testpki.Spec{})
	newCA := testpki.NewCA(t, testpki.Spec{})
	installClientCertificate := func(cert *testpki.Cert) {
		writeFileAtomically(t, filepath.Join(dir, "client.pem"), slices.Concat(cert.PEM(), cert.KeyPEM()))
	}
	installClientCertificate(oldCA.IssueClientCert(t, apiServerCommonName))
	for _, name := range []string{"admission.yaml", "webhooks.kubeconfig"} {
		_, rest, _ := strings.Cut(process.ReadRepositoryFile(t, "docs/security.md"), "# /etc/kubernetes/"+name+"\n")
		text, _, _ := strings.Cut(rest, "```")
		// The Service's port is not known yet, and the API server looks a user up by host and port.
		writeFileAtomically(
			t, filepath.Join(dir, name),
			[]byte(
				strings.NewReplacer(
					"/etc/kubernetes", dir, "guestbook-webhook-service.guestbook-system.svc", `"*"`,
				).Replace(text),
			),
		)
	}
	in := fixture.New(
		t, controlplane.Start(t, "--admission-control-config-file="+filepath.Join(dir, "admission.yaml")),
		fixture.Validating, fixture.Mutating, fixture.CRD,
	)
	in.Patch(
		fixture.CRD, `[{"op":"add","path":"/spec/conversion/webhook/clientConfig/service/path","value":"/convert"}]`,
	)

	opts := in.Options()
	opts.CallerCA = filepath.Join(dir, "callers.crt")
	opts.CallerNames = []string{"another", apiServerCommonName}
	writeFileAtomically(t, opts.CallerCA, oldCA.PEM())
	r := operator.StartInProcess(in, opts, operator.Options{Handlers: newClientAuthHandlers()})
	r.WaitReady()
	in.WaitServing()
	traffic := in.StartLoad()

	callWithOldCA := newWebhookCaller(t, r.Addr, oldCA.IssueClientCert(t, apiServerCommonName))
	callWithNewCA := newWebhookCaller(t, r.Addr, newCA.IssueClientCert(t, apiServerCommonName))
	scope.Must(t, callWithOldCA(http.StatusOK))
	for name, cert := range map[string]*testpki.Cert{
		"NoCertificate":      nil,
		"KubeletCertificate": oldCA.IssueClientCert(t, "system:node:worker"),
		"UntrustedCA":        newCA.IssueClientCert(t, apiServerCommonName),
		"ServingCertificate": oldCA.IssueLeaf(t, testpki.Spec{CommonName: apiServerCommonName}),
		"ExpiredCertificate": oldCA.IssueLeaf(
			t,
			testpki.Spec{
				CommonName: apiServerCommonName, NotAfter: time.Now().Add(-time.Minute),
				Edit: func(c *x509.Certificate) { c.ExtKeyUsage = nil },
			},
		),
	} {
		if err := newWebhookCaller(t, r.Addr, cert)(http.StatusForbidden); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	r.WaitForMetric(5, "hookcert_unknown_caller_requests_total")
	r.WaitForMetric(1, "hookcert_callers_authenticated")
	if got := r.Status().Callers; got != bootstrap.CallersAuthenticated {
		t.Errorf("Status.Callers is %q, expected CallersAuthenticated", got)
	}

	writeFileAtomically(t, opts.CallerCA, []byte("malformed"))
	r.WaitProblem(bootstrap.ReasonInvalidCallerCA, opts.CallerCA)
	traffic.WaitForCalls(6)
	writeFileAtomically(t, opts.CallerCA, slices.Concat(newCA.PEM(), oldCA.PEM()))
	wait.Until(t, "the new CA is accepted", func() error { return callWithNewCA(http.StatusOK) })
	traffic.WaitForCalls(6)
	traffic.StopAndCheck()
	// When its client certificate changes, the API server closes its connections, even with a request in flight.
	installClientCertificate(newCA.IssueClientCert(t, apiServerCommonName))
	wait.Sleep(t, 2*time.Second) // The API server caches the file's content for 1s.
	in.WaitServing()
	traffic = in.StartLoad()
	writeFileAtomically(t, opts.CallerCA, newCA.PEM())
	wait.Until(t, "the old CA is rejected, even on an open connection", func() error {
		return callWithOldCA(http.StatusForbidden)
	})
	traffic.WaitForCalls(6)
	traffic.StopAndCheck()
	r.WaitNoProblem()
}

func TestClientAuth_AuditAllowsAndCountsUnknownCallers(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.CallerCA = filepath.Join(t.TempDir(), "callers.crt")
	opts.CallerNames = []string{apiServerCommonName}
	opts.CallerPolicy = "audit"
	writeFileAtomically(t, opts.CallerCA, testpki.NewUnrelatedRoot(t))
	r := operator.StartInProcess(in, fixture.WithLongSettle(opts), operator.Options{})
	r.WaitReady()
	scope.Must(t, in.Call())
	r.WaitForMetric(1, "hookcert_unknown_caller_requests_total")
	r.WaitForMetric(0, "hookcert_callers_authenticated")
	if got := r.Status().Callers; got != bootstrap.CallersAudited || !strings.Contains(r.Logs(), "unknown caller") {
		t.Errorf(
			"expected CallersAudited and a log entry for the unknown caller, got %q and the log:\n%s", got, r.Logs(),
		)
	}
}
