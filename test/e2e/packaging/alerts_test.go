package packaging

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/controlplane/prometheus"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func readMonitoringConfig(t *testing.T, name string, out any) {
	t.Helper()
	data, err := os.ReadFile(example.Path(t, "config/prometheus/"+name))
	scope.Must(t, err)
	scope.Must(t, yaml.Unmarshal(data, out))
}

// buildScrapeTarget emulates the Prometheus Operator: it resolves the Service, port and CA bundle that the
// ServiceMonitor selects, and returns the scrape target for pod.
func buildScrapeTarget(t *testing.T, installation *example.Operator, pod *operator.Process) prometheus.Target {
	t.Helper()
	var monitor struct {
		Spec struct {
			Selector  metav1.LabelSelector
			Endpoints []struct {
				Port, Scheme string
				TLSConfig    struct {
					ServerName string
					CA         struct{ ConfigMap corev1.ConfigMapKeySelector }
				}
			}
		}
	}
	readMonitoringConfig(t, "monitor.yaml", &monitor)
	var services corev1.ServiceList
	scope.Must(
		t,
		installation.Client.List(
			t.Context(), &services, client.InNamespace(example.Namespace),
			client.MatchingLabels(monitor.Spec.Selector.MatchLabels),
		),
	)
	if len(services.Items) != 1 ||
		!slices.ContainsFunc(services.Items[0].Spec.Ports, func(p corev1.ServicePort) bool {
			return p.Name == monitor.Spec.Endpoints[0].Port
		}) {
		t.Fatalf("expected the ServiceMonitor to select one Service with its endpoint's port, got %v", services.Items)
	}
	endpoint := monitor.Spec.Endpoints[0]
	var roots corev1.ConfigMap
	scope.Must(
		t,
		installation.Client.Get(
			t.Context(), client.ObjectKey{Namespace: example.Namespace, Name: endpoint.TLSConfig.CA.ConfigMap.Name},
			&roots,
		),
	)
	if endpoint.Scheme != "https" {
		t.Fatalf("ServiceMonitor scheme is %q, expected https", endpoint.Scheme)
	}
	return prometheus.Target{
		Job: services.Items[0].Name, Addr: pod.MetricsAddr, ServerName: endpoint.TLSConfig.ServerName,
		Roots: []byte(roots.Data[endpoint.TLSConfig.CA.ConfigMap.Key]),
	}
}

func TestPrometheus_AlertsAndDashboardQueries(t *testing.T) {
	t.Parallel()
	installation := example.Start(t)
	installation.Install()
	deployment := installation.GetDeployment(example.Namespace)
	deployment.Spec.Replicas = new(int32(1))
	pod := installation.RunPods(deployment)[0]

	// Use the shipped rules with a shorter evaluation interval, "for" duration, range and offset.
	var rule struct{ Spec json.RawMessage }
	readMonitoringConfig(t, "rules.yaml", &rule)
	scrapeConfig := buildScrapeTarget(t, installation, pod)
	scrapeConfig.Interval = time.Second
	job := scrapeConfig.Job
	rules := regexp.MustCompile(`"(for|interval)":"\w+"`).ReplaceAllString(string(rule.Spec), `"$1":"1s"`)
	rules = strings.NewReplacer("[5m]", "[10s]", "offset 5m", "offset 10s").Replace(rules)
	server := prometheus.Start(t, []byte(rules), scrapeConfig, installation.Cluster.API.Config())

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	readMonitoringConfig(t, "dashboard.json", &dashboard)
	variables := strings.NewReplacer("$job", job, "$bootstrapper", ".+")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			server.WaitForSeries(t, variables.Replace(target.Expr))
		}
	}
	checkNoAlerts := func() error {
		if alerts, err := server.Alerts(); err != nil || len(alerts) > 0 {
			return errors.Join(fmt.Errorf("alerts: %v", alerts), err)
		}
		return nil
	}
	waitForAlert := func(name, summary string) {
		t.Helper()
		wait.Until(t, name+" fires", func() error {
			// The API server's metrics count these requests if they fail.
			_ = installation.Client.Create(t.Context(), example.NewWorkspace("default", "admitted"), client.DryRunAll)
			_, _, _ = installation.Cluster.API.Do(
				t.Context(), http.MethodGet,
				"/apis/example.hookcert.io/v1alpha1/namespaces/default/workspaces/converted", nil,
			)
			alerts, err := server.Alerts()
			if !slices.ContainsFunc(alerts, func(a prometheus.Alert) bool {
				return a.State == "firing" && a.Labels["alertname"] == name && a.Annotations["summary"] == summary
			}) {
				return errors.Join(fmt.Errorf("alerts: %v", alerts), err)
			}
			return nil
		})
	}
	wait.Until(t, "no alert is active for the healthy operator", checkNoAlerts)

	// The annotation delegates caBundle to a cainjector that is not running, so nothing repairs it.
	const target = "validatingwebhookconfiguration/" + example.Name
	installation.RunKubectl("annotate", target, "cert-manager.io/inject-ca-from=old/certificate")
	installation.RunKubectl(
		"patch", target, "--type=json", `--patch=[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]`,
	)
	expectedSummary := "ValidatingWebhookConfiguration workspace-operator does not trust the certificate of workspace-system/workspace-webhook."
	waitForAlert("HookcertTargetUntrusted", expectedSummary)
	if installation.CallWebhooks(t.Context()) == nil {
		t.Error("HookcertTargetUntrusted is firing although webhook calls succeed")
	}

	installation.RunKubectl("annotate", target, "cert-manager.io/inject-ca-from-")
	wait.Until(t, "the alert is resolved", checkNoAlerts)
	installation.WaitServing()

	// Simulate a firewall: no connection reaches the pod, so it reports no problem.
	scope.Must(t, installation.Client.Create(t.Context(), example.NewWorkspace("default", "converted")))
	installation.Service.Pin(process.LoopbackAddr(process.ReservePort(t)))
	installation.Service.CloseConnections()
	const summaryPrefix = "The API server cannot call the webhook creator.example.hookcert.io, and "
	waitForAlert("HookcertWebhookCallsFailing", summaryPrefix+"refuses the requests that need it.")
	installation.RunKubectl(
		"patch", "mutatingwebhookconfiguration/"+example.Name, "--type=json",
		`--patch=[{"op":"add","path":"/webhooks/0/failurePolicy","value":"Ignore"}]`,
	)
	waitForAlert("HookcertWebhookSkipped", summaryPrefix+"admits requests without it.")
	waitForAlert("HookcertConversionsFailing", "The API server cannot convert "+example.CRDName+".")
	scope.Must(t, pod.CheckNoProblem())

	scope.Must(t, pod.Stop())
	waitForAlert("HookcertNoReadyReplica", "No replica of the job "+job+" is ready to answer webhook calls.")
}

