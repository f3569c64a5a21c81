package faults

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The API server maintains a connection pool for each webhook, and does not retry a POST whose connection fails.
// These tests cover the connections that are in that pool when a replica stops.

// newKeepAliveHandlers returns the probe's handlers under the path /keep-alive, where they do not close the
// connection.
func newKeepAliveHandlers() map[string]http.Handler {
	handlers := map[string]http.Handler{}
	probe.Register(func(path string, handler http.Handler) {
		handlers["/keep-alive"+path] = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, req)
			w.Header().Set("Content-Type", response.Header().Get("Content-Type"))
			_, _ = response.Body.WriteTo(w) // the caller reports a lost response
		})
	}, "keep-alive")
	return handlers
}

// delayProxy is a TCP proxy to a replica. Once delayEnabled is set, the next data from the replica stays in flight
// until the client sends its next request.
type delayProxy struct {
	net.Listener
	delayEnabled atomic.Bool
	// inFlight is true once the proxy is delaying data from the replica.
	inFlight atomic.Bool
}

func startDelayProxy(t *testing.T, replicaAddr string) *delayProxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	scope.Must(t, err)
	proxy := &delayProxy{Listener: listener}
	process.Serve(t, listener, func(client net.Conn) { proxy.relay(t, client, replicaAddr) })
	return proxy
}

func (p *delayProxy) relay(t *testing.T, client net.Conn, replicaAddr string) {
	defer client.Close()
	server, err := net.Dial("tcp", replicaAddr)
	if err != nil {
		return
	}
	defer server.Close()
	requestSent := make(chan struct{})
	notifyRequestSent := sync.OnceFunc(func() { close(requestSent) })
	go func() {
		defer server.Close()
		for requests := bufio.NewReader(client); ; {
			_, err := requests.Peek(1)
			if p.inFlight.Load() {
				notifyRequestSent()
			}
			if err != nil {
				return
			}
			_, _ = io.CopyN(server, requests, int64(requests.Buffered())) // the replica may have exited
		}
	}()
	for responses := bufio.NewReader(server); ; {
		_, err := responses.Peek(1)
		if p.delayEnabled.Load() {
			p.inFlight.Store(true)
			select {
			case <-requestSent:
			case <-t.Context().Done():
			}
		}
		if _, copyErr := io.CopyN(client, responses, int64(responses.Buffered())); err != nil || copyErr != nil {
			return
		}
	}
}

// The call must succeed.
func TestShutdown_CallRacesWithIdleConnectionClose(t *testing.T) {
	t.Parallel()
	for kind, patch := range map[fixture.Kind]string{
		fixture.Validating: `[{"op":"add","path":"/webhooks/0/clientConfig/service/path","value":"/keep-alive/validate"}]`,
		fixture.CRD:        `[{"op":"add","path":"/spec/conversion/webhook/clientConfig/service/path","value":"/keep-alive/versions"}]`,
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			installation := fixture.New(t, sharedCluster, kind)
			old := operator.StartInProcess(
				installation, installation.Options(), operator.Options{Handlers: newKeepAliveHandlers()},
			)
			replacement := operator.StartInProcess(
				installation, installation.Options(), operator.Options{Handlers: newKeepAliveHandlers()},
			)
			old.WaitReady()
			replacement.WaitReady()
			installation.WaitServing()
			proxy := startDelayProxy(t, old.Addr)
			installation.Service.Add(proxy.Addr().String(), old.CheckReady)
			installation.Service.Pin(proxy.Addr().String())
			installation.Patch(kind, patch)
			// The second write must be complete, because a changed target gets a new connection pool.
			wait.CheckInvariant(t, 2*time.Second, "calls succeed", func() error { return installation.Call() })
			if name, err := installation.CallVia(t.Context(), sharedCluster.API, kind); name != "keep-alive" ||
				installation.Service.ConnectionCount(proxy.Addr().String()) == 0 {
				t.Fatalf("the API server has no pooled connection to the old replica: %v", err)
			}

			installation.Service.Pin(replacement.Addr)
			proxy.delayEnabled.Store(true)
			old.Terminate()
			wait.Until(t, "the old replica closes the connection", func() error {
				if !proxy.inFlight.Load() {
					return errConditionNotMet
				}
				return nil
			})
			scope.Must(t, installation.Call())
			scope.Must(t, old.Stop())
		})
	}
}

func TestShutdown_UnusedConnectionGetsResponse(t *testing.T) {
	t.Parallel()
	installation := fixture.New(t, sharedCluster)
	pod := operator.StartInProcess(
		installation, installation.Options(),
		operator.Options{
			Handlers: map[string]http.Handler{"/quick": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})},
		},
	)
	pod.WaitReady()
	conn, err := tls.Dial("tcp", pod.Addr, &tls.Config{InsecureSkipVerify: true})
	scope.Must(t, err)
	defer conn.Close()

	pod.Terminate()
	wait.Until(t, "the listener closes", func() error {
		if _, err := pod.Chain(); err == nil {
			return errConditionNotMet
		}
		return nil
	})
	// The write error is ignored, because the response may already have arrived.
	_, _ = fmt.Fprint(conn, "POST /quick HTTP/1.1\r\nHost: webhook\r\nContent-Length: 0\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	scope.Must(t, err)
	defer response.Body.Close()
	retried := response.StatusCode == http.StatusServiceUnavailable && response.Header.Get("Retry-After") == "0"
	if response.StatusCode != http.StatusOK && !retried {
		t.Errorf("got %s, which client-go neither accepts nor retries", response.Status)
	}
	conn.Close()
	scope.Must(t, pod.Stop())
}
