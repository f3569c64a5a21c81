// Package files collects changes to the text files under one directory, and then shows them or makes them all at once.
package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
)

// maxSize is far above any source file or manifest.
const maxSize = 16 << 20

const byteOrderMark = "\ufeff"

// Tree is a directory with the changes that are planned for it. Names are relative, with slashes.
// Its methods keep the first error for [Tree.Err], so that a plan reads from top to bottom.
type Tree struct {
	Dir   string
	files map[string]*file
	err   error
}

type file struct {
	// before and after are nil for a file that does not exist. They have line feeds, and no byte order mark.
	before, after *string
	// hasMark and hasCRLF say how the file was saved, and so how it is written again.
	hasMark, hasCRLF bool
	mode             fs.FileMode
}

// Open returns the tree under dir, with no changes.
func Open(dir string) (*Tree, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, cmp.Or(err, fmt.Errorf("%s is not a directory", dir))
	}
	return &Tree{Dir: dir, files: map[string]*file{}}, nil
}

// Err returns the first error.
func (t *Tree) Err() error { return t.err }

// Failf records an error, after which the tree cannot be committed.
func (t *Tree) Failf(format string, args ...any) { t.err = cmp.Or(t.err, fmt.Errorf(format, args...)) }

func (t *Tree) path(name string) string { return filepath.Join(t.Dir, filepath.FromSlash(name)) }

func (t *Tree) load(name string) *file {
	name = path.Clean(name)
	if f := t.files[name]; f != nil {
		return f
	}
	f := &file{mode: 0o644}
	t.files[name] = f
	info, err := os.Stat(t.path(name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return f
	case err == nil && (!info.Mode().IsRegular() || info.Size() > maxSize):
		t.Failf("%s is not a plain file of at most %d MiB", name, maxSize>>20)
		return f
	}
	raw, err := os.ReadFile(t.path(name))
	if err != nil {
		t.Failf("%w", err)
		return f
	}
	if slices.Contains(raw, 0) {
		t.Failf("%s is not UTF-8 text; save it in that encoding", name)
	}
	text, hasMark := strings.CutPrefix(string(raw), byteOrderMark)
	f.hasMark, f.hasCRLF, f.mode = hasMark, strings.Contains(text, "\r\n"), info.Mode().Perm()
	text = strings.ReplaceAll(text, "\r\n", "\n")
	f.before, f.after = &text, &text
	return f
}

// Has reports whether the file exists, after the changes so far.
func (t *Tree) Has(name string) bool { return t.load(name).after != nil }

// Read returns a file's text after the changes so far, or "" if there is no such file.
func (t *Tree) Read(name string) string { return text(t.load(name).after) }

// Write plans to give a file that text.
func (t *Tree) Write(name, text string) { t.load(name).after = &text }

// Remove plans to remove a file, if it exists.
func (t *Tree) Remove(name string) { t.load(name).after = nil }

// List is [Tree.ListFunc] for the files whose names have one of the suffixes.
func (t *Tree) List(dir string, suffixes ...string) []string {
	return t.ListFunc(dir, func(name string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
	})
}

// ListFunc returns the files under dir whose names satisfy matches, after the changes so far.
// It leaves out hidden directories, vendor and bin.
func (t *Tree) ListFunc(dir string, matches func(name string) bool) (names []string) {
	err := fs.WalkDir(os.DirFS(t.Dir), dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != dir && (entry.Name()[0] == '.' || entry.Name() == "vendor" || entry.Name() == "bin"):
			return fs.SkipDir
		case !entry.IsDir() && matches(name):
			t.load(name)
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Failf("%w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(t.files)) {
		if t.Has(name) && matches(name) && (dir == "." || strings.HasPrefix(name, dir+"/")) {
			names = append(names, name)
		}
	}
	return names
}

func text(content *string) string { return *cmp.Or(content, new(string)) }

func (t *Tree) changed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.files)), func(name string) bool {
		f := t.files[name]
		return (f.before == nil) == (f.after == nil) && text(f.before) == text(f.after)
	})
}

// Changes returns a line for each file that changes.
func (t *Tree) Changes() (lines []string) {
	for _, name := range t.changed() {
		verb := "changed"
		if f := t.files[name]; f.before == nil {
			verb = "added"
		} else if f.after == nil {
			verb = "removed"
		}
		lines = append(lines, name+": "+verb)
	}
	return lines
}

// Diff returns the changes as a unified diff.
func (t *Tree) Diff() string {
	var out strings.Builder
	for _, name := range t.changed() {
		f := t.files[name]
		diff := difflib.UnifiedDiff{A: diffLines(f.before), B: diffLines(f.after), FromFile: "a/" + name, ToFile: "b/" + name, Context: 3}
		if f.before == nil {
			diff.FromFile = "/dev/null"
		} else if f.after == nil {
			diff.ToFile = "/dev/null"
		}
		_ = difflib.WriteUnifiedDiff(&out, diff) // Writing to memory cannot fail.
	}
	return out.String()
}

func diffLines(content *string) []string {
	lines := slices.Collect(strings.Lines(text(content)))
	if last := len(lines) - 1; last >= 0 && !strings.HasSuffix(lines[last], "\n") {
		lines[last] += "\n\\ No newline at end of file\n"
	}
	return lines
}
