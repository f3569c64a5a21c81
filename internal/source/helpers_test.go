package source

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
	"github.com/hookcert/hookcert/internal/resource"
)

const day = pkitest.Day

var start = pkitest.Start

// emptyAPI is a kube.API whose lists are empty. It implements no other request.
type emptyAPI struct{ kube.API }

func (emptyAPI) ListAndWatch(_ context.Context, options kube.ListWatchOptions) error {
	options.Notify(kube.WatchEvent{Type: kube.Listed, ResourceVersion: "1"})
	options.Notify(kube.WatchEvent{Type: kube.Opened})
	return kube.ErrWatchIdle
}

// newClient returns a client whose settle period is so long that no request times out.
func newClient(loop *reconciletest.FakeLoop) kube.Client {
	return kube.Client{API: emptyAPI{}, Loop: loop, Timing: config.Timing{Settle: 1000 * day}}
}

func newConfig() *config.Config {
	return &config.Config{
		Service:                resource.Services.Named("ns", "webhook"),
		SourceSecret:           resource.Secrets.Named("ns", "s"),
		Issuer:                 config.Issuer{Name: "i"},
		IssuerChoosesAlgorithm: true,
		Profile:                pkitest.NewProfile(),
	}
}

// setCached syncs the watch of r, and makes object its cached state. object is nil if it does not exist.
func setCached[T any](loop *reconciletest.FakeLoop, r *kube.Resource[T], object *T) {
	if !r.HasSynced() {
		loop.RunTasks = true
		r.Refresh(reconcile.NewResult(loop))
		loop.RunTasks = false
		loop.RunCallbacks()
	}
	event := kube.WatchEvent{Type: kube.Listed, ResourceVersion: "1"}
	if object != nil {
		event.Objects = []kube.Object{any(object).(kube.Object)}
	}
	r.HandleEvent(event)
}

func newTLSSecret(t *testing.T, keyPair *pki.KeyPair) *corev1.Secret {
	t.Helper()
	key, err := pki.EncodeKey(keyPair.Key)
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.Secret{Data: map[string][]byte{"tls.crt": pki.EncodeCertificates(keyPair.Chain), "tls.key": key}}
}

// joinReasons returns the reasons of result's problems, separated by spaces.
func joinReasons(result *reconcile.Result) string {
	var reasons []string
	for _, problem := range result.Problems {
		reasons = append(reasons, string(problem.Reason))
	}
	return strings.Join(reasons, " ")
}
