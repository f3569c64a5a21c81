// Package library tests packages bootstrap and webhookserver against a real API server.
// Every test is parallel; see package fixture for how to write one.
package library

import (
	"os"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// sharedCluster is the cluster of every test that does not disrupt the control plane.
var sharedCluster *controlplane.Cluster

func TestMain(m *testing.M) {
	os.Exit(scope.RunTests(m.Run, func(t scope.T) {
		sharedCluster = controlplane.Start(t)
	}))
}
