package plugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
)

// thirdPartyChart has a CRD in crds/, a second Service, an unrelated webhook, a Certificate, and a value named
// certificate.
var thirdPartyChart = map[string]string{
	"Chart.yaml":  "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
	"values.yaml": "webhooks: true\ncertificate: external",
	"crds/carts.yaml": `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: carts.example.com}
spec: {conversion: {strategy: Webhook, webhook: {clientConfig: {service: {name: convert, namespace: ns}}}}}
`,
	"templates/manager/deployment.yaml": `apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-manager}
spec:
  template:
    metadata: {labels: {app: shop, more: labels}}
    spec:
      serviceAccountName: {{ .Release.Name }}-account
      containers:
      - name: manager
        readinessProbe: {httpGet: {path: /readyz, port: 8081}}
        env:
        # HERE
`,
	"templates/certificate.yaml": `apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving}
spec: {secretName: {{ .Release.Name }}-hook-cert}
`,
	"templates/webhooks.yaml": `{{- range $name, $app := dict (print .Release.Name "-hook") "shop" "convert" "shop" "external" "other" }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec: {selector: {app: {{ $app }}}, ports: [{port: 443}]}
{{- end }}
{{- range list (print .Release.Name "-hook") "external" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ . }}-guard}
webhooks: [{name: a.example.com, clientConfig: {service: {name: {{ . }}, namespace: {{ $.Release.Namespace }}}}}]
{{- end }}
`,
}

func TestInit_ChartTemplateUsesReleaseNames(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source := fstest.MapFS{}
	for name, text := range thirdPartyChart {
		source[name] = &fstest.MapFile{Data: []byte(text)}
	}
	scope.Must(t, os.CopyFS(dir, source))
	render := func(release string) string {
		rendered, err := process.RunBinary(
			t, "helm", "template", release, dir, "--namespace=ns", "--include-crds",
			"--set=hookcert.source=ca,hookcert.sourceSecret=company",
		)
		scope.Must(t, err)
		return rendered
	}
	p := plugin.New(t)
	before := render("blue")
	p.Run("init", dir, "--dry-run").Expect(1, "+++ b/templates/hookcert.yaml", "+hookcert:")
	p.Run("init", dir).Expect(1, "templates/hookcert.yaml: added", `{{- include "shop.hookcert.env" $`)
	if render("blue") != before {
		t.Error("the rendered chart changed before the include line was added")
	}

	const deployment = "templates/manager/deployment.yaml"
	const include = `{{- include "shop.hookcert.env" $ | nindent 8 }}`
	edited := strings.Replace(thirdPartyChart[deployment], "# HERE", include, 1)
	scope.Must(t, os.WriteFile(filepath.Join(dir, deployment), []byte(edited), 0o600))
	scope.Must(t, os.Remove(filepath.Join(dir, "templates/certificate.yaml")))
	p.Run("init", dir).Expect(0, "Nothing to change")
	for _, release := range []string{"blue", "green"} {
		p.Stdin = render(release)
		for _, service := range []string{release + "-hook", "convert"} {
			p.Run("check", service, "-n", "ns", "-f", "-").Expect(0, "hookcert, ca", "0 errors, 0 warnings")
		}
		if expected := `value: "` + release + `-hook-hookcert"`; !strings.Contains(p.Stdin, expected) {
			t.Errorf("expected %s, and not the name of the Certificate's Secret:\n%s", expected, p.Stdin)
		}
		expectedTargets := `"crd/carts.example.com,validating/` + release + `-hook-guard"`
		if !strings.Contains(p.Stdin, expectedTargets) ||
			!strings.Contains(p.Stdin, `["system:serviceaccount:ns:`+release+`-account"]`) {
			t.Errorf("expected the targets %s and a policy for the account:\n%s", expectedTargets, p.Stdin)
		}
	}
}
