package olm

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// InstallV1 installs a bundle as OLM v1 does. It sets no environment variable. Until
// [Release.Uninstall], which also deletes the CRD, it reverts changes to the CRD fields that the
// bundle sets, and to no others.
func InstallV1(t scope.T, c *controlplane.Cluster, dir, namespace, name string) *Release {
	t.Helper()
	r, declared := newRelease(t, c, dir, namespace, name)
	var crd *unstructured.Unstructured
	for _, object := range loadShippedObjects(t, dir, namespace) {
		scope.Must(t, r.apply(t.Context(), object.DeepCopy()))
		if r.created = append(r.created, object); object.GetKind() == "CustomResourceDefinition" {
			crd = object
		}
	}
	r.grantAll(dir, declared)

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	r.stopReverting = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			live := crd.DeepCopy()
			applied := crd.DeepCopy()
			if r.client.Get(ctx, client.ObjectKeyFromObject(crd), live) != nil {
				continue
			}
			applied.SetResourceVersion(live.GetResourceVersion())
			if r.apply(ctx, applied) == nil && applied.GetGeneration() != live.GetGeneration() {
				r.revertCount.Add(1)
			}
		}
	}()
	return r
}

// RevertCount returns how often OLM v1 has reverted a change to the CRD.
func (r *Release) RevertCount() int { return int(r.revertCount.Load()) }
