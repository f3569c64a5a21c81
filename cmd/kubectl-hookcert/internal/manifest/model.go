package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/policy"
	"github.com/hookcert/hookcert/internal/resource"
)

// Model returns the objects that bear on webhooks. namespace is for those that name none.
func (f *File) Model(namespace string) (*model.Objects, error) {
	objects := &model.Objects{}
	seen := map[resource.Ref]*Object{}
	for _, o := range f.Objects() {
		ref := o.Ref(namespace)
		if first := seen[ref]; first != nil && o.Name != "" {
			if !bytes.Equal(first.raw, o.raw) {
				return nil, fmt.Errorf("%s: %s is given twice with different content, first at %s; remove one", o.Position, ref, first.Position)
			}
			continue
		}
		seen[ref] = o
		if err := o.addTo(objects, namespace); err != nil {
			return nil, fmt.Errorf("%s: %w", o.Position, err)
		}
	}
	return objects, nil
}

func (o *Object) addTo(objects *model.Objects, namespace string) error {
	kind, ok := o.modelType()
	if !ok {
		return nil
	}
	ref := o.Ref(namespace)
	switch {
	case o.Name == "":
		return fmt.Errorf("the %s has no metadata.name", o.Kind)
	case o.APIVersion != kind.APIVersion():
		return fmt.Errorf("%s has the apiVersion %s, which Kubernetes no longer serves; convert it to %s", ref, o.APIVersion, kind.APIVersion())
	case ref.Namespace == "" && !model.IsClusterScoped(kind):
		return fmt.Errorf("%s has no namespace; pass -n with the one that it is installed in", ref)
	}
	if err := objects.Add(kind, o.raw, namespace); err != nil {
		return err
	}
	if slices.Contains(model.TargetTypes, kind) {
		for _, call := range objects.Targets[len(objects.Targets)-1].ClientConfigs {
			if service := call.Config.Service; service != nil && service.Namespace == "" {
				return fmt.Errorf("%s calls the Service %s with no namespace; pass -n with the one that it is installed in", ref, service.Name)
			}
		}
	}
	return nil
}

// modelType returns o's type, whatever its version, if a model is made from that type.
func (o *Object) modelType() (resource.Type, bool) {
	inV1 := resource.Type{Group: o.GroupVersionKind().Group}.APIVersion()
	return model.TypeOf(metav1.TypeMeta{APIVersion: inV1, Kind: o.Kind})
}

// Ref refers to o. namespace is for an object that names none. A type that the plugin
// does not know has no plural, and is taken to be namespaced.
func (o *Object) Ref(namespace string) resource.Ref {
	kind, ok := o.modelType()
	if !ok {
		kind = resource.Type{Group: o.GroupVersionKind().Group, Kind: o.Kind}
	}
	for _, known := range []resource.Type{resource.Secrets, resource.ConfigMaps, resource.Certificates, policy.Policies, policy.Bindings} {
		if known.Group == kind.Group && known.Kind == kind.Kind {
			kind = known
		}
	}
	if model.IsClusterScoped(kind) || kind == policy.Policies || kind == policy.Bindings {
		return kind.Named("", o.Name)
	}
	return kind.Named(cmp.Or(o.Namespace, namespace), o.Name)
}
