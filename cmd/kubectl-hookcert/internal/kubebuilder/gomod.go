package kubebuilder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var requiresLibrary = regexp.MustCompile(`(?m)^(require)?\s*` + regexp.QuoteMeta(module) + ` v\S+$`)

// requireLibrary adds hookcert to go.mod and go.sum, once the code imports it.
func (p *project) requireLibrary(ctx context.Context, version string) {
	if requiresLibrary.MatchString(p.tree.Read("go.mod")) || slices.Contains(p.left, linesToAdd) {
		return
	}
	if err := p.tidy(ctx, version); err != nil {
		p.left = append(p.left, fmt.Sprintf("Run go get %s && go mod tidy. That has failed here: %v", module, err))
	}
	if p.tree.Has("vendor/modules.txt") {
		p.left = append(p.left, "Run go mod vendor.")
	}
}

// tidy runs go mod tidy on copies, so that the project's own files change only with all the others.
func (p *project) tidy(ctx context.Context, version string) error {
	root, rootErr := filepath.Abs(p.tree.Dir)
	dir, err := os.MkdirTemp("", "hookcert")
	if err := errors.Join(rootErr, err); err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	mod := p.tree.Read("go.mod")
	// The library is to be the plugin's own version, if anybody can download that.
	if version != "" && !strings.HasSuffix(version, "+dirty") {
		mod += fmt.Sprintf("\nrequire %s %s\n", module, version)
	}
	copies, replace := map[string]string{"go.mod": mod, "go.sum": p.tree.Read("go.sum")}, map[string]string{}
	for i, name := range []string{"cmd/main.go", "main.go"} {
		if copied := fmt.Sprint(i, ".go"); p.tree.Has(name) {
			copies[copied], replace[filepath.Join(root, name)] = p.tree.Read(name), filepath.Join(dir, copied)
		}
	}
	overlay, _ := json.Marshal(struct{ Replace map[string]string }{replace}) // Strings always encode.
	copies["overlay.json"] = string(overlay)
	for name, text := range copies {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}

	command := exec.CommandContext(ctx, "go", "mod", "tidy", "-modfile="+filepath.Join(dir, "go.mod"), "-overlay="+filepath.Join(dir, "overlay.json"))
	command.Dir, command.Env = root, append(os.Environ(), "GOWORK=off")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(out)))
	}
	tidyMod, modErr := os.ReadFile(filepath.Join(dir, "go.mod"))
	tidySum, sumErr := os.ReadFile(filepath.Join(dir, "go.sum"))
	if err := errors.Join(modErr, sumErr); err != nil {
		return err
	}
	p.tree.Write("go.mod", string(tidyMod))
	p.tree.Write("go.sum", string(tidySum))
	return nil
}
