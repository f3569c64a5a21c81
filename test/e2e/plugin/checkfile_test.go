package plugin

import (
	"os"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
)

func TestCheck_ManifestFindings(t *testing.T) {
	t.Parallel()
	path := example.RenderManifests(t)
	manifests, err := os.ReadFile(path)
	scope.Must(t, err)
	plugin.New(t).Check("-f", path).ExpectCodes(0)
	plugin.New(t).Run("check", "-f", "-").Expect(2, "no webhook, conversion or APIService")

	const validating = "kind: ValidatingWebhookConfiguration\nmetadata:\n"
	for name, c := range map[string]struct {
		// edits lists the old and new string pairs for strings.NewReplacer.
		edits       []string
		status      int
		code, cause string
	}{
		"WrongService": {
			[]string{"- --leader-elect\n", "- --webhook-cert-service=webhok\n"}, 1, "WrongService", "webhok",
		},
		"WrongTarget": {
			[]string{"=mutating/workspace-operator", "=mutating/misspelt"}, 1, "WrongTarget", "is not in the manifests",
		},
		"CRDNotInTargets": {[]string{",crd/" + example.CRDName, ""}, 1, "TargetLeftOut", "gets no new root"},
		"MissingRBAC": {
			[]string{"- customresourcedefinitions\n", "- others\n"}, 1, "MissingRBAC", "customresourcedefinitions",
		},
		"StaleInjectorAnnotation": {
			[]string{
				validating, validating + "  annotations: {cert-manager.io/inject-ca-from: a/b}\n",
			}, 1, "LeftoverInjector", "cert-manager",
		},
		"HardcodedBundle": {
			[]string{"\n  clientConfig:\n", "\n  clientConfig:\n    caBundle: Cg==\n"}, 1, "FixedBundle",
			"remove the field",
		},
		"ShortGracePeriod": {
			[]string{
				"\n      serviceAccountName:", "\n      terminationGracePeriodSeconds: 2\n      serviceAccountName:",
			}, 1, "ShortGracePeriod", "2 seconds",
		},
		"NoReadinessProbe": {[]string{"readinessProbe:", "startupProbe:"}, 1, "NoReadinessProbe", "container manager"},
		"MissingService": {
			[]string{"kind: Service\n", "kind: Other\n"}, 1, "MissingService", "is not in the manifests",
		},
		"WebhookMatchesOwnPods": {
			[]string{
				"  rules:\n  - apiGroups:\n",
				"  rules:\n  - {apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}\n  - apiGroups:\n",
			},
			0, "BlocksOwnPods", "own Pods",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := plugin.New(t)
			p.Stdin = strings.NewReplacer(c.edits...).Replace(string(manifests))
			if p.Stdin == string(manifests) {
				t.Fatalf("the manifests do not contain %q", c.edits[0])
			}
			report := p.Check("-f", "-")
			report.Expect(c.status)
			report.ExpectCause(c.code, c.cause)
		})
	}
}
