package webhookserver_test

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/webhookserver"
)

var referenceRowPattern = regexp.MustCompile("(?m)^\\| `--([a-z-]+)` \\| `([A-Z_]+)` \\| `(\\w+)` \\| ?(.*?) \\|")

// setting is a row of the configuration reference.
type setting struct {
	flag, variable, field string
	// defaultValue is empty unless the reference gives the default as a value.
	defaultValue string
}

func readDocumentedSettings(t *testing.T) (settings []setting) {
	t.Helper()
	doc, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range referenceRowPattern.FindAllStringSubmatch(string(doc), -1) {
		s := setting{flag: row[1], variable: row[2], field: row[3]}
		if strings.HasPrefix(row[4], "`") {
			s.defaultValue = strings.Split(row[4], "`")[1]
		}
		settings = append(settings, s)
	}
	return settings
}

func bindOptions() (*webhookserver.Options, *flag.FlagSet) {
	opts := &webhookserver.Options{}
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	opts.BindFlags(fs)
	return opts, fs
}

func TestConfigurationReference_MatchesFlags(t *testing.T) {
	_, fs := bindOptions()
	documented := map[string]bool{}
	for _, s := range readDocumentedSettings(t) {
		documented[s.flag] = true
		t.Run(s.flag, func(t *testing.T) {
			f := fs.Lookup(s.flag)
			if f == nil {
				t.Fatal("there is no such flag")
			}
			isBool := s.defaultValue == "false"
			if !isBool && !strings.Contains(f.Usage, s.defaultValue) {
				t.Errorf("the default %s is not the one in its usage: %s", s.defaultValue, f.Usage)
			}
			value := "7s" // a duration, a string and a list
			if isBool {
				value = "true"
			} else if strings.HasSuffix(s.field, "Labels") || strings.HasSuffix(s.field, "Annotations") {
				value = "key=value"
			}
			t.Setenv(s.variable, value)
			opts, _ := bindOptions()
			field := reflect.ValueOf(*opts).FieldByName(s.field)
			if !field.IsValid() {
				field = reflect.ValueOf(opts.Certs).FieldByName(s.field)
			}
			if !field.IsValid() || field.IsZero() {
				t.Errorf("%s does not set the field %s", s.variable, s.field)
			}
		})
	}
	fs.VisitAll(func(f *flag.Flag) {
		if !documented[f.Name] {
			t.Errorf("--%s is not in the reference", f.Name)
		}
	})
}

func TestConfigurationReference_MatchesDefaults(t *testing.T) {
	t.Setenv("WEBHOOK_CERT_BOOTSTRAP", "true")
	t.Setenv("WEBHOOK_CERT_SERVICE", "webhook")
	t.Setenv("WEBHOOK_CERT_NAMESPACE", "system")
	for _, s := range readDocumentedSettings(t) {
		if s.defaultValue == "" {
			continue
		}
		t.Run(s.flag, func(t *testing.T) {
			resolveSettings := func(value string) webhookserver.Settings {
				t.Setenv(s.variable, value)
				opts, _ := bindOptions()
				opts.Certs.Metrics = prometheus.NewRegistry()
				server, err := webhookserver.New(&rest.Config{}, webhook.Options{}, *opts)
				if err != nil {
					t.Fatal(err)
				}
				return webhookserver.GetSettings(t, server)
			}
			unset := resolveSettings("")
			documented := resolveSettings(strings.ReplaceAll(s.defaultValue, "<service>", "webhook"))
			if !reflect.DeepEqual(unset, documented) {
				t.Errorf("the default is not %s:\nunset      %+v %+v\ndocumented %+v %+v",
					s.defaultValue, unset, unset.Bootstrap, documented, documented.Bootstrap)
			}
		})
	}
}

func TestPortingSnippet_MatchesExample(t *testing.T) {
	page, errPage := os.ReadFile("../docs/porting.md")
	example, errExample := os.ReadFile("example_operator_test.go")
	if err := errors.Join(errPage, errExample); err != nil {
		t.Fatal(err)
	}
	snippet := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(page)
	if snippet == nil || !bytes.Contains(example, snippet[1]) {
		t.Error("the first Go snippet in docs/porting.md is not in example_operator_test.go")
	}
}
