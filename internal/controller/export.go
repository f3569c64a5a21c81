package controller

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

const (
	dataLink = "..data"
	// versionPrefix is the prefix of each directory that dataLink has pointed to.
	versionPrefix = "..hookcert-"
)

// exportDir writes the serving certificate to a directory, for servers that watch files.
//
// The layout is the kubelet's: tls.crt, tls.key and ca.crt are symbolic links through ..data, and one
// rename replaces all three. Any program that can reload a mounted Secret can therefore reload these.
type exportDir struct {
	path string

	// keyPair and rootsPEM were last written.
	keyPair      *pki.KeyPair
	rootsPEM     []byte
	failureCount int
}

type exportInput struct {
	keyPair *pki.KeyPair
	roots   []*x509.Certificate
}

// Reconcile updates the directory. It is the only file write that runs on the loop.
func (d *exportDir) Reconcile(in exportInput, result *reconcile.Result) {
	rootsPEM := pki.EncodeCertificates(in.roots)
	if d.keyPair != nil && d.keyPair.ID == in.keyPair.ID && bytes.Equal(d.rootsPEM, rootsPEM) &&
		d.hasFile("tls.crt") && d.hasFile("tls.key") && d.hasFile("ca.crt") {
		return
	}
	key, err := pki.EncodeKey(in.keyPair.Key)
	if err == nil {
		err = d.writeFiles(map[string][]byte{
			"tls.crt": pki.EncodeCertificates(in.keyPair.Chain),
			"tls.key": key,
			"ca.crt":  rootsPEM,
		})
	}
	if err != nil {
		d.failureCount++
		problem := reconcile.Problem{
			Reason:   reconcile.ExportFailed,
			Object:   "directory " + d.path,
			Message:  fmt.Sprintf("%v; point --webhook-cert-export-dir at an empty, writable volume", err),
			Attempts: d.failureCount,
		}
		result.AddProblem(problem)
		result.AddBlocker(reconcile.NotSynced, problem)
		return
	}
	d.keyPair = in.keyPair
	d.rootsPEM = rootsPEM
	d.failureCount = 0
}

func (d *exportDir) hasFile(name string) bool {
	_, err := os.Stat(filepath.Join(d.path, name))
	return err == nil
}

func (d *exportDir) writeFiles(files map[string][]byte) error {
	for name := range files {
		if destination, err := os.Readlink(filepath.Join(d.path, name)); !errors.Is(err, fs.ErrNotExist) &&
			destination != filepath.Join(dataLink, name) {
			return fmt.Errorf("%s was not written by hookcert, so it is not overwritten", name)
		}
	}
	if err := os.MkdirAll(d.path, 0o750); err != nil {
		return err
	}
	version, err := os.MkdirTemp(d.path, versionPrefix)
	if err != nil {
		return err
	}
	if err := d.activateVersion(version, files); err != nil {
		return errors.Join(err, os.RemoveAll(version))
	}
	for name := range files {
		if err := os.Symlink(filepath.Join(dataLink, name), filepath.Join(d.path, name)); err != nil &&
			!errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// A watch on a file gets no event until the old version is removed.
	versions, err := fs.Glob(os.DirFS(d.path), versionPrefix+"*")
	for _, old := range versions {
		if old != filepath.Base(version) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.path, old)))
		}
	}
	return err
}

// activateVersion writes files into the directory version, and points dataLink at it. The files
// are group-readable, for another container of a pod with an fsGroup.
func (d *exportDir) activateVersion(version string, files map[string][]byte) error {
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(version, name), data, 0o640); err != nil {
			return err
		}
	}
	if err := os.Chmod(version, 0o750); err != nil {
		return err
	}
	link := version + ".link"
	if err := os.Symlink(filepath.Base(version), link); err != nil {
		return err
	}
	return os.Rename(link, filepath.Join(d.path, dataLink))
}
