package webhookserver_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/webhookserver"
)

type podDefaulter func(*corev1.Pod) error

func (f podDefaulter) Default(_ context.Context, pod *corev1.Pod) error { return f(pod) }

func handlePodRequest(
	t *testing.T, op admissionv1.Operation, raw []byte, f podDefaulter, opts ...admission.DefaulterOption,
) admission.Response {
	req := admission.Request{Operation: op, Object: runtime.RawExtension{Raw: raw}}
	return webhookserver.WithDefaulter(scheme.Scheme, f, opts...).Handle(t.Context(), req)
}

// defaultPod returns raw with the webhook's patch applied, and that patch.
func defaultPod(
	t *testing.T, raw []byte, change func(*corev1.Pod), opts ...admission.DefaulterOption,
) (result, patch []byte) {
	t.Helper()
	resp := handlePodRequest(
		t, admissionv1.Create, raw, func(pod *corev1.Pod) error { change(pod); return nil }, opts...,
	)
	if !resp.Allowed {
		t.Fatalf("denied: %v", resp.Result)
	}
	if len(resp.Patch) == 0 {
		return raw, nil
	}
	ops, err := jsonpatch.DecodePatch(resp.Patch)
	if err == nil {
		result, err = ops.Apply(raw)
	}
	if err != nil {
		t.Fatalf("patch %s does not apply to %s: %v", resp.Patch, raw, err)
	}
	return result, resp.Patch
}

func equalJSON(a, b []byte) bool {
	var docs [2]any
	for i, data := range [][]byte{a, b} {
		dec := json.NewDecoder(bytes.NewReader(data))
		dec.UseNumber()
		if err := dec.Decode(&docs[i]); err != nil {
			return false
		}
	}
	return reflect.DeepEqual(docs[0], docs[1])
}

func TestWithDefaulter_PatchesOnlyChangedFields(t *testing.T) {
	for name, c := range map[string]struct {
		raw    string
		change func(*corev1.Pod)
		patch  string
	}{
		"NoChange": {`{"spec":{"containers":[{}]}}`, func(*corev1.Pod) {}, ``},
		"ListElementWithUnknownField": {
			`{"spec":{"containers":[{"image":"a"},{"future":1}]}}`,
			func(p *corev1.Pod) { p.Spec.Containers[1].Image = "b" },
			`[{"op":"add","path":"/spec/containers/1/image","value":"b"}]`,
		},
		"MissingParent": {
			`{}`,
			func(p *corev1.Pod) { p.Spec.Hostname = "h" },
			`[{"op":"add","path":"/spec","value":{"hostname":"h"}}]`,
		},
		"NullParent": {
			`{"spec":null}`,
			func(p *corev1.Pod) { p.Spec.Hostname = "h" },
			`[{"op":"replace","path":"/spec","value":{"hostname":"h"}}]`,
		},
		"EscapedKey": {
			`{"metadata":{"labels":{"a":"b"}}}`,
			func(p *corev1.Pod) { p.Labels["x.io/a~b"] = "" },
			`[{"op":"add","path":"/metadata/labels/x.io~1a~0b","value":""}]`,
		},
		"IntegerAbove2Pow53": {
			`{"spec":{"activeDeadlineSeconds":9007199254740992}}`,
			func(p *corev1.Pod) { *p.Spec.ActiveDeadlineSeconds++ },
			`[{"op":"replace","path":"/spec/activeDeadlineSeconds","value":9007199254740993}]`,
		},
		"NonCanonicalQuantity": {
			`{"spec":{"overhead":{"cpu":"0.5"}}}`,
			func(p *corev1.Pod) { p.Spec.Overhead["memory"] = resource.MustParse("1Gi") },
			`[{"op":"add","path":"/spec/overhead/memory","value":"1Gi"}]`,
		},
		"PrependedElement": {
			`{"spec":{"containers":[{"name":"app","future":1}]}}`,
			func(p *corev1.Pod) {
				p.Spec.Containers = slices.Insert(p.Spec.Containers, 0, corev1.Container{Name: "proxy"})
			},
			`[{"op":"add","path":"/spec/containers/0","value":{"name":"proxy","resources":{}}}]`,
		},
		"RenamedAndAppendedElements": {
			`{"spec":{"containers":[{"name":"app","future":1}]}}`,
			func(p *corev1.Pod) {
				p.Spec.Containers[0].Name = "main"
				p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "proxy"})
			},
			`[{"op":"replace","path":"/spec/containers/0/name","value":"main"},
			  {"op":"add","path":"/spec/containers/1","value":{"name":"proxy","resources":{}}}]`,
		},
		"ExplicitEmptyStruct": {
			`{"spec":{"volumes":[{"name":"tmp"}]}}`,
			func(p *corev1.Pod) { p.Spec.Volumes[0].EmptyDir = &corev1.EmptyDirVolumeSource{} },
			`[{"op":"add","path":"/spec/volumes/0/emptyDir","value":{}}]`,
		},
		"ExplicitFalseInNewParent": {
			`{"spec":{}}`,
			func(p *corev1.Pod) { p.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(false)} },
			`[{"op":"add","path":"/spec/securityContext","value":{"runAsNonRoot":false}}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, patch := defaultPod(t, []byte(c.raw), c.change)
			if string(patch) != c.patch && !equalJSON(patch, []byte(c.patch)) {
				t.Errorf("got      %s\nwant %s", patch, c.patch)
			}
		})
	}
}

func TestWithDefaulter_UnknownFieldsMoveWithSameNamedElements(t *testing.T) {
	newPod := func(mounts string) []byte {
		return []byte(`{"spec":{"containers":[{"volumeMounts":[` + mounts + `]}]}}`)
	}
	raw := newPod(`{"name":"data","mountPath":"/a","future":"a"},{"name":"data","mountPath":"/b","future":"b"}`)
	got, _ := defaultPod(t, raw, func(p *corev1.Pod) {
		mounts := p.Spec.Containers[0].VolumeMounts
		slices.Reverse(mounts)
		mounts[0].ReadOnly = true
		mounts[1].ReadOnly = true
	})
	expected := newPod(`{"name":"data","mountPath":"/b","future":"b","readOnly":true},
		{"name":"data","mountPath":"/a","future":"a","readOnly":true}`)
	if !equalJSON(got, expected) {
		t.Errorf("got      %s\nwant %s", got, expected)
	}
}

// leafDefaulter changes the innermost value of a spec that consists of nested lists.
type leafDefaulter struct{}

func (leafDefaulter) Default(_ context.Context, obj *unstructured.Unstructured) error {
	for list := obj.Object["spec"].([]any); ; list = list[0].([]any) {
		if list[0] == "old" {
			list[0] = "new"
			return nil
		}
	}
}

func newNestedLists(depth int, leaf string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"example.com/v1","kind":"Tree","spec":%s%q%s}`,
		strings.Repeat("[", depth), leaf, strings.Repeat(",0]", depth))
}

