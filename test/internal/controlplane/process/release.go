package process

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// BuildRelease compiles the main package in dir of the module test, as it was at
// commit. It returns two binaries of that one program: one with the library as it
// was then, and one with the library in the work tree.
func BuildRelease(t scope.T, commit, dir string) (released, upgraded string) {
	t.Helper()
	root := RepositoryRoot(t)
	tree := filepath.Join(root, ".cache", "releases", commit)
	run := func(dir, name string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s\nIn a shallow clone, run git fetch --unshallow.", cmd, err, out)
		}
	}
	scope.Must(t, os.MkdirAll(tree, 0o755))
	run(root, "git", "archive", "--output", tree+".tar", commit)
	run(tree, "tar", "-xf", tree+".tar")

	// A program has one version of each dependency, so both binaries get those in the work tree's
	// test/go.mod. A second go.mod points the release's program at the library in the work tree.
	module := filepath.Join(tree, "test")
	for _, extension := range []string{".mod", ".sum"} {
		for _, name := range []string{"go", "upgraded"} {
			run(module, "cp", filepath.Join(root, "test", "go"+extension), name+extension)
		}
	}
	run(module, "go", "mod", "edit", "-replace", "github.com/hookcert/hookcert="+root, "upgraded.mod")

	name := filepath.Base(dir) + "-" + commit
	released, err := build(root, name, filepath.Join(tree, dir), ".", "-mod=mod")
	scope.Must(t, err)
	upgraded, err = build(root, name+"-upgraded", filepath.Join(tree, dir), ".", "-mod=mod",
		"-modfile="+filepath.Join(module, "upgraded.mod"))
	scope.Must(t, err)
	return released, upgraded
}
