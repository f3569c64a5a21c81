package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// RepositoryRoot returns the root of the checkout that contains the working directory.
func RepositoryRoot(t scope.T) string {
	t.Helper()
	dir, err := os.Getwd()
	scope.Must(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "install.sh")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is not in a checkout of hookcert")
	return ""
}

// FindBinary returns the path of a program in KUBEBUILDER_ASSETS or .cache/bin.
func FindBinary(t scope.T, name string) string {
	t.Helper()
	for _, dir := range []string{os.Getenv("KUBEBUILDER_ASSETS"), filepath.Join(RepositoryRoot(t), ".cache", "bin")} {
		if dir == "" {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed: run hack/install.sh %[1]s", name)
	return ""
}

// RunBinary runs an installed program in the root of the checkout, and returns its standard output.
// An error includes what it wrote to standard error.
func RunBinary(t scope.T, name string, args ...string) (string, error) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), FindBinary(t, name), args...)
	cmd.Dir = RepositoryRoot(t)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, stderr.String())
	}
	return string(out), err
}

var builds sync.Map // directory → func() (string, error)

// BuildBinary compiles the main package in dir, which is relative to the checkout,
// and returns the binary's path. It compiles once per process, with the race
// detector if the caller has it. It builds in the module test, and so with the
// newest supported dependencies, not with the oldest that the root module names.
func BuildBinary(t scope.T, dir string) string {
	t.Helper()
	root := RepositoryRoot(t)
	once, _ := builds.LoadOrStore(dir, sync.OnceValues(func() (string, error) {
		return build(root, filepath.Base(dir), filepath.Join(root, "test"), path.Join("github.com/hookcert/hookcert", dir))
	}))
	binary, err := once.(func() (string, error))()
	scope.Must(t, err)
	return binary
}

func build(root, name, dir, pkg string, flags ...string) (string, error) {
	path := filepath.Join(root, ".cache", "build", name)
	args := append([]string{"build", "-C", dir, "-buildvcs=false"}, flags...)
	if info, ok := debug.ReadBuildInfo(); ok &&
		slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		path += "-race"
		args = append(args, "-race")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}

	// Test runs share the binary, which avoids linking when nothing has changed. They therefore build
	// under a file lock, and replace the binary atomically.
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	if out, err := exec.Command("go", append(args, "-o", path+".built", pkg)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	if err := os.Link(path+".built", path+".next"); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	defer os.Remove(path + ".next") // Renaming a file onto itself leaves both names.
	return path, os.Rename(path+".next", path)
}

// ReadRepositoryFile returns the content of a file whose path is relative to [RepositoryRoot].
func ReadRepositoryFile(t scope.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(RepositoryRoot(t), name))
	scope.Must(t, err)
	return string(content)
}
