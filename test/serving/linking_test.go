package serving

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// The plugin is in the same module, and its dependencies must not be linked into an operator.
func TestDependencies_SubsetOfControllerRuntime(t *testing.T) {
	t.Parallel()
	listModules := func(packages ...string) []string {
		args := append([]string{"list", "-deps", "-f={{with .Module}}{{.Path}}{{end}}"}, packages...)
		list := exec.CommandContext(t.Context(), "go", args...)
		list.Dir = process.RepositoryRoot(t)
		out, err := list.Output()
		scope.Must(t, err)
		return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
	}
	stock := listModules("sigs.k8s.io/controller-runtime")
	added := slices.DeleteFunc(listModules("./bootstrap", "./webhookserver"), func(module string) bool {
		return slices.Contains(stock, module)
	})
	if !slices.Equal(added, []string{"github.com/hookcert/hookcert"}) {
		t.Errorf("the library adds the modules %q", added)
	}
}
