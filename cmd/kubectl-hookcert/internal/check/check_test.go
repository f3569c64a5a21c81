package check

import (
	"strings"
	"testing"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
)

// sound is an installation with no fault. The tests of a live cluster are in test/e2e.
const sound = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hooks}
webhooks: [{name: a.example.com, clientConfig: {service: {name: webhook}}}]
---
apiVersion: v1
kind: Service
metadata: {name: webhook}
spec: {selector: {app: operator}, ports: [{port: 443, targetPort: 9443}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  template:
    metadata: {labels: {app: operator}}
    spec:
      terminationGracePeriodSeconds: 10
      containers:
      - name: manager
        args: [--webhook-cert-bootstrap, --webhook-cert-service=webhook, --webhook-cert-targets=validating/hooks]
        readinessProbe: {httpGet: {path: /readyz, port: 8081}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: all}
rules:
- {apiGroups: ["*"], resources: ["*"], resourceNames: [hooks, webhook-cert], verbs: [create, get, list, patch, watch]}
- {apiGroups: ["*"], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: all}
roleRef: {kind: ClusterRole, name: all}
subjects: [{kind: ServiceAccount, name: default, namespace: ns}]
`

func TestWhatIsFoundInManifests(t *testing.T) {
	for name, c := range map[string]struct{ old, edit, want string }{
		"no fault":                      {"", "", ""},
		"a misspelt Service flag":       {"service=webhook", "service=webhok", "error WrongService"},
		"a misspelt target":             {"validating/hooks", "validating/hoks", "error WrongTarget, error TargetLeftOut"},
		"a call to another Service":     {"{service: {name: webhook}}", "{service: {name: gone}}", "error MissingService, warning NoBundle"},
		"a call to another port":        {"{service: {name: webhook}}", "{service: {name: webhook, port: 8443}}", "error WrongPort, warning NoBundle"},
		"a selector that finds nothing": {"selector: {app: operator}", "selector: {app: other}", "error NoWorkload, warning NoBundle"},
		"a Service that nothing verifies": {"apiVersion: v1", "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.a}, spec: {insecureSkipTLSVerify: true, service: {name: api}}}\n---\n" +
			"{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: operator}, ports: [{port: 443}]}}\n---\napiVersion: v1", "warning Unverified"},
		"a missing verb":                {"patch, ", "", "error MissingRBAC"},
		"a leftover injector":           {"{name: hooks}", "{name: hooks, annotations: {cert-manager.io/inject-ca-from: a/b}}", "error LeftoverInjector"},
		"a placeholder":                 {"{service: {name: webhook}}", "{service: {name: webhook}, caBundle: Cg==}", "error FixedBundle"},
		"a pod that is killed at once":  {"Seconds: 10", "Seconds: 0", "error ShortGracePeriod"},
		"a pod with too short a margin": {"Seconds: 10", "Seconds: 5", "warning ShortGracePeriod"},
		"no readiness probe":            {"readinessProbe", "livenessProbe", "error NoReadinessProbe"},
		"a source with no Secret":       {"--webhook-cert-bootstrap", "--webhook-cert-bootstrap, --webhook-cert-source=ca", "error InvalidOptions"},
		"a webhook on its own pods":     {"name: a.example.com", `name: a.example.com, rules: [{apiGroups: [""], resources: [pods], operations: [CREATE]}]`, "warning BlocksOwnPods"},
	} {
		file, err := manifest.Read(name, strings.NewReader(strings.Replace(sound, c.old, c.edit, 1)))
		if err != nil {
			t.Fatal(err)
		}
		objects, err := file.Model("ns")
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, f := range Run(Input{Objects: objects, Installations: objects.Installations(), File: "-", Kubectl: []string{"kubectl"}}).Services[0].Findings {
			got = append(got, string(f.Severity)+" "+f.Code)
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
