package webhookserver_test

import (
	"encoding/json"
	"flag"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/webhookserver"
)

type operatorConfig struct {
	Workers int                   `json:"workers"`
	Webhook webhookserver.Options `json:"webhook"`
}

const configFile = `
workers: 3
webhook:
  shutdownDelay: 0s
  tlsMinVersion: VersionTLS12
  certs: {enabled: false, service: from-file, namespace: from-file, secret: from-file, lifetime: 720h, targets: [validating/a]}
`

// runCobraCommand binds the options as a cobra program does, and calls run once the command line is parsed.
func runCobraCommand(t *testing.T, opts *webhookserver.Options, run func()) {
	t.Helper()
	t.Setenv("WEBHOOK_CERT_NAMESPACE", "from-variable")
	t.Setenv("WEBHOOK_CERT_SERVICE", "from-variable")
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	opts.BindFlags(flags)
	ran := false
	command := &cobra.Command{Args: cobra.NoArgs, Run: func(*cobra.Command, []string) { run(); ran = true }}
	command.Flags().AddGoFlagSet(flags)
	command.SetArgs([]string{
		"--webhook-cert-bootstrap", "--webhook-cert-service", "from-flag", "--webhook-tls-min-version=VersionTLS13",
	})
	if err := command.Execute(); err != nil || !ran {
		t.Fatalf("the command did not run: %v", err)
	}
}

func TestConfigFile_FlagAndVariableTakePrecedence(t *testing.T) {
	const expected = "WEBHOOK_CERT_BOOTSTRAP=true WEBHOOK_CERT_LIFETIME=720h0m0s " +
		"WEBHOOK_CERT_NAMESPACE=from-variable WEBHOOK_CERT_SECRET=from-file " +
		"WEBHOOK_CERT_SERVICE=from-flag WEBHOOK_CERT_TARGETS=validating/a WEBHOOK_SHUTDOWN_DELAY=0s " +
		"WEBHOOK_TLS_MIN_VERSION=VersionTLS13"
	for name, load := range map[string]func(*operatorConfig) error{
		"DecodedInPlace": func(c *operatorConfig) error { return yaml.UnmarshalStrict([]byte(configFile), c) },
		"CopiedFromAnotherValue": func(c *operatorConfig) error {
			var file operatorConfig
			err := yaml.Unmarshal([]byte(configFile), &file)
			c.Workers = file.Workers
			c.Webhook.Certs = file.Webhook.Certs
			c.Webhook.ShutdownDelay = file.Webhook.ShutdownDelay
			c.Webhook.TLSMinVersion = file.Webhook.TLSMinVersion
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			var config operatorConfig
			runCobraCommand(t, &config.Webhook, func() {
				if err := load(&config); err != nil || config.Workers != 3 {
					t.Fatalf("got %+v, %v", config, err)
				}
			})
			var got []string
			for _, v := range config.Webhook.Env() {
				got = append(got, v.Name+"="+v.Value)
			}
			if strings.Join(got, " ") != expected {
				t.Errorf("got  %s\nexpected %s", got, expected)
			}

			config.Webhook.Certs.Metrics = prometheus.NewRegistry()
			server, err := webhookserver.New(&rest.Config{}, webhook.Options{}, config.Webhook)
			if err != nil {
				t.Fatal(err)
			}
			equivalent, err := webhookserver.New(&rest.Config{}, webhook.Options{}, webhookserver.Options{
				TLSMinVersion: "VersionTLS13", ShutdownDelay: new(time.Duration),
				Certs: bootstrap.Options{
					Enabled: true, Service: "from-flag", Namespace: "from-variable", Secret: "from-file",
					Lifetime: 720 * time.Hour,
					Targets:  []string{"validating/a"}, Metrics: prometheus.NewRegistry(),
				},
			})
			if err != nil ||
				!reflect.DeepEqual(webhookserver.GetSettings(t, server), webhookserver.GetSettings(t, equivalent)) {
				t.Errorf("the server has %+v; error %v", webhookserver.GetSettings(t, server).Bootstrap, err)
			}
		})
	}
}

func TestConfigFile_ErrorNamesField(t *testing.T) {
	for text, expected := range map[string]string{
		"webhook: {certs: {sorce: ca}}":      `unknown field "sorce"`,
		"webhook: {source: ca}":              `unknown field "source"`,
		"webhook: {certs: {lifetime: 30d}}":  `"30d"`,
		"webhook: {certs: {settle: 5}}":      "settle",
		"webhook: {certs: {caLifetime: 1y}}": "caLifetime",
		"webhook: {certs: {targets: all}}":   "targets",
		"webhook: {shutdownDelay: 5}":        "shutdownDelay",
	} {
		err := yaml.Unmarshal([]byte(text), &operatorConfig{})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got the error %v, expected %q", text, err, expected)
		}
	}
}

func TestOptions_JSONRoundTripAndDeepCopy(t *testing.T) {
	var first, second operatorConfig
	if err := yaml.Unmarshal([]byte(configFile), &first); err != nil {
		t.Fatal(err)
	}
	encoded, _ := json.Marshal(first)
	if err := json.Unmarshal(encoded, &second); err != nil || !reflect.DeepEqual(first, second) {
		t.Errorf("%s is decoded as %+v, %v", encoded, second, err)
	}
	var copied webhookserver.Options
	first.Webhook.DeepCopyInto(&copied)
	copied.Certs.Targets[0] = "changed"
	*copied.ShutdownDelay = time.Hour
	if !reflect.DeepEqual(first, second) {
		t.Errorf("modifying the copy modified the original: %+v", first)
	}
}
