// Package check finds what makes calls to a webhook fail, or soon will. It is a
// pure function of the model, and leaves each judgement of a certificate to the library.
package check

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/tlspolicy"
	"github.com/hookcert/hookcert/internal/trust"
)

// Report is the result of a check. Its JSON is the output of -o json.
type Report struct {
	Services []*Service `json:"services"`
	// NotChecked is what could not be checked for any Service.
	NotChecked []Omission `json:"notChecked,omitempty"`
}

// Service is the result for one Service.
type Service struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Source says where its certificate comes from.
	Source  string   `json:"source"`
	Pods    []Pod    `json:"pods,omitempty"`
	Targets []Target `json:"targets"`
	// ForeignRoots are in a bundle, though hookcert did not generate them and no pod needs them.
	ForeignRoots []Root `json:"foreignRoots,omitempty"`
	// Unverified says why nothing is known about whether calls pass. It is empty if something is.
	Unverified string     `json:"unverified,omitempty"`
	Findings   []*Finding `json:"findings,omitempty"`
	NotChecked []Omission `json:"notChecked,omitempty"`
}

// Pod is one pod, and the certificate that it serves. That is empty if it is not known.
type Pod struct {
	Name string `json:"name"`
	// Ready says that the Service sends calls to the pod.
	Ready    bool      `json:"ready"`
	Issuer   string    `json:"issuer,omitempty"`
	NotAfter time.Time `json:"notAfter,omitzero"`
	// TLS is the policy in force, and Callers says whom the pod answers. Both are as in the pod's Status.
	TLS     tlspolicy.Info `json:"tls,omitzero"`
	Callers string         `json:"callers,omitempty"`
}

// Target is one object that calls the Service.
type Target struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Roots counts the certificates in its bundles.
	Roots int `json:"roots"`
	// Pods has the target's state toward each pod's chain, by the pod's name.
	Pods map[string]trust.State `json:"pods,omitempty"`
}

// Root is a certificate in a bundle.
type Root struct {
	Subject     string `json:"subject"`
	Fingerprint string `json:"fingerprint"`
}

// Severity says whether a finding decides the exit status.
type Severity string

// The severities.
const (
	// Error means that calls fail, or soon will.
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one fault, which may be in several objects.
type Finding struct {
	Severity Severity `json:"severity"`
	// Code is one word from a fixed set, which docs/plugin.md lists.
	Code    string   `json:"code"`
	Objects []string `json:"objects"`
	Cause   string   `json:"cause"`
	// Caution says which objects Fix deletes or hides. It is empty if there are none.
	Caution string `json:"caution,omitempty"`
	// Fix is a shell command that fixes the fault or, where none can, shows its cause.
	Fix string `json:"fix,omitempty"`
}

// Omission is something that was not checked, and so has not passed.
type Omission struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

// Count returns how many findings have the given severity.
func (r *Report) Count(severity Severity) (n int) {
	for _, s := range r.Services {
		for _, f := range s.Findings {
			if f.Severity == severity {
				n++
			}
		}
	}
	return n
}

// Unverified returns an error for each Service whose calls may be failing unseen.
func (r *Report) Unverified() (err error) {
	for _, s := range r.Services {
		if s.Unverified != "" {
			err = errors.Join(err, fmt.Errorf("could not verify Service %s/%s: %s", s.Namespace, s.Name, s.Unverified))
		}
	}
	return err
}

// add records a finding. Objects that have the same fault and the same fix share one.
func (s *Service) add(f Finding) {
	i := slices.IndexFunc(s.Findings, func(old *Finding) bool { return old.Code == f.Code && old.Cause == f.Cause && old.Fix == f.Fix })
	if i < 0 {
		s.Findings = append(s.Findings, &f)
	} else if old := s.Findings[i]; !slices.Contains(old.Objects, f.Objects[0]) {
		old.Objects = append(old.Objects, f.Objects...)
	}
}

func (s *Service) has(code string) bool {
	return slices.ContainsFunc(s.Findings, func(f *Finding) bool { return f.Code == code })
}

func (s *Service) omit(what, why string) {
	if omission := (Omission{what, why}); !slices.Contains(s.NotChecked, omission) {
		s.NotChecked = append(s.NotChecked, omission)
	}
}
