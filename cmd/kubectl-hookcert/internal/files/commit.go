package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Commit makes every change, or none. It writes each new text beside its file first, so that only renames are left to fail.
func (t *Tree) Commit() error {
	if t.err != nil {
		return t.err
	}
	tx := transaction{suffix: ".hookcert-" + rand.Text()[:8]}
	for _, name := range t.changed() {
		if err := tx.prepare(t.path(name), t.files[name]); err != nil {
			return tx.rollBack(err)
		}
	}
	for _, r := range tx.renames {
		if err := os.Rename(r.from, r.to); err != nil {
			return tx.rollBack(err)
		}
		tx.undo = append(tx.undo, func() error { return os.Rename(r.to, r.from) })
	}
	var errs []error
	for _, old := range tx.replaced {
		errs = append(errs, os.Remove(old))
		// A link to a directory stays.
		if parent, err := os.Lstat(filepath.Dir(old)); err == nil && parent.IsDir() {
			_ = os.Remove(filepath.Dir(old)) // This removes only a directory that has become empty.
		}
	}
	return errors.Join(errs...)
}

type transaction struct {
	suffix  string
	renames []struct{ from, to string }
	// replaced are the names that the old files have until the end.
	replaced []string
	undo     []func() error
}

func (tx *transaction) rename(from, to string) {
	tx.renames = append(tx.renames, struct{ from, to string }{from, to})
}

func (tx *transaction) prepare(path string, f *file) (err error) {
	if f.before != nil && f.after != nil {
		// A link stays a link.
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	if f.before != nil {
		old := path + tx.suffix + ".old"
		tx.rename(path, old)
		tx.replaced = append(tx.replaced, old)
	}
	if f.after == nil {
		return nil
	}
	if err := tx.makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	content, next := *f.after, path+tx.suffix+".new"
	if f.hasCRLF {
		content = strings.ReplaceAll(content, "\n", "\r\n")
	}
	if f.hasMark {
		content = byteOrderMark + content
	}
	tx.undo = append(tx.undo, func() error { return os.RemoveAll(next) })
	tx.rename(next, path)
	return os.WriteFile(next, []byte(content), f.mode)
}

func (tx *transaction) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := tx.makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	tx.undo = append(tx.undo, func() error { return os.Remove(dir) })
	return nil
}

func (tx *transaction) rollBack(cause error) error {
	var errs []error
	for _, undo := range slices.Backward(tx.undo) {
		errs = append(errs, undo())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w; and the files could not all be put back: %w", cause, err)
	}
	return fmt.Errorf("%w; no file was changed", cause)
}
