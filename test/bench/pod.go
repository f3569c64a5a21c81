package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// pod is a running operator.
type pod struct {
	*process.Process
	installation *installation
	// addr is the address of the webhook server.
	addr string
	// healthAddr is empty for Knative, whose readiness does not depend on its certificate.
	healthAddr string
	startTime  time.Time
}

// startPod starts a replica behind the installation's Service, which ignores readiness.
func (s *installation) startPod() *pod {
	webhookPort := process.ReservePort(s.t)
	p := &pod{installation: s, addr: process.LoopbackAddr(webhookPort)}
	args := append(slices.Clone(s.args), "--webhook-port="+strconv.Itoa(webhookPort))
	if s.contender.name != knative {
		p.healthAddr = process.LoopbackAddr(process.ReservePort(s.t))
		args = append(args, "--webhook-cert-path="+s.certDir, "--health-probe-bind-address="+p.healthAddr)
	}
	s.service.Add(p.addr, service.AlwaysReady)
	p.startTime = time.Now()
	p.Process = process.Start(s.t, s.contender.binary, args, append(slices.Clone(s.env), "KUBECONFIG="+s.kubeconfig))
	return p
}

// stop kills the replica and removes its endpoint from the Service.
func (p *pod) stop() {
	p.installation.service.Remove(p.addr)
	p.Kill()
}

// waitUntil polls condition every interval until it returns nil, and returns the time since exec.
func (p *pod) waitUntil(description string, interval time.Duration, condition func() error) time.Duration {
	waitStart := time.Now()
	for {
		err := condition()
		if err == nil {
			return time.Since(p.startTime)
		}
		if waited := time.Since(waitStart); p.Exited() || waited > wait.DefaultTimeout {
			p.installation.t.Fatalf("waited %s until %s %s: %v", waited, p.installation.contender.name, description, err)
		}
		wait.Sleep(p.installation.t, interval)
	}
}

// waitUntilAdmitted returns the time from exec to the end of the first call that succeeds.
// A failed call takes CPU from the operator, so none is made before the caBundle is set
// and the operator listens.
func (p *pod) waitUntilAdmitted() time.Duration {
	select {
	case <-p.installation.bundleInjected:
	case <-time.After(wait.DefaultTimeout):
		p.installation.t.Fatalf("%s did not set its caBundle within %s",
			p.installation.contender.name, wait.DefaultTimeout)
	}
	p.waitUntil("listens", 200*time.Microsecond, func() error {
		conn, err := net.Dial("tcp", p.addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return p.waitUntil("admits a call", 500*time.Microsecond, func() error {
		return p.installation.call(p.installation.t.Context())
	})
}

// waitUntilReady waits until the readiness probe passes.
func (p *pod) waitUntilReady() {
	p.waitUntil("is ready", 10*time.Millisecond, func() error {
		if p.healthAddr == "" {
			return nil
		}
		resp, err := http.Get("http://" + p.healthAddr + "/readyz")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return errors.New(resp.Status)
		}
		return nil
	})
}

// handshake returns the served chain, unverified. Like the API server, it resumes no session.
func (p *pod) handshake() ([]*x509.Certificate, error) {
	conn, err := tls.Dial("tcp", p.addr, &tls.Config{ServerName: p.installation.host(), InsecureSkipVerify: true})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates, nil
}

// waitForChain waits until the replica serves a certificate, and returns its chain.
func (p *pod) waitForChain() (chain []*x509.Certificate) {
	p.waitUntil("has a certificate", 10*time.Millisecond, func() (err error) {
		chain, err = p.handshake()
		return err
	})
	return chain
}
