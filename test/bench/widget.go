package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type object = map[string]any

var widgetKind = schema.GroupVersionKind{Group: "hookcert.test", Version: "v1", Kind: "Widget"}

// widget is the Go type of the custom resource in the defaulter scenario.
type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec node `json:"spec"`
}

// node is recursive, so that one Go type covers every shape. Its fields are not in alphabetical order,
// and Weight lacks omitempty, so a request differs from its re-encoding, as a real custom resource does.
type node struct {
	Name     string            `json:"name,omitempty"`
	Mode     string            `json:"mode,omitempty"`
	Weight   int               `json:"weight"`
	Port     int               `json:"port,omitempty"`
	Text     string            `json:"text,omitempty"`
	Settings map[string]string `json:"settings,omitempty"`
	Children []node            `json:"children,omitempty"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	return &widget{TypeMeta: w.TypeMeta, ObjectMeta: *w.DeepCopy(), Spec: w.Spec.deepCopy()}
}

func (n node) deepCopy() node {
	n.Settings = maps.Clone(n.Settings)
	n.Children = slices.Clone(n.Children)
	for i, child := range n.Children {
		n.Children[i] = child.deepCopy()
	}
	return n
}

// setModes sets Mode in n and in all its descendants.
func (n *node) setModes() {
	n.Mode = "auto"
	for i := range n.Children {
		n.Children[i].setModes()
	}
}

// setUnstructuredModes sets the field "mode" in every object within value.
func setUnstructuredModes(value any) {
	switch value := value.(type) {
	case object:
		for _, field := range value {
			setUnstructuredModes(field)
		}
		value["mode"] = "auto"
	case []any:
		for _, element := range value {
			setUnstructuredModes(element)
		}
	}
}

// newWidget returns a map, which encodes with sorted keys, as the API server encodes a custom resource.
func newWidget(spec object) object {
	return object{
		"apiVersion": widgetKind.GroupVersion().String(),
		"kind":       widgetKind.Kind,
		"metadata":   object{"namespace": "shop", "name": "web", "creationTimestamp": "2026-01-01T00:00:00Z"},
		"spec":       spec,
	}
}

// widgetShapes lists the shapes of spec. The size of each grows in proportion to n.
var widgetShapes = []struct {
	name    string
	newSpec func(n int) object
}{
	{"many small fields", func(n int) object {
		settings := object{}
		for i := range n {
			settings[fmt.Sprint("key", i)] = fmt.Sprint(i)
		}
		return object{"settings": settings}
	}},
	{"long list", func(n int) object {
		var children []any
		for i := range n {
			children = append(children, object{"name": fmt.Sprint("rule", i), "port": 1 + i%1000})
		}
		return object{"children": children}
	}},
	{"deep nesting", func(n int) object {
		const maxDepth = 50
		var chains []any
		for batch := range slices.Chunk(make([]struct{}, n), maxDepth) {
			chain := object{"name": fmt.Sprint("leaf", len(chains))}
			for level := range batch {
				chain = object{"name": fmt.Sprint("level", level), "children": []any{chain}}
			}
			chains = append(chains, chain)
		}
		return object{"children": chains}
	}},
	{"long strings", func(n int) object {
		var children []any
		for i := range 4 {
			text := strings.Repeat("a line of a configuration file, with a \"quoted\" value\n", n)
			children = append(children, object{"name": fmt.Sprint("file", i), "text": text})
		}
		return object{"children": children}
	}},
}

// newRandomSpec returns a spec with n random items. seed also determines their depth, their
// width and the length of their strings, so each seed gives a shape that nothing was tuned to.
func newRandomSpec(seed uint64, n int) object {
	r := rand.New(rand.NewPCG(seed, 0))
	maxDepth := 1 + r.IntN(5)
	maxWidth := 2 + r.IntN(5)
	maxStringLength := 4 << r.IntN(6)
	var newValue func(depth int) any
	newValue = func(depth int) any {
		switch kind := r.IntN(6); {
		case kind < 2 && depth < maxDepth:
			fields := object{}
			for range 1 + r.IntN(maxWidth) {
				fields[fmt.Sprint("field", r.IntN(20))] = newValue(depth + 1)
			}
			return fields
		case kind == 2 && depth < maxDepth:
			elements := make([]any, r.IntN(maxWidth))
			for i := range elements {
				elements[i] = newValue(depth + 1)
			}
			return elements
		case kind == 3:
			return []any{nil, true, false, r.IntN(10000), r.Float64()}[r.IntN(5)]
		default:
			return strings.Repeat("x", r.IntN(maxStringLength))
		}
	}
	items := make([]any, n)
	for i := range items {
		items[i] = newValue(0)
	}
	return object{"items": items}
}
