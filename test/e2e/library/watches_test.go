package library

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestWatch_RequestsOnlyManagedSecretWithoutPolling(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	for i := range 10 {
		scope.Must(t, sharedCluster.Client.Create(t.Context(), &corev1.Secret{
			Namespace: in.Namespace, Name: fmt.Sprint("unrelated-", i),
			Data: map[string][]byte{"blob": make([]byte, 100<<10)},
		}))
	}
	// Not even root can create a directory under this TMPDIR.
	pod := operator.StartProcess(in, in.Options(),
		operator.Options{Env: []string{"TMPDIR=/dev/null/tmp"}, Args: []string{"--webhook-cert-path="}})
	pod.WaitReady()
	before := pod.Leaf()
	in.AnnotateSecret("hookcert.io/rotate", "1")
	wait.Until(t, "the rotation is complete and its Event is emitted", func() error {
		if events := in.Account.Requests(time.Time{}).ForResources("events"); len(events) < 2 {
			return fmt.Errorf("%d Event requests, expected at least 2", len(events))
		}
		if slices.ContainsFunc(fixture.AllKinds, func(k fixture.Kind) bool {
			return len(in.Roots(k)) != 2
		}) || pod.Leaf().Equal(before) {
			return errors.New("a bundle does not have 2 roots, or the leaf is unchanged")
		}
		return nil
	})
	in.WaitServing()

	allRequests := in.Account.Requests(time.Time{})
	if forbidden := allRequests.Forbidden(); len(forbidden) > 0 {
		t.Errorf("forbidden requests:%s", forbidden)
	}
	if outOfScope := allRequests.ForResources("secrets").Filter(func(r controlplane.Request) bool {
		return r.Name != fixture.SecretName || r.Verb == "delete"
	}); len(outOfScope) > 0 {
		t.Errorf("requests that delete a Secret or are not scoped to the managed Secret:%s", outOfScope)
	}
	wait.Sleep(t, time.Second)
	since := time.Now()
	wait.CheckInvariant(t, 5*time.Second, "no request is made in steady state", func() error {
		if requests := in.Account.Requests(since); len(requests) > 0 {
			return errors.New(requests.String())
		}
		return nil
	})
}

func TestWatch_ResumesWithoutRelistOrError(t *testing.T) {
	t.Parallel()
	for name, interruptWatches := range map[string]func(*controlplane.Proxy, *controlplane.HTTP2Listener){
		"GOAWAY":          func(_ *controlplane.Proxy, h *controlplane.HTTP2Listener) { h.SendGoAway() },
		"ConnectionReset": func(_ *controlplane.Proxy, h *controlplane.HTTP2Listener) { h.ResetConnections() },
		"StreamReset":     func(p *controlplane.Proxy, _ *controlplane.HTTP2Listener) { p.CloseWatches() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			proxy := controlplane.StartProxy(t, in.Account.Config())
			var listCount, watchCount atomic.Int32
			proxy.Intercept(func(call *controlplane.ProxyRequest) {
				switch call.Verb {
				case "list":
					listCount.Add(1)
				case "watch":
					watchCount.Add(1)
				}
			})
			http2 := proxy.ListenHTTP2(t)
			pod := operator.StartInProcess(in, runPreviousReplica(in, in.NewSourceOptions("self-signed")),
				operator.Options{API: http2.Config()})
			pod.WaitReady()
			// A watch that ends immediately after it starts is handled differently, so let the watches run first.
			wait.Sleep(t, 2*time.Second)

			listCount.Store(0)
			openWatchCount := watchCount.Swap(0)
			interruptWatches(proxy, http2)
			waitForCount(t, "new watches", &watchCount, openWatchCount)
			if n := listCount.Load(); n > 0 {
				t.Errorf("%d new list requests, expected 0", n)
			}
			wait.CheckInvariant(t, time.Second, "there is no error", func() error {
				return errors.Join(pod.CheckNoProblem(), checkErrorCount(pod.Pod, 0))
			})

			rotateAndWaitForNewCA(in, "1", pod.Addr)
			waitForStoredCAInUse(t, in, pod, "a rotation")
			in.ClearBundle(fixture.Validating)
			waitForStoredCAInUse(t, in, pod, "clearing the caBundle")
		})
	}
}

// Two installations share this test, so that their timeouts elapse concurrently.
func TestWatch_RecoversFromMissedEventsAndUnresponsiveConnections(t *testing.T) {
	t.Parallel()
	// A replica that receives no watch events relists within 90 seconds. The margin is for a loaded machine.
	const timeout = 90*time.Second + wait.DefaultTimeout/4
	missedEvents := fixture.New(t, sharedCluster, fixture.Validating)
	proxy := controlplane.StartProxy(t, missedEvents.Account.Config())
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.Verb == "watch" {
			call.DropWatchEvents()
		}
	})
	operator.StartInProcess(missedEvents, missedEvents.NewSourceOptions("self-signed"),
		operator.Options{API: proxy.Config()}).WaitReady()
	missedEvents.WaitForReloadWrites()
	missedEvents.ClearBundle(fixture.Validating)

	in := fixture.New(t, sharedCluster, fixture.Validating)
	relay := controlplane.StartRelay(t, in.Account.Config())
	opts := in.NewSourceOptions("self-signed")
	partitioned := operator.StartInProcess(in, opts, operator.Options{API: relay.Config()})
	partitioned.WaitReady()
	operator.StartInProcess(in, opts, operator.Options{}).WaitReady() // This replica processes the revocation.
	in.Service.Pin(partitioned.Addr)
	in.WaitServing()
	revokedRoot := in.Roots(fixture.Validating)[0]

	relay.DropTraffic()
	in.AnnotateSecret("hookcert.io/revoke", "1")
	wait.UntilWithTimeout(t, timeout, "only the new CA is published, and the served chain verifies against it",
		func() error {
			if slices.ContainsFunc(in.Roots(fixture.Validating), revokedRoot.Equal) {
				return errors.New("the revoked root is still published")
			}
			chain, err := partitioned.Chain()
			if err != nil {
				return err
			}
			return in.VerifyChain(chain)
		})
	in.WaitServing()
	missedEvents.WaitServing()
	partitioned.WaitNoProblem()
}
