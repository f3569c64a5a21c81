// Command cert-controller is the benchmark's operator on cert-controller.
package main

import (
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/bench/internal/operator"
)

func main() {
	certs := &rotator.CertRotator{CAName: "bench", CAOrganization: "bench", IsReady: make(chan struct{})}
	flag.StringVar(&certs.SecretKey.Namespace, "namespace", "", "The namespace of the Service and the Secret.")
	flag.StringVar(&certs.SecretKey.Name, "secret", "", "The Secret that stores the certificate.")
	for name, kind := range map[string]rotator.WebhookType{"validating": rotator.Validating, "crd": rotator.CRDConversion} {
		flag.Func(name, "A target of that kind. It can be repeated.", func(target string) error {
			certs.Webhooks = append(certs.Webhooks, rotator.WebhookInfo{Name: target, Type: kind})
			return nil
		})
	}
	operator.Main(func(s operator.Setup) (ctrl.Manager, error) {
		s.Manager.WebhookServer = webhook.NewServer(s.Webhook)
		mgr, err := ctrl.NewManager(s.Config, s.Manager)
		if err != nil {
			return nil, err
		}
		certs.CertDir = s.Webhook.CertDir
		certs.DNSName = "webhook." + certs.SecretKey.Namespace + ".svc"
		if err := rotator.AddRotator(mgr, certs); err != nil {
			return nil, err
		}
		registerOnceMounted(mgr, certs.CertDir)
		return mgr, mgr.AddReadyzCheck("certs", func(*http.Request) error {
			select {
			case <-certs.IsReady:
				return nil
			default:
				return errors.New("the rotator is not ready")
			}
		})
	})
}

// registerOnceMounted is cert-controller's best case. Its documentation recommends that the
// server wait for IsReady, which cert-controller polls at intervals of a second or more.
func registerOnceMounted(mgr ctrl.Manager, dir string) {
	isMounted := func() bool {
		_, err := os.Stat(filepath.Join(dir, "tls.crt"))
		return err == nil
	}
	if isMounted() {
		operator.RegisterHandlers(mgr)
		return
	}
	go func() {
		for !isMounted() {
			time.Sleep(2 * time.Millisecond)
		}
		operator.RegisterHandlers(mgr)
	}()
}
