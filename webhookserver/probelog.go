package webhookserver

import (
	"fmt"
	"log"
	"net"
	"regexp"
	"strings"

	"github.com/go-logr/logr"
)

// noDataPrefix starts the read error of a connection whose client has sent no byte.
const noDataPrefix = "client sent no data"

// probeLogPattern matches what net/http logs about a health probe. A TCP probe closes its
// connection before the TLS handshake. A TLS probe closes its connection after the
// handshake, and net/http logs that only if HTTP/2 was negotiated and the probe resets.
var probeLogPattern = regexp.MustCompile(`^http: TLS handshake error from \S+: ` + noDataPrefix +
	`|^http2: server: error reading preface from client \S+: read .*: connection reset by peer$`)

// newErrorLog returns the ErrorLog for an http.Server that serves a probeListener.
// It logs health probes at verbosity 1, and every other line at verbosity 0.
func newErrorLog(logger logr.Logger) *log.Logger {
	return log.New(errorLogWriter{logger}, "", 0)
}

type errorLogWriter struct{ log logr.Logger }

func (w errorLogWriter) Write(p []byte) (int, error) {
	if line := strings.TrimSuffix(string(p), "\n"); probeLogPattern.MatchString(line) {
		w.log.V(1).Info("Connection closed without a request", "detail", line)
	} else {
		w.log.Info(line)
	}
	return len(p), nil
}

// probeListener adds noDataPrefix to the read errors of clients that have sent no data. The error
// alone does not identify a probe: EOF, a reset and a timeout also end the
// connection of a client that aborts a handshake.
type probeListener struct{ net.Listener }

func (l probeListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &probeConn{Conn: conn}, nil
}

type probeConn struct {
	net.Conn
	// hasReceivedData needs no lock, because a tls.Conn never reads concurrently.
	hasReceivedData bool
}

func (c *probeConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.hasReceivedData = c.hasReceivedData || n > 0
	if err != nil && !c.hasReceivedData {
		err = fmt.Errorf("%s: %w", noDataPrefix, err)
	}
	return n, err
}
