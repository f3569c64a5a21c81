package webhookserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/hookcert/hookcert/internal/status"
)

// No limit may be stricter than in controller-runtime's server, or a call that succeeds there could fail here.
const (
	// idleTimeout exceeds the 90 seconds for which the API server pools an idle connection, so that
	// the API server closes it first. It is also the timeout for a connection's first request, because
	// the pool contains unused connections too.
	idleTimeout = 2 * time.Minute
	// maxHeaderBytes is controller-runtime's limit.
	maxHeaderBytes = 1 << 20
)

// The timeouts of shutDown, which starts after the shutdown delay.
const (
	// Clients have requestReadTimeout to finish sending their requests, and then responseWriteTimeout
	// to read the responses. The sum is one second less than the 5 seconds by which a pod's
	// termination grace period must exceed the delay.
	requestReadTimeout   = 3500 * time.Millisecond
	responseWriteTimeout = 500 * time.Millisecond
	// handlerTimeout is how long shutDown waits for an active handler, as in controller-runtime.
	handlerTimeout = time.Minute
	// handlerPollInterval is how often shutDown checks for an active handler.
	handlerPollInterval = 50 * time.Millisecond
)

// serve is the equivalent of controller-runtime's Start, but continues to serve for the shutdown
// delay after ctx is canceled. controller-runtime closes the listener and cancels requests
// immediately, while the Service still routes requests to the pod.
func (s *Server) serve(ctx context.Context, log logr.Logger) error {
	cfg, watcher, err := s.buildTLSConfig(log)
	if err != nil {
		return err
	}
	// serveCtx is not canceled with ctx, so that the certificate is renewed and requests
	// continue until the server has shut down.
	serveCtx, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	address := net.JoinHostPort(s.base.Host, strconv.Itoa(s.base.Port))
	listener, err := new(net.ListenConfig).Listen(serveCtx, "tcp", address)
	if err != nil {
		return fmt.Errorf("start webhook server: %w", err)
	}
	var connections connectionTracker
	var requests requestTracker
	server := &http.Server{
		ConnContext:       connections.addConnection,
		ConnState:         connections.setState,
		Handler:           s.certs.WithDescription(requests.wrapHandler(s.handleRequest)),
		BaseContext:       func(net.Listener) context.Context { return serveCtx },
		IdleTimeout:       idleTimeout,
		ReadHeaderTimeout: idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          newErrorLog(log),
	}
	log.Info("Serving webhook server", "host", s.base.Host, "port", s.base.Port)
	s.started.Store(true)

	// groupCtx is canceled if a task fails.
	tasks, groupCtx := errgroup.WithContext(serveCtx)
	tasks.Go(func() error {
		return s.runController(serveCtx, serverState{server: s, tlsConfig: cfg, certificates: watcher})
	})
	if watcher != nil {
		tasks.Go(func() error {
			// Like controller-runtime's server, continue to serve the loaded certificate if the watch fails.
			if err := watcher.Start(serveCtx); err != nil && serveCtx.Err() == nil {
				log.Error(err, "Failed to watch the webhook certificate", "certDir", s.base.CertDir)
			}
			return nil
		})
	}
	if s.authenticator != nil {
		tasks.Go(func() error { return s.authenticator.pollRoots(serveCtx) })
	}
	serveReturned := make(chan struct{})
	tasks.Go(func() error {
		defer close(serveReturned)
		s.waitForCertificate(ctx)
		if err := server.Serve(tls.NewListener(probeListener{listener}, cfg)); !errors.Is(err, net.ErrClosed) {
			return fmt.Errorf("serve webhooks: %w", err)
		}
		return nil
	})
	select {
	case <-ctx.Done():
	case <-groupCtx.Done():
	}

	s.draining.Store(true)
	log.Info("Draining webhook server", "delay", s.shutdownDelay.String())
	select {
	case <-time.After(s.shutdownDelay):
	case <-groupCtx.Done():
	}
	_ = listener.Close() // If Serve has failed, it has already closed the listener.
	<-serveReturned
	err = shutDown(serveCtx, server, &connections, &requests)
	stopServing()
	return errors.Join(tasks.Wait(), err)
}

// initialCertificateTimeout is how long connections wait in the listener's backlog for the first certificate.
const initialCertificateTimeout = time.Second

