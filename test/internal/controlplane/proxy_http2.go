package controlplane

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// HTTP2Listener serves a Proxy over TLS and HTTP/2, as in a cluster. A test can close its connections, and it
// continues to accept new ones.
type HTTP2Listener struct {
	server *httptest.Server

	mu    sync.Mutex
	conns []*tls.Conn
}

// ListenHTTP2 makes the proxy also serve HTTP/2, until t ends.
func (p *Proxy) ListenHTTP2(t scope.T) *HTTP2Listener {
	h := &HTTP2Listener{server: httptest.NewUnstartedServer(http.HandlerFunc(p.serve))}
	h.server.EnableHTTP2 = true
	h.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	h.server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.conns = append(h.conns, conn.(*tls.Conn))
		}
	}
	h.server.StartTLS()
	t.Cleanup(func() { h.server.Config.Close() })
	return h
}

// Config returns a client configuration that connects through the proxy over HTTP/2.
func (h *HTTP2Listener) Config() *rest.Config {
	return &rest.Config{Host: h.server.URL, QPS: -1, CAData: testpki.EncodePEM(h.server.Certificate())}
}

// SendGoAway sends GOAWAY on every connection and closes it, as an API server that
// is shutting down does. No response write may be in progress.
func (h *HTTP2Listener) SendGoAway() {
	frame := []byte{
		0, 0, 8, 7, 0, 0, 0, 0, 0, // eight bytes of type GOAWAY, with no flags, on stream 0
		0x7f, 0xff, 0xff, 0xff, // any stream may have been processed
		0, 0, 0, 0, // NO_ERROR
	}
	for _, conn := range h.drainConns() {
		_, _ = conn.Write(frame) // The client may have disconnected.
		conn.Close()
	}
}

// ResetConnections closes every connection with a TCP reset, as a load balancer does.
func (h *HTTP2Listener) ResetConnections() {
	for _, conn := range h.drainConns() {
		tcp := conn.NetConn().(*net.TCPConn)
		_ = tcp.SetLinger(0) // The client may have disconnected.
		tcp.Close()
	}
}

func (h *HTTP2Listener) drainConns() (conns []*tls.Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	conns = h.conns
	h.conns = nil
	return conns
}
