package fake

import (
	"bytes"
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture"
)

// MountSecret returns a directory that is kept in sync with the named Secret, like a kubelet's volume with
// almost no delay.
func MountSecret(in *fixture.Installation, name string) string {
	dir := in.T.TempDir()
	var mounted fixture.Files
	RunController(in.T, func(ctx context.Context) error {
		var secret corev1.Secret
		if err := in.Cluster.Client.Get(ctx, client.ObjectKey{Namespace: in.Namespace, Name: name}, &secret); err != nil {
			return err
		}
		if maps.EqualFunc(mounted, secret.Data, bytes.Equal) {
			return nil
		}
		mounted = secret.Data
		return fixture.WriteVolume(dir, mounted)
	})
	return dir
}
