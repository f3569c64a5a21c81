package webhookserver

import (
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
)

// The real server waits idleTimeout for a handshake, so this test builds one with
// a shorter timeout. Package test/serving covers the probes that end sooner.
func TestErrorLog_HandshakeTimeout(t *testing.T) {
	for name, testCase := range map[string]struct{ sent, level string }{
		"NoData":           {"", `"level"=1`},
		"PartialHandshake": {"\x16\x03\x01", `"level"=0`},
	} {
		t.Run(name, func(t *testing.T) {
			lines := make(chan string, 1)
			server := httptest.NewUnstartedServer(nil)
			defer server.Close()
			server.Listener = probeListener{server.Listener}
			server.Config.ReadHeaderTimeout = 200 * time.Millisecond
			logger := funcr.New(func(_, line string) { lines <- line }, funcr.Options{Verbosity: 1})
			server.Config.ErrorLog = newErrorLog(logger)

			// The client writes before the server accepts, so its bytes cannot arrive after the timeout.
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if _, err := io.WriteString(conn, testCase.sent); err != nil {
				t.Fatal(err)
			}
			server.StartTLS()
			if line := <-lines; !strings.Contains(line, testCase.level) || !strings.Contains(line, "i/o timeout") {
				t.Errorf("logged %s, expected a timeout with %s", line, testCase.level)
			}
		})
	}
}
