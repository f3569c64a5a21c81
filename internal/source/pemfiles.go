package source

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// File is a file, or one key of a Secret or ConfigMap.
type File struct {
	Name string
	Data []byte
}

// NewFile returns the File for data[key].
func NewFile(data map[string][]byte, key string) File { return File{Name: key, Data: data[key]} }

// IsEmpty reports whether f is absent or contains only white space.
func (f File) IsEmpty() bool { return len(bytes.TrimSpace(f.Data)) == 0 }

// Wrap adds the file's name to err.
func (f File) Wrap(err error) error { return fmt.Errorf("%s: %w", f.Name, err) }

// PEMFiles is an externally supplied certificate chain, private key and roots. Roots may be empty.
type PEMFiles struct{ Cert, Key, Roots File }

// ReadSecretData returns tls.crt, tls.key and ca.crt of a Secret's data.
func ReadSecretData(data map[string][]byte) PEMFiles {
	return PEMFiles{Cert: NewFile(data, "tls.crt"), Key: NewFile(data, "tls.key"), Roots: NewFile(data, "ca.crt")}
}

// IsEmpty reports whether both Cert and Key are empty.
func (files PEMFiles) IsEmpty() bool { return files.Cert.IsEmpty() && files.Key.IsEmpty() }

// Equal reports whether files and other have the same contents.
func (files PEMFiles) Equal(other PEMFiles) bool {
	return bytes.Equal(files.Cert.Data, other.Cert.Data) && bytes.Equal(files.Key.Data, other.Key.Data) &&
		bytes.Equal(files.Roots.Data, other.Roots.Data)
}

// Parse parses the chain and its key. It checks neither validity periods nor names.
func (files PEMFiles) Parse() (*pki.KeyPair, error) {
	certs, err := pki.ParseCertificates(files.Cert.Data)
	if err != nil {
		return nil, files.Cert.Wrap(err)
	}
	return files.parseKeyPair(certs)
}

// parseKeyPair parses files.Key, and returns the key pair of that key and certs.
func (files PEMFiles) parseKeyPair(certs []*x509.Certificate) (*pki.KeyPair, error) {
	key, err := pki.ParseKey(files.Key.Data)
	if err != nil {
		return nil, files.Key.Wrap(err)
	}
	keyPair, err := pki.NewKeyPair(certs, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", files.Key.Name, files.Cert.Name, err)
	}
	return keyPair, nil
}

// Load returns the key pair if it satisfies spec and is valid at now. If only its intermediates or roots are
// invalid, it returns the key pair without roots together with the error.
func (files PEMFiles) Load(spec pki.LeafSpec, now pki.Clocks) (*pki.KeyPair, error) {
	return pki.LoadWithEitherClock(now, func(at time.Time) (*pki.KeyPair, error) { return files.loadAt(spec, at) })
}

func (files PEMFiles) loadAt(spec pki.LeafSpec, now time.Time) (*pki.KeyPair, error) {
	keyPair, err := files.Parse()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(pki.CheckValidity(keyPair.Leaf(), now), spec.Check(keyPair.Leaf())); err != nil {
		return nil, files.Cert.Wrap(err)
	}
	if files.Roots.IsEmpty() {
		if err := keyPair.CheckValidity(now); err != nil {
			return keyPair, files.Cert.Wrap(err)
		}
		return keyPair, nil
	}
	roots, unusable, err := pki.ParseRoots(files.Roots.Data)
	if err != nil {
		return keyPair, files.Roots.Wrap(err)
	}
	anchored, err := keyPair.WithRoots(roots, now)
	if err != nil {
		return keyPair, fmt.Errorf("%s does not verify against %s: %w; "+
			"put every intermediate after the leaf, and its root in %[2]s",
			files.Cert.Name, files.Roots.Name, errors.Join(err, unusable))
	}
	return anchored, nil
}
