package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// maxForeignRootSeries limits the cardinality if a caBundle contains a trust store. Status lists every root.
const maxForeignRootSeries = 32

// Metrics is the prometheus.Collector of one controller. Its gauges are computed from the latest
// snapshot at each scrape, so none can be stale.
type Metrics struct {
	store *Store

	expiration           *prometheus.Desc
	notBefore            *prometheus.Desc
	renewal              *prometheus.Desc
	renewalDeadline      *prometheus.Desc
	source               *prometheus.Desc
	fallback             *prometheus.Desc
	ready                *prometheus.Desc
	targetTrusted        *prometheus.Desc
	problems             *prometheus.Desc
	foreignRoot          *prometheus.Desc
	callersAuthenticated *prometheus.Desc
	unknownCallers       *prometheus.Desc
	// descs lists the fields above.
	descs []*prometheus.Desc

	actions map[reconcile.Action]prometheus.Counter
	errors  *prometheus.CounterVec
	// counters lists errors and the values of actions, each once.
	counters []prometheus.Collector
}

// NewMetrics returns a collector for store whose series have the label bootstrapper=name.
// A label named service or namespace would collide with the scrape's target labels.
func NewMetrics(name string, store *Store) *Metrics {
	labels := prometheus.Labels{"bootstrapper": name}
	m := &Metrics{store: store, actions: map[reconcile.Action]prometheus.Counter{}}
	newDesc := func(name, help string, variableLabels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc("hookcert_"+name, help, variableLabels, labels)
		m.descs = append(m.descs, desc)
		return desc
	}
	m.expiration = newDesc("certificate_expiration_timestamp_seconds",
		"When the served certificate, or its CA, expires.", "role")
	m.notBefore = newDesc("certificate_not_before_timestamp_seconds",
		"When the served certificate, or its CA, became valid.", "role")
	m.renewal = newDesc("certificate_renewal_timestamp_seconds",
		"When renewal of the served certificate, or its CA, is planned. Absent if unknown.", "role")
	m.renewalDeadline = newDesc("certificate_renewal_deadline_timestamp_seconds",
		"When the served certificate, or its CA, should have been replaced at the latest.", "role")
	m.source = newDesc("source_info", "The source in use.", "source")
	m.fallback = newDesc("fallback_active",
		"Whether a self-signed certificate is served in place of the configured source's.")
	m.ready = newDesc("ready", "Whether the bootstrapper is ready.")
	m.targetTrusted = newDesc("target_trusted",
		"Whether the target's caBundle accepts the served chain.", "kind", "name")
	m.problems = newDesc("problems", "The number of open problems, by reason.", "reason")
	m.foreignRoot = newDesc("foreign_root_info",
		"A root in a caBundle that hookcert did not generate and that this replica does not use.",
		"subject", "fingerprint")
	m.callersAuthenticated = newDesc("callers_authenticated",
		"Whether admission paths require a known client certificate.")
	m.unknownCallers = newDesc("unknown_caller_requests_total",
		"Requests without a known client certificate, which were rejected or, under the policy audit, only counted.")

	m.errors = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name:        "hookcert_errors_total",
		Help:        "Failed attempts and new problems, by reason.",
		ConstLabels: labels,
	}, []string{"reason"})
	m.counters = append(m.counters, m.errors)
	for _, reason := range reconcile.ErrorReasons {
		m.errors.WithLabelValues(string(reason))
	}
	addCounter := func(name, help string, actions ...reconcile.Action) {
		counter := prometheus.NewCounter(prometheus.CounterOpts{
			Name:        "hookcert_" + name,
			Help:        help,
			ConstLabels: labels,
		})
		m.counters = append(m.counters, counter)
		for _, action := range actions {
			m.actions[action] = counter
		}
	}
	addCounter("renewals_total", "Certificates that this replica renewed under the same CA.", reconcile.Renewed)
	addCounter("rotations_total", "CAs that this replica rotated or revoked.", reconcile.Rotated, reconcile.Revoked)
	addCounter("reloads_total", "Times that this replica changed the certificate it serves.",
		reconcile.Reloaded, reconcile.HandedOver)
	addCounter("bundle_writes_total", "Successful writes of a caBundle by this replica.",
		reconcile.Published, reconcile.Repaired)
	return m
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range m.descs {
		ch <- desc
	}
	for _, counter := range m.counters {
		counter.Describe(ch)
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(ch chan<- prometheus.Metric) {
	for _, counter := range m.counters {
		counter.Collect(ch)
	}
	s := m.store.Load()
	sendGauge(ch, m.ready, boolToFloat(s.NotReady == nil))
	if s.Time.IsZero() {
		return
	}
	if s.Source.Name != "" {
		sendGauge(ch, m.source, 1, s.Source.Name)
	}
	sendGauge(ch, m.fallback, boolToFloat(s.Fallback))
	if s.Server.Callers != "" {
		sendGauge(ch, m.callersAuthenticated, boolToFloat(s.Server.Callers == "Authenticated"))
		ch <- prometheus.MustNewConstMetric(m.unknownCallers, prometheus.CounterValue, float64(s.Server.UnknownCalls))
	}
	countByReason := map[reconcile.Reason]float64{}
	for _, problem := range s.Problems {
		countByReason[problem.Reason]++
	}
	for _, reason := range reconcile.ErrorReasons {
		sendGauge(ch, m.problems, countByReason[reason], string(reason))
	}
	for _, t := range s.Targets {
		if t.State == trust.Trusted || t.State == trust.Settling || t.State == trust.Untrusted {
			sendGauge(ch, m.targetTrusted, boolToFloat(t.State != trust.Untrusted), t.Kind, t.Name)
		}
	}
	for _, root := range s.ForeignRoots[:min(len(s.ForeignRoots), maxForeignRootSeries)] {
		subject := fmt.Sprintf("%.200s", strings.ToValidUTF8(root.Subject.String(), ""))
		sendGauge(ch, m.foreignRoot, 1, subject, pki.Fingerprint(root))
	}
	if s.Serving != nil {
		m.collectCertificateTimes(ch, s)
	}
}

func (m *Metrics) collectCertificateTimes(ch chan<- prometheus.Metric, s *Snapshot) {
	sendTimes := func(role string, notBefore, notAfter, renewal, deadline time.Time) {
		sendGauge(ch, m.notBefore, float64(notBefore.Unix()), role)
		sendGauge(ch, m.expiration, float64(notAfter.Unix()), role)
		sendGauge(ch, m.renewalDeadline, float64(deadline.Unix()), role)
		if !renewal.IsZero() {
			sendGauge(ch, m.renewal, float64(renewal.Unix()), role)
		}
	}
	deadline, caDeadline := pki.RenewalDeadlines(s.Serving, s.RenewAt, s.CARenewAt)
	sendTimes("serving", s.Serving.Leaf().NotBefore, s.Serving.NotAfter(), s.RenewAt, deadline)
	if ca := s.Serving.CA; ca != nil {
		sendTimes("ca", ca.NotBefore, ca.NotAfter, s.CARenewAt, caDeadline)
	}
}

func sendGauge(ch chan<- prometheus.Metric, desc *prometheus.Desc, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	ch <- metric
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
