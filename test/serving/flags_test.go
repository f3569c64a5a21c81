package serving

import (
	"crypto/tls"
	"flag"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/webhookserver"
)

// startWithFlags runs a server with args, and returns what it logs about repeated flags.
func startWithFlags(
	t *testing.T, env *testEnvironment, opts webhookserver.Options, args ...string,
) (*webhookserver.Server, []string) {
	t.Helper()
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	opts.BindFlags(flags)
	scope.Must(t, flags.Parse(args))
	server := env.newServer(opts)
	logged := &logRecordingServer{Server: server}
	env.startServer(logged)
	env.waitForCall(&tls.Config{})
	return server, logged.findLines("more than once")
}

func TestRepeatedFlag_LogsAndUsesLastValue(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		_, lines := startWithFlags(t, env, opts,
			"--webhook-tls-min-version=VersionTLS13", "--webhook-tls-min-version=VersionTLS12")
		const expected = `"flag"="--webhook-tls-min-version" "value"="VersionTLS12" "ignored"=["VersionTLS13"]`
		if len(lines) != 1 || !strings.HasPrefix(lines[0], `"level"=0`) || !strings.HasSuffix(lines[0], expected) {
			t.Errorf("logged %s, expected one line with %s", lines, expected)
		}
		if _, err := env.callHook(&tls.Config{MaxVersion: tls.VersionTLS12}); err != nil {
			t.Errorf("a call with TLS 1.2: %v", err)
		}
	})
}

func TestRepeatedFlag_DisablesBootstrap(t *testing.T) {
	t.Parallel()
	server, lines := startWithFlags(t, newTestEnvironment(t), webhookserver.Options{},
		"--webhook-cert-bootstrap", "--webhook-cert-bootstrap=false")
	const expected = `"flag"="--webhook-cert-bootstrap" "value"="false" "ignored"=["true"]`
	if len(lines) != 1 || !strings.HasSuffix(lines[0], expected) {
		t.Errorf("logged %s, expected one line with %s", lines, expected)
	}
	if server.Certs().Enabled() {
		t.Error("bootstrap is enabled")
	}
}
