package library

import (
	"crypto/x509"
	"errors"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/controlplane/prometheus"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

const (
	metricExpiry    = "hookcert_certificate_expiration_timestamp_seconds"
	metricNotBefore = "hookcert_certificate_not_before_timestamp_seconds"
	metricRenewal   = "hookcert_certificate_renewal_timestamp_seconds"

	metricDeadline = "hookcert_certificate_renewal_deadline_timestamp_seconds"
)

func TestMetrics_ValuesFormatAndDocumentation(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	pod := operator.StartInProcess(in, fixture.WithLongSettle(newShortSettleOptions(in)), operator.Options{}).Pod
	pod.WaitReady()
	for role, cert := range map[string]*x509.Certificate{
		`role="serving"`: pod.Leaf(), `role="ca"`: in.Roots(fixture.Validating)[0],
	} {
		issuedAt := cert.NotBefore.Add(time.Hour)
		pod.WaitForMetric(float64(cert.NotBefore.Unix()), metricNotBefore, role)
		pod.WaitForMetric(float64(cert.NotAfter.Unix()), metricExpiry, role)
		pod.WaitForMetric(float64(issuedAt.Add(cert.NotAfter.Sub(issuedAt)/3*2).Unix()), metricRenewal, role)
		pod.WaitForMetric(float64(cert.NotAfter.Add(-7*24*time.Hour).Unix()), metricDeadline, role)
	}
	pod.WaitForMetric(1, "hookcert_source_info", `source="self-signed"`, `bootstrapper="`+in.Namespace+`/webhook"`)
	pod.WaitForMetric(1, "hookcert_ready")
	pod.WaitForMetric(1, "hookcert_target_trusted", `kind="MutatingWebhookConfiguration"`, `name="`+in.Namespace+`"`)
	pod.WaitForMetric(2, "hookcert_bundle_writes_total")
	for _, zeroMetric := range []string{
		"fallback_active", "problems", "errors_total", "renewals_total", "rotations_total", "reloads_total",
	} {
		pod.WaitForMetric(0, "hookcert_"+zeroMetric)
	}

	text := pod.Metrics()
	if err := prometheus.CheckMetrics(t, text); err != nil {
		t.Error(err)
	}
	doc := process.ReadRepositoryFile(t, "docs/monitoring.md") + process.ReadRepositoryFile(t, "docs/troubleshooting.md")
	namePattern := regexp.MustCompile(`# TYPE (\w+)|hookcert_problems\{.*reason="(\w+)"`)
	for _, match := range namePattern.FindAllStringSubmatch(text, -1) {
		if name := match[1] + match[2]; !strings.Contains(doc, "\n| `"+name+"` |") {
			t.Errorf("neither docs/monitoring.md nor docs/troubleshooting.md has a row for %s", name)
		}
	}
}

func TestMetrics_RenewalDeadlineDependsOnIssuer(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.Certs.Source = "secret"
	opts.Certs.SourceSecret = "supplied"
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	for issuer, margin := range map[string]time.Duration{
		"Company CA": 7 * day, "openshift-service-serving-signer@1700000000": 30 * time.Minute,
	} {
		start := time.Now().Add(-time.Hour)
		ca := testpki.NewCA(t, testpki.Spec{CommonName: issuer, NotAfter: start.Add(790 * day)})
		leaf := ca.IssueLeaf(t, testpki.Spec{Names: []string{in.DNSName()}, NotBefore: start, NotAfter: start.Add(730 * day)})
		in.WriteSecret("supplied", map[string][]byte{"tls.crt": leaf.PEM(), "tls.key": leaf.KeyPEM(), "ca.crt": ca.PEM()})
		pod.WaitForMetric(float64(leaf.NotAfter.Add(-margin).Unix()), metricDeadline, `role="serving"`)
	}
}

func TestMetrics_RemovesStaleSeries(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	opts := newShortSettleOptions(in)
	opts.Certs.Source = "secret"
	opts.Certs.SourceSecret = "supplied"
	in.WriteSecret("supplied", newKeyPairFiles(in, testpki.Spec{}))
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	pod.WaitForMetric(2, "hookcert_target_trusted")
	waitForSeriesRemoval := func(text string) {
		t.Helper()
		wait.Until(t, "no series contains "+text, func() error {
			if all := pod.Metrics(); strings.Contains(all, text) {
				return errors.New(all)
			}
			return nil
		})
	}
	in.Delete(fixture.Mutating)
	waitForSeriesRemoval(`kind="MutatingWebhookConfiguration"`)

	pod.WaitForMetric(float64(in.Roots(fixture.Validating)[0].NotAfter.Unix()), metricExpiry, `role="ca"`)
	selfSigned := testpki.NewSelfSigned(t, testpki.Spec{
		Names:    []string{in.DNSName()},
		NotAfter: time.Now().Add(time.Hour),
	})
	in.WriteSecret("supplied", map[string][]byte{
		"tls.crt": selfSigned.PEM(), "tls.key": selfSigned.KeyPEM(), "ca.crt": selfSigned.PEM(),
	},
	)
	waitForSeriesRemoval(`role="ca"`)
	pod.WaitForMetric(float64(selfSigned.NotAfter.Unix()), metricExpiry)
}

func TestMetrics_ExpiryUnchangedWhileRenewalDenied(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	// The test advances the clock instead of waiting, so that the certificate cannot expire on a loaded machine.
	var clockOffset atomic.Int64
	proxy := controlplane.StartProxy(t, in.Account.Config())
	readSkewedClock := func() time.Time { return time.Now().Add(time.Duration(clockOffset.Load())) }
	opts := newShortSettleOptions(in)
	opts.Certs.Lifetime = time.Hour
	pod := operator.StartInProcess(
		in, runPreviousReplica(in, opts),
		operator.Options{API: proxy.Config(), Now: readSkewedClock},
	).Pod
	pod.WaitReady()
	oldLeaf := pod.Leaf()

	in.Account.DenyWrites("secrets")
	proxy.ShiftDate(45 * time.Minute)
	clockOffset.Store(int64(45 * time.Minute))
	pod.WaitForMetricIncrease(3, "hookcert_errors_total", `reason="Forbidden"`)
	pod.WaitForMetric(float64(oldLeaf.NotAfter.Unix()), metricExpiry, `role="serving"`)
	pod.WaitForMetric(float64(oldLeaf.NotAfter.Add(-20*time.Minute).Unix()), metricRenewal, `role="serving"`)
	pod.WaitForMetric(0, "hookcert_renewals_total")
	if !pod.Leaf().Equal(oldLeaf) || pod.CheckReady() != nil {
		t.Errorf("the stored certificate is no longer served; readiness: %v", pod.CheckReady())
	}

	in.Account.Allow("secrets")
	pod.WaitForMetric(1, "hookcert_renewals_total")
	pod.WaitForMetric(1, "hookcert_reloads_total")
	pod.WaitForMetric(0, "hookcert_problems")
	renewed := pod.Leaf()
	pod.WaitForMetric(float64(renewed.NotAfter.Unix()), metricExpiry, `role="serving"`)
	if !renewed.NotAfter.After(oldLeaf.NotAfter) {
		t.Errorf("the expiry is still %s", renewed.NotAfter)
	}
	in.WaitServing()
}
