package webhookserver

import (
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// The API server calls a webhook over a pool of HTTP/1.1 connections, and does not retry
// a POST whose connection breaks. So a server cannot just close an idle connection: the
// next request may already be in flight. http.Server.Shutdown does close idle connections,
// and it also drops the first request on a new connection.
//
// A server that shuts down therefore writes retryAfterResponse to each idle connection, and
// waits for the client to close it. If no request is in flight, the client discards the
// connection. Otherwise it reads this as the response, and client-go retries the request
// on another connection.
const retryAfterResponse = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 0\r\n" +
	"Connection: close\r\nContent-Length: 0\r\n\r\n"

const (
	// firstRequestTimeout is the age at which an unused connection counts as idle. A younger
	// one may have been opened for a request, which the client would not retry.
	firstRequestTimeout = 500 * time.Millisecond
	// clientCloseTimeout is how long drainAll waits for clients to close their connections.
	clientCloseTimeout = 2 * time.Second
	// connectionPollInterval is how often drainConnection checks a connection's state.
	connectionPollInterval = 10 * time.Millisecond
)

// connectionTracker tracks the open connections of an http.Server. The zero value is ready for use.
type connectionTracker struct {
	mu          sync.Mutex
	connections map[net.Conn]*trackedConnection
}

type trackedConnection struct {
	tlsConn    *tls.Conn
	acceptedAt time.Time

	mu    sync.Mutex
	state http.ConnState
	// retryAfterSent is true once retryAfterResponse has been written.
	retryAfterSent bool
}

// connectionKey is the context key of a request's *trackedConnection.
type connectionKey struct{}

// addConnection is for http.Server.ConnContext.
func (t *connectionTracker) addConnection(ctx context.Context, conn net.Conn) context.Context {
	tracked := &trackedConnection{tlsConn: conn.(*tls.Conn), acceptedAt: time.Now()}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.connections == nil {
		t.connections = map[net.Conn]*trackedConnection{}
	}
	t.connections[conn] = tracked
	return context.WithValue(ctx, connectionKey{}, tracked)
}

// setState is for http.Server.ConnState, which the server calls before it handles a request.
func (t *connectionTracker) setState(conn net.Conn, state http.ConnState) {
	t.mu.Lock()
	tracked := t.connections[conn]
	if state == http.StateClosed || state == http.StateHijacked {
		delete(t.connections, conn)
	}
	t.mu.Unlock()
	if tracked != nil {
		tracked.mu.Lock()
		defer tracked.mu.Unlock()
		tracked.state = state
	}
}

// wasRetryAfterSent reports whether retryAfterResponse was written while req was in flight.
// The client then retries req on another server.
func wasRetryAfterSent(req *http.Request) bool {
	tracked := req.Context().Value(connectionKey{}).(*trackedConnection)
	tracked.mu.Lock()
	defer tracked.mu.Unlock()
	return tracked.retryAfterSent
}

// drainAll makes the clients close their idle connections. The listener must be closed.
func (t *connectionTracker) drainAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, clientCloseTimeout)
	defer cancel()
	var wg sync.WaitGroup
	for _, tracked := range t.listConnections() {
		wg.Go(func() { tracked.drainConnection(ctx) })
	}
	wg.Wait()
}

// closeAll closes every connection immediately.
func (t *connectionTracker) closeAll() {
	for _, tracked := range t.listConnections() {
		tracked.close()
	}
}

func (t *connectionTracker) listConnections() []*trackedConnection {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.connections))
}

// drainConnection returns when the connection is closed or ctx is canceled. It skips an HTTP/2
// connection, which http.Server.Shutdown ends safely with a GOAWAY frame.
func (c *trackedConnection) drainConnection(ctx context.Context) {
	// HandshakeContext closes the connection if ctx is canceled during the handshake.
	if err := c.tlsConn.HandshakeContext(ctx); err != nil {
		return
	}
	if c.tlsConn.ConnectionState().NegotiatedProtocol == "h2" {
		return
	}
	ticker := time.NewTicker(connectionPollInterval)
	defer ticker.Stop()
	for !c.isClosed() {
		c.sendRetryAfterIfIdle(ctx)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			c.closeIfRetryAfterSent()
			return
		}
	}
}

// sendRetryAfterIfIdle writes retryAfterResponse, at most once, if the connection has no active request.
func (c *trackedConnection) sendRetryAfterIfIdle(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isUnused := c.state == http.StateNew && time.Since(c.acceptedAt) > firstRequestTimeout
	isIdle := isUnused || c.state == http.StateIdle
	if c.retryAfterSent || !isIdle {
		return
	}
	c.retryAfterSent = true
	deadline, _ := ctx.Deadline()
	// If either call fails, the connection is broken, and the client detects that.
	_ = c.tlsConn.SetWriteDeadline(deadline)
	_, _ = io.WriteString(c.tlsConn, retryAfterResponse)
}

// isClosed reports whether the connection has been closed or hijacked.
func (c *trackedConnection) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == http.StateClosed || c.state == http.StateHijacked
}

func (c *trackedConnection) closeIfRetryAfterSent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retryAfterSent {
		c.close() // The client has its response.
	}
}

// close closes the TCP connection. Closing the TLS connection would send an alert first,
// which blocks for 5 seconds if the client does not read.
func (c *trackedConnection) close() {
	_ = c.tlsConn.NetConn().Close() // It fails only if the connection is already closed.
}
