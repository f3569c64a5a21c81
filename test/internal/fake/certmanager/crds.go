// Package certmanager installs cert-manager's real CRDs, and provides fakes of its controller and its
// cainjector.
package certmanager

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The module is not in go.mod, where it would raise other modules' versions.
const (
	module    = "github.com/cert-manager/cert-manager@v1.22.0"
	moduleSum = "h1:njxhmdsMEFv2dUChCbyZfQyFaSUXQ5g3XE/fjayFkn4="
)

// InstallCRDs creates the CRDs of the group cert-manager.io, and waits until they are served.
func InstallCRDs(t scope.T, c *controlplane.Cluster) {
	t.Helper()
	download := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", module)
	download.Dir = t.TempDir()
	out, err := download.Output()
	var downloaded struct{ Dir, Sum string }
	if err != nil || json.Unmarshal(out, &downloaded) != nil || downloaded.Sum != moduleSum {
		t.Fatalf("downloading %s, whose sum must be %s: error %v\n%s", module, moduleSum, err, out)
	}
	plurals := []string{"certificates", "certificaterequests", "issuers", "clusterissuers"}
	for _, plural := range plurals {
		manifest, err := os.ReadFile(filepath.Join(downloaded.Dir, "deploy", "crds", "cert-manager.io_"+plural+".yaml"))
		scope.Must(t, err)
		crd := &apiextensionsv1.CustomResourceDefinition{}
		scope.Must(t, yaml.UnmarshalStrict(manifest, crd))
		// An older API server drops unknown fields from a create, but rejects an apply that has them.
		scope.Must(t, client.IgnoreAlreadyExists(c.Client.Create(t.Context(), crd)))
	}
	for _, plural := range plurals {
		wait.Until(t, plural+" are served", func() error {
			_, _, err := c.API.Do(t.Context(), http.MethodGet, "/apis/cert-manager.io/v1/"+plural, nil)
			return err
		})
	}
}
