package webhookserver_test

import (
	"encoding/json"
	"flag"
	"testing"
	"time"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/webhookserver"
)

func TestEnv_RoundTrip(t *testing.T) {
	expected := webhookserver.Options{
		TLSMinVersion: "VersionTLS12", TLSCipherSuites: []string{"A", "B"}, ShutdownDelay: new(time.Duration(0)),
		TLSGroups: []string{"X25519"}, TLSProfile: "none",
		CallerCA: "/ca.crt", CallerNames: []string{"a"}, CallerPolicy: "audit",
		Certs: bootstrap.Options{
			Enabled: true, Source: "ca", Fallback: true, Service: "s", Namespace: "n",
			Secret: "managed", SourceSecret: "external", Issuer: "Issuer/i",
			SecretLabels: map[string]string{"a": "b"}, SecretAnnotations: map[string]string{"list": "x,y", "c": ""},
			Targets: []string{"crd/a", "mutating"}, ExtraNames: []string{"a", "::1"},
			URL: "https://a:1", ClientAuth: true,
			Lifetime: time.Hour, CALifetime: 2 * time.Hour, KeyAlgorithm: "rsa-2048",
			Settle: time.Second, ExportDir: "/a b",
			RegisterManifest: "kind: A\nmetadata: {}", RegisterPolicy: "enforce", Owner: "olm",
		},
	}
	env := expected.Env()
	for _, variable := range env {
		t.Setenv(variable.Name, variable.Value)
	}
	var got webhookserver.Options
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flagCount := 0
	got.BindFlags(flags)
	flags.VisitAll(func(*flag.Flag) { flagCount++ })
	if flagCount != len(env) {
		t.Errorf("there are %d flags and %d variables: %v", flagCount, len(env), env)
	}
	gotJSON, _ := json.Marshal(got)
	if expectedJSON, err := json.Marshal(expected); err != nil || string(gotJSON) != string(expectedJSON) {
		t.Errorf("got  %s\nexpected %s, error %v", gotJSON, expectedJSON, err)
	}
	// The controller's own environment is not part of the options that it passes on.
	if env := (webhookserver.Options{}).Env(); len(env) > 0 {
		t.Errorf("empty options return %v", env)
	}
}
