// Package upstream_test reproduces the Kubernetes bugs that hookcert works around, so that a test fails when a
// workaround can be removed.
package upstream_test

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission/configuration"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/admissionregistration"
	informersv1 "k8s.io/client-go/informers/admissionregistration/v1"
	listersv1 "k8s.io/client-go/listers/admissionregistration/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/hookcert/hookcert/internal/target"
)

// The API server loses an update until an annotation changes.
func TestWebhookConfigurationManager_LostUpdate(t *testing.T) {
	for kind, c := range map[string]struct {
		newManager func(informers.SharedInformerFactory, sets.Set[schema.GroupResource]) generic.Source
		object     func(metav1.ObjectMeta, admissionv1.WebhookClientConfig) any
	}{
		"validating": {configuration.NewValidatingWebhookConfigurationManager, func(
			meta metav1.ObjectMeta, config admissionv1.WebhookClientConfig,
		) any {
			return &admissionv1.ValidatingWebhookConfiguration{
				ObjectMeta: meta, Webhooks: []admissionv1.ValidatingWebhook{{ClientConfig: config}},
			}
		}},
		"mutating": {configuration.NewMutatingWebhookConfigurationManager, func(
			meta metav1.ObjectMeta, config admissionv1.WebhookClientConfig,
		) any {
			return &admissionv1.MutatingWebhookConfiguration{
				ObjectMeta: meta, Webhooks: []admissionv1.MutatingWebhook{{ClientConfig: config}},
			}
		}},
	} {
		t.Run(kind, func(t *testing.T) {
			source := &fakeInformer{}
			manager := c.newManager(fakeFactory{source: source}, nil)
			writeConfiguration := func(resourceVersion, bundle, settledAt string) {
				meta := metav1.ObjectMeta{
					Name: "hooks", ResourceVersion: resourceVersion,
					Annotations: map[string]string{target.SettledAnnotation: settledAt},
				}
				source.storeAndNotify(c.object(meta, admissionv1.WebhookClientConfig{CABundle: []byte(bundle)}))
			}
			// getBundle returns the bundle with which the API server would call the webhook.
			getBundle := func() string { return string(manager.Webhooks()[0].GetClientConfig().CABundle) }

			writeConfiguration("1", "good", "")
			if got := getBundle(); got != "good" {
				t.Fatalf("the first request uses the bundle %q, expected \"good\"", got)
			}
			// An external write corrupts the bundle, and the repair arrives while a request rebuilds the cache.
			writeConfiguration("2", "broken", "")
			source.afterList = func() { writeConfiguration("3", "repaired", "soon") }
			getBundle()
			if source.afterList != nil {
				t.Fatal("the manager did not list after an update, so this test must be adapted to it")
			}
			for range 3 {
				if got := getBundle(); got != "broken" {
					t.Fatalf("a request uses the bundle %q, so k8s.io/apiserver no longer loses the update: "+
						"the reload write (target.ReloadWriteDelay) can be removed once every supported Kubernetes has this fix", got)
				}
			}

			writeConfiguration("4", "repaired", "")
			if got := getBundle(); got != "repaired" {
				t.Errorf(
					"after a change to an annotation alone, a request uses the bundle %q: the workaround does not work",
					got,
				)
			}
		})
	}
}

// fakeInformer stores one object, and calls its handler on the test's goroutine.
type fakeInformer struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
	object  any
	// afterList is called once, between the reading of a list and its return.
	afterList func()
}

func (i *fakeInformer) AddEventHandler(
	handler cache.ResourceEventHandler,
) (cache.ResourceEventHandlerRegistration, error) {
	i.handler = handler
	return fakeRegistration{}, nil
}

// deliver stores object and then notifies the handler, in a real informer's order.
func (i *fakeInformer) storeAndNotify(object any) {
	old := i.object
	if i.object = object; old == nil {
		i.handler.OnAdd(object, true)
		return
	}
	i.handler.OnUpdate(old, object)
}

type fakeRegistration struct {
	cache.ResourceEventHandlerRegistration
}

func (fakeRegistration) HasSynced() bool { return true }

type fakeLister[T any] struct{ source *fakeInformer }

func (l fakeLister[T]) Get(string) (*T, error) { return l.source.object.(*T), nil }

func (l fakeLister[T]) List(labels.Selector) ([]*T, error) {
	list := []*T{l.source.object.(*T)}
	if after := l.source.afterList; after != nil {
		l.source.afterList = nil
		after()
	}
	return list, nil
}

// These fakes only connect a manager's informer factory to fakeInformer and fakeLister.
type (
	fakeFactory struct {
		informers.SharedInformerFactory
		source *fakeInformer
	}
	fakeGroup struct {
		admissionregistration.Interface
		source *fakeInformer
	}
	fakeVersion struct {
		informersv1.Interface
		source *fakeInformer
	}
	fakeValidatingInformer struct {
		informersv1.TypedValidatingWebhookConfigurationInformer
		source *fakeInformer
	}
	fakeMutatingInformer struct {
		informersv1.TypedMutatingWebhookConfigurationInformer
		source *fakeInformer
	}
)

func (f fakeFactory) Admissionregistration() admissionregistration.Interface {
	return fakeGroup{source: f.source}
}

func (g fakeGroup) V1() informersv1.Interface { return fakeVersion{source: g.source} }

func (v fakeVersion) ValidatingWebhookConfigurations() informersv1.TypedValidatingWebhookConfigurationInformer {
	return fakeValidatingInformer{source: v.source}
}

func (v fakeVersion) MutatingWebhookConfigurations() informersv1.TypedMutatingWebhookConfigurationInformer {
	return fakeMutatingInformer{source: v.source}
}

func (v fakeValidatingInformer) Informer() cache.SharedIndexInformer { return v.source }

func (v fakeValidatingInformer) Lister() listersv1.ValidatingWebhookConfigurationLister {
	return fakeLister[admissionv1.ValidatingWebhookConfiguration]{v.source}
}

func (m fakeMutatingInformer) Informer() cache.SharedIndexInformer { return m.source }

func (m fakeMutatingInformer) Lister() listersv1.MutatingWebhookConfigurationLister {
	return fakeLister[admissionv1.MutatingWebhookConfiguration]{m.source}
}
