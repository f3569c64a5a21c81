package envflag_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/spf13/pflag"

	"github.com/hookcert/hookcert/internal/envflag"
)

var parsers = map[string]func(*flag.FlagSet, []string) error{
	"flag": (*flag.FlagSet).Parse,
	"pflag": func(flags *flag.FlagSet, args []string) error {
		outer := pflag.NewFlagSet("", pflag.ContinueOnError)
		outer.AddGoFlagSet(flags)
		return outer.Parse(args)
	},
}

// captureRepeatedLog returns the key-value pairs of each line that set.LogRepeated logs.
func captureRepeatedLog(set *envflag.Set) (lines []string) {
	set.LogRepeated(funcr.New(func(_, line string) {
		_, pairs, _ := strings.Cut(line, `"flag"=`)
		lines = append(lines, pairs)
	}, funcr.Options{}))
	return lines
}

func TestLogRepeated_LastValueWins(t *testing.T) {
	// A flag that overrides its variable is not a repeated flag.
	t.Setenv("TEST_TEXT", "from-env")
	for _, tc := range []struct {
		args, expectedValues string
		expectedLog          []string
	}{
		{"--test-text=a", "a [] false 0s 0s", nil},
		{"--test-text=a --test-text=a --test-on --test-on=true", "a [] true 0s 0s", nil},
		{"--test-text=a --test-text=", " [] false 0s 0s", []string{`"--test-text" "value"="" "ignored"=["a"]`}},
		{
			"--test-text=a --test-text=b --test-text=c --test-text=a",
			"a [] false 0s 0s",
			[]string{`"--test-text" "value"="a" "ignored"=["b" "c"]`},
		},
		{
			"--test-list=a,b --test-list c",
			"from-env [c] false 0s 0s",
			[]string{`"--test-list" "value"="c" "ignored"=["a,b"]`},
		},
		{
			"--test-on --test-on=false",
			"from-env [] false 0s 0s",
			[]string{`"--test-on" "value"="false" "ignored"=["true"]`},
		},
		{"--test-period=1s --test-delay=3s --test-period=2s --test-delay=4s", "from-env [] false 2s 4s", []string{
			`"--test-delay" "value"="4s" "ignored"=["3s"]`,
			`"--test-period" "value"="2s" "ignored"=["1s"]`,
		}},
	} {
		for parser, parse := range parsers {
			t.Run(parser+" "+tc.args, func(t *testing.T) {
				var (
					text   string
					list   []string
					on     bool
					period time.Duration
					delay  = new(time.Duration)
				)
				flags := flag.NewFlagSet("", flag.ContinueOnError)
				set := envflag.New(flags)
				set.String(&text, "test-text", "")
				set.List(&list, "test-list", "")
				set.Bool(&on, "test-on", "")
				set.Duration(&period, "test-period", "")
				set.OptionalDuration(&delay, "test-delay", "")
				if err := parse(flags, strings.Fields(tc.args)); err != nil {
					t.Fatal(err)
				}
				got := fmt.Sprintf("%s %s %t %s %s", text, list, on, period, delay)
				if got != tc.expectedValues {
					t.Errorf("the values are %q, expected %q", got, tc.expectedValues)
				}
				if got := captureRepeatedLog(set); !slices.Equal(got, tc.expectedLog) {
					t.Errorf("logged %s, expected %s", got, tc.expectedLog)
				}
			})
		}
	}
}

func TestLogRepeated_IgnoresOtherSets(t *testing.T) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.String("plain", "", "")
	first := envflag.New(flags)
	second := envflag.New(flags)
	first.String(new(string), "test-first", "")
	defined := envflag.Defined(flags)
	second.String(new(string), "test-second", "")
	args := strings.Fields("--plain=a --plain=b --test-first=a --test-first=b --test-second=a --test-second=b")
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	const values = ` "value"="b" "ignored"=["a"]`
	for name, tc := range map[string]struct {
		set      *envflag.Set
		expected []string
	}{
		"first":   {first, []string{`"--test-first"` + values}},
		"second":  {second, []string{`"--test-second"` + values}},
		"Defined": {defined, []string{`"--test-first"` + values}},
		"nil":     {nil, nil},
	} {
		if got := captureRepeatedLog(tc.set); !slices.Equal(got, tc.expected) {
			t.Errorf("%s logged %s, expected %s", name, got, tc.expected)
		}
	}
}
