package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestVersionNeedsNoCluster(t *testing.T) {
	t.Setenv("KUBECONFIG", t.TempDir())
	var out strings.Builder
	command := newCommand()
	command.SetArgs([]string{"version"})
	command.SetOut(&out)
	if err := command.Execute(); err != nil || !regexp.MustCompile(`^kubectl-hookcert \S+, built with go1\.`).MatchString(out.String()) {
		t.Errorf("error %v, and the output %q", err, out.String())
	}
}
