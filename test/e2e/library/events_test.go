package library

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

func TestEvents_OnePerLifecycleOperation(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod := operator.StartInProcess(in, runPreviousReplica(in, in.Options()), operator.Options{})
	pod.WaitReady()
	if involved := in.WaitForEvents("Issued", 1)[0].InvolvedObject; involved.Kind != "Service" ||
		involved.Name != fixture.ServiceName {
		t.Errorf("involvedObject is %+v, expected the webhook Service", involved)
	}
	in.AnnotateSecret("hookcert.io/rotate", "1")
	in.WaitForEvents("Rotated", 1)
	in.AnnotateSecret("hookcert.io/revoke", "1")
	in.WaitForEvents("Revoked", 1)
	scope.Must(t, sharedCluster.Client.Delete(t.Context(), in.Secret()))
	in.WaitForEvents("Restored", 1)

	const expected = "Normal/Issued Normal/Restored Normal/Revoked Normal/Rotated"
	if got := in.SummarizeEvents(); got != expected {
		t.Errorf("Events are %s, expected %s", got, expected)
	}
	if count, _ := pod.Metric("hookcert_rotations_total"); count != 2 {
		t.Errorf("hookcert_rotations_total is %v, expected 2", count)
	}
}

func TestFallback_ReportedUntilSourceIsAvailable(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.Certs.Source = "secret"
	opts.Certs.SourceSecret = "supplied"
	opts.Certs.Fallback = true
	pod := operator.StartInProcess(in, runPreviousReplica(in, opts), operator.Options{})
	status := waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=True/Fallback")
	if !status.Fallback || status.Source != "secret" {
		t.Errorf("status is %+v, expected Fallback and the source secret", status)
	}
	pod.WaitForMetric(1, "hookcert_fallback_active")
	in.WaitForEvents("Waiting", 1)

	in.WriteSecret("supplied", newKeyPairFiles(in, testpki.Spec{}))
	in.WaitForEvents("HandedOver", 1)
	waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=False/AsExpected")
	pod.WaitForMetric(0, "hookcert_fallback_active")
	pod.WaitForMetric(1, "hookcert_reloads_total")
	pod.WaitForMetric(float64(pod.Leaf().NotAfter.Unix()), metricExpiry, `role="serving"`)
	if _, stale := pod.Metric(metricRenewal); stale {
		t.Error("the renewal timestamp of the fallback certificate is still exported after the fallback ended")
	}
}

func TestEvents_OneWarningPerPersistentFailure(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	pod := operator.StartInProcess(in, runPreviousReplica(in, in.Options()), operator.Options{})
	pod.WaitReady()
	for _, kind := range in.Kinds() {
		in.DenyWrites(kind)
		in.ClearBundle(kind)
	}
	in.WaitForEvents("Forbidden", 2)
	pod.WaitForMetricIncrease(4, "hookcert_errors_total", `reason="Forbidden"`)
	if count := strings.Count(pod.Logs(), "Permission missing"); count != 2 {
		t.Errorf("the missing permission was logged %d times, expected once for each of 2 targets", count)
	}

	// The failure is resolved and then recurs.
	in.AllowWrites(fixture.Validating)
	pod.WaitForMetric(1, "hookcert_problems", `reason="Forbidden"`)
	in.DenyWrites(fixture.Validating)
	in.ClearBundle(fixture.Validating)
	pod.WaitForMetric(2, "hookcert_problems", `reason="Forbidden"`)
	pod.WaitForMetricIncrease(6, "hookcert_errors_total", `reason="Forbidden"`)
	const expected = "Normal/Issued Warning/Forbidden Warning/Forbidden Warning/Repaired"
	if got := in.SummarizeEvents(); got != expected {
		t.Errorf("Events are %s, expected %s", got, expected)
	}
}

func TestEvents_NoDuplicateAfterDroppedResponse(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	var dropped atomic.Bool
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.Resource == "events" && !dropped.Swap(true) {
			call.DropResponse()
		}
	})
	operator.StartInProcess(in, fixture.WithLongSettle(in.Options()), operator.Options{API: proxy.Config()}).WaitReady()
	// Events are sent in order, so the first is no longer retried once the second exists.
	in.AnnotateSecret("hookcert.io/rotate", "1")
	in.WaitForEvents("Rotated", 1)
	if got, expected := in.SummarizeEvents(), "Normal/Issued Normal/Rotated"; got != expected {
		t.Errorf("Events are %s, expected %s", got, expected)
	}
}
