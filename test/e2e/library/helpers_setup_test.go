package library

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/certmanager"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// This file has the options, certificates and servers that tests of several subjects set up.

// newShortSettleOptions returns options with a short settle period, for a test that checks a replica's status
// and makes no calls during a change. With them a slow response is already a problem, so they do not
// suit a test that lists every Event.
func newShortSettleOptions(in *fixture.Installation) webhookserver.Options {
	hooks := in.Options()
	hooks.Certs.Settle = 100 * time.Millisecond
	hooks.ShutdownDelay = new(time.Duration(0))
	return hooks
}

// runPreviousReplica runs and stops a replica that writes the Secret and the bundles and emits the
// Event Issued, so that a short settle period is safe on a busy machine. It returns hooks.
func runPreviousReplica(in *fixture.Installation, hooks webhookserver.Options) webhookserver.Options {
	in.T.Helper()
	previous := operator.StartInProcess(in, fixture.WithLongSettle(hooks), operator.Options{})
	previous.WaitReady()
	in.WaitForEvents("Issued", 1)
	scope.Must(in.T, previous.Stop())
	return hooks
}

// newKeyPairFiles returns a key pair for the installation's Service, with its root.
func newKeyPairFiles(in *fixture.Installation, spec testpki.Spec) map[string][]byte {
	if spec.Names == nil {
		spec.Names = []string{in.DNSName()}
	}
	return fixture.EncodeKeyPair(testpki.NewCA(in.T, testpki.Spec{}).IssueLeaf(in.T, spec))
}

func annotateForInjector(in *fixture.Installation, kind fixture.Kind) {
	in.T.Helper()
	in.Patch(kind, fmt.Sprintf(`{"metadata":{"annotations":{%q:"%s/%s"}}}`, certmanager.InjectAnnotation, in.Namespace,
		fixture.SourceSecretName))
}

// runUntilTestEnds runs a server's Start, which must not fail.
func runUntilTestEnds(t *testing.T, start func(context.Context) error) {
	done := make(chan error, 1)
	go func() { done <- start(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

// serveTLS runs a server whose TLS configuration comes from configure alone, and returns its address.
func serveTLS(t *testing.T, configure func(*tls.Config)) string {
	t.Helper()
	cfg := &tls.Config{}
	configure(cfg)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener = tls.NewListener(server.Listener, cfg)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// startBootstrapper runs a bootstrap.Bootstrapper without a webhookserver.Server.
func startBootstrapper(t *testing.T, in *fixture.Installation, opts bootstrap.Options) *bootstrap.Bootstrapper {
	t.Helper()
	in.GrantPermissions(opts)
	opts.Metrics = prometheus.NewRegistry()
	certs, err := bootstrap.New(in.Account.Config(), opts)
	scope.Must(t, err)
	runUntilTestEnds(t, certs.Start)
	wait.Until(t, "the bootstrapper is ready", func() error { return certs.ReadyCheck(nil) })
	return certs
}

// readOpenSSLSample returns a file that OpenSSL generated.
func readOpenSSLSample(t *testing.T, name string) []byte {
	t.Helper()
	return []byte(process.ReadRepositoryFile(t, "internal/pki/testdata/"+name))
}
