package certmanager

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// InjectAnnotation requests the roots of <namespace>/<certificate> from cainjector.
const InjectAnnotation = "cert-manager.io/inject-ca-from"

// StartInjector merges a Certificate's ca.crt into the targets whose InjectAnnotation names it, as
// cainjector does from v1.19. The Secret must have the same name as the Certificate.
func StartInjector(in *fixture.Installation, certificate string) {
	fake.RunController(in.T, func(ctx context.Context) error {
		var secret corev1.Secret
		if err := in.Cluster.Client.Get(ctx, client.ObjectKey{Namespace: in.Namespace, Name: certificate},
			&secret); err != nil {
			return err
		}
		return fake.InjectBundles(ctx, in, "cert-manager-cainjector", func(target metav1.Object, bundle []byte) []byte {
			if target.GetAnnotations()[InjectAnnotation] != in.Namespace+"/"+certificate {
				return bundle
			}
			roots := testpki.DecodePEM(bundle)
			for _, root := range testpki.DecodePEM(secret.Data["ca.crt"]) {
				if !slices.ContainsFunc(roots, root.Equal) {
					roots = append(roots, root)
				}
			}
			return testpki.EncodePEM(roots...)
		})
	})
}