// waitForCertificate returns when the bootstrapper has a certificate, or after initialCertificateTimeout. A restarted
// container can receive calls as soon as it listens, and a restart usually loads its certificate within milliseconds.
func (s *Server) waitForCertificate(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, initialCertificateTimeout)
	defer cancel()
	for s.certs.Enabled() && ctx.Err() == nil {
		changed := s.certs.Changed()
		if _, err := s.certs.GetCertificate(nil); err == nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// shutDown closes the connections of server, whose listener must be closed. It waits up to handlerTimeout
// for an active handler, but only requestReadTimeout + responseWriteTimeout for a stalled client.
func shutDown(
	ctx context.Context, server *http.Server, connections *connectionTracker, requests *requestTracker,
) error {
	ctx, cancel := context.WithTimeout(ctx, handlerTimeout)
	defer cancel()
	pollHandlers := time.After(requestReadTimeout)
	connections.drainAll(ctx)
	shutdownErr := make(chan error, 1)
	go func() { shutdownErr <- server.Shutdown(ctx) }()

	var writeDeadline <-chan time.Time
	for {
		select {
		case <-pollHandlers:
			if requests.hasActiveHandler() {
				pollHandlers = time.After(handlerPollInterval)
			} else {
				writeDeadline = time.After(responseWriteTimeout)
			}
		case <-writeDeadline:
			connections.closeAll()
			return nil
		case err := <-shutdownErr:
			if err != nil {
				connections.closeAll()
				return fmt.Errorf("wait %s for in-flight webhook requests: %w", handlerTimeout, err)
			}
			return nil
		}
	}
}

// handleRequest authenticates req and passes it to the mux. While the server drains, each response
// has "Connection: close", which removes the connection from the API server's pool.
func (s *Server) handleRequest(w http.ResponseWriter, req *http.Request) {
	if s.draining.Load() {
		w.Header().Set("Connection", "close")
		if wasRetryAfterSent(req) {
			// Closing a connection with unread data resets it, and the client could lose the response.
			_, _ = io.Copy(io.Discard, req.Body)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
	}
	if err := s.authenticateClient(req); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	s.base.WebhookMux.ServeHTTP(w, req)
}

// buildTLSConfig returns the server's TLS configuration. If neither bootstrap nor TLSOpts
// supplies the certificate, it also returns the watcher that reloads it from files.
func (s *Server) buildTLSConfig(log logr.Logger) (*tls.Config, *certwatcher.CertWatcher, error) {
	cfg := &tls.Config{NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12}
	for _, applyOption := range s.base.TLSOpts {
		applyOption(cfg)
	}
	if err := s.configureClientAuth(cfg); err != nil {
		return nil, nil, err
	}

	switch {
	case s.certs.Enabled():
		return cfg, nil, s.useBootstrapCertificate(cfg, log)
	case cfg.GetCertificate != nil:
		return cfg, nil, nil
	}
	certPath := filepath.Join(s.base.CertDir, s.base.CertName)
	keyPath := filepath.Join(s.base.CertDir, s.base.KeyName)
	watcher, err := certwatcher.New(certPath, keyPath)
	if err != nil {
		return nil, nil, fmt.Errorf("load webhook certificate: %w", err)
	}
	cfg.GetCertificate = watcher.GetCertificate
	return cfg, watcher, nil
}

// useBootstrapCertificate makes cfg serve the bootstrapper's certificate.
func (s *Server) useBootstrapCertificate(cfg *tls.Config, log logr.Logger) error {
	if hasCertificate(cfg) {
		if !s.isDropIn {
			return errors.New("both TLSOpts and --webhook-cert-bootstrap supply a certificate; " +
				"remove it from TLSOpts, and set CertDir to its directory")
		}
		// The operator's code is unchanged, and needs this certificate whenever bootstrap is disabled.
		log.Info("Ignoring the certificate in TLSOpts, because bootstrap is enabled", "certDir", s.base.CertDir)
		cfg.Certificates = nil
	}
	cfg.GetCertificate = s.certs.GetCertificate
	if s.isDropIn {
		// The StartedChecker of the operator's own DefaultServer performs a handshake. It may be a
		// liveness check, so it must pass while there is no certificate.
		cfg.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			cert, err := s.certs.GetCertificate(hello)
			isProbe := hello.ServerName == "" || hello.ServerName == s.base.Host
			if err != nil && isProbe && isFromSameHost(hello.Conn) {
				return status.UntrustedCertificate()
			}
			return cert, err
		}
	}
	return nil
}

func hasCertificate(cfg *tls.Config) bool {
	return cfg.GetCertificate != nil || len(cfg.Certificates) > 0
}

// isFromSameHost reports whether both ends of the TCP connection conn have the same IP address.
func isFromSameHost(conn net.Conn) bool {
	return conn.RemoteAddr().(*net.TCPAddr).IP.Equal(conn.LocalAddr().(*net.TCPAddr).IP)
}
