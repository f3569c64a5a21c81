package serving

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr/funcr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// logRecordingServer is a server whose log is recorded, up to verbosity 1.
type logRecordingServer struct {
	webhook.Server

	mu    sync.Mutex
	lines []string
}

func (s *logRecordingServer) Start(ctx context.Context) error {
	return s.Server.Start(logf.IntoContext(ctx, funcr.New(func(_, line string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lines = append(s.lines, line)
	}, funcr.Options{Verbosity: 1})))
}

// linesWith returns the lines logged so far that contain text.
func (s *logRecordingServer) findLines(text string) (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range s.lines {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestErrorLog_Verbosity(t *testing.T) {
	t.Parallel()
	const probeLevel = `"level"=1`
	const failureLevel = `"level"=0`
	// Each client acts on a connection, which the test closes afterwards.
	type client func(conn *net.TCPConn, cfg *tls.Config) error
	send := func(text string) client {
		return func(conn *net.TCPConn, _ *tls.Config) error {
			_, err := io.WriteString(conn, text)
			return err
		}
	}
	reset := func(conn *net.TCPConn, _ *tls.Config) error { return conn.SetLinger(0) }
	for name, testCase := range map[string]struct {
		client client
		level  string
	}{
		"TCPProbeCloses": {send(""), probeLevel},
		"TCPProbeResets": {reset, probeLevel},
		"TLSProbeResetsAfterHandshake": {func(conn *net.TCPConn, cfg *tls.Config) error {
			// The first byte of HTTP/2 shows that the server has finished the handshake.
			if _, err := tls.Client(conn, cfg).Read(make([]byte, 1)); err != nil {
				return err
			}
			return reset(conn, cfg)
		}, probeLevel},
		"UntrustedCertificate": {func(conn *net.TCPConn, cfg *tls.Config) error {
			cfg.RootCAs = x509.NewCertPool()
			if tls.Client(conn, cfg).Handshake() == nil {
				return errors.New("the handshake succeeded with no root")
			}
			return nil
		}, failureLevel},
		// net/http logs the same text for this failure as for TCPProbeCloses.
		"CloseDuringHandshake": {func(conn *net.TCPConn, cfg *tls.Config) error {
			cfg.VerifyConnection = func(tls.ConnectionState) error { return conn.CloseWrite() }
			if tls.Client(conn, cfg).Handshake() == nil {
				return errors.New("the handshake succeeded on a closed connection")
			}
			_, err := io.Copy(io.Discard, conn)
			return err
		}, failureLevel},
		"PlainHTTP": {send("GET / HTTP/1.0\r\n\r\n"), failureLevel},
		"InvalidHTTP2Preface": {func(conn *net.TCPConn, cfg *tls.Config) error {
			tlsConn := tls.Client(conn, cfg)
			_, err := io.WriteString(tlsConn, "GET / HTTP/1.1\r\nHost: webhook\r\n\r\n")
			_, _ = io.Copy(io.Discard, tlsConn) // The server may close or reset the connection.
			return err
		}, failureLevel},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t)
			server := &logRecordingServer{Server: env.newServer(newBootstrapOptions())}
			env.startServer(server)
			env.waitForCall(&tls.Config{})

			conn, err := net.Dial("tcp", env.addr())
			scope.Must(t, err)
			cfg := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool(), NextProtos: []string{"h2"}}
			cfg.RootCAs.AddCert(env.ca.Certificate)
			scope.Must(t, errors.Join(testCase.client(conn.(*net.TCPConn), cfg), conn.Close()))

			var lines []string
			wait.Until(t, "the connection is logged", func() error {
				if lines = server.findLines(conn.LocalAddr().String() + ":"); len(lines) == 0 {
					return fmt.Errorf("the log is %q", server.findLines(""))
				}
				return nil
			})
			if len(lines) != 1 || !strings.Contains(lines[0], testCase.level) {
				t.Errorf("logged %s, expected one line with %s", lines, testCase.level)
			}
		})
	}
}
