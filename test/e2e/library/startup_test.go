package library

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestStartup_AllTargetKindsReachAllReplicas(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	pods := []*operator.Pod{
		operator.StartInProcess(in, in.Options(), operator.Options{}).Pod,
		operator.StartProcess(in, in.Options(), operator.Options{}).Pod,
	}
	for _, pod := range pods {
		pod.WaitReady()
	}
	in.WaitServing()

	for _, pod := range pods {
		in.Service.Pin(pod.Addr)
		for _, kind := range fixture.AllKinds {
			// No call may fail, but one may use a connection made before the pin.
			wait.Until(t, "the pinned replica responds", func() error {
				got, err := in.CallVia(t.Context(), sharedCluster.API, kind)
				scope.Must(t, err)
				if got != pod.Addr {
					return fmt.Errorf("%s call pinned to %s was served by %s", kind, pod.Addr, got)
				}
				return nil
			})
		}
	}
	in.Account.CheckNothingForbidden()
}

func TestStartup_FirstCallAfterReadySucceeds(t *testing.T) {
	t.Parallel()
	// The aggregator runs a separate availability check, which passes later, so APIService is excluded.
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating, fixture.CRD)
	opts := in.Options()
	opts.ShutdownDelay = new(time.Duration(0))
	for range 3 {
		pod := operator.StartInProcess(in, opts, operator.Options{})
		in.Service.Pin(pod.Addr)
		checkReady := pod.Server.StartedChecker()
		for deadline := time.Now().Add(wait.DefaultTimeout); checkReady(nil) != nil && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		scope.Must(t, in.Call())

		scope.Must(t, pod.Stop())
		scope.Must(t, sharedCluster.Client.Delete(t.Context(), in.Secret()))
		for _, kind := range in.Kinds() {
			in.ClearBundle(kind)
		}
	}
}

func TestStartup_ConcurrentReplicasConvergeOnOneCA(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.Options()
	opts.ShutdownDelay = new(time.Duration(0))
	for round := range 20 {
		var pods []*operator.InProcess
		for range 10 {
			pods = append(pods, operator.StartInProcess(in, opts, operator.Options{SkipGrant: round+len(pods) > 0}))
		}
		for _, pod := range pods {
			pod.WaitReady()
			chain, err := pod.Chain()
			scope.Must(t, errors.Join(err, in.VerifyChain(chain)))
		}
		if roots := in.Roots(fixture.Validating); len(roots) != 1 {
			t.Fatalf("round %d: %d roots are published, expected 1", round, len(roots))
		}
		for _, pod := range pods {
			if strings.Contains(pod.Logs(), `"error"=`) {
				t.Fatalf("round %d: a replica logged an error for an expected write conflict", round)
			}
			scope.Must(t, pod.Stop())
		}
		scope.Must(t, sharedCluster.Client.Delete(t.Context(), in.Secret()))
		in.ClearBundle(fixture.Validating)
	}
}

func TestStartup_LoadsValidSecretWithoutWrites(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	first := operator.StartInProcess(in, in.Options(), operator.Options{})
	first.WaitReady()
	leaf := first.Leaf()
	expiry, _ := first.Metric("hookcert_certificate_expiration_timestamp_seconds", `role="serving"`)
	if int64(expiry) != leaf.NotAfter.Unix() {
		t.Errorf("the expiry gauge is %.0f, expected the leaf's NotAfter %d", expiry, leaf.NotAfter.Unix())
	}
	if remaining := time.Until(leaf.NotAfter).Round(time.Hour); remaining != 90*24*time.Hour {
		t.Errorf("a new leaf is valid for %s, expected 90 days", remaining)
	}
	scope.Must(t, first.Stop())

	// Different lifetimes and a different key algorithm do not cause the stored certificate to be reissued.
	since := time.Now()
	opts := in.Options()
	opts.Certs.Lifetime = time.Hour
	opts.Certs.CALifetime = 2 * time.Hour
	opts.Certs.KeyAlgorithm = "rsa-2048"
	second := operator.StartInProcess(in, opts, operator.Options{})
	second.WaitReady()
	in.WaitServing()
	if !second.Leaf().Equal(leaf) {
		t.Error("the restarted replica serves a different leaf")
	}
	if writes := in.Account.Requests(since).Writes(); len(writes) > 0 {
		t.Errorf("unexpected writes during a warm start:%s", writes)
	}
}

func TestStartup_FailClosedWebhookDoesNotDeadlock(t *testing.T) {
	t.Parallel()
	// The operator's webhook intercepts Secrets and CRDs. In the shared cluster it would deny other tests' CRDs.
	in := fixture.New(t, controlplane.Start(t), fixture.Validating, fixture.CRD)
	in.Patch(fixture.Validating, `[
		{"op":"remove","path":"/webhooks/0/objectSelector"},
		{"op":"add","path":"/webhooks/0/rules/-","value":{"apiGroups":["","apiextensions.k8s.io"],"apiVersions":["v1"],
			"resources":["secrets","customresourcedefinitions"],"operations":["CREATE","UPDATE"]}}
	]`)
	wait.Sleep(t, time.Second) // for the API server to load the rule

	pod := operator.StartInProcess(in, in.Options(), operator.Options{})
	pod.WaitReady()
	wait.Until(t, "the stored certificate is served", func() error {
		secret, err := in.LookupSecret()
		if err != nil {
			return err
		}
		if stored := testpki.DecodePEM(secret.Data["tls.crt"]); len(stored) == 0 || !stored[0].Equal(pod.Leaf()) {
			return errors.New("the in-memory certificate is served")
		}
		return nil
	})
	in.WaitServing()
	if !strings.Contains(pod.Logs(), "InMemory") {
		t.Error("the log does not contain InMemory: the in-memory certificate was not used or not reported")
	}
}

// Each request takes longer than two default settle periods, after which a pending watch is reported.
func TestStartup_SlowAPIServer(t *testing.T) {
	t.Parallel()
	const latency = 11 * time.Second
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := runPreviousReplica(in, in.NewSourceOptions("self-signed"))
	proxy := controlplane.StartProxy(t, in.Account.Config())
	proxy.Intercept(func(request *controlplane.ProxyRequest) {
		select {
		case <-time.After(latency):
		case <-request.Request.Context().Done():
		}
	})

	pod := operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()})
	wait.UntilWithTimeout(t, 4*latency+wait.DefaultTimeout, "the replica is ready", pod.CheckReady)
	in.WaitServing()
	pod.WaitNoProblem()
}

// A restarted container keeps its pod's endpoint, so it can receive a call before it has loaded its certificate.
func TestStartup_EarlyHandshakeWaitsForCertificate(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := runPreviousReplica(in, in.NewSourceOptions("self-signed"))
	// On a loaded machine a start can exceed the server's timeout, so one success among the attempts suffices.
	wait.Until(t, "the first connection to a new replica completes its handshake", func() error {
		proxy := controlplane.StartProxy(t, in.Account.Config())
		connected := make(chan struct{})
		proxy.Intercept(func(*controlplane.ProxyRequest) { <-connected })
		pod := operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()})
		defer pod.Terminate()
		var conn net.Conn
		wait.Until(t, "the replica listens", func() (err error) {
			conn, err = new(net.Dialer).DialContext(t.Context(), "tcp", pod.Addr)
			return err
		})
		defer conn.Close()
		time.AfterFunc(50*time.Millisecond, func() { close(connected) })
		roots := x509.NewCertPool()
		roots.AddCert(in.CA())
		return tls.Client(conn, &tls.Config{ServerName: in.DNSName(), RootCAs: roots}).HandshakeContext(t.Context())
	})
}