// The test counts allocations, which do not depend on the machine's speed. BenchmarkDefaulter measures the time.
func TestWithDefaulter_CostIsLinearInDepth(t *testing.T) {
	hook := webhookserver.WithDefaulter(scheme.Scheme, leafDefaulter{})
	got, err := admit(t.Context(), hook, newNestedLists(100, "old"))
	if err != nil || !equalJSON(got, newNestedLists(100, "new")) {
		t.Fatalf("got %s (error: %v), expected the leaf changed", got, err)
	}
	countAllocations := func(depth int) float64 {
		req := newCreateRequest(newNestedLists(depth, "old"))
		return testing.AllocsPerRun(1, func() { hook.Handle(t.Context(), req) })
	}
	if shallow, deep := countAllocations(100), countAllocations(1000); deep > 15*shallow {
		t.Errorf("a depth of 100 takes %.0f allocations, but a depth of 1000 takes %.0f", shallow, deep)
	}
}

func TestWithDefaulter_OptionsAndStatusCodes(t *testing.T) {
	raw := []byte(`{"spec":{"future":1}}`)
	got, _ := defaultPod(t, raw, func(*corev1.Pod) {}, admission.DefaulterRemoveUnknownOrOmitableFields)
	if !equalJSON(got, []byte(`{"spec":{}}`)) {
		t.Errorf("got %s, expected DefaulterRemoveUnknownOrOmitableFields to remove spec.future", got)
	}
	failWith := func(err error) podDefaulter { return func(*corev1.Pod) error { return err } }
	for name, c := range map[string]struct {
		resp admission.Response
		code int32
	}{
		"Error": {
			handlePodRequest(t, admissionv1.Create, raw, failWith(errors.New("no"))),
			http.StatusForbidden,
		},
		"StatusError": {
			handlePodRequest(t, admissionv1.Update, raw, failWith(apierrors.NewTooManyRequests("", 0))),
			http.StatusTooManyRequests,
		},
		"MalformedObject": {
			handlePodRequest(t, admissionv1.Create, []byte(`{"spec":1}`), failWith(nil)),
			http.StatusBadRequest,
		},
		"Delete": {
			handlePodRequest(t, admissionv1.Delete, nil, failWith(errors.New("no"))),
			http.StatusOK,
		},
		"Panic": {
			handlePodRequest(t, admissionv1.Create, raw, func(*corev1.Pod) error { panic("bug") }),
			http.StatusInternalServerError,
		},
	} {
		if c.resp.Result.Code != c.code || c.resp.Allowed != (c.code == http.StatusOK) {
			t.Errorf("%s: got %v, expected code %d", name, c.resp.Result, c.code)
		}
	}
}

