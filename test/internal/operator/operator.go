// Package operator runs replicas of a webhook server behind an installation's Service: in this
// process with [StartInProcess], or as the probe-operator program with [StartProcess]. Both host the
// probe handlers, stop when the test ends, and log their output if it failed.
//
// A [Deployment] runs several replicas under load, and replaces them as a Deployment would:
//
//	d := operator.StartUnderLoad(in, hooks, hooks)
//	d.RollOut(otherHooks)
//	d.StopLoadAndCheck()
//
// A [Workload] gives replicas the objects that the kubectl plugin discovers:
//
//	w := operator.NewWorkload(t, node, fixture.AllKinds...)
//	hooks := w.Options()
//	w.Deploy(w.Template(operator.BuildArgs(hooks)...))
//	w.RunReplica(hooks).WaitReady()
package operator

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Options configure how a replica runs. The zero value runs it under the
// installation's account, which is granted exactly bootstrap.Permissions.
type Options struct {
	// API is the replica's client configuration. The default is the account's Config.
	API *rest.Config
	// SkipGrant leaves the account's permissions unchanged.
	SkipGrant bool

	// Now replaces the node's wall clock. For StartInProcess only.
	Now func() time.Time
	// RootDir is prepended to the path at which OLM mounts its key pair. For StartInProcess only.
	RootDir string
	// Handlers are registered in addition to the probe's, by path. For StartInProcess only.
	Handlers map[string]http.Handler

	// Binary is the path of another build of probe-operator. For StartProcess only.
	Binary string
	// Args follow the flags that are generated from the options. For StartProcess only.
	Args []string
	// Env contains KEY=value pairs; nothing is inherited. For StartProcess only.
	Env []string
	// LeaderElection enables leader election on the Lease "probe-operator", and grants the permissions for
	// it. For StartProcess only.
	LeaderElection bool
}

// prepare grants the permissions and returns the client configuration.
func (o Options) prepare(in *fixture.Installation, certs bootstrap.Options) *rest.Config {
	in.T.Helper()
	if !o.SkipGrant && certs.Enabled {
		in.GrantPermissions(certs)
	}
	if o.API != nil {
		return o.API
	}
	return in.Account.Config()
}

// Pod is the external view of a replica: its ports and its log.
type Pod struct {
	// Addr is the webhook server's address, and the server name in its handlers' marker.
	Addr string
	// HealthAddr serves /healthz and /readyz, and MetricsAddr /metrics and /status.
	HealthAddr, MetricsAddr string

	// secureMetrics indicates that MetricsAddr serves HTTPS.
	secureMetrics bool

	t       scope.T
	service *service.Proxy
	log     *process.Log
	exited  func() bool
}

// Logs returns everything that the replica has logged.
func (p *Pod) Logs() string { return p.log.String() }

// CheckReady returns the result of the readiness probe.
func (p *Pod) CheckReady() error {
	_, err := p.get("http://"+p.HealthAddr, "/readyz")
	return err
}

// CheckHealthy returns the result of the liveness probe.
func (p *Pod) CheckHealthy() error {
	_, err := p.get("http://"+p.HealthAddr, "/healthz")
	return err
}

// WaitReady waits until the replica is ready and the Service routes to it.
func (p *Pod) WaitReady() {
	p.t.Helper()
	wait.Until(p.t, "replica "+p.Addr+" is ready", func() error {
		if p.exited() {
			p.t.Fatalf("replica %s stopped before it was ready", p.Addr)
		}
		if err := p.CheckReady(); err != nil {
			return err
		}
		if !slices.Contains(p.service.Endpoints(), p.Addr) {
			return errors.New("the Service does not route to it")
		}
		return nil
	})
}

// AddEndpoint adds the replica to the Service. A new replica has already been added.
func (p *Pod) AddEndpoint() { p.service.Add(p.Addr, p.CheckReady) }

// Status waits until the status handler responds, and returns its result.
func (p *Pod) Status() bootstrap.Status {
	p.t.Helper()
	var status bootstrap.Status
	scope.Must(p.t, json.Unmarshal(p.scrape("/status"), &status))
	return status
}

// Chain returns the served chain, unverified, from a new handshake.
func (p *Pod) Chain() ([]*x509.Certificate, error) { return FetchChain(p.Addr) }

// Leaf returns the served certificate, and fails the test if there is none.
func (p *Pod) Leaf() *x509.Certificate {
	p.t.Helper()
	chain, err := p.Chain()
	scope.Must(p.t, err)
	return chain[0]
}

// WaitForLeaf waits until the replica serves leaf with its complete chain. description names leaf in a
// failure.
func (p *Pod) WaitForLeaf(description string, leaf *testpki.Cert) {
	p.t.Helper()
	wait.Until(p.t, description+" is served", func() error {
		chain, err := p.Chain()
		if err != nil {
			return err
		}
		if !chain[0].Equal(leaf.Certificate) || len(chain) != len(leaf.Chain()) {
			return fmt.Errorf("the leaf has serial number %s, and the chain has %d certificates", chain[0].SerialNumber,
				len(chain))
		}
		return nil
	})
}

// WaitSignedBy waits until the replica serves a leaf that ca has signed.
func (p *Pod) WaitSignedBy(ca *x509.Certificate) {
	p.t.Helper()
	wait.Until(p.t, "the replica serves a leaf from "+ca.Subject.String(), func() error {
		chain, err := p.Chain()
		if err != nil {
			return err
		}
		return ca.CheckSignature(chain[0].SignatureAlgorithm, chain[0].RawTBSCertificate, chain[0].Signature)
	})
}

// FetchChain returns the chain that the server at addr presents, unverified.
func FetchChain(addr string) ([]*x509.Certificate, error) {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: probeTimeout}, "tcp", addr, &tls.Config{InsecureSkipVerify: true})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates, nil
}

// probeTimeout is long enough that a busy machine does not make readiness flap.
const probeTimeout = 10 * time.Second

var probeClient = &http.Client{
	Timeout:   probeTimeout,
	Transport: &http.Transport{IdleConnTimeout: time.Second, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
}

func (p *Pod) get(addr, path string) ([]byte, error) {
	resp, err := probeClient.Get(addr + path)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, resp.Status, bytes.TrimSpace(body))
	}
	return body, err
}

func (p *Pod) scrape(path string) (body []byte) {
	p.t.Helper()
	scheme := "http://"
	if p.secureMetrics {
		scheme = "https://"
	}
	wait.Until(p.t, path+" responds", func() (err error) {
		body, err = p.get(scheme+p.MetricsAddr, path)
		return err
	})
	return body
}
