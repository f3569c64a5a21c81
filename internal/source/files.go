package source

import (
	"crypto/x509"
	"fmt"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// Files is the source for a key pair on disk.
type Files struct {
	mount   config.Mount
	loader  externalLoader
	content MountContent
	// leaf is that of content, or nil if content has no parsable key pair.
	leaf *x509.Certificate
}

// NewFiles returns the source for mount, whose leaf must satisfy leafSpec.
// It does no I/O: pass its SetContent to [WatchMount].
func NewFiles(mount config.Mount, leafSpec pki.LeafSpec) *Files {
	return &Files{mount: mount, loader: externalLoader{object: "directory " + mount.Dir, leafSpec: leafSpec}}
}

// SetContent sets the current content of the mount.
func (s *Files) SetContent(content MountContent) {
	s.content = content
	s.leaf = nil
	if keyPair, err := content.Files.Parse(); err == nil {
		s.leaf = keyPair.Leaf()
	}
}

// Reconcile implements Source.
func (s *Files) Reconcile(in Input, result *reconcile.Result) Output {
	if s.content.Err != nil {
		result.AddProblem(newInvalidProblem(s.loader.object, s.content.Err))
		return s.loader.lastValidOutput()
	}
	missingMessage := fmt.Sprintf("has no %s and %s", s.mount.CertName, s.mount.KeyName)
	return s.loader.reconcile(s.content.Files, missingMessage, in.Targets, result)
}
