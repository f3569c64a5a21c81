package serving

import (
	"crypto/tls"
	"flag"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/webhookserver"
)

const (
	aes128 = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	aes256 = tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
	chacha = tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
)

func newTLS12Config(suites ...uint16) *tls.Config {
	return &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: suites}
}

// checkRejected checks that the running server rejects a client with cfg, with an error that contains alert.
func (env *testEnvironment) checkRejected(cfg *tls.Config, alert string) {
	env.t.Helper()
	if _, err := env.callHook(cfg); err == nil || !strings.Contains(err.Error(), alert) {
		env.t.Errorf("got error %v, expected %q", err, alert)
	}
}

func TestTLSPolicy_DefaultMinVersion(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		env.startAndWait(opts, newTLS12Config())
		if got := env.waitForCall(&tls.Config{}).Version; got != tls.VersionTLS13 {
			t.Errorf("negotiated %s", tls.VersionName(got))
		}
		env.checkRejected(&tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}, "protocol version")
	})
}

func TestTLSPolicy_MinVersionOverridesTLSOpts(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(_ *testing.T, env *testEnvironment, opts webhookserver.Options) {
		env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) {
			c.MinVersion = tls.VersionTLS12
			c.MaxVersion = tls.VersionTLS12
		}}
		opts.TLSMinVersion = "VersionTLS13"
		env.startAndWait(opts, &tls.Config{})
		env.checkRejected(newTLS12Config(), "protocol version")
	})
}

func TestTLSPolicy_GetConfigForClient(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		perClientConfig := &tls.Config{Certificates: []tls.Certificate{env.writeKeyPair().TLSCertificate()}}
		env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) {
			c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return perClientConfig, nil }
		}}
		opts.TLSMinVersion = "VersionTLS13"
		env.startAndWait(opts, &tls.Config{})
		env.checkRejected(newTLS12Config(), "protocol version")
		if perClientConfig.MinVersion != 0 {
			t.Error("the caller's configuration was changed")
		}
	})
}

func TestTLSPolicy_CipherSuites(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(_ *testing.T, env *testEnvironment, opts webhookserver.Options) {
		env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) { c.CipherSuites = []uint16{aes128} }}
		// The second is Kubernetes' short spelling, and the third belongs to TLS 1.3.
		opts.TLSCipherSuites = []string{
			tls.CipherSuiteName(aes256), "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", "TLS_AES_128_GCM_SHA256",
		}
		env.startAndWait(opts, newTLS12Config(aes256))
		env.waitForCall(newTLS12Config(chacha))
		env.waitForCall(&tls.Config{MinVersion: tls.VersionTLS13})
		env.checkRejected(newTLS12Config(aes128), "handshake failure")
	})
}

// It sets the environment, so it is not parallel.
func TestTLSPolicy_FlagOverridesVariable(t *testing.T) {
	t.Setenv("WEBHOOK_TLS_MIN_VERSION", "VersionTLS13")
	t.Setenv("WEBHOOK_TLS_CIPHER_SUITES", tls.CipherSuiteName(aes256))
	opts := newBootstrapOptions()
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	opts.BindFlags(flags)
	scope.Must(t, flags.Parse([]string{"--webhook-tls-min-version=VersionTLS12"}))
	env := newTestEnvironment(t)
	env.startAndWait(opts, newTLS12Config(aes256))
	env.checkRejected(newTLS12Config(aes128), "handshake failure")
}

func TestNew_InvalidTLSPolicy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ version, suite, expected string }{
		{"VersionTLS11", "", "insecure"},
		{"1.3", "", "must be VersionTLS12 or VersionTLS13"},
		{"", "ECDHE-RSA-AES128-GCM-SHA256", "unknown cipher suite"},
		{"", "TLS_ECDHE_RSA_WITH_RC4_128_SHA", "insecure cipher suite"},
		{"", "TLS_RSA_WITH_AES_128_GCM_SHA256", "insecure cipher suite"},
		{"", "TLS_AES_128_GCM_SHA256", "lists no suite of TLS 1.2"},
		{"VersionTLS13", tls.CipherSuiteName(aes128), "have no effect"},
	} {
		opts := webhookserver.Options{TLSMinVersion: c.version, TLSCipherSuites: strings.Fields(c.suite)}
		_, err := webhookserver.New(nil, webhook.Options{}, opts)
		if err == nil || !strings.Contains(err.Error(), c.expected) || !strings.Contains(err.Error(), "--webhook-tls-") {
			t.Errorf("version %q, suite %q: got error %v, expected %q and the flag", c.version, c.suite, err, c.expected)
		}
	}
}

func TestTLSPolicy_Groups(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(_ *testing.T, env *testEnvironment, opts webhookserver.Options) {
		opts.TLSGroups = []string{"x25519mlkem768", "CurveP384"}
		env.startAndWait(opts, &tls.Config{CurvePreferences: []tls.CurveID{tls.X25519MLKEM768}})
		env.waitForCall(&tls.Config{CurvePreferences: []tls.CurveID{tls.CurveP384}})
		env.checkRejected(&tls.Config{CurvePreferences: []tls.CurveID{tls.X25519}}, "handshake failure")
	})
}

func TestNew_InvalidProfileOrCallerOptions(t *testing.T) {
	t.Parallel()
	for expected, opts := range map[string]webhookserver.Options{
		`unknown group "P-256"`:                                   {TLSGroups: []string{"P-256"}},
		"must be auto, cluster or none":                           {TLSProfile: "Modern"},
		"requires a rest.Config":                                  {TLSProfile: "cluster"},
		"--webhook-caller-names (WEBHOOK_CALLER_NAMES): required": {CallerCA: "ca.crt"},
		"--webhook-caller-ca (WEBHOOK_CALLER_CA): required":       {CallerNames: []string{"kube-apiserver"}},
		"must be require or audit": {
			CallerCA: "ca.crt", CallerNames: []string{"kube-apiserver"}, CallerPolicy: "warn",
		},
	} {
		_, err := webhookserver.New(nil, webhook.Options{}, opts)
		checkErrorContains(t, err, expected)
	}
	env := newTestEnvironment(t)
	opts := webhookserver.Options{CallerCA: env.base.CertDir + "/tls.key", CallerNames: []string{"kube-apiserver"}}
	err := env.newServer(opts).Start(t.Context())
	if err == nil || !strings.Contains(err.Error(), "load "+opts.CallerCA) {
		t.Errorf("Start with a key as CallerCA: %v", err)
	}
}

func TestTLSPolicy_UnsetPreservesTLSOpts(t *testing.T) {
	t.Parallel()
	runInEveryMode(t, func(t *testing.T, env *testEnvironment, opts webhookserver.Options) {
		env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) {
			c.MinVersion = tls.VersionTLS13
			c.NextProtos = []string{"http/1.1"}
		}}
		if got := env.startAndWait(opts, &tls.Config{}).NegotiatedProtocol; got != "http/1.1" {
			t.Errorf("negotiated %q", got)
		}
		env.checkRejected(newTLS12Config(), "protocol version")
	})
}

func TestStart_RejectsCertificateInTLSOpts(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	customCert := env.writeKeyPair().TLSCertificate()
	env.base.TLSOpts = []func(*tls.Config){func(c *tls.Config) { c.Certificates = []tls.Certificate{customCert} }}
	err := env.newServer(newBootstrapOptions()).Start(t.Context())
	if err == nil || !strings.Contains(err.Error(), "remove it from TLSOpts") {
		t.Errorf("Start: %v", err)
	}
}
