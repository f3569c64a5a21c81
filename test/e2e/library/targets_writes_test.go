package library

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// watchVersions returns a function that lists every version of the target since the call to watchVersions.
func watchVersions(in *fixture.Installation, kind fixture.Kind) func() []*unstructured.Unstructured {
	in.T.Helper()
	versions := []*unstructured.Unstructured{in.Get(kind)}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(versions[0].GroupVersionKind())
	watcher, err := in.Cluster.Client.Watch(in.T.Context(), list, client.MatchingFields{"metadata.name": in.Name(kind)},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: versions[0].GetResourceVersion()}})
	scope.Must(in.T, err)
	in.T.Cleanup(watcher.Stop)
	return func() []*unstructured.Unstructured {
		in.T.Helper()
		latest := in.Get(kind).GetResourceVersion()
		for versions[len(versions)-1].GetResourceVersion() != latest {
			event := <-watcher.ResultChan()
			object, ok := event.Object.(*unstructured.Unstructured)
			if !ok {
				in.T.Fatalf("the watch of %s ended: %v", in.Target(kind), event.Object)
			}
			versions = append(versions, object)
		}
		return versions
	}
}

// onlySettledAtDiffers reports whether a write changed only the hookcert.io/settled-at annotation.
func onlySettledAtDiffers(before, after *unstructured.Unstructured) bool {
	const key = "hookcert.io/settled-at"
	stripVolatileFields := func(object *unstructured.Unstructured) map[string]any {
		object = object.DeepCopy()
		object.SetResourceVersion("")
		object.SetManagedFields(nil)
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", key)
		return object.Object
	}
	return !reflect.DeepEqual(before.GetAnnotations(), after.GetAnnotations()) &&
		reflect.DeepEqual(stripVolatileFields(before), stripVolatileFields(after))
}

// An API server that is loading one configuration can lose an update to any other
// of that kind. It uses the old bundle until that configuration is written again.
func TestTargetWrites_ReloadWriteFollowsNewBundle(t *testing.T) {
	t.Parallel()
	const clearBundles = "clear the bundles"
	for name, c := range map[string]struct {
		request   string
		rootCount int
	}{
		"InitialInjection":                     {"", 1},
		"RotationWithTwoConfigurationsPerKind": {"hookcert.io/rotate", 2},
		"Repair":                               {clearBundles, 1},
		"Revocation":                           {"hookcert.io/revoke", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating, fixture.CRD)
			versions := map[fixture.Kind]func() []*unstructured.Unstructured{}
			for _, kind := range in.Kinds() {
				versions[kind] = watchVersions(in, kind)
			}
			opts := in.NewSourceOptions("self-signed")
			if c.request == "hookcert.io/rotate" {
				for _, kind := range []fixture.Kind{fixture.Validating, fixture.Mutating} {
					sibling := in.Manifest(kind)
					sibling.SetName(sibling.GetName() + "-sibling")
					scope.Must(t, sharedCluster.Client.Create(t.Context(), sibling))
					t.Cleanup(func() {
						scope.Must(t, sharedCluster.Client.Delete(context.WithoutCancel(t.Context()), sibling))
					})
					opts.Certs.Targets = append(opts.Certs.Targets, in.Target(kind)+"-sibling")
				}
			}
			operator.StartInProcess(in, opts, operator.Options{}).WaitReady()
			in.WaitForReloadWrites()
			var oldBundle []byte
			if c.request == clearBundles {
				for _, kind := range in.Kinds() {
					in.ClearBundle(kind)
				}
			} else if c.request != "" {
				oldBundle = in.Bundle(fixture.Validating)
				in.AnnotateSecret(c.request, "1")
			}

			for _, kind := range []fixture.Kind{fixture.Validating, fixture.Mutating} {
				wait.Until(t, in.Target(kind)+" has its new bundle, and is written once more", func() error {
					roots := in.Roots(kind)
					if len(roots) != c.rootCount || bytes.Equal(testpki.EncodePEM(roots...), oldBundle) {
						return fmt.Errorf("the bundle is unchanged or has an unexpected root count of %d", len(roots))
					}
					history := versions[kind]()
					if !onlySettledAtDiffers(history[len(history)-2], history[len(history)-1]) {
						return errors.New("the last write changed more than the annotation")
					}
					return nil
				})
			}
			in.WaitServing()
			// The API server has no such cache for CRDs.
			wait.CheckInvariant(t, 2*opts.Certs.Settle, "the CRD gets no second write", func() error {
				history := versions[fixture.CRD]()
				for i := range len(history) - 1 {
					if onlySettledAtDiffers(history[i], history[i+1]) {
						return fmt.Errorf("version %d of %d changed only the settled-at annotation", i+2, len(history))
					}
				}
				return nil
			})
		})
	}
}

