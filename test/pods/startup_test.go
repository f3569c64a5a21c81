//go:build cluster

package pods

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// startupManifests is the template for every operator under test. The uppercase words are placeholders.
const startupManifests = `
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: NAME}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: NAME}
  rules:
  - {apiGroups: ["", admissionregistration.k8s.io], resources: [secrets, events, validatingwebhookconfigurations], verbs: [get, list, watch, create, update, patch]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: NAME}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAME}
  subjects: [{kind: ServiceAccount, name: NAME, namespace: ` + example.Namespace + `}]
- {apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: FILES}
- {apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app: NAME}, ports: [{port: 443, targetPort: 9443}]}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: NAME}
  spec:
    selector: {matchLabels: {app: NAME}}
    template:
      metadata: {labels: {app: NAME}}
      spec:
        serviceAccountName: NAME
        terminationGracePeriodSeconds: 0
        volumes: [{name: certs, secret: {secretName: NAME}}]
        containers:
        - name: operator
          image: IMAGE
          args: [--webhook-host=, --webhook-port=9443, --health-probe-bind-address=:8081, ARGS]
          readinessProbe: {httpGet: {path: /readyz, port: 8081}, periodSeconds: 1}
          volumeMounts: [{name: certs, mountPath: /certs}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: NAME}
  webhooks:
  - name: start.hookcert.test
    clientConfig: {service: {name: webhook, namespace: ` + example.Namespace + `, path: /validate}, caBundle: BUNDLE}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    objectSelector: {matchLabels: {probe: NAME}}
    timeoutSeconds: 1
    sideEffects: None
    admissionReviewVersions: [v1]
`

// BenchmarkStartUp reports the median time from kubectl apply to the first admitted call, for the operators of
// test/bench. See make bench-cluster.
func BenchmarkStartUp(b *testing.B) {
	c := newClusterClient(b)
	c.runKubectl("create", "namespace", example.Namespace)
	defer c.runKubectl("delete", "namespace", example.Namespace)
	ca := testpki.NewCA(b, testpki.Spec{})
	leaf := ca.IssueLeaf(b, testpki.Spec{Names: []string{"webhook." + example.Namespace + ".svc"}})
	operators := []struct{ name, args, files, bundle string }{
		{
			"floor", "--webhook-cert-path=/certs", fmt.Sprintf("{tls.crt: %q, tls.key: %q}", leaf.PEM(), leaf.KeyPEM()),
			base64.StdEncoding.EncodeToString(ca.PEM()),
		},
		{
			"hookcert",
			"--webhook-cert-bootstrap, --webhook-cert-service=webhook, --webhook-cert-targets=validating/NAME, --webhook-cert-secret=NAME",
			"{}", "null",
		},
		{
			"cert-controller",
			"--webhook-cert-path=/certs, --namespace=" + example.Namespace + ", --secret=NAME, --validating=NAME", "{}",
			"null",
		},
	}
	seconds := map[string][]float64{}
	for run := 0; b.Loop(); run++ {
		for _, i := range rand.Perm(len(operators)) {
			operator := operators[i]
			name := fmt.Sprint(operator.name, "-", run)
			manifests := strings.NewReplacer(
				"IMAGE", operator.name+":1", "ARGS", operator.args,
			).Replace(startupManifests)
			manifests = strings.NewReplacer(
				"NAME", name, "FILES", operator.files, "BUNDLE", operator.bundle,
			).Replace(manifests)
			// kube-proxy limits itself to one update per second. The jitter prevents synchronization with the
			// node's timers.
			wait.Sleep(b, 2*time.Second+rand.N(time.Second))
			start := time.Now()
			c.applyManifests(manifests)
			c.waitForAdmission(name)
			seconds[operator.name] = append(seconds[operator.name], time.Since(start).Seconds())
			c.runCommand(manifests, "kubectl", "delete", "--filename=-")
		}
	}
	for name, samples := range seconds {
		slices.Sort(samples)
		b.ReportMetric(samples[len(samples)/2], name+"-s")
		b.Logf("%s: %.2f", name, samples)
	}
}

// waitForAdmission makes concurrent calls until one is admitted. A call to a Service with no endpoint can block
// until its timeout, so sequential calls would round the result up to whole seconds.
func (c clusterClient) waitForAdmission(name string) {
	api := c.newBurstLoad()
	body := fmt.Sprintf(`{"metadata":{"name":"probe","labels":{"probe":%q}}}`, name)
	ctx, stop := context.WithTimeout(c.Context(), 3*time.Minute)
	defer stop()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		req, err := http.NewRequestWithContext(
			ctx, http.MethodPost, api.host+"/api/v1/namespaces/default/configmaps?dryRun=All", strings.NewReader(body),
		)
		scope.Must(c, err)
		req.Header.Set("Content-Type", "application/json")
		go func() {
			resp, err := api.client.Do(req)
			if err != nil {
				return
			}
			defer resp.Body.Close()
			if _, signed := probe.ParseServerName(resp.Header.Get("Warning")); signed && resp.StatusCode == http.StatusCreated {
				stop()
			}
		}()
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		c.Fatalf("%s admitted no call within 3 minutes", name)
	}
}
