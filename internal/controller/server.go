package controller

import (
	"crypto"
	"time"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

// Server is the webhook server that a controller runs for. It is zero for a server that is not package webhookserver's.
type Server struct {
	// Port is the port that the server listens on.
	Port          int
	ShutdownDelay time.Duration
	// TLSPolicy is updated from the cluster's TLS profile.
	TLSPolicy *tlspolicy.DynamicPolicy
	State     ServerState
}

// ServerState is a read-only view of a server. The results can change at any time: a handler may be
// registered after the start, for example.
type ServerState interface {
	// IsDraining reports whether the server is shutting down.
	IsDraining() bool
	// ServesConversion reports whether the server has a conversion webhook.
	ServesConversion() bool
	// MayServe reports whether the server has a handler for path, or has no handlers yet.
	MayServe(path string) bool
	// PublicKey returns the key of the certificate that the server loads itself while bootstrap is off, or nil.
	PublicKey() crypto.PublicKey
	// Report adds the server's problems to result, and returns its status.
	Report(result *reconcile.Result) status.ServerInfo
}

func (s Server) withDefaults() Server {
	if s.State == nil {
		s.State = unknownServer{}
	}
	return s
}

// unknownServer is the ServerState of a server that is not package webhookserver's.
type unknownServer struct{}

func (unknownServer) IsDraining() bool                           { return false }
func (unknownServer) ServesConversion() bool                     { return false }
func (unknownServer) MayServe(string) bool                       { return true }
func (unknownServer) PublicKey() crypto.PublicKey                { return nil }
func (unknownServer) Report(*reconcile.Result) status.ServerInfo { return status.ServerInfo{} }
