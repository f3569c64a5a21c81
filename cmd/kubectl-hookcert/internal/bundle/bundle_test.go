package bundle

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
)

// The suites test/adoption and test/e2e have the real operator-sdk's bundles.
const generated = `apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: shop.v1}
spec:
  installModes: [{type: AllNamespaces, supported: true}, {type: OwnNamespace, supported: false}]
  install:
    spec:
      permissions: [{serviceAccountName: shop, rules: [{apiGroups: [""], resources: [secrets], resourceNames: [own], verbs: [get]}]}]
      deployments:
      - name: shop
        spec:
          template:
            metadata: {labels: {app: shop}}
            spec: {serviceAccountName: shop, futureField: kept, volumes: [{name: v}], containers: [{name: manager, args: [--webhook-cert-targets, validating/guard]}]}
  webhookdefinitions:
  - {type: ValidatingAdmissionWebhook, generateName: carts.example.com, deploymentName: shop, containerPort: 443, targetPort: 9443, webhookPath: /validate, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: hook}
spec: {selector: {app: shop}, ports: [{port: 443, targetPort: 9443}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: carts.example.com}
spec: {conversion: {strategy: Webhook, webhook: {clientConfig: {service: {name: hook, namespace: shop-system}}}}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: monitor}
`

func convert(t *testing.T, text string, settings ...Settings) (flat string, err error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS{"manifests/all.yaml": {Data: []byte(text)}}); err != nil {
		t.Fatal(err)
	}
	var tree *files.Tree
	for _, s := range settings {
		if tree, err = files.Open(dir); err == nil {
			err = Convert(tree, s)
		}
		if err != nil {
			return "", err
		}
		if err := tree.Commit(); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range tree.List("manifests", ".yaml") {
		flat += strings.Join(strings.Fields(tree.Read(name)), " ") + " "
	}
	return flat, nil
}

func TestWhatEachBundleHolds(t *testing.T) {
	rendered, err := manifest.Read("in", strings.NewReader("apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\n"+
		"webhooks: [{name: carts.example.com, namespaceSelector: {matchLabels: {guarded: a}}, matchConditions: [{name: c, expression: $(x)}]}]"))
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		settings   Settings
		has, lacks []string
	}{
		"v0": {
			Settings{OLM: "v0"},
			[]string{"OWNER value: olm", "SOURCE_SECRET value: hook-ca", "name: guard webhooks:", "timeoutSeconds: 3", "kind: ClusterServiceVersion name: shop.v1 uid:", "futureField: kept", "- own"},
			[]string{"webhookdefinitions", "shop-system", "ServiceMonitor", " permissions:"},
		},
		"v1":             {Settings{OLM: "v1", Namespace: "chosen"}, []string{"name: hook namespace: chosen", "clusterrole/shop-webhook-owner", "kind: ClusterRole "}, []string{"ownerReferences"}},
		"the selectors":  {Settings{OLM: "v0", Rendered: rendered}, []string{"guarded: a", "expression: $$(x)"}, nil},
		"the monitoring": {Settings{OLM: "v0", KeepMonitoring: true}, []string{"ServiceMonitor"}, nil},
		"OLM's webhooks": {Settings{OLM: "v0", KeepDefinitions: true}, []string{"webhookdefinitions", "TARGETS value: none"}, []string{"guard", "kind: Service ", "REGISTER", "hook-cert"}},
	} {
		once, err := convert(t, generated, c.settings)
		if twice, againErr := convert(t, generated, c.settings, c.settings); err != nil || againErr != nil || twice != once {
			t.Errorf("%s: the errors are %v and %v, and a second run gives\n%s", name, err, againErr, twice)
		}
		for _, want := range c.has {
			if !strings.Contains(once, want) {
				t.Errorf("%s: the bundle lacks %q:\n%s", name, want, once)
			}
		}
		for _, unwanted := range c.lacks {
			if strings.Contains(once, unwanted) {
				t.Errorf("%s: the bundle has %q:\n%s", name, unwanted, once)
			}
		}
	}
}

func TestWhatBundleRefuses(t *testing.T) {
	v0 := Settings{OLM: "v0"}
	for want, c := range map[string]struct {
		old, replacement string
		settings         []Settings
	}{
		"name a valid one with -n":         {"", "", []Settings{{OLM: "v1"}}},
		"generate the bundle again":        {"", "", []Settings{v0, {OLM: "v1", Namespace: "a"}}},
		"with --olm=v1 --namespace=a;":     {"", "", []Settings{{OLM: "v1", Namespace: "a"}, {OLM: "v1", Namespace: "b"}}},
		"with --olm=v0;":                   {"", "", []Settings{v0, {OLM: "v0", Rendered: &manifest.File{}}}},
		"with --olm=v0 --keep-monitoring;": {"", "", []Settings{{OLM: "v0", KeepMonitoring: true}, v0}},
		"install mode OwnNamespace":        {"supported: false", "supported: true", []Settings{v0}},
		"no Service in the bundle":         {"selector: {app: shop}", "selector: {app: other}", []Settings{v0}},
		"has no webhookdefinitions":        {"webhookdefinitions", "other", []Settings{v0}},
		"still mounts":                     {"name: manager,", "name: manager, volumeMounts: [{name: v, mountPath: /tmp/k8s-webhook-server/serving-certs}],", []Settings{v0}},
		"two targets":                      {"validating/guard", `"validating/a,validating/b"`, []Settings{v0}},
		"0 ClusterServiceVersions":         {"kind: ClusterServiceVersion", "kind: Other", []Settings{v0}},
	} {
		if _, err := convert(t, strings.Replace(generated, c.old, c.replacement, 1), c.settings...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}

// A CSV requires the list of rules, and OLM creates only the accounts that have one.
func TestAnAccountWithNoRulesKeepsAnEmptyList(t *testing.T) {
	text := strings.NewReplacer("supported: false", "supported: true", "resourceNames: [own]", "resourceNames: [hook-cert]").Replace(generated)
	got, err := convert(t, text, Settings{OLM: "v0", KeepDefinitions: true})
	if err != nil || !strings.Contains(got, " permissions: - rules: [] serviceAccountName: shop") {
		t.Errorf("got the error %v and the bundle\n%s", err, got)
	}
}
