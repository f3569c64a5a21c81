package webhookserver_test

import (
	"context"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/webhookserver"
)

func TestNew_NegativePortDisablesServerAndBootstrap(t *testing.T) {
	opts := webhookserver.Options{Certs: bootstrap.Options{Enabled: true}}
	server, err := webhookserver.New(&rest.Config{}, webhook.Options{Port: -1}, opts)
	if err != nil {
		t.Fatal(err)
	}
	if server.Certs().Enabled() {
		t.Error("bootstrap is enabled, and would make the API server call a server that does not listen")
	}
	if err := server.StartedChecker()(nil); err != nil {
		t.Errorf("the pod would never be ready: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := server.Start(ctx); err != nil {
		t.Errorf("Start: %v", err)
	}
}
