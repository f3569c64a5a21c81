//go:build cluster

package pods

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// clusterCA is the common name of the CA with which the node's signer issues certificates.
const clusterCA = "kubernetes"

// readSignerVolumes returns, as JSON, the volumes in the manual's recipe for the Service signer.
func readSignerVolumes(t *testing.T) string {
	t.Helper()
	manual := []byte(process.ReadRepositoryFile(t, "docs/sources.md"))
	recipe := regexp.MustCompile("```yaml\n([^`]*podCertificate[^`]*)```").FindSubmatch(manual)
	if recipe == nil {
		t.Fatal("docs/sources.md has no YAML block with a podCertificate")
	}
	volumes, err := yaml.YAMLToJSON(recipe[1])
	scope.Must(t, err)
	return strings.ReplaceAll(string(volumes), "guestbook-webhook-service", serviceName)
}

// This needs Kubernetes 1.38 with the feature gate KubeServingCertificatesSigner. See make test-signer.
func TestServiceServingSigner(t *testing.T) {
	c := newClusterClient(t)
	defer c.uninstall()
	c.install()
	c.runUnderLoad(func(*burstLoad) {
		c.patchPods(fmt.Sprintf(`{"volumes":%s,"containers":[{"name":"manager","env":[{"name":"WEBHOOK_CERT_SOURCE","value":"files"}],
			"volumeMounts":[{"name":"certs","mountPath":"/tmp/k8s-webhook-server/serving-certs"}]}]}`, readSignerVolumes(t)))
		if r := c.waitForHealthy(clusterCA); !strings.HasSuffix(r.Source, "files") {
			t.Errorf("the source is %q, expected files", r.Source)
		}
		// Without the self-signed CA, a call succeeds only if the signer's CA is trusted.
		c.runPlugin("prune", serviceName)
		c.expectRootCount(1)
		c.runKubectl("rollout", "restart", deploymentRef)
		c.waitForRollout()
		c.waitForHealthy(clusterCA)
	})
}