type fields = map[string]any

// editedPod is one pod as JSON and as Go, so that an edit can be made to both.
type editedPod struct {
	*rand.Rand
	containers []fields
	edits      []func(*corev1.Pod)
	// removes indicates whether the edits remove containers or insert them. They do not do both,
	// because a container that takes a removed one's index counts as the same container.
	removes bool
}

// randomEditedPod returns a Pod with named or unnamed containers, which have fields that are unknown to the Go type.
func randomEditedPod(r *rand.Rand) *editedPod {
	p := &editedPod{Rand: r, removes: r.IntN(2) == 0}
	named := r.IntN(2) == 0
	for i := range 1 + r.IntN(4) {
		c := fields{"workingDir": fmt.Sprint("/", i)}
		if named {
			c["name"] = fmt.Sprint("c", i)
		}
		for _, field := range []struct {
			key   string
			value any
		}{{"future", i}, {"image", fmt.Sprint("old", i)}, {"tty", false}, {"resources", fields{"future": i}}} {
			if r.IntN(2) == 0 {
				c[field.key] = field.value
			}
		}
		p.containers = append(p.containers, c)
	}
	return p
}

func (p *editedPod) encode(t *testing.T) []byte {
	raw, err := json.Marshal(fields{"future": true, "spec": fields{"containers": p.containers}})
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

// edit makes a minimal change to the JSON, and appends the equivalent Go change to edits.
func (p *editedPod) edit(serial int) {
	i, j := p.IntN(len(p.containers)), p.IntN(len(p.containers))
	c := p.containers[i]
	text := fmt.Sprint("new", serial)
	var edit func(*corev1.Pod)
	switch p.IntN(6) {
	case 0:
		c["image"] = text
		edit = func(pod *corev1.Pod) { pod.Spec.Containers[i].Image = text }
	case 1:
		delete(c, "image")
		edit = func(pod *corev1.Pod) { pod.Spec.Containers[i].Image = "" }
	case 2:
		if c["resources"] == nil {
			c["resources"] = fields{}
		}
		c["resources"].(fields)["limits"] = fields{"cpu": "1"}
		edit = func(pod *corev1.Pod) {
			pod.Spec.Containers[i].Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("1")}
		}
	case 3:
		if p.removes {
			return
		}
		p.containers = slices.Insert(p.containers, i, fields{"name": text, "resources": fields{}})
		edit = func(pod *corev1.Pod) {
			pod.Spec.Containers = slices.Insert(pod.Spec.Containers, i, corev1.Container{Name: text})
		}
	case 4:
		p.containers[i], p.containers[j] = p.containers[j], p.containers[i]
		edit = func(pod *corev1.Pod) { all := pod.Spec.Containers; all[i], all[j] = all[j], all[i] }
	case 5:
		if !p.removes || len(p.containers) == 1 {
			return
		}
		p.containers = slices.Delete(p.containers, i, i+1)
		edit = func(pod *corev1.Pod) { pod.Spec.Containers = slices.Delete(pod.Spec.Containers, i, i+1) }
	}
	p.edits = append(p.edits, edit)
}

func TestWithDefaulter_RandomEdits(t *testing.T) {
	for seed := range uint64(2000) {
		p := randomEditedPod(rand.New(rand.NewPCG(seed, 0)))
		raw := p.encode(t)
		for serial := range p.IntN(5) {
			p.edit(serial)
		}
		got, patch := defaultPod(t, raw, func(pod *corev1.Pod) {
			for _, edit := range p.edits {
				edit(pod)
			}
		})
		if expected := p.encode(t); !equalJSON(got, expected) {
			t.Fatalf("seed %d\nrequest %s\npatch   %s\ngot     %s\nwant    %s", seed, raw, patch, got, expected)
		}
	}
}
