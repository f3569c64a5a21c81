// Package plugin runs the built kubectl plugin as a user would, and the commands that it suggests.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Plugin runs the plugin with no inherited environment, and therefore no default kubeconfig.
type Plugin struct {
	// Flags precede the arguments of each run.
	Flags []string
	// Env contains additional KEY=value pairs.
	Env []string
	// Stdin is the standard input of each run.
	Stdin string
	// OnStart, if set, is called with the process of each run.
	OnStart func(*os.Process)

	t    scope.T
	home string
}

// BuildBinary returns the path of the plugin, which it builds once.
func BuildBinary(t scope.T) string {
	t.Helper()
	return process.BuildBinary(t, "cmd/kubectl-hookcert")
}

// New returns a plugin that has only the given flags.
func New(t scope.T, flags ...string) *Plugin { return &Plugin{Flags: flags, t: t, home: t.TempDir()} }

// NewForConfig returns a plugin that connects to a cluster with config, and has the given flags.
func NewForConfig(t scope.T, config *rest.Config, flags ...string) *Plugin {
	t.Helper()
	return New(t, append([]string{"--kubeconfig=" + controlplane.WriteKubeconfig(t, config)}, flags...)...)
}

// Output is the result of one run.
type Output struct {
	ExitCode       int
	Stdout, Stderr string

	t    scope.T
	args []string
}

func (o Output) String() string {
	return fmt.Sprintf("$ %s\n%s%s(exit status %d)", strings.Join(o.args, " "), o.Stderr, o.Stdout, o.ExitCode)
}

// Run runs the plugin and waits for it to exit.
func (p *Plugin) Run(args ...string) Output {
	p.t.Helper()
	return p.run(BuildBinary(p.t), slices.Concat(p.Flags, args)...)
}

// RunShell runs a line in sh, with kubectl on the PATH, and fails the test unless it succeeds.
func (p *Plugin) RunShell(line string) Output {
	p.t.Helper()
	if line == "" {
		p.t.Fatalf("the shell command is empty")
	}
	return p.run("/bin/sh", "-c", line).Expect(0)
}

func (p *Plugin) run(path string, args ...string) Output {
	t := p.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*wait.DefaultTimeout)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append([]string{
		"HOME=" + p.home, "PATH=" + filepath.Dir(process.FindBinary(t, "kubectl")), "GORACE=atexit_sleep_ms=0",
	}, p.Env...)
	cmd.Stdin = strings.NewReader(p.Stdin)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	scope.Must(t, cmd.Start())
	if p.OnStart != nil {
		p.OnStart(cmd.Process)
	}
	err := cmd.Wait()
	out := Output{
		ExitCode: cmd.ProcessState.ExitCode(),
		Stdout:   stdout.String(),
		Stderr:   stderr.String(),
		t:        t,
		args:     append([]string{filepath.Base(path)}, args...),
	}
	if err != nil && (ctx.Err() != nil || !errors.As(err, new(*exec.ExitError))) {
		t.Fatalf("the command did not complete: %v\n%s", err, out)
	}
	if strings.Contains(out.Stderr, "WARNING: DATA RACE") {
		t.Fatalf("data race:\n%s", out)
	}
	return out
}

// Expect fails the test immediately unless the run had the exit status, and printed each of substrings
// on either stream.
func (o Output) Expect(status int, substrings ...string) Output {
	o.t.Helper()
	if o.ExitCode != status {
		o.t.Fatalf("expected exit status %d:\n%s", status, o)
	}
	for _, substring := range substrings {
		if !strings.Contains(o.Stdout+o.Stderr, substring) {
			o.t.Fatalf("expected the output to contain %q:\n%s", substring, o)
		}
	}
	return o
}
