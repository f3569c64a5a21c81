//go:build cluster

package pods

import (
	"errors"
	"flag"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/example"
)

var installCount = flag.Int("installs", 3, "The number of chart installs for each version of Helm.")

func TestHelmInstall_WebhooksReadyOnReturn(t *testing.T) {
	c := newClusterClient(t)
	for _, helm := range []string{"helm3", "helm"} {
		runHelm := func(args ...string) {
			_, err := process.RunBinary(
				t, helm, append(args, "--kube-context="+*kubeContext, "--namespace="+example.Namespace, "--wait")...,
			)
			scope.Must(t, err)
		}
		successCount := 0
		for range *installCount {
			b := c.newBurstLoad()
			runHelm(
				"install", "demo", example.Path(t, "chart"), "--create-namespace", "--set=crd.keep=false,image="+*image,
			)
			if err := errors.Join(
				b.createWorkspace(t.Context(), true), b.createWorkspace(t.Context(), false),
			); err != nil {
				t.Errorf("%s: %v", helm, err)
			} else {
				successCount++
			}
			runHelm("uninstall", "demo")
			c.runKubectl("delete", "secrets,configmaps,leases", "--all")
		}
		t.Logf("%s: the first calls succeeded after %d of %d installs", helm, successCount, *installCount)
	}
	c.runKubectl("delete", "namespace", example.Namespace)
}