func TestPrometheus_VerifiesScrapesDuringRotation(t *testing.T) {
	t.Parallel()
	installation := example.Start(t)
	installation.Install()
	deployment := installation.GetDeployment(example.Namespace)
	deployment.Spec.Replicas = new(int32(1))
	pods := installation.RunPods(deployment)
	scrapeConfig := buildScrapeTarget(t, installation, pods[0])
	// The interval is long enough that no scrape times out on a loaded machine.
	scrapeConfig.Interval = 5 * time.Second
	server := prometheus.Start(t, []byte("groups: []"), scrapeConfig, installation.Cluster.API.Config())
	upQuery := `up{job="` + scrapeConfig.Job + `"}`
	scrapeWithRoots := func(roots []byte) {
		t.Helper()
		server.SetRoots(t, roots)
		// A sample's timestamp is the start time of its scrape.
		server.WaitForSeries(t, fmt.Sprintf("timestamp(%s) > %f", upQuery, float64(time.Now().UnixMicro())/1e6))
	}
	scrapeWithRoots(scrapeConfig.Roots)
	// The Prometheus Operator propagates a new CA bundle with a delay, so the old bundle must still verify.
	ca := installation.RotateCA(example.Namespace, pods)
	scrapeWithRoots(scrapeConfig.Roots)
	wait.Until(t, "the ConfigMap contains the new root", func() error {
		if !slices.ContainsFunc(testpki.DecodePEM(buildScrapeTarget(t, installation, pods[0]).Roots), ca.Equal) {
			return errors.New("the new root is missing from the ConfigMap")
		}
		return nil
	})
	scrapeWithRoots(testpki.EncodePEM(ca))
	if failedScrapes, err := server.Query("min_over_time(" + upQuery + "[1h]) == 0"); len(failedScrapes) > 0 ||
		err != nil {
		t.Errorf("expected no failed scrape during the rotation (query error: %v)", err)
	}

	scrapeWithRoots(testpki.NewUnrelatedRoot(t))
	if failedScrapes, err := server.Query(upQuery + " == 0"); len(failedScrapes) == 0 {
		t.Errorf("expected a failed scrape with an unrelated root (query error: %v)", err)
	}
}

func TestAlerts_HaveRunbookAndTestCase(t *testing.T) {
	t.Parallel()
	var rule struct {
		Spec struct {
			Groups []struct {
				Rules []struct {
					Alert       string
					Annotations map[string]string
				}
			}
		}
	}
	readMonitoringConfig(t, "rules.yaml", &rule)
	doc := process.ReadRepositoryFile(t, "docs/monitoring.md")
	cases := process.ReadRepositoryFile(t, "test/alerts/cases.yaml")
	for _, r := range slices.Concat(rule.Spec.Groups[0].Rules, rule.Spec.Groups[1].Rules) {
		if !strings.Contains(cases, `alertname="`+r.Alert+`"`) {
			t.Errorf("no case in test/alerts fires %s", r.Alert)
		}
		if !strings.Contains(doc, "\n### "+r.Alert+"\n") ||
			!strings.HasSuffix(r.Annotations["runbook_url"], "/docs/monitoring.md#"+strings.ToLower(r.Alert)) {
			t.Errorf(
				"alert %s has no section in docs/monitoring.md, or runbook_url %q does not link to it", r.Alert,
				r.Annotations["runbook_url"],
			)
		}
	}
}
