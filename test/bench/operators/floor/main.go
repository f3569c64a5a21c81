// Command floor is the benchmark's operator with no certificate management.
package main

import (
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/bench/internal/operator"
)

func main() {
	operator.Main(func(s operator.Setup) (ctrl.Manager, error) {
		server := webhook.NewServer(s.Webhook)
		s.Manager.WebhookServer = server
		mgr, err := ctrl.NewManager(s.Config, s.Manager)
		if err != nil {
			return nil, err
		}
		operator.RegisterHandlers(mgr)
		return mgr, mgr.AddReadyzCheck("webhook", server.StartedChecker())
	})
}
