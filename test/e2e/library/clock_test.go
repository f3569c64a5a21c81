package library

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// skewedReplica is a replica whose wall clock is offset by skew. Its timers are unaffected.
type skewedReplica struct {
	*operator.InProcess
	skew atomic.Int64
	api  *controlplane.Proxy
}

// startSkewedReplica starts a replica whose wall clock is offset by nodeSkew, behind a proxy that offsets the Date
// header by dateSkew.
func startSkewedReplica(t *testing.T, in *fixture.Installation, nodeSkew, dateSkew time.Duration) *skewedReplica {
	n := &skewedReplica{api: controlplane.StartProxy(t, in.Account.Config())}
	n.skew.Store(int64(nodeSkew))
	n.api.ShiftDate(dateSkew)
	now := func() time.Time { return time.Now().Add(time.Duration(n.skew.Load())) }
	n.InProcess = operator.StartInProcess(
		in, in.Options(),
		operator.Options{API: n.api.Config(), Now: now},
	)
	n.WaitReady()
	in.WaitServing()
	return n
}

func TestClockSkew_CertificateValidByBothClocks(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{7 * time.Hour, -7 * time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			leaf := startSkewedReplica(t, fixture.New(t, sharedCluster, fixture.Validating), skew, 0).Leaf()
			for _, now := range []time.Time{time.Now(), time.Now().Add(skew)} {
				if remaining := leaf.NotAfter.Sub(now).Round(time.Hour); now.Before(leaf.NotBefore) ||
					remaining < 90*24*time.Hour || remaining > 91*24*time.Hour {
					t.Errorf(
						"at %s the leaf is valid from %s to %s, expected 90 days remaining", now, leaf.NotBefore,
						leaf.NotAfter,
					)
				}
			}
		})
	}
}

func TestClockSkew_AcceptsCertificateIssuedFiveMinutesAhead(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ahead := startSkewedReplica(t, in, 5*time.Minute, 5*time.Minute)
	if other := startSkewedReplica(t, in, 0, 0); !other.Leaf().Equal(ahead.Leaf()) {
		t.Error("the replica with the correct clock replaced the leaf")
	}
}

func TestRenewal_UsesWallClockAfterSuspend(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	const suspendDuration = 70 * 24 * time.Hour
	node := startSkewedReplica(t, in, -suspendDuration, -suspendDuration)
	node.api.ShiftDate(0)
	node.skew.Store(0)
	wait.Until(t, "the leaf is renewed", func() error {
		if remaining := time.Until(node.Leaf().NotAfter); remaining < 89*24*time.Hour {
			return fmt.Errorf("remaining validity is %s, expected at least 89 days", remaining)
		}
		return nil
	})
	scope.Must(t, in.Call())
}

func TestClockSkew_NodeClockYearsAhead(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	node := startSkewedReplica(t, in, 0, 0)
	traffic := in.StartLoad()
	since := time.Now()
	node.skew.Store(int64(5 * 365 * 24 * time.Hour))
	node.WaitProblem("ClockSkew")
	traffic.WaitForCalls(20)
	traffic.StopAndCheck()
	scope.Must(t, node.CheckReady())
	if writes := in.Account.Requests(since).Writes().ForResources("secrets"); len(writes) > 1 {
		t.Errorf("expected at most one Secret write, for a certificate that is valid by both clocks, got:%s", writes)
	}
}

func TestClockSkew_ServesExternalCertificateIfDateHeaderOutsideValidity(t *testing.T) {
	t.Parallel()
	for shift, spec := range map[time.Duration]testpki.Spec{
		13 * time.Hour:    {NotAfter: time.Now().Add(12 * time.Hour)},
		-30 * time.Minute: {NotBefore: time.Now().Add(-time.Second)},
	} {
		in := fixture.New(t, sharedCluster, fixture.Validating)
		opts := in.NewSourceOptions("secret")
		proxy := controlplane.StartProxy(t, in.Account.Config())
		proxy.ShiftDate(shift)
		in.WriteSourceFiles(opts, newKeyPairFiles(in, spec))
		pod := operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()})
		pod.WaitReady()
		in.WaitServing()
		pod.WaitProblem("ClockSkew")
	}
}

func TestClockSkew_DateHeaderHoursAhead(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	node := startSkewedReplica(t, in, 0, 2*time.Hour)
	traffic := in.StartLoad()
	waitForProblemReportedOnce(in, node.Pod, "ClockSkew", "")
	rotateAndWaitForNewCA(in, "1", node.Addr)

	node.api.ShiftDate(0)
	node.api.CloseWatches() // Forces a response with the correct Date header.
	node.WaitNoProblem()
	traffic.WaitForCalls(10)
	traffic.StopAndCheck()
}

func TestClockSkew_SingleDateHeaderYearsAhead(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	opts := in.NewSourceOptions("self-signed")
	operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()}).WaitReady()
	in.WaitServing()
	traffic := in.StartLoad(fixture.Validating)

	skewNextResponse := func(resource string, triggerRequest func()) {
		t.Helper()
		var intercepted atomic.Bool
		proxy.Intercept(func(call *controlplane.ProxyRequest) {
			if call.Resource == resource && !intercepted.Swap(true) {
				call.ForwardWithDate(time.Now().AddDate(5, 0, 0))
			}
		})
		triggerRequest()
		wait.Until(t, "a response for "+resource+" has a skewed Date header", func() error {
			if !intercepted.Load() {
				return errors.New("no request was intercepted")
			}
			return nil
		})
		traffic.WaitForCalls(30)
	}
	// No request follows a bundle repair for some time, so no later response corrects the Date header.
	skewNextResponse(fixture.Mutating.Resource(), func() { in.ClearBundle(fixture.Mutating) })
	// A starting replica has no earlier Date header to compare with.
	skewNextResponse("secrets", func() {
		operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()}).WaitReady()
	})
	traffic.StopAndCheck()
}
