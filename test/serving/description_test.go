package serving

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// getDescription requests the description from the server at addr, from sourceIP and with no client certificate.
func getDescription(t *testing.T, addr, sourceIP string) (statusCode int, body []byte) {
	t.Helper()
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(sourceIP)}}
	transport := &http.Transport{
		DialContext:       dialer.DialContext,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		DisableKeepAlives: true,
	}
	resp, err := (&http.Client{Transport: transport}).Get("https://" + addr + status.DescriptionPath)
	scope.Must(t, err)
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	scope.Must(t, err)
	return resp.StatusCode, body
}

// checkDescription checks the description of the server at addr.
func checkDescription(t *testing.T, addr string, served *x509.Certificate) {
	t.Helper()
	statusCode, body := getDescription(t, addr, "127.0.0.1")
	var pod status.PodInfo
	if err := json.Unmarshal(body, &pod); err != nil || statusCode != http.StatusOK || !pod.Enabled {
		t.Fatalf("got %d %s, expected a description", statusCode, body)
	}
	if pod.Source != "files" || !slices.Contains(pod.Hosts, serverName) ||
		len(pod.Chain) == 0 || !bytes.Equal(pod.Chain[0], served.Raw) {
		t.Errorf("got %s, expected the source files, the name %s and the served chain", body, serverName)
	}
}

func TestDescription_ServedToLocalhost(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	checkDescription(t, env.addr(), env.startAndWait(newBootstrapOptions(), &tls.Config{}).PeerCertificates[0])
	if statusCode, body := getDescription(t, env.addr(), "127.0.0.6"); statusCode != http.StatusNotFound {
		t.Errorf("a request from a sidecar's address returned %d %s", statusCode, body)
	}
}

// The plugin has no client certificate.
func TestDescription_ExemptFromClientCA(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	checkDescription(t, env.addr(), env.startAndWait(newBootstrapOptions(), env.setClientCA()).PeerCertificates[0])
	if statusCode, body := env.postAnonymously("/hook", false); statusCode != http.StatusForbidden {
		t.Errorf("the webhook returned %d %s", statusCode, body)
	}
	sidecarDialer := tls.Dialer{
		NetDialer: &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("127.0.0.6")}},
		Config:    &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12},
	}
	if conn, err := sidecarDialer.DialContext(t.Context(), "tcp", env.addr()); err == nil {
		conn.Close()
		t.Error("a client at another address completed the handshake without a certificate")
	}
}

func TestWithDescription_PlainServer(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	opts := newBootstrapOptions().Certs
	opts.CertDir = env.base.CertDir
	certs, err := bootstrap.New(env.restConfig, opts)
	scope.Must(t, err)
	done := make(chan error, 1)
	go func() { done <- certs.Start(t.Context()) }()
	t.Cleanup(func() { scope.Must(t, <-done) })

	listener, err := tls.Listen("tcp", env.addr(), &tls.Config{GetCertificate: certs.GetCertificate})
	scope.Must(t, err)
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "handled") })
	server := httptest.NewUnstartedServer(certs.WithDescription(handler))
	scope.Must(t, server.Listener.Close())
	server.Listener = listener
	server.Start()
	t.Cleanup(server.Close)
	checkDescription(t, env.addr(), env.waitForCall(&tls.Config{}).PeerCertificates[0])
}

func TestWithDescription_RemoteAddress(t *testing.T) {
	t.Parallel()
	certs, err := bootstrap.New(nil, bootstrap.Options{})
	scope.Must(t, err)
	for peer, expected := range map[string]int{
		"127.0.0.1:1": http.StatusOK, "[::1]:1": http.StatusOK, "[::ffff:127.0.0.1]:1": http.StatusOK,
		"127.0.0.6:1": http.StatusNotFound, "[::6]:1": http.StatusNotFound,
		"192.0.2.1:1": http.StatusNotFound, "": http.StatusNotFound,
	} {
		req := httptest.NewRequest(http.MethodGet, status.DescriptionPath, nil)
		recorder := httptest.NewRecorder()
		req.RemoteAddr = peer
		req.Header.Set("X-Forwarded-For", "127.0.0.1")
		certs.WithDescription(nil).ServeHTTP(recorder, req)
		if recorder.Code != expected {
			t.Errorf("%q returned %d, expected %d", peer, recorder.Code, expected)
		}
	}
}
