package manifest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
)

const (
	serviceA = "apiVersion: v1\nkind: Service\nmetadata:\n  name: a\n"
	serviceB = "apiVersion: v1\nkind: Service\nmetadata:\n  name: b\n"
	jsonA    = `{"apiVersion":"v1","kind":"Service","metadata":{"name":"a"}}`
	jsonB    = `{"apiVersion":"v1","kind":"Service","metadata":{"name":"b"}}`
	both     = serviceA + "---\n" + serviceB
)

func read(t *testing.T, text string) *manifest.File {
	t.Helper()
	f, err := manifest.Read("in.yaml", strings.NewReader(text))
	must(t, err)
	return f
}

func write(t *testing.T, f *manifest.File) string {
	t.Helper()
	out, err := f.YAML()
	must(t, err)
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func set(t *testing.T, o *manifest.Object, key string, value any) {
	t.Helper()
	must(t, o.Edit(func(object *unstructured.Unstructured) error {
		object.Object[key] = value
		return nil
	}))
}

func values(t *testing.T, f *manifest.File) (all []any) {
	t.Helper()
	for _, o := range f.Objects() {
		var value any
		must(t, o.Decode(&value))
		all = append(all, value)
	}
	return all
}

func forms() map[string]string {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(both, "\n", "\r\n"))
	return map[string]string{
		"comments and empty documents": "# top\n---\n---\n# only this\n--- # a\n" + serviceA + "---\nnull\n---\n" + serviceB + "---\n",
		"CRLF":                         strings.ReplaceAll(both, "\n", "\r\n"),
		"byte order marks":             "\ufeff" + serviceA + "---\n\ufeff" + serviceB,
		"UTF-16":                       utf16,
		"no final newline":             strings.TrimSpace(both),
		"end markers":                  serviceA + "...\n---\n" + serviceB + "...\n",
		"Latin-1 in a comment":         both + "# caf\xe9\n",
		"a last line that fills the reader's buffer": serviceA + "---\n" + jsonB + strings.Repeat(" ", 4096-len(jsonB)),
		"concatenated JSON":                          jsonA + jsonB,
		"JSON with a comment":                        jsonA + "\n# a\n---\n" + serviceB,
		"flow style":                                 "{apiVersion: v1, kind: Service, metadata: {name: a}}\n---\n" + serviceB,
		"a List":                                     "apiVersion: v1\nkind: List\nitems:\n- " + jsonA + "\n- " + jsonB,
		"an empty List":                              "apiVersion: v1\nkind: List\nitems:\n---\n" + both,
		"a typed List":                               "apiVersion: v1\nkind: ServiceList\nitems:\n- metadata: {name: a}\n- metadata: {name: b}",
		"nested Lists":                               `{"apiVersion":"v1","kind":"List","items":[` + jsonA + `,{"apiVersion":"v1","kind":"List","items":[` + jsonB + `]}]}`,
		"aliases":                                    "apiVersion: v1\nkind: List\nitems:\n- &a " + jsonA + "\n- {<<: *a, metadata: {name: b}}",
	}
}

func TestEveryFormGivesTheSameObjects(t *testing.T) {
	want := values(t, read(t, both))
	for name, text := range forms() {
		t.Run(name, func(t *testing.T) {
			f := read(t, text)
			out := write(t, f)
			if got := values(t, f); !reflect.DeepEqual(got, want) {
				t.Errorf("read %v", got)
			}
			if got := values(t, read(t, out)); !reflect.DeepEqual(got, want) || strings.HasPrefix(out, "{") {
				t.Errorf("wrote\n%s", out)
			}
		})
	}
}

