package plugin

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Report is the output of `check -o json`. It is declared again here, so that a change to that format fails a test.
type Report struct {
	Output     `json:"-"`
	Services   []Service
	NotChecked []SkippedCheck
}

// Service is the result for one Service.
type Service struct {
	Namespace, Name, Source string
	Pods                    []struct {
		Name, Issuer string
		Ready        bool
		NotAfter     time.Time
		TLS          struct {
			Profile, MinVersion  string
			CipherSuites, Groups []string
		}
		Callers string
	}
	Targets []struct {
		Kind, Name string
		Roots      int
		Pods       map[string]string
	}
	ForeignRoots []struct{ Subject, Fingerprint string }
	Unverified   string
	Findings     []Finding
	NotChecked   []SkippedCheck
}

// Finding is one fault.
type Finding struct {
	Severity, Code, Cause, Caution, Fix string
	Objects                             []string
}

// SkippedCheck is a check that was skipped, and the reason.
type SkippedCheck struct{ What, Why string }

// Check runs `check -o json`. Unless args override it, --pod-timeout is long enough for a busy machine.
func (p *Plugin) Check(args ...string) Report {
	p.t.Helper()
	return p.Run(append([]string{"check", "--output=json", "--pod-timeout=30s"}, args...)...).ParseReport()
}

// destructiveFix matches a command that deletes an object or a webhook, or unserves a version of a CRD.
var destructiveFix = regexp.MustCompile(` delete |"delete"|/served","value":false`)

// ParseReport parses the standard output. It fails the test if a destructive fix has no caution.
func (o Output) ParseReport() Report {
	o.t.Helper()
	r := Report{Output: o}
	decoder := json.NewDecoder(strings.NewReader(o.Stdout))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		o.t.Fatalf("parsing the report: %v\n%s", err, o)
	}
	for _, s := range r.Services {
		for _, f := range s.Findings {
			if destructiveFix.MatchString(f.Fix) && f.Caution == "" {
				o.t.Errorf("the finding %s has no caution for its fix %s", f.Code, f.Fix)
			}
		}
	}
	return r
}

// Codes returns the codes of the findings, sorted and deduplicated.
func (r Report) Codes() (codes []string) {
	for _, s := range r.Services {
		for _, f := range s.Findings {
			codes = append(codes, f.Code)
		}
	}
	slices.Sort(codes)
	return slices.Compact(codes)
}

// ExpectCodes fails the test immediately unless the check had the exit status, and findings with
// exactly these codes.
func (r Report) ExpectCodes(status int, codes ...string) Report {
	r.t.Helper()
	if r.ExitCode != status || !slices.Equal(r.Codes(), slices.Sorted(slices.Values(codes))) {
		r.t.Fatalf("expected exit status %d and the findings %v, got %v:\n%s", status, codes, r.Codes(), r.Output)
	}
	return r
}

// Findings returns the findings that have the given code.
func (r Report) Findings(code string) (found []Finding) {
	for _, s := range r.Services {
		found = append(found, slices.DeleteFunc(slices.Clone(s.Findings), func(f Finding) bool { return f.Code != code })...)
	}
	return found
}

// SkippedChecks returns every skipped check, one per line.
func (r Report) SkippedChecks() string {
	all := slices.Clone(r.NotChecked)
	for _, s := range r.Services {
		all = append(all, s.NotChecked...)
	}
	var lines strings.Builder
	for _, o := range all {
		lines.WriteString(o.What + ": " + o.Why + "\n")
	}
	return lines.String()
}

// CountState returns the number of (target, pod) pairs that have the given state.
func (s Service) CountState(state string) (n int) {
	for _, t := range s.Targets {
		for _, got := range t.Pods {
			if got == state {
				n++
			}
		}
	}
	return n
}

// ExpectCause returns the findings that have code, and fails the test unless the cause of the first
// contains substring.
func (r Report) ExpectCause(code, substring string) []Finding {
	r.t.Helper()
	findings := r.Findings(code)
	if len(findings) == 0 || !strings.Contains(findings[0].Cause, substring) {
		r.t.Fatalf("expected finding %s with a cause that contains %q:\n%s", code, substring, r)
	}
	return findings
}
