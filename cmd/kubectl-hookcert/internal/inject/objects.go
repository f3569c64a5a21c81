package inject

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/internal/resource"
)

// has reports whether the manifests have the object.
func (in *injector) has(ref resource.Ref) bool { return len(in.objects[ref]) > 0 }

// decode reads the object that ref refers to. It leaves into as it is if there is none.
func (in *injector) decode(ref resource.Ref, into any) {
	if !in.has(ref) {
		return
	}
	if err := in.objects[ref][0].Decode(into); err != nil {
		in.fail(err)
	}
}

// edit changes the object that ref refers to. Edits are made on the unstructured form,
// because a Go type would drop the fields that it does not know and add empty ones.
func (in *injector) edit(ref resource.Ref, change func(*unstructured.Unstructured) error) {
	for _, o := range in.objects[ref] {
		if err := o.Edit(change); err != nil {
			in.fail(err)
		}
	}
}

func (in *injector) remove(ref resource.Ref) {
	for _, o := range in.objects[ref] {
		in.file.Remove(o)
		in.changef("%s: removed", ref)
	}
	delete(in.objects, ref)
}

// removeAnnotations removes those of keys that the object has.
func (in *injector) removeAnnotations(ref resource.Ref, keys ...string) {
	in.edit(ref, func(object *unstructured.Unstructured) error {
		annotations := annotationsOf(object)
		for _, key := range keys {
			if _, ok := annotations[key]; !ok {
				continue
			}
			delete(annotations, key)
			if len(annotations) == 0 {
				unstructured.RemoveNestedField(object.Object, "metadata", "annotations")
			}
			in.changef("%s: removed the annotation %s", ref, key)
		}
		return nil
	})
}

// annotationsOf returns the object's own map of annotations, or nil. GetAnnotations would
// return a copy, and in older versions nothing at all if one of the values is null.
func annotationsOf(object *unstructured.Unstructured) map[string]any {
	metadata, _ := object.Object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	return annotations
}

// mapAt returns the map at a path of keys, so that it can be changed in place.
func mapAt(parent map[string]any, path ...string) (map[string]any, error) {
	value, _, err := unstructured.NestedFieldNoCopy(parent, path...)
	if err != nil {
		return nil, err
	}
	found, ok := value.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("it has no %s; check the spelling of its keys", strings.Join(path, "."))
	}
	return found, nil
}

// itemAt returns item i of the list at key, so that it can be changed in place.
func itemAt(parent map[string]any, key string, i int) (map[string]any, error) {
	if list, _ := parent[key].([]any); i < len(list) {
		if item, ok := list[i].(map[string]any); ok {
			return item, nil
		}
	}
	return nil, fmt.Errorf("it has no %s[%d]; check the spelling of its keys", key, i)
}

// removeItems removes items from the list at key, and the list itself with its last item.
func removeItems(parent map[string]any, key string, matches func(item any) bool) {
	list, _ := parent[key].([]any)
	if len(list) == 0 {
		return
	}
	list = slices.DeleteFunc(list, matches)
	parent[key] = list
	if len(list) == 0 {
		delete(parent, key)
	}
}

// hasField returns a test for an item of a list that has value at key.
func hasField(key, value string) func(item any) bool {
	return func(item any) bool {
		fields, _ := item.(map[string]any)
		return fields[key] == value
	}
}
