package webhookserver_test

import (
	"log"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/hookcert/hookcert/webhookserver"
)

// With WEBHOOK_CERT_BOOTSTRAP=true and WEBHOOK_CERT_SERVICE, this operator needs
// no certificate volume and no caBundle in its manifests.
func Example() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// run is the snippet in docs/porting.md.
func run() error {
	// This was ctrl.NewManager. The package is github.com/hookcert/hookcert/webhookserver.
	mgr, err := webhookserver.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{HealthProbeBindAddress: ":8081"})
	if err != nil {
		return err
	}
	// Set up controllers and webhooks as before.
	return mgr.Start(ctrl.SetupSignalHandler())
}
