// Package faults verifies that no call fails during certificate changes and injected faults. Three replicas run as
// separate processes behind the Service. Two API servers share one etcd, and one of them lags. Both make
// admission, conversion and aggregated calls throughout, each with a new handshake.
package faults

import (
	"os"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

const (
	apiServerLag = 300 * time.Millisecond
	// settleDelay includes a margin for the latency that a loaded machine adds to apiServerLag.
	settleDelay = 2 * time.Second
)

var sharedCluster *controlplane.Cluster

func TestMain(m *testing.M) {
	os.Exit(scope.RunTests(m.Run, func(t scope.T) {
		sharedCluster = controlplane.Start(t)
		sharedCluster.AddLaggingAPIServer(t, apiServerLag)
	}))
}
