// Package envflag binds a setting to a flag and to the environment variable of
// the same name. The flag overrides the variable, and the variable overrides the
// value set in code.
package envflag

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-logr/logr"
)

// Label returns the name of a setting for use in a message. It includes both the flag and the
// environment variable, because the user may have set either.
func Label(name string) string {
	return fmt.Sprintf("--%s (%s)", name, Variable(name))
}

// Variable returns the environment variable of the flag name.
func Variable(name string) string {
	return strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// Set binds settings to one flag set.
type Set struct {
	flags *flag.FlagSet
	// envErrors maps a flag name to the parse error of its environment variable, unless the flag
	// has overridden that variable.
	envErrors map[string]error
	// values contains the flags of the Set, by name.
	values map[string]*value
}

// New returns a Set that defines its flags in flags.
func New(flags *flag.FlagSet) *Set {
	return &Set{flags: flags, envErrors: map[string]error{}, values: map[string]*value{}}
}

// Defined returns a Set of the flags that other Sets have defined in flags so far.
// It lets a package call [Set.LogRepeated] for the flags of another package.
func Defined(flags *flag.FlagSet) *Set {
	s := New(flags)
	flags.VisitAll(func(f *flag.Flag) {
		if v, ok := f.Value.(*value); ok {
			s.values[f.Name] = v
		}
	})
	return s
}

// Err reports the environment variables that did not parse. It returns nil for a
// nil Set.
func (s *Set) Err() error {
	if s == nil {
		return nil
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(s.envErrors)) {
		errs = append(errs, s.envErrors[name])
	}
	return errors.Join(errs...)
}

// LogRepeated logs one line for each flag that was given more than once with
// different values. The last value wins, which can surprise a user who expects a
// list to grow. LogRepeated does nothing for a nil Set.
func (s *Set) LogRepeated(log logr.Logger) {
	if s == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		if args := s.values[name].args; len(args) > 1 {
			last := len(args) - 1
			log.Info("Flag was given more than once; only the last value is used",
				"flag", "--"+name, "value", args[last], "ignored", args[:last])
		}
	}
}

// Replay applies the configuration of s to another options struct. bind must define the same flags
// on that struct, which applies the environment variables. Replay then sets the command-line values
// that s received. It does nothing for a nil Set.
func (s *Set) Replay(bind func(*flag.FlagSet)) {
	if s == nil {
		return
	}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	bind(flags)
	for name, v := range s.values {
		for _, text := range v.args {
			_ = flags.Set(name, text) // Command-line parsing has already reported an invalid value.
		}
	}
}

// String binds a string.
func (s *Set) String(p *string, name, usage string) {
	s.bind(name, usage, value{defaultText: *p, set: func(text string) error {
		*p = text
		return nil
	}})
}

// List binds a list whose items are separated by commas or white space.
func (s *Set) List(p *[]string, name, usage string) {
	s.bind(name, usage, value{defaultText: strings.Join(*p, ","), set: func(text string) error {
		*p = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		return nil
	}})
}

// Bool binds a boolean.
func (s *Set) Bool(p *bool, name, usage string) {
	v := value{isBool: true, set: func(text string) error {
		b, err := strconv.ParseBool(text)
		if err != nil {
			return errors.New("must be true or false")
		}
		*p = b
		return nil
	}}
	if *p {
		v.defaultText = "true"
	}
	s.bind(name, usage, v)
}

// Duration binds a duration whose zero value selects a default. The flag and the
// variable therefore accept only a positive duration.
func (s *Set) Duration(p *time.Duration, name, usage string) {
	v := value{set: func(text string) error {
		d, err := time.ParseDuration(text)
		if err != nil || d <= 0 {
			return errors.New("must be a positive duration in h, m or s, such as 5s or 2160h")
		}
		*p = d
		return nil
	}}
	if *p != 0 {
		v.defaultText = p.String()
	}
	s.bind(name, usage, v)
}

// OptionalDuration binds a duration for which zero differs from unset.
func (s *Set) OptionalDuration(p **time.Duration, name, usage string) {
	v := value{set: func(text string) error {
		d, err := time.ParseDuration(text)
		if err != nil {
			return errors.New("must be a duration such as 3s, or 0")
		}
		*p = &d
		return nil
	}}
	if *p != nil {
		v.defaultText = (*p).String()
	}
	s.bind(name, usage, v)
}

func (s *Set) bind(name, usage string, v value) {
	parse := v.set
	// An empty variable is treated as unset, because templates render an unset value as an empty
	// string.
	if text := strings.TrimSpace(os.Getenv(Variable(name))); text != "" {
		if err := parse(text); err != nil {
			s.envErrors[name] = fmt.Errorf("%s: invalid value %q: %w", Label(name), text, err)
		}
	}
	v.set = func(text string) error {
		delete(s.envErrors, name)
		text = strings.TrimSpace(text)
		v.args = append(slices.DeleteFunc(v.args, func(earlier string) bool { return earlier == text }), text)
		return parse(text)
	}
	s.values[name] = &v
	s.flags.Var(&v, name, fmt.Sprintf("%s [$%s]", usage, Variable(name)))
}

// value is a flag.Value. The help text shows the value set in code as the default, regardless of
// the environment variable.
type value struct {
	defaultText string
	set         func(string) error
	isBool      bool
	// args contains the distinct values from the command line. The last one is in effect.
	args []string
}

func (v *value) String() string        { return v.defaultText }
func (v *value) Set(text string) error { return v.set(text) }
func (v *value) IsBoolFlag() bool      { return v.isBool }
