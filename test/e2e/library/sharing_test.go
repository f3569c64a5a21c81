package library

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestExportDir_ReloadedByControllerRuntimeServer(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	opts := in.Options().Certs
	opts.ExportDir = filepath.Join(t.TempDir(), "new", "certs")
	startBootstrapper(t, in, opts)
	listenPort := process.ReservePort(t)
	addr := process.LoopbackAddr(listenPort)
	server := webhook.NewServer(webhook.Options{
		Host:    "127.0.0.1",
		Port:    listenPort,
		CertDir: opts.ExportDir,
		TLSOpts: []func(*tls.Config){probe.DisableHTTP2},
	})
	probe.Register(server.Register, addr)
	runUntilTestEnds(t, server.Start)
	in.Service.Add(addr, service.AlwaysReady)
	in.WaitServing()
	traffic := in.StartLoad()

	// The first symlink swap invalidates a file watch, so the second rotation tests that it is re-established.
	rotateAndWaitForNewCA(in, "1", addr)
	rotateAndWaitForNewCA(in, "2", addr)
	traffic.WaitForCalls(4)
	traffic.StopAndCheck()

	chain, err := operator.FetchChain(addr)
	scope.Must(t, err)
	roots, err := os.ReadFile(filepath.Join(opts.ExportDir, "ca.crt"))
	scope.Must(t, errors.Join(err, testpki.VerifyChain(chain, roots, in.DNSName())))
	if entries, _ := os.ReadDir(opts.ExportDir); len(entries) != 5 {
		t.Errorf("expected three files, ..data and one version directory, and no old key, got %v", entries)
	}
	if key, err := os.Stat(filepath.Join(opts.ExportDir, "tls.key")); err != nil || key.Mode().Perm()&0o027 != 0 {
		t.Errorf("tls.key is %v, error %v; expected no group write permission and no permissions for others", key, err)
	}
}

func TestExportDir_PreservesUnmanagedAndRestoresManagedFiles(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	opts := in.NewSourceOptions("self-signed")
	dir := t.TempDir()
	opts.Certs.ExportDir = dir
	keyPath := filepath.Join(dir, "tls.key")
	scope.Must(t, os.WriteFile(keyPath, []byte("user data"), 0o600))
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	pod.WaitUnready("tls.key was not written by hookcert")
	if data, _ := os.ReadFile(keyPath); string(data) != "user data" {
		t.Error("tls.key was overwritten")
	}

	for _, name := range []string{"tls.key", "tls.crt", "ca.crt", "..data"} {
		scope.Must(t, os.Remove(filepath.Join(dir, name)))
		pod.WaitReady()
		wait.Until(t, name+" is restored", func() error {
			_, keyPairErr := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), keyPath)
			_, rootsErr := os.Stat(filepath.Join(dir, "ca.crt"))
			return errors.Join(keyPairErr, rootsErr)
		})
	}
}

func TestGetCertificate_SharedByHTTPAndMetricsServers(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.Options().Certs
	metricsName := "metrics." + in.Namespace + ".svc"
	opts.ExtraNames = []string{metricsName}
	certs := startBootstrapper(t, in, opts)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	scope.Must(t, err)
	httpAddr := listener.Addr().String()
	mux := http.NewServeMux()
	probe.Register(mux.Handle, httpAddr)
	httpServer := &http.Server{
		Handler:           mux,
		TLSConfig:         &tls.Config{GetCertificate: certs.GetCertificate},
		ReadHeaderTimeout: time.Minute,
	}
	go httpServer.ServeTLS(listener, "", "") //nolint:errcheck // the calls below would fail
	defer httpServer.Close()
	in.Service.Add(httpAddr, func() error { return certs.ReadyCheck(nil) })

	metricsAddr := process.LoopbackAddr(process.ReservePort(t))
	metricsServer, err := metricsserver.NewServer(metricsserver.Options{
		BindAddress: metricsAddr, SecureServing: true,
		TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = certs.GetCertificate }},
	}, nil, nil)
	scope.Must(t, err)
	runUntilTestEnds(t, metricsServer.Start)
	in.WaitServing()
	traffic := in.StartLoad()

	// The scraper uses the roots from before the rotation.
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certs.CABundle())
	rotateAndWaitForNewCA(in, "1", httpAddr, metricsAddr)
	traffic.WaitForCalls(2)
	traffic.StopAndCheck()
	scraper := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: metricsName},
	}}
	resp, err := scraper.Get("https://" + metricsAddr + "/metrics")
	scope.Must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Errorf("GET /metrics returned %s, expected 200 OK", resp.Status)
	}
}

func TestClientAuth_ControlsExtendedKeyUsage(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	ca := testpki.NewCA(t, testpki.Spec{})
	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(ca))
	for _, source := range []string{"self-signed", "ca"} {
		for _, clientAuth := range []bool{false, true} {
			opts := in.NewSourceOptions(source).Certs
			opts.ClientAuth = clientAuth
			if err := runMutualHandshake(t, in, startBootstrapper(t, in, opts)); (err == nil) != clientAuth {
				t.Errorf("%s, client-auth %t: the server's error is %v", source, clientAuth, err)
			}
		}
	}

	opts := in.NewSourceOptions("files")
	opts.Certs.ClientAuth = true
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(ca)))
	operator.StartInProcess(in, opts, operator.Options{}).WaitUnready("extended key usage clientAuth")
}

// runMutualHandshake uses certs for both the client and the server, and returns the server's handshake error.
func runMutualHandshake(t *testing.T, in *fixture.Installation, certs *bootstrap.Bootstrapper) error {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certs.CABundle())
	config := &tls.Config{
		GetCertificate: certs.GetCertificate,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return certs.GetCertificate(nil)
		},
		RootCAs: roots, ServerName: in.DNSName(), ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	scope.Must(t, err)
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	scope.Must(t, err)
	defer conn.Close()
	go tls.Client(conn, config).HandshakeContext(t.Context()) //nolint:errcheck // the server's handshake would fail too
	serverConn, err := listener.Accept()
	scope.Must(t, err)
	defer serverConn.Close()
	return serverConn.(*tls.Conn).HandshakeContext(t.Context())
}
