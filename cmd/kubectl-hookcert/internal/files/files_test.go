package files

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func treeOf(t *testing.T, contents map[string]string) *Tree {
	t.Helper()
	dir, source := t.TempDir(), fstest.MapFS{}
	for name, content := range contents {
		source[name] = &fstest.MapFile{Data: []byte(content)}
	}
	if err := os.CopyFS(dir, source); err != nil {
		t.Fatal(err)
	}
	tree, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func expectOnDisk(t *testing.T, tree *Tree, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	err := fs.WalkDir(os.DirFS(tree.Dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if entries, _ := os.ReadDir(tree.path(name)); err == nil && len(entries) == 0 {
			content, _ := os.ReadFile(tree.path(name))
			got[name] = string(content)
		}
		return err
	})
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("the directory has %q, want %q; error %v", got, want, err)
	}
}

func TestAFileIsWrittenAsItWasSaved(t *testing.T) {
	tree := treeOf(t, map[string]string{"windows": "\ufeffa\r\nb\r\n", "old/gone": "x", "same": "x\n"})
	tree.Write("windows", tree.Read("windows")+"c\n")
	tree.Write("same", "x\n")
	tree.Write("new/dir/file", "y\n")
	tree.Remove("old/gone")
	if got, want := strings.Join(tree.Changes(), "; "), "new/dir/file: added; old/gone: removed; windows: changed"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if diff := tree.Diff(); !strings.Contains(diff, "+++ b/windows\n@@ -1,2 +1,3 @@\n a\n b\n+c\n") {
		t.Errorf("the diff is\n%s", diff)
	}
	if err := tree.Commit(); err != nil {
		t.Fatal(err)
	}
	expectOnDisk(t, tree, map[string]string{"windows": "\ufeffa\r\nb\r\nc\r\n", "same": "x\n", "new/dir/file": "y\n"})
}

func TestALinkToADirectoryOutlastsTheRemovalOfAFileInIt(t *testing.T) {
	tree := treeOf(t, map[string]string{"real/gone": "1", "real/kept": "2"})
	if err := os.Symlink("real", tree.path("link")); err != nil {
		t.Fatal(err)
	}
	tree.Remove("link/gone")
	if err := tree.Commit(); err != nil {
		t.Fatal(err)
	}
	if entries, err := os.ReadDir(tree.path("link")); err != nil || len(entries) != 1 {
		t.Errorf("the link leads to %v, with the error %v", entries, err)
	}
}

func TestACommitThatFailsChangesNothing(t *testing.T) {
	before := map[string]string{"a": "1", "b": "2", "z": "3"}
	tree := treeOf(t, before)
	tree.Write("a", "changed")
	tree.Remove("b")
	tree.Write("c/new", "added")
	tree.Remove("z")
	// The last rename fails, after all the others.
	delete(before, "z")
	if err := os.Remove(filepath.Join(tree.Dir, "z")); err != nil {
		t.Fatal(err)
	}
	if err := tree.Commit(); err == nil || !strings.Contains(err.Error(), "no file was changed") {
		t.Errorf("got the error %v", err)
	}
	expectOnDisk(t, tree, before)
}
