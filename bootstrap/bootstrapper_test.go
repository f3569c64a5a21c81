package bootstrap

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/status"
)

func TestGetCertificate_NoCertificate(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
	}))
	defer api.Close()
	certs, err := New(&rest.Config{Host: api.URL}, Options{
		Enabled: true, Source: "self-signed", Service: "webhook", Namespace: "ns", Metrics: prometheus.NewRegistry(),
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(logr.NewContext(t.Context(), logr.Discard()))
	done := make(chan error)
	go func() { done <- certs.Start(ctx) }()
	for !certs.started.Load() {
		time.Sleep(time.Millisecond)
	}
	if _, err := certs.GetCertificate(nil); !errors.Is(err, ErrNoCertificate) {
		t.Errorf("got %v, expected %v", err, ErrNoCertificate)
	}
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

// BenchmarkGetCertificate runs on every core at once, so that it reveals lock contention.
func BenchmarkGetCertificate(b *testing.B) {
	certs := Bootstrapper{store: status.NewStore(reconcile.Starting, "")}
	ca := pkitest.NewCA(b, pkitest.Start, pkitest.Day)
	certs.store.Publish(&status.Snapshot{Serving: pkitest.NewKeyPair(b, ca, pkitest.Start, pkitest.Day)})
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := certs.GetCertificate(nil); err != nil {
				b.Error(err)
				return
			}
		}
	})
}
