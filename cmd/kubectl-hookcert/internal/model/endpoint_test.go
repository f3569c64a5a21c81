package model

import (
	"crypto/x509"
	"testing"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/status"
)

func TestWhichPodsServeAnotherService(t *testing.T) {
	const this, other = "this.shop.svc", "other.shop.svc"
	setUpFor := func(host string) *status.PodInfo { return &status.PodInfo{Hosts: []string{host}} }
	validFor := func(host string) *pki.KeyPair {
		return &pki.KeyPair{Chain: []*x509.Certificate{{DNSNames: []string{host}}}}
	}
	in := &Installation{Ref: resource.Services.Named("shop", "this")}
	for name, c := range map[string]struct {
		answer Answer
		want   bool
	}{
		"a replica":                          {Answer{Description: setUpFor(this), Pair: validFor(this)}, false},
		"a replica with a wrong name":        {Answer{Description: setUpFor(this), Pair: validFor(other)}, false},
		"a pod with no hookcert":             {Answer{Pair: validFor(other)}, false},
		"a pod with OLM's certificate":       {Answer{Description: setUpFor(other), Pair: validFor(this)}, false},
		"another server":                     {Answer{Description: setUpFor(other), Pair: validFor(other)}, true},
		"another server with no certificate": {Answer{Description: setUpFor(other)}, true},
	} {
		if got := in.ServesAnotherService(&Endpoint{Answer: c.answer}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
