package envflag

import (
	"flag"
	"io"
	"maps"
	"testing"
)

func parseMapFlag(text string) (pairs map[string]string, err error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	New(flags).Map(&pairs, "pairs", "")
	err = flags.Set("pairs", text)
	return pairs, err
}

func TestMap_Parse(t *testing.T) {
	for text, expected := range map[string]map[string]string{
		"":                        {},
		"a=1,b=2":                 {"a": "1", "b": "2"},
		" a = 1 , b=2, ":          {"a": "1", "b": "2"},
		"a=1\r\nb=2\r\n":          {"a": "1", "b": "2"},
		"a=,b=x=y":                {"a": "", "b": "x=y"},
		`"options=x=1,y=2",b=2`:   {"options": "x=1,y=2", "b": "2"},
		`note=say "hello" to Ann`: {"note": `say "hello" to Ann`},
		"a":                       nil,
		"options=x,y":             nil,
	} {
		if got, err := parseMapFlag(text); !maps.Equal(got, expected) || (err != nil) != (expected == nil) {
			t.Errorf("%q: got %q and the error %v, expected %q", text, got, err, expected)
		}
	}
}

func TestMap_RoundTrip(t *testing.T) {
	expected := map[string]string{"empty": "", "json": `{"a":"b","c":[1,2]}`, "lines": "one\ntwo"}
	if got, err := parseMapFlag(formatPairs(expected)); err != nil || !maps.Equal(got, expected) {
		t.Errorf("got %q and the error %v from %q", got, err, formatPairs(expected))
	}
}

func TestEnvVar_EscapesKubeletExpansion(t *testing.T) {
	for text, expected := range map[string]string{
		"5$":      "5$",
		"$HOME":   "$HOME",
		"$(HOME)": "$$(HOME)",
		"$$":      "$$$$",
		"$$$(A)":  "$$$$$$(A)",
	} {
		if got := EnvVar("a-flag", text); got.Name != "A_FLAG" || got.Value != expected {
			t.Errorf("%q: got %s=%q, expected %q", text, got.Name, got.Value, expected)
		}
	}
}
