package bootstrap

import (
	"crypto/tls"
	"net/http"

	"github.com/hookcert/hookcert/internal/status"
)

// WithDescription returns a handler that serves this pod's diagnostic information, for the kubectl
// plugin, at /.well-known/hookcert, and passes every other request to next. Use it to wrap
// the handler of the server that the API server calls. Package webhookserver does that itself.
//
// The response contains settings, certificates and problems, and never a private key. It is served
// only to a client at 127.0.0.1 or ::1, which is the source address of a port-forward.
func (b *Bootstrapper) WithDescription(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.URL.Path != status.DescriptionPath:
			next.ServeHTTP(w, req)
		case !status.IsLocalhost(req.RemoteAddr):
			http.NotFound(w, req)
		default:
			writeJSON(w, b.buildPodInfo())
		}
	})
}

func (b *Bootstrapper) buildPodInfo() status.PodInfo {
	if !b.Enabled() {
		return status.PodInfo{}
	}
	server := b.runner.Server()
	return status.NewPodInfo(&b.runner.Settings.Config, server.Port, server.ShutdownDelay, b.store.Load())
}

func isDescriptionHandshake(hello *tls.ClientHelloInfo) bool {
	return hello != nil && hello.ServerName == status.DescriptionServerName &&
		hello.Conn != nil && status.IsLocalhost(hello.Conn.RemoteAddr().String())
}
