// Package service is a fake of a Service's cluster IP: a round-robin TCP proxy to the ready backends.
// An ExternalName Service directs the API server to it, while the name that the API server verifies
// stays <service>.<namespace>.svc.
package service

import (
	"context"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// probePeriod is also roughly how far the endpoints lag behind readiness.
const probePeriod = 100 * time.Millisecond

// NewExternalName returns a Service that resolves to loopback. References to it
// must give the proxy's Port.
func NewExternalName(namespace, name string) *corev1.Service {
	return &corev1.Service{
		Namespace: namespace, Name: name,
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}
}

// Proxy routes connections. Like kube-proxy, it fails one for which it has no
// endpoint or whose backend rejects it, and does not close established ones.
type Proxy struct {
	t    scope.T
	addr *net.TCPAddr

	mu               sync.Mutex
	backends         []*backend
	connectionCounts map[string]int
	clients          map[net.Conn]chan struct{}
	nextIndex        int
	pinned           string
	routeUnready     bool
	skipRefused      bool
}

type backend struct {
	addr  string
	ready bool
	stop  context.CancelFunc
}

// Start returns a proxy with no backends, which runs until t ends.
func Start(t scope.T) *Proxy {
	t.Helper()
	p := &Proxy{t: t, connectionCounts: map[string]int{}, clients: map[net.Conn]chan struct{}{}}
	p.addr = process.Listen(t, p.Serve)
	return p
}

// Addr returns the address that the proxy listens on.
func (p *Proxy) Addr() string { return p.addr.String() }

// Port returns the port of Addr.
func (p *Proxy) Port() int32 { return int32(p.addr.Port) }

// Add makes addr an endpoint whenever its readiness probe last returned nil.
func (p *Proxy) Add(addr string, probe func() error) {
	ctx, stop := context.WithCancel(p.t.Context())
	b := &backend{addr: addr, stop: stop}
	p.withLock(func() { p.backends = append(p.backends, b) })
	go func() {
		for ctx.Err() == nil {
			ready := probe() == nil
			p.withLock(func() { b.ready = ready })
			time.Sleep(probePeriod)
		}
	}()
}

// Remove immediately stops sending new connections to addr.
func (p *Proxy) Remove(addr string) {
	p.withLock(func() {
		p.backends = slices.DeleteFunc(p.backends, func(b *backend) bool {
			if b.addr == addr {
				b.stop()
			}
			return b.addr == addr
		})
	})
}

// Pin sends every new connection to addr, ready or not. The empty string undoes it.
// The API server may still have an unused connection that it dialed earlier.
func (p *Proxy) Pin(addr string) { p.withLock(func() { p.pinned = addr }) }

// RouteUnready makes the proxy ignore readiness, like publishNotReadyAddresses.
func (p *Proxy) RouteUnready(on bool) { p.withLock(func() { p.routeUnready = on }) }

// SkipRefused makes the proxy try the next endpoint when one refuses a
// connection, for tests that kill a replica with SIGKILL.
func (p *Proxy) SkipRefused(on bool) { p.withLock(func() { p.skipRefused = on }) }

// Endpoints returns the addresses that new connections may go to.
func (p *Proxy) Endpoints() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.endpoints()
}

// ConnectionCount returns how many connections to addr are open.
func (p *Proxy) ConnectionCount(addr string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.connectionCounts[addr]
}

func (p *Proxy) withLock(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *Proxy) endpoints() []string {
	if p.pinned != "" {
		return []string{p.pinned}
	}
	var addrs []string
	for _, b := range p.backends {
		if b.ready || p.routeUnready {
			addrs = append(addrs, b.addr)
		}
	}
	return addrs
}

// selectEndpoint selects the next endpoint in round-robin order, and counts a connection to it.
func (p *Proxy) selectEndpoint(refused []string) (addr string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	addrs := slices.DeleteFunc(p.endpoints(), func(addr string) bool { return slices.Contains(refused, addr) })
	if len(addrs) == 0 || (len(refused) > 0 && !p.skipRefused) {
		return "", false
	}
	p.nextIndex++
	addr = addrs[p.nextIndex%len(addrs)]
	p.connectionCounts[addr]++
	return addr, true
}

// CloseConnections closes the open connections and waits until their clients have closed them too, so that the
// next call needs a handshake. It fails any call in flight.
func (p *Proxy) CloseConnections() {
	var clients map[net.Conn]chan struct{}
	p.withLock(func() { clients = maps.Clone(p.clients) })
	for client, closed := range clients {
		_ = client.(interface{ CloseWrite() error }).CloseWrite() // It may have closed since.
		select {
		case <-closed:
		case <-p.t.Context().Done():
		}
	}
}

// Serve routes a TCP or Unix connection that was accepted elsewhere, and closes it.
func (p *Proxy) Serve(client net.Conn) {
	closed := make(chan struct{})
	p.withLock(func() { p.clients[client] = closed })
	defer func() {
		client.Close()
		p.withLock(func() { delete(p.clients, client) })
		close(closed)
	}()

	var refused []string
	for {
		addr, ok := p.selectEndpoint(refused)
		if !ok {
			rejectConnection(client)
			return
		}
		err := relay(client, addr)
		p.withLock(func() { p.connectionCounts[addr]-- })
		if err == nil {
			return
		}
		refused = append(refused, addr)
	}
}

// rejectConnection closes a connection so that its client always reads EOF. Closing it unread would often
// reset it, and that error names the client's port. The aggregator writes each new error into the
// APIService's status and then checks again, so the object would change faster than a slow replica
// can patch it. On a cluster, the status of an APIService with no endpoints stays the same.
func rejectConnection(client net.Conn) {
	_ = client.(interface{ CloseWrite() error }).CloseWrite() // It may have closed since.
	_ = client.SetReadDeadline(time.Now().Add(5 * time.Second))
	_, _ = io.Copy(io.Discard, client)
}

// relay copies in both directions until the backend is done. It fails only if it cannot connect.
func relay(client net.Conn, addr string) error {
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
	return nil
}

// AlwaysReady is a readiness probe that always succeeds.
func AlwaysReady() error { return nil }
