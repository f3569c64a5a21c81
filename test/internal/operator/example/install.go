package example

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// ReadKubectlCommands returns the arguments of each kubectl command in the example's README,
// in order. The first installs the example, and the second waits for its rollout.
func ReadKubectlCommands(t scope.T) [][]string {
	t.Helper()
	readme, err := os.ReadFile(Path(t, "README.md"))
	scope.Must(t, err)
	var commands [][]string
	for line := range strings.Lines(string(readme)) {
		if args, ok := strings.CutPrefix(line, "kubectl "); ok {
			commands = append(commands, strings.Fields(args))
		}
	}
	if len(commands) < 2 || commands[0][0] != "apply" || !slices.Contains(commands[1], "rollout") {
		t.Fatalf("the README has the kubectl commands %q, expected apply and then rollout status", commands)
	}
	return commands
}

// Install runs the README's command that installs the example, with extraArgs appended, and returns its output.
func (o *Operator) Install(extraArgs ...string) string {
	o.t.Helper()
	out, err := o.runKubectl(append(ReadKubectlCommands(o.t)[0], extraArgs...)...)
	// As the README says, kubectl applies the other objects to a cluster that has no admission policies.
	policyUnsupported := err != nil && strings.Contains(err.Error(), `no matches for kind "ValidatingAdmissionPolicy"`) &&
		!controlplane.IsVersionAtLeast(o.t, "1.30")
	if err != nil && !policyUnsupported {
		o.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// RenderManifests returns the path of a file with config/default, as kubectl's built-in kustomize renders it.
// It has the admission policy if the API server has that kind.
func RenderManifests(t scope.T) string {
	t.Helper()
	rendered, err := process.RunBinary(t, "kubectl", "kustomize", Path(t, "config/default"))
	scope.Must(t, err)
	if !controlplane.IsVersionAtLeast(t, "1.30") {
		isPolicy := func(document string) bool { return strings.Contains(document, "\nkind: ValidatingAdmissionPolicy") }
		rendered = strings.Join(slices.DeleteFunc(strings.Split(rendered, "\n---\n"), isPolicy), "\n---\n")
	}
	path := filepath.Join(t.TempDir(), "manifests.yaml")
	scope.Must(t, os.WriteFile(path, []byte(rendered), 0o600))
	return path
}
