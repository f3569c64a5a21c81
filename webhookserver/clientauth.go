package webhookserver

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/status"
)

// clientCertificateRequired starts the body of each 403 response to an unauthenticated client.
// Released versions of the kubectl plugin match this text, so it must not change.
const clientCertificateRequired = "a client certificate is required"

// configureClientAuth makes cfg request client certificates, if CallerCA or ClientCAName is set.
//
// With ClientCAName, controller-runtime requires a client certificate in every handshake. The API
// server never presents one for conversion, so every conversion would fail. A server that has a
// conversion webhook therefore accepts a handshake without a certificate, and authenticateClient
// rejects that client's requests for every other path. The same applies to a client at localhost,
// which may be the plugin requesting the pod's description.
func (s *Server) configureClientAuth(cfg *tls.Config) error {
	if s.authenticator != nil {
		if err := s.authenticator.loadRoots(); err != nil {
			return fmt.Errorf("%s: load %s: %w", envflag.Label(callerCAFlag), s.authenticator.caFile, err)
		}
		mutateConfigPerClient(cfg, func(clientConfig *tls.Config, _ *tls.ClientHelloInfo) {
			clientConfig.ClientAuth = max(clientConfig.ClientAuth, tls.RequestClientCert)
		})
	}
	if s.base.ClientCAName == "" {
		return nil
	}
	path := filepath.Join(s.base.CertDir, s.base.ClientCAName)
	data, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return fmt.Errorf("read client CA: %w", err)
	}
	roots := x509.NewCertPool()
	if ok := roots.AppendCertsFromPEM(data); !ok {
		return fmt.Errorf("read client CA: %s contains no PEM certificate", path)
	}
	cfg.ClientCAs = roots
	mutateConfigPerClient(cfg, func(clientConfig *tls.Config, hello *tls.ClientHelloInfo) {
		clientConfig.ClientCAs = cmp.Or(clientConfig.ClientCAs, roots)
		clientConfig.ClientAuth = tls.RequireAndVerifyClientCert
		if s.conversionPaths.hasAny() || status.IsLocalhost(hello.Conn.RemoteAddr().String()) {
			clientConfig.ClientAuth = tls.VerifyClientCertIfGiven
		}
	})
	return nil
}

// mutateConfigPerClient makes each handshake use a copy of cfg, or of the result of
// cfg.GetConfigForClient, to which mutate has been applied.
func mutateConfigPerClient(cfg *tls.Config, mutate func(*tls.Config, *tls.ClientHelloInfo)) {
	getConfig := cfg.GetConfigForClient // The TLS policy always sets it.
	cfg.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		clientConfig, err := getConfig(hello)
		if err != nil {
			return nil, err
		}
		clientConfig = cmp.Or(clientConfig, cfg).Clone()
		mutate(clientConfig, hello)
		return clientConfig, nil
	}
}

// authenticateClient returns an error if the handler for req requires a client certificate
// that the client has not presented.
func (s *Server) authenticateClient(req *http.Request) error {
	if s.base.ClientCAName == "" && s.authenticator == nil {
		return nil
	}
	// Use the mux's pattern, because many encodings of a path reach the same handler.
	_, pattern := s.base.WebhookMux.Handler(req)
	switch {
	case s.conversionPaths.has(pattern):
	case s.authenticator != nil:
		return s.authenticator.authenticate(req)
	case req.TLS == nil || len(req.TLS.VerifiedChains) == 0:
		return errors.New(clientCertificateRequired + ", because the webhook server has a ClientCAName")
	}
	return nil
}
