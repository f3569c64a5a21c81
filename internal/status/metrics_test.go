package status_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/trust"
)

// gatherSeries returns the value of each series by its name and its label values, other than that of bootstrapper.
func gatherSeries(t *testing.T, registry *prometheus.Registry) map[string]int64 {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]int64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			series := family.GetName()
			for _, label := range metric.GetLabel() {
				if label.GetName() != "bootstrapper" {
					series += " " + label.GetValue()
				}
			}
			values[series] = int64(metric.GetGauge().GetValue() + metric.GetCounter().GetValue())
		}
	}
	return values
}

func TestMetrics_CollectsLatestSnapshot(t *testing.T) {
	store := status.NewStore(reconcile.Starting, "has not started")
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(status.NewMetrics("b", store))
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, pkitest.Start, 9*pkitest.Day), pkitest.Start, pkitest.Day)
	const absent = -1
	for _, test := range []struct {
		name     string
		snapshot *status.Snapshot
		expected map[string]int64
	}{
		{"BeforeFirstReconciliation", nil, map[string]int64{
			"ready":              0,
			"source_info secret": absent,
			"errors_total Rival": 0,
			"renewals_total":     0,
		}},
		{"Serving", &status.Snapshot{
			Time:     pkitest.Start,
			Serving:  keyPair,
			RenewAt:  pkitest.Start,
			Fallback: true,
			Source:   status.ActiveSource{Name: "secret"},
			Problems: []reconcile.Problem{
				{Reason: reconcile.Rival}, {Reason: reconcile.Rival}, {Reason: reconcile.Waiting},
			},
			Targets: []status.Target{
				{Kind: "K", Name: "a", State: trust.Settling},
				{Kind: "K", Name: "b", State: trust.Untrusted},
				{Kind: "K", Name: "c", State: trust.Absent},
			},
		}, map[string]int64{
			"ready":              1,
			"source_info secret": 1,
			"fallback_active":    1,
			"problems Rival":     2,
			"problems Waiting":   absent,
			"target_trusted K a": 1,
			"target_trusted K b": 0,
			"target_trusted K c": absent,

			"certificate_not_before_timestamp_seconds serving": keyPair.Leaf().NotBefore.Unix(),
			"certificate_expiration_timestamp_seconds serving": keyPair.Leaf().NotAfter.Unix(),
			"certificate_expiration_timestamp_seconds ca":      keyPair.CA.NotAfter.Unix(),
			"certificate_renewal_timestamp_seconds serving":    pkitest.Start.Unix(),
			"certificate_renewal_timestamp_seconds ca":         absent,

			"certificate_renewal_deadline_timestamp_seconds serving": keyPair.Leaf().NotAfter.
				Add(-pkitest.Day / 3).Unix(),
		}},
		{"NoStaleSeries", &status.Snapshot{Time: pkitest.Start, NotReady: &reconcile.Problem{}}, map[string]int64{
			"ready":              0,
			"problems Rival":     0,
			"target_trusted K a": absent,

			"certificate_expiration_timestamp_seconds serving": absent,
		}},
	} {
		if test.snapshot != nil {
			store.Publish(test.snapshot)
		}
		values := gatherSeries(t, registry)
		for series, expected := range test.expected {
			actual, isPresent := values["hookcert_"+series]
			if isPresent == (expected == absent) || isPresent && actual != expected {
				t.Errorf("%s: %s = %d (present: %t), expected %d", test.name, series, actual, isPresent, expected)
			}
		}
	}
}
