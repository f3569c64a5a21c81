package controller

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
)

func TestExportDir_WritesOnChange(t *testing.T) {
	oldCA := pkitest.NewCA(t, start, day)
	newCA := pkitest.NewCA(t, start, day)
	first := pkitest.NewKeyPair(t, oldCA, start, day)
	second := pkitest.NewKeyPair(t, oldCA, start, day)
	dir := exportDir{path: filepath.Join(t.TempDir(), "new")}
	joinPath := func(name string) string { return filepath.Join(dir.path, name) }
	var version string
	for _, c := range []struct {
		name        string
		removedFile string
		keyPair     *pki.KeyPair
		roots       []*x509.Certificate
		expectWrite bool
	}{
		{"FirstKeyPair", "", first, pkitest.ListRoots(oldCA), true},
		{"Unchanged", "", first, pkitest.ListRoots(oldCA), false},
		{"NewRoot", "", first, pkitest.ListRoots(newCA, oldCA), true},
		{"NewKeyPair", "", second, pkitest.ListRoots(newCA, oldCA), true},
		{"FileRemoved", "tls.key", second, pkitest.ListRoots(newCA, oldCA), true},
	} {
		if c.removedFile != "" {
			requireNoError(t, os.Remove(joinPath(c.removedFile)))
		}
		result := &reconcile.Result{}
		dir.Reconcile(exportInput{keyPair: c.keyPair, roots: c.roots}, result)
		if len(result.Problems)+len(result.Blockers) > 0 {
			t.Fatalf("%s: unexpected problems %v and blockers %v", c.name, result.Problems, result.Blockers)
		}
		keyPair, err := tls.LoadX509KeyPair(joinPath("tls.crt"), joinPath("tls.key"))
		requireNoError(t, err)
		roots, err := os.ReadFile(joinPath("ca.crt"))
		requireNoError(t, err)
		if !keyPair.Leaf.Equal(c.keyPair.Leaf()) || !bytes.Equal(roots, pki.EncodeCertificates(c.roots)) {
			t.Errorf("%s: the exported files differ from the input", c.name)
		}
		key, err := os.Stat(joinPath("tls.key"))
		requireNoError(t, err)
		if key.Mode().Perm()&0o007 != 0 {
			t.Errorf("%s: tls.key has mode %s, expected no access for other users", c.name, key.Mode())
		}
		versions, err := filepath.Glob(joinPath("..hookcert-*"))
		requireNoError(t, err)
		if len(versions) != 1 || (versions[0] != version) != c.expectWrite {
			t.Fatalf("%s: got versions %q after %q, expected a write: %t", c.name, versions, version, c.expectWrite)
		}
		version = versions[0]
	}
}

func TestExportDir_PreservesUnmanagedFile(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, start, day), start, day)
	dir := exportDir{path: t.TempDir()}
	requireNoError(t, os.WriteFile(filepath.Join(dir.path, "tls.key"), []byte("unmanaged"), 0o600))
	result := &reconcile.Result{}
	dir.Reconcile(exportInput{keyPair: keyPair, roots: keyPair.Roots}, result)
	if joinReasons(result) != "ExportFailed" {
		t.Errorf("got problems %v, expected ExportFailed", result.Problems)
	}
	if cause := computeReadiness(result.Blockers, false, false); cause == nil ||
		cause.Reason != reconcile.ExportFailed {
		t.Errorf("readiness is blocked by %v, expected ExportFailed", cause)
	}
	if files, err := os.ReadDir(dir.path); err != nil || len(files) != 1 || !files[0].Type().IsRegular() {
		t.Errorf("got files %v and error %v, expected only the regular file tls.key", files, err)
	}
}
