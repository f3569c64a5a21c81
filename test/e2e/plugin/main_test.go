// Package plugin tests the built kubectl plugin against a real API server and a fake kubelet.
// Every test is parallel.
package plugin

import (
	"os"
	"sync"
	"testing"

	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// getSharedNode returns the node of every test that needs pods. Its cluster starts on first use.
var getSharedNode func() *kubelet.Node

func TestMain(m *testing.M) {
	os.Exit(scope.RunTests(m.Run, func(t scope.T) {
		getSharedNode = sync.OnceValue(func() *kubelet.Node { return kubelet.Start(t) })
	}))
}
