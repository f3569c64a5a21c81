package controlplane

import (
	"context"
	"io"
	"net"
	"net/url"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// Relay forwards TCP connections to the API server, as a load balancer does. Its clients use HTTP/1.1,
// which has no ping to detect a dead connection.
type Relay struct {
	cfg *rest.Config
	// generation counts the calls of DropTraffic. A connection drops its traffic once this changes.
	generation atomic.Int64
}

// StartRelay returns a relay to cfg's API server, which runs until t ends.
func StartRelay(t scope.T, cfg *rest.Config) *Relay {
	t.Helper()
	target, err := url.Parse(cfg.Host)
	scope.Must(t, err)
	r := &Relay{cfg: rest.CopyConfig(cfg)}
	addr := process.Listen(t, func(client net.Conn) { r.serve(t.Context(), client, target.Host) })
	r.cfg.Host = target.Scheme + "://" + addr.String()
	r.cfg.NextProtos = []string{"http/1.1"}
	return r
}

// Config returns a client configuration that connects through the relay.
func (r *Relay) Config() *rest.Config { return rest.CopyConfig(r.cfg) }

// DropTraffic makes every open connection, active or idle, discard all further traffic, including the API
// server's close. New connections are not affected.
func (r *Relay) DropTraffic() { r.generation.Add(1) }

func (r *Relay) serve(ctx context.Context, client net.Conn, addr string) {
	defer client.Close()
	initialGeneration := r.generation.Load()
	isDropping := func() bool { return r.generation.Load() != initialGeneration }
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	go func() {
		_, _ = io.Copy(lossyWriter{client, isDropping}, server)
		if !isDropping() {
			client.Close()
		}
	}()
	_, _ = io.Copy(lossyWriter{server, isDropping}, client)
}

type lossyWriter struct {
	w          io.Writer
	isDropping func() bool
}

func (l lossyWriter) Write(p []byte) (int, error) {
	if l.isDropping() {
		return len(p), nil
	}
	return l.w.Write(p)
}
