package plugin

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/example"
)

// kustomizationWithoutHookcert removes hookcert's arguments and RBAC from the example, and mounts a Secret
// instead.
const kustomizationWithoutHookcert = `
resources: [example.yaml, producer.yaml]
patches:
- target: {name: workspace-operator-certs}
  patch: '{"$patch": delete, apiVersion: v1, kind: Any, metadata: {name: any}}'
- target: {kind: Deployment}
  patch: |
    - {op: replace, path: /spec/template/spec/containers/0/args, value: [--leader-elect]}
    - {op: add, path: /spec/template/spec/containers/0/volumeMounts, value: [{name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs}]}
    - {op: add, path: /spec/template/spec/volumes, value: [{name: cert, secret: {secretName: webhook-server-cert}}]}
`

const cainjectorPatches = `
- target: {kind: .*WebhookConfiguration|CustomResourceDefinition}
  patch: |
    - {op: add, path: /metadata/annotations, value: {cert-manager.io/inject-ca-from: workspace-system/serving-cert}}
- target: {kind: CustomResourceDefinition}
  patch: |
    - {op: add, path: /spec/conversion/webhook/clientConfig/caBundle, value: Cg==}
`

const certManagerObjects = `
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving-cert, namespace: workspace-system}
spec: {dnsNames: [workspace-webhook.workspace-system.svc], issuerRef: {name: selfsigned}, secretName: webhook-server-cert}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: selfsigned, namespace: workspace-system}
spec: {selfSigned: {}}
`

const emptySecret = `
apiVersion: v1
kind: Secret
metadata: {name: webhook-server-cert, namespace: workspace-system}
`

func TestInject_OutputIsSelfContained(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ patches, secretProducer string }{
		"FromCertManager":    {cainjectorPatches, certManagerObjects},
		"FromCertController": {"", emptySecret},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			writeFile := func(name, content string) string {
				scope.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
				return filepath.Join(dir, name)
			}
			manifests, err := os.ReadFile(example.RenderManifests(t))
			scope.Must(t, err)
			writeFile("example.yaml", string(manifests))
			writeFile("producer.yaml", c.secretProducer)
			writeFile("kustomization.yaml", kustomizationWithoutHookcert+c.patches)
			before, err := process.RunBinary(t, "kubectl", "kustomize", dir)
			scope.Must(t, err)
			if strings.Contains(before, "--webhook-cert") || strings.Contains(before, example.Name+"-certs") {
				t.Fatalf("the input already configures hookcert:\n%s", before)
			}

			var changes strings.Builder
			plugin := exec.CommandContext(
				t.Context(), process.BuildBinary(t, "cmd/kubectl-hookcert"), "inject", "--webhook-cert-settle=1s",
			)
			plugin.Stdin = strings.NewReader(before)
			plugin.Stderr = &changes
			after, err := plugin.Output()
			t.Log(changes.String())
			scope.Must(t, err)

			// The cluster has no cert-manager, so it would reject a Certificate or an Issuer.
			o := example.Start(t)
			o.RunKubectl("apply", "--server-side", "--filename="+writeFile("injected.yaml", string(after)))
			o.RunPods(o.GetDeployment(example.Namespace))
			if err := o.CallWebhooks(t.Context()); err != nil {
				t.Fatalf("the first call after Ready failed: %v", err)
			}
			if forbidden := o.Cluster.Requests(t, example.Username, time.Time{}).Forbidden(); len(forbidden) > 0 {
				t.Errorf("the added roles do not permit these requests:%s", forbidden)
			}
		})
	}
}