func TestBadInputIsNamedByDocumentAndLine(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 80; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	const hook = "apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\nmetadata: {name: m}\n"
	for name, c := range map[string]struct{ text, namespace, want string }{
		"a tab":                     {both + "\tx: y\n", "n", "in.yaml: document 2 at line 6: yaml: line 10: found a tab"},
		"a stray colon":             {both + "spec: a: b\n", "n", "line 10: mapping values are not allowed"},
		"a template":                {serviceA + "spec: {{ .Values.spec }}\n", "n", "render it first"},
		"content after a separator": {"--- " + jsonA, "n", "put --- on a line of its own"},
		"bad JSON":                  {jsonA + jsonB + "\n{\"kind\" 1}", "n", "not valid JSON: value 3"},
		"cut JSON":                  {jsonA + "\n" + jsonB[:30], "n", "document 1 at line 1: yaml: line 3"},
		"a JSON array":              {"[" + jsonA + "]", "n", "not a Kubernetes object"},
		"a log line":                {"Pulled chart\n---\n" + both, "n", "document 1 at line 1: not a Kubernetes object"},
		"an item of no kind":        {"apiVersion: v1\nkind: List\nitems: [{}]", "n", "line 1, item 1: not a Kubernetes object"},
		"nested aliases":            {bomb, "n", "excessive aliasing"},
		"a long aliased text":       {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1100) + "]", "n", "aliases expand to more than the limit of 64 MiB"},
		"a large document":          {serviceA + "spec: [" + strings.Repeat("1,", 4<<20) + "]", "n", "larger than the limit of 8 MiB"},
		"deep nesting":              {serviceA + "spec: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "n", "deeper than the limit of 200 levels"},
		"no namespace":              {both, "", "document 1 at line 1: Service a has no namespace; pass -n"},
		"none in a call":            {hook + "webhooks: [{clientConfig: {service: {name: s}}}]", "", "pass -n"},
		"twice":                     {both + "---\n" + serviceA + "spec: {}\n", "n", "document 3 at line 11: Service n/a is given twice with different content, first at in.yaml: document 1"},
		"v1beta1":                   {strings.Replace(hook, "v1", "v1beta1", 1), "n", "convert it to admissionregistration.k8s.io/v1"},
		"a wrong type":              {serviceA + "spec: {ports: 1}\n", "n", "document 1 at line 1: not a valid Service"},
	} {
		t.Run(name, func(t *testing.T) {
			f, err := manifest.Read("in.yaml", strings.NewReader(c.text))
			if err == nil {
				_, err = f.Model(c.namespace)
			}
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestInputOverTheLimitIsRefused(t *testing.T) {
	if _, err := manifest.Open("-", io.LimitReader(endless{}, 2*manifest.MaxSize)); err == nil || !strings.Contains(err.Error(), "standard input: larger than the limit of 64 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestModelTakesARepeatedObjectOnce(t *testing.T) {
	objects, err := read(t, both+"---\n"+jsonA).Model("n")
	must(t, err)
	if len(objects.Services) != 2 || objects.Services[0].Namespace != "n" {
		t.Errorf("got %v", objects.Services)
	}
}

func TestOnlyChangedDocumentsLoseTheirText(t *testing.T) {
	const (
		kept    = "# Licence\n\n--- # first\nkind:   Service # why\napiVersion: v1\nmetadata: {name: 'a'}\n"
		edited  = "---\n# Source: b\nkind: Service\napiVersion: v1\nmetadata: {name: b}\n"
		removed = "---\n# Source: c\nkind: Service\napiVersion: v1\nmetadata: {name: c}\n"
	)
	f := read(t, kept+edited+removed+"# end\n")
	if got := write(t, f); got != kept+edited+removed+"# end\n" {
		t.Errorf("with no edit the file became\n%s", got)
	}
	objects := f.Objects()
	set(t, objects[0], "kind", "Service")
	set(t, objects[1], "spec", nil)
	f.InsertBefore(objects[1], read(t, jsonA).Objects()[0])
	f.Remove(objects[2])
	if got, want := write(t, f), kept+"---\n"+serviceA+"---\n# Source: b\n"+serviceB+"spec: null\n"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestEncodingKeepsTheMeaning(t *testing.T) {
	all := []any{int64(9007199254740993), 0.5, true, nil, []any{}, map[string]any{}}
	for _, s := range []string{
		"", "yes", "N", "1e3", "0755", "0x1f", "1_000", "1:30", "null", "~", "2026-01-01", "a: b", "# c", "*a", "- x", "\x1b[2J", "\x7f",
		"a\nb", "a\n\n", "\n a", " a\nb", "\ta\nb", "a \nb", "a\r\nb", "x\n---\nkind: Secret\n", "a\u0085b", "a\u2028--- b", "a\n\ufeffb", "😀",
	} {
		all = append(all, s, map[string]any{s: []any{s}})
	}
	for _, value := range all {
		f := read(t, serviceA)
		set(t, f.Objects()[0], "value", value)
		out := write(t, f)
		var got struct{ Value json.RawMessage }
		must(t, read(t, out).Objects()[0].Decode(&got))
		if want, _ := json.Marshal(value); !bytes.Equal(got.Value, want) {
			t.Errorf("%s became %s, by way of\n%s", want, got.Value, out)
		}
	}
}

func TestAnObjectThatYAMLWouldChangeIsNotWritten(t *testing.T) {
	f := read(t, serviceA)
	set(t, f.Objects()[0], "<<", map[string]any{"a": "b"})
	if out, err := f.YAML(); err == nil || !strings.Contains(err.Error(), "would change its meaning") {
		t.Errorf("got the error %v, and\n%s", err, out)
	}
}

// Whatever is read is written with the same meaning, in a form that a second pass leaves alone.
func FuzzRead(f *testing.F) {
	for _, text := range forms() {
		f.Add(text)
	}
	f.Add(`--- --- {"apiVersion":0A,"kind":A}`)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := manifest.Read("in.yaml", strings.NewReader(text))
		if err != nil {
			return
		}
		_, _ = file.Model("n")
		for range 2 {
			raw, err := file.YAML()
			if err != nil {
				return // a refusal changes no meaning
			}
			out := string(raw)
			again := read(t, out)
			if !reflect.DeepEqual(values(t, again), values(t, file)) || write(t, again) != out {
				t.Fatalf("the output does not read back:\n%s", out)
			}
			for _, o := range file.Objects() {
				set(t, o, "edited", true)
			}
		}
	})
}
