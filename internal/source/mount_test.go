package source

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
)

func TestReadMount(t *testing.T) {
	for name, c := range map[string]struct {
		// files maps each path to its size. sizes are the expected sizes of the certificate, key and roots.
		files       map[string]int
		sizes       [3]int
		expectError bool
	}{
		"NamedFilesAndRoots": {
			files: map[string]int{"a.crt": 1, "a.key": 2, "ca.crt": 3, "tls.crt": 4}, sizes: [3]int{1, 2, 3},
		},
		"MissingFile":      {files: map[string]int{"a.key": 2}, sizes: [3]int{0, 2, 0}},
		"MissingDirectory": {},
		"OversizedFile": {
			files: map[string]int{"a.crt": 2 * pki.MaxInputBytes},
			sizes: [3]int{pki.MaxInputBytes + 1},
		},
		"UnreadableFile": {files: map[string]int{"a.crt/inside": 1}, expectError: true},
	} {
		mount := config.Mount{Dir: filepath.Join(t.TempDir(), "mount"), CertName: "a.crt", KeyName: "a.key"}
		for file, size := range c.files {
			path := filepath.Join(mount.Dir, file)
			err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, make([]byte, size), 0o600))
			if err != nil {
				t.Fatal(err)
			}
		}
		content := readMount(mount)
		actual := [3]int{len(content.Files.Cert.Data), len(content.Files.Key.Data), len(content.Files.Roots.Data)}
		if actual != c.sizes || (content.Err != nil) != c.expectError {
			t.Errorf("%s: got sizes %v and error %v, expected %v", name, actual, content.Err, c.sizes)
		}
	}
}
