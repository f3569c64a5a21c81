package operator

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// CheckProblem returns an error unless the status has a problem with the reason, whose object and
// message together contain all of substrings.
func (p *Pod) CheckProblem(reason string, substrings ...string) error {
	p.t.Helper()
	_, err := p.findProblem(reason, substrings)
	return err
}

// WaitProblem waits until [Pod.CheckProblem] succeeds, and returns that problem.
func (p *Pod) WaitProblem(reason string, substrings ...string) (problem bootstrap.Problem) {
	p.t.Helper()
	wait.Until(p.t, "the problem is reported", func() (err error) {
		problem, err = p.findProblem(reason, substrings)
		return err
	})
	return problem
}

func (p *Pod) findProblem(reason string, substrings []string) (bootstrap.Problem, error) {
	p.t.Helper()
	problems := p.Status().Problems
	for _, problem := range problems {
		if problem.Reason == reason && containsAll(problem.Object+": "+problem.Message, substrings) {
			return problem, nil
		}
	}
	return bootstrap.Problem{}, fmt.Errorf("no %s problem contains %q: %+v", reason, substrings, problems)
}

// CheckNoProblem returns an error if the status has any problem.
func (p *Pod) CheckNoProblem() error {
	p.t.Helper()
	if problems := p.Status().Problems; len(problems) > 0 {
		return fmt.Errorf("the problems are %+v", problems)
	}
	return nil
}

// WaitNoProblem waits until [Pod.CheckNoProblem] succeeds.
func (p *Pod) WaitNoProblem() {
	p.t.Helper()
	wait.Until(p.t, "the status has no problem", p.CheckNoProblem)
}

// CheckUnready returns an error unless the readiness probe fails with a message that contains all of substrings.
func (p *Pod) CheckUnready(substrings ...string) error {
	err := p.CheckReady()
	if err == nil {
		return errors.New("the replica is ready")
	}
	if !containsAll(err.Error(), substrings) {
		return err
	}
	return nil
}

// WaitUnready waits until [Pod.CheckUnready] succeeds.
func (p *Pod) WaitUnready(substrings ...string) {
	p.t.Helper()
	wait.Until(p.t, fmt.Sprintf("readiness fails with %q", substrings), func() error {
		return p.CheckUnready(substrings...)
	})
}

func containsAll(text string, substrings []string) bool {
	return !slices.ContainsFunc(substrings, func(word string) bool { return !strings.Contains(text, word) })
}
