package serving

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// The tests in this file make calls that controller-runtime's server handles, and expect the same of hookcert's.

// An aggregated API receives a header for each of the user's groups.
func TestServer_LargeHeaders(t *testing.T) {
	t.Parallel()
	runWithStockServer(t, func(t *testing.T, env *testEnvironment, newServer func() webhook.Server) {
		env.startServer(newServer())
		env.waitForCall(&tls.Config{})
		for _, http2 := range []bool{false, true} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, env.buildURL("/hook"), nil)
			scope.Must(t, err)
			for i := range 400 {
				req.Header.Add("X-Remote-Group", fmt.Sprint(i, strings.Repeat("g", 2000)))
			}
			resp, err := newTransport(http2).RoundTrip(req)
			scope.Must(t, err)
			resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				t.Errorf("%s: got %s", resp.Proto, resp.Status)
			}
		}
	})
}

func TestServer_ResponseWriterInterfaces(t *testing.T) {
	t.Parallel()
	runWithStockServer(t, func(t *testing.T, env *testEnvironment, newServer func() webhook.Server) {
		server := newServer()
		server.Register("/interfaces", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "no body: ", req.ProtoMajor == 2 || req.Body == http.NoBody)
		}))
		env.startServer(server)
		env.waitForCall(&tls.Config{})
		for _, http2 := range []bool{false, true} {
			if body, err := env.postAndRead("/interfaces", http2, nil); err != nil || string(body) != "no body: true" {
				t.Errorf("HTTP/2 %t: got %q, error %v", http2, body, err)
			}
		}
	})
}

// pausingConn stops reading once, after pauseAfter bytes.
type pausingConn struct {
	net.Conn
	pauseAfter int
	pause      time.Duration
}

func (c *pausingConn) Read(p []byte) (int, error) {
	if c.pauseAfter < 0 {
		time.Sleep(c.pause)
		c.pause = 0
	}
	n, err := c.Conn.Read(p)
	c.pauseAfter -= n
	return n, err
}

// The network pauses while a large HTTP/2 response fills the TCP buffers.
func TestServer_NetworkPauseDuringHTTP2Response(t *testing.T) {
	t.Parallel()
	const responseSize = 32 * mebibyte
	runWithStockServer(t, func(t *testing.T, env *testEnvironment, newServer func() webhook.Server) {
		server := newServer()
		server.Register("/large", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, responseSize)) // The client checks the response.
		}))
		env.startServer(server)
		env.waitForCall(&tls.Config{})
		transport := newTransport(true)
		transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: responseSize}
		transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &pausingConn{Conn: conn, pauseAfter: 64 << 10, pause: 12 * time.Second}, err
		}
		resp, err := (&http.Client{Transport: transport}).Get(env.buildURL("/large"))
		scope.Must(t, err)
		defer resp.Body.Close()
		if size, err := io.Copy(io.Discard, resp.Body); err != nil || size != responseSize {
			t.Errorf("read %d of %d bytes, error %v", size, responseSize, err)
		}
	})
}
