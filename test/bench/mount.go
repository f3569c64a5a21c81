package main

import (
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// mountSecret simulates a kubelet with no sync delay: a real one takes up to 90 seconds.
// Only a changed tls.crt is written, so removing another key from the Secret causes no outage.
func (s *installation) mountSecret() {
	changes, err := s.client().Watch(s.t.Context(), &corev1.SecretList{},
		client.InNamespace(s.namespace.name), client.MatchingFields{"metadata.name": s.name})
	scope.Must(s.t, err)
	done := make(chan struct{})
	s.t.Cleanup(func() {
		changes.Stop()
		<-done
	})
	go func() {
		defer close(done)
		var mounted string
		for event := range changes.ResultChan() {
			secret, ok := event.Object.(*corev1.Secret)
			if !ok || string(secret.Data["tls.crt"]) == mounted {
				continue
			}
			mounted = string(secret.Data["tls.crt"])
			if err := writeKeyPair(s.certDir, secret.Data); err != nil {
				s.t.Errorf("mount %s: %v", s.name, err)
			}
		}
	}()
}

// writeKeyPair writes a key pair to dir as the kubelet does, by swapping a symbolic link.
func writeKeyPair(dir string, files map[string][]byte) error {
	names := []string{"tls.key", "tls.crt"}
	next, err := os.MkdirTemp(dir, "..")
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(next, name), files[name], 0o600); err != nil {
			return err
		}
	}
	data := filepath.Join(dir, "..data")
	previous, _ := os.Readlink(data) // The link does not exist before the first call.
	if err := os.Symlink(next, data+"_tmp"); err != nil {
		return err
	}
	if err := os.Rename(data+"_tmp", data); err != nil {
		return err
	}
	if previous != "" {
		return os.RemoveAll(previous)
	}
	for _, name := range names {
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
