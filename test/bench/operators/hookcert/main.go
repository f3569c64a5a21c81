// Command hookcert is the benchmark's operator on hookcert.
package main

import (
	"flag"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/bench/internal/operator"
	"github.com/hookcert/hookcert/webhookserver"
)

func main() {
	var options webhookserver.Options
	options.BindFlags(flag.CommandLine)
	operator.Main(func(s operator.Setup) (ctrl.Manager, error) {
		s.Manager.WebhookServer = webhook.NewServer(s.Webhook)
		mgr, err := options.NewManager(s.Config, s.Manager)
		if err != nil {
			return nil, err
		}
		operator.RegisterHandlers(mgr)
		return mgr, nil
	})
}
