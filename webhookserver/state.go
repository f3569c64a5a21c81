package webhookserver

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"net/http"
	"net/url"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/status"
)

// runController runs the controller until ctx is canceled. With bootstrap disabled, it reconciles
// only the TLS profile and the client CA.
func (s *Server) runController(ctx context.Context, state serverState) error {
	controller.RunnerOf(s.certs).SetServer(controller.Server{
		Port:          s.base.Port,
		ShutdownDelay: s.shutdownDelay,
		TLSPolicy:     s.policy,
		State:         state,
	})
	return s.certs.Start(ctx)
}

// serverState implements controller.ServerState.
type serverState struct {
	server    *Server
	tlsConfig *tls.Config
	// certificates is nil unless the server loads its certificate from files itself.
	certificates *certwatcher.CertWatcher
}

func (s serverState) IsDraining() bool { return s.server.draining.Load() }

func (s serverState) ServesConversion() bool { return s.server.conversionPaths.hasAny() }

func (s serverState) MayServe(path string) bool {
	req := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: cmp.Or(path, "/")}}
	_, pattern := s.server.base.WebhookMux.Handler(req)
	return pattern != "" || !s.server.hasHandlers.Load()
}

func (s serverState) PublicKey() crypto.PublicKey {
	if s.certificates == nil {
		return nil
	}
	keyPair, _ := s.certificates.GetCertificate(nil) // It never fails once certwatcher.New has succeeded.
	return keyPair.PrivateKey.(crypto.Signer).Public()
}

func (s serverState) Report(result *reconcile.Result) status.ServerInfo {
	info := status.ServerInfo{TLS: s.server.policy.Describe(s.tlsConfig), Callers: bootstrap.CallersAny}
	if s.server.base.ClientCAName != "" {
		info.Callers = bootstrap.CallersAuthenticated
	}
	if authenticator := s.server.authenticator; authenticator != nil {
		info.Callers = bootstrap.CallersAuthenticated
		if authenticator.auditOnly {
			info.Callers = bootstrap.CallersAudited
		}
		info.UnknownCalls = authenticator.unauthenticatedCount.Load()
		info.HasKnownCaller = authenticator.hasVerifiedClient()
		authenticator.reportLoadError(result)
	}
	return info
}
