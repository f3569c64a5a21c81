// Package packaging tests how an operator is shipped and run against a real API server: the
// examples, their Helm chart, OLM bundles and alerts, and local development. Every test is parallel.
package packaging

import (
	"os"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// sharedCluster is the cluster of every test that does not install the example operator.
var sharedCluster *controlplane.Cluster

func TestMain(m *testing.M) {
	os.Exit(scope.RunTests(m.Run, func(t scope.T) {
		sharedCluster = controlplane.Start(t)
	}))
}
