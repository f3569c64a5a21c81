package controlplane

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

const egressConfiguration = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport: {uds: {udsName: %q}}
`

// StartWithEgress is like Start, for manifests that must be applied exactly as shipped, with a cluster
// IP and port 443. The API server does not dial a Service itself: it requests a tunnel, as it would
// from Konnectivity, and serve receives the connection and the requested address.
func StartWithEgress(t scope.T, serve func(conn net.Conn, addr string)) *Cluster {
	t.Helper()
	dir, err := os.MkdirTemp("", "hookcert-") // t.TempDir may be too long for a socket's path.
	scope.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "egress")
	configuration := filepath.Join(dir, "egress.yaml")
	scope.Must(t, os.WriteFile(configuration, fmt.Appendf(nil, egressConfiguration, socket), 0o600))

	listener, err := net.Listen("unix", socket)
	scope.Must(t, err)
	process.Serve(t, listener, func(conn net.Conn) {
		defer conn.Close()
		// No data remains buffered in the reader, because the API server waits for the response.
		connect, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
			serve(conn, connect.RequestURI)
		}
	})
	return Start(t, "--egress-selector-config-file="+configuration)
}