func TestTargetWrites_IneffectiveWritesAreBounded(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == fixture.Validating.Resource() {
			call.Request.URL.RawQuery += "&dryRun=All" // as if admission had reverted the change
		}
	})
	pod := operator.StartInProcess(in, in.Options(), operator.Options{API: proxy.Config()})
	pod.WaitProblem("Rival")
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources(fixture.Validating.Resource()); len(writes) > 15 {
		t.Errorf("%d writes, expected at most 15", len(writes))
	}
}

// createConversionCRDs creates count CRDs whose conversion webhook calls the Service. They serve
// no version, which spares the API server most of the work.
func createConversionCRDs(in *fixture.Installation, count int) {
	in.T.Helper()
	labels := client.MatchingLabels{"hookcert.test/installation": in.Namespace}
	if in.Cluster == sharedCluster {
		in.T.Cleanup(func() {
			scope.Must(in.T,
				sharedCluster.Client.DeleteAllOf(context.Background(), &apiextensionsv1.CustomResourceDefinition{}, labels))
		})
	}
	for i := range count {
		crd := in.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
		crd.Spec.Names = apiextensionsv1.CustomResourceDefinitionNames{
			Kind:   fmt.Sprint("Gadget", i),
			Plural: fmt.Sprint("gadgets", i),
		}
		crd.Name = crd.Spec.Names.Plural + "." + crd.Spec.Group
		crd.Labels = labels
		for v := range crd.Spec.Versions {
			crd.Spec.Versions[v].Served = false
		}
		scope.Must(in.T, in.Cluster.Client.Create(in.T.Context(), crd))
	}
}

func TestTargetWrites_RetryAfterDelaysAllTargets(t *testing.T) {
	t.Parallel()
	// So many CRDs would slow the other tests down.
	in := fixture.New(t, controlplane.Start(t))
	createConversionCRDs(in, 200)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	var patchCount atomic.Int32
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == fixture.CRD.Resource() {
			patchCount.Add(1)
			call.FailWithStatus(apierrors.NewTooManyRequests("Too many requests, please try again later.", 30))
		}
	})
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.Targets = []string{"crd"}
	operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()})

	waitForCount(t, "patches", &patchCount, 1)
	wait.Sleep(t, 10*time.Second)
	if n := patchCount.Load(); n > 40 {
		t.Errorf("%d patches in 10s, each rejected with Retry-After 30s, expected at most 40", n)
	}
}

func TestTargetWrites_RetriedOnceRetryAfterElapses(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	var firstWriteAt atomic.Pointer[time.Time]
	var rejectedCount atomic.Int32
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if !call.IsWrite() || call.Resource != fixture.Validating.Resource() {
			return
		}
		firstWriteAt.CompareAndSwap(nil, new(time.Now()))
		if time.Since(*firstWriteAt.Load()) < 2*time.Second {
			rejectedCount.Add(1)
			call.FailWithStatus(apierrors.NewTooManyRequests("Too many requests, please try again later.", 3))
		}
	})
	operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{API: proxy.Config()})
	in.WaitServing()
	if n := rejectedCount.Load(); n != 1 {
		t.Errorf("%d patches in 2s, each rejected with Retry-After 3s, expected 1", n)
	}
}

func TestTargetWrites_HungCRDWritesDoNotBlockWebhookConfiguration(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	createConversionCRDs(in, 20)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	var startedCount, timedOutCount atomic.Int32
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == fixture.CRD.Resource() {
			startedCount.Add(1)
			call.Hang()
			timedOutCount.Add(1)
		}
	})
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.Targets = []string{"crd", in.Target(fixture.Validating)}
	operator.StartInProcess(in, opts, operator.Options{API: proxy.Config()})
	waitForCount(t, "writes to CRDs", &startedCount, 1)

	in.Create(fixture.Validating)
	wait.Until(t, "the configuration has its bundle", func() error {
		if timedOutCount.Load() > 0 {
			t.Fatal("the configuration waited until a write to a CRD had timed out")
		}
		if len(in.Roots(fixture.Validating)) == 0 {
			return errors.New("caBundle is empty")
		}
		return nil
	})
}
