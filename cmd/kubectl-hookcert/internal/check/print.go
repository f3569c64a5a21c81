package check

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
	"github.com/hookcert/hookcert/internal/trust"
)

// These limits keep the text short where a Service has hundreds of targets. The JSON has everything.
const (
	maxHealthyTargets = 8
	maxObjects        = 3
)

// Print writes the report for a person.
func (r *Report) Print(out io.Writer) error {
	p := printer{text.NewTable(out)}
	omissions := len(r.NotChecked)
	for _, s := range r.Services {
		p.service(s)
		omissions += len(s.NotChecked)
	}
	p.omissions("", r.NotChecked)
	summary := fmt.Sprintf("%s: %s, %s", count(len(r.Services), "Service"), count(r.Count(Error), "error"), count(r.Count(Warning), "warning"))
	if omissions > 0 {
		summary += fmt.Sprintf(", %d not checked", omissions)
	}
	p.Line(summary + ".")
	return p.Flush()
}

type printer struct{ text.Table }

func (p printer) service(s *Service) {
	p.Line(fmt.Sprintf("Service %s/%s (source: %s)", s.Namespace, s.Name, s.Source))
	if len(s.Pods) > 0 {
		p.Line()
		p.Line("  POD", "READY", "ISSUER", "EXPIRES")
	}
	for _, pod := range s.Pods {
		expires := "-"
		if !pod.NotAfter.IsZero() {
			expires = pod.NotAfter.UTC().Format(time.RFC3339)
		}
		ready := "no"
		if pod.Ready {
			ready = "yes"
		}
		p.Line("  "+pod.Name, ready, cmp.Or(pod.Issuer, "-"), expires)
	}
	p.Line()
	var policies []string
	for _, pod := range s.Pods {
		if line := pod.policy(); line != "" && !slices.Contains(policies, line) {
			policies = append(policies, line)
			p.Line("  " + line)
		}
	}
	if len(policies) > 0 {
		p.Line()
	}
	p.Line("  TARGET", "ROOTS", "VERIFIES")
	healthy := 0
	for _, t := range s.Targets {
		verifies, rejects := t.verifies()
		if !rejects {
			healthy++
		}
		if rejects || healthy <= maxHealthyTargets {
			p.Line("  "+t.Kind+" "+t.Name, fmt.Sprint(t.Roots), verifies)
		}
	}
	if healthy > maxHealthyTargets {
		p.Line(fmt.Sprintf("  and %d more that reject no pod", healthy-maxHealthyTargets))
	}
	p.Line()
	for _, root := range s.ForeignRoots[:min(len(s.ForeignRoots), maxObjects)] {
		p.Line(fmt.Sprintf("  root that no pod needs: %s (%.16s)", root.Subject, root.Fingerprint))
	}
	if more := len(s.ForeignRoots) - maxObjects; more > 0 {
		p.Line(fmt.Sprintf("  and %d more, which kubectl hookcert roots lists", more))
	}
	if len(s.ForeignRoots) > 0 {
		p.Line()
	}
	for _, f := range s.Findings {
		objects := strings.Join(f.Objects[:min(len(f.Objects), maxObjects)], ", ")
		if len(f.Objects) > maxObjects {
			objects += fmt.Sprintf(" and %d more", len(f.Objects)-maxObjects)
		}
		p.Line(fmt.Sprintf("  %s %s: %s", f.Severity, f.Code, objects))
		p.Line("    " + f.Cause)
		if f.Caution != "" {
			p.Line("    caution: " + f.Caution)
		}
		if f.Fix != "" {
			p.Line("    fix: " + f.Fix)
		}
		p.Line()
	}
	p.omissions("  ", s.NotChecked)
}

func (p printer) omissions(indent string, omissions []Omission) {
	for _, o := range omissions {
		p.Line(fmt.Sprintf("%snot checked: %s: %s", indent, o.What, o.Why))
	}
	if len(omissions) > 0 {
		p.Line()
	}
}

// policy says how the pod treats its clients. It is empty if the pod has not said.
func (pod Pod) policy() string {
	if pod.Callers == "" {
		return ""
	}
	parts := []string{"TLS: " + pod.TLS.MinVersion + " or later"}
	for _, part := range [][2]string{
		{"profile", pod.TLS.Profile}, {"suites", strings.Join(pod.TLS.CipherSuites, ", ")}, {"groups", strings.Join(pod.TLS.Groups, ", ")}, {"callers", pod.Callers},
	} {
		if part[1] != "" {
			parts = append(parts, part[0]+": "+part[1])
		}
	}
	return strings.Join(parts, "; ")
}

// verifies says for how many pods the target's bundles verify the chain, and reports whether they reject any.
func (t Target) verifies() (summary string, rejects bool) {
	states := map[trust.State]int{}
	for _, state := range t.Pods {
		states[state]++
	}
	switch {
	case states[trust.Unverified] > 0:
		return "skips verification", false
	case states[trust.Unknown] == len(t.Pods):
		return "not checked", false
	}
	summary = fmt.Sprintf("%d of %s", states[trust.Trusted], count(len(t.Pods), "pod"))
	if states[trust.Unknown] > 0 {
		summary += fmt.Sprintf(", %d not checked", states[trust.Unknown])
	}
	return summary, states[trust.Untrusted] > 0
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
