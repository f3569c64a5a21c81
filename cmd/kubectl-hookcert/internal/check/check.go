package check

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/trust"
)

// Input is what a check is made from.
type Input struct {
	Objects *model.Objects
	// Installations are those to check. In a cluster, their pods have been asked and their paths probed.
	Installations []*model.Installation
	// File names the manifests. It is empty for a live cluster.
	File string
	// Kubectl is how a suggested command begins, so that it reaches the same cluster or namespace.
	Kubectl []string
}

// Run checks each installation.
func Run(input Input) *Report {
	report, verifier := &Report{Services: []*Service{}}, &trust.Verifier{}
	for _, kind := range model.TargetTypes {
		if err := input.Objects.WhyUnread("", kind); err != nil {
			report.NotChecked = append(report.NotChecked, Omission{kind.Plural, err.Error()})
		}
	}
	for _, in := range input.Installations {
		c := &checker{
			Input: input, in: in, now: in.Now(), verifier: verifier, result: &Service{Namespace: in.Ref.Namespace, Name: in.Ref.Name},
			failing: map[*model.Target]string{}, cautions: map[string]string{}, expiringCAs: map[pairAndBundle]*x509.Certificate{},
		}
		c.run()
		report.Services = append(report.Services, c.result)
	}
	return report
}

// checker checks one installation.
type checker struct {
	Input
	in       *model.Installation
	now      time.Time
	verifier *trust.Verifier
	result   *Service

	// hookcert is the configuration of a workload that has hookcert turned on, or nil.
	hookcert *model.Config
	// setupFix is the command that fixes the first fault that keeps hookcert from filling a bundle.
	setupFix string
	// failing has a fix for each target whose calls fail now.
	failing map[*model.Target]string
	// cautions has, for each fix that deletes or hides an object, the text that says so.
	cautions map[string]string
	// expiringCAs has the expiring CA through which a bundle accepts a pair, or nil.
	expiringCAs map[pairAndBundle]*x509.Certificate
}

func (c *checker) live() bool { return c.File == "" }

func (c *checker) run() {
	hasPods := c.checkService()
	if hasPods {
		for _, workload := range c.in.Workloads {
			c.checkWorkload(workload)
		}
	}
	c.result.Source = c.source()
	if hasPods && c.live() {
		c.checkEndpoints()
	}
	for _, t := range c.in.Targets {
		c.checkTarget(t)
	}
	if c.live() {
		c.checkProbes()
		c.checkAvailability()
		c.checkSkipped()
		c.listForeignRoots()
		c.result.Unverified = c.unverified()
	}
	slices.SortStableFunc(c.result.Findings, func(a, b *Finding) int { return cmp.Compare(a.Severity, b.Severity) })
}

func (c *checker) hasError() bool {
	return slices.ContainsFunc(c.result.Findings, func(f *Finding) bool { return f.Severity == Error })
}

// unverified says why the check knows nothing about the Service's calls, if it does not.
func (c *checker) unverified() string {
	switch {
	case c.hasError():
	case !slices.ContainsFunc(c.in.Endpoints, func(e *model.Endpoint) bool { return e.Ready && e.Pair != nil }):
		return "it has seen the certificate of no ready pod"
	case c.anyProbe(model.NeedsClientCertificate) != nil && !slices.ContainsFunc(c.in.Endpoints, hasKnownCaller):
		return "its pods want a client certificate, and none says that the API server has called it with one"
	}
	return ""
}

func hasKnownCaller(e *model.Endpoint) bool {
	return e.Ready && e.Description != nil && e.Description.Server.HasKnownCaller
}

// find records a finding. fix is for a cluster, and manifests get none.
func (c *checker) find(severity Severity, code string, object fmt.Stringer, fix, format string, args ...any) {
	if !c.live() {
		fix = ""
		if slices.Contains(fixedByInject, code) {
			fix = c.inject()
		}
	}
	if slices.Contains(failedCalls, code) && c.isNeverCalled(object) {
		severity, format = Warning, format+"; no call fails yet, because the CRD has no two versions to convert between"
	}
	c.result.add(Finding{Severity: severity, Code: code, Objects: []string{object.String()}, Cause: fmt.Sprintf(format, args...), Caution: c.cautions[fix], Fix: fix})
}

// isNeverCalled reports whether object is a CRD that has nothing to convert.
func (c *checker) isNeverCalled(object fmt.Stringer) bool {
	return slices.ContainsFunc(c.in.Targets, func(t *model.Target) bool { return object == t.Ref && t.HasNothingToConvert() })
}

// failedCalls are the findings that say only that a target's calls fail.
var failedCalls = []string{"WrongPort", "WrongPath", "Untrusted"}

var fixedByInject = []string{"WrongService", "WrongTarget", "TargetLeftOut", "MissingRBAC", "LeftoverInjector", "FixedBundle", "NoBundle", "ShortGracePeriod"}

// failAll notes that no call to the Service passes.
func (c *checker) failAll(fix string) {
	for _, t := range c.in.Targets {
		c.failing[t] = cmp.Or(c.failing[t], fix)
	}
}

func (c *checker) source() string {
	if c.hookcert != nil {
		return "hookcert, " + c.hookcert.Source()
	}
	for _, t := range c.in.Targets {
		if t.ExternalInjector != "" {
			return t.ExternalInjector
		}
	}
	for _, e := range c.in.Replicas() {
		switch {
		case e.Description != nil:
			return "hookcert, " + e.Description.Source
		case e.Pair != nil && pki.IsIssuedByHookcert(e.Pair.Leaf()):
			c.result.omit("hookcert's settings and problems", "the pods do not describe themselves; they have an older hookcert, or their server lacks WithDescription")
			return "hookcert"
		}
	}
	return "unknown"
}
