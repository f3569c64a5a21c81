package webhookserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/webhookserver"
)

// job has the kinds of field that encoding/json treats differently.
type job struct {
	metav1.TypeMeta `json:",inline"`
	Spec            jobSpec `json:"spec"`
}

type jobSpec struct {
	Placement `json:",inline"`
	*Extra

	Standby  *Placement        `json:"standby,omitempty"`
	Backup   *backup           `json:"backup,omitempty"`
	Retry    *retry            `json:"retry,omitempty"`
	Restart  retry             `json:"restart"`
	Cleanup  backup            `json:"cleanup,omitzero"`
	Notify   notify            `json:"notify,omitzero"`
	Version  version           `json:"version"`
	Replicas *int              `json:"replicas"`
	Steps    []step            `json:"steps"`
	Backups  map[string]backup `json:"backups,omitempty"`
	Flags    map[string]*bool  `json:"flags"`
}

// Placement shadows two fields of Common.
type Placement struct {
	Common `json:",inline"`
	Mode   string   `json:"mode,omitempty"`
	Hosts  []string `json:"hosts,omitempty"`
}

type Common struct {
	Mode  string   `json:"mode"`
	Hosts []string `json:"hosts"`
	Zone  string   `json:"zone"`
}

type Extra struct {
	Weight int `json:"weight"`
}

type backup struct {
	Enabled  bool   `json:"enabled"`
	Schedule string `json:"schedule,omitempty"`
}

type notify struct {
	Enabled bool   `json:"enabled,omitempty"`
	Address string `json:"address,omitempty"`
}

// version decodes from a string or from an object, and always encodes as a string.
type version string

func (v *version) UnmarshalJSON(data []byte) error {
	var long struct{ Tag string }
	if err := json.Unmarshal(data, &long); err != nil {
		return json.Unmarshal(data, (*string)(v))
	}
	*v = version(long.Tag)
	return nil
}

type retry struct {
	Limit   int    `json:"limit"`
	Backoff string `json:"backoff,omitempty"`
	Backup  backup `json:"backup"`
	Codes   []int  `json:"codes"`
}

type step struct {
	Name   string  `json:"name"`
	Count  int     `json:"count,string"`
	Retry  retry   `json:"retry"`
	Backup *backup `json:"backup,omitempty"`
}

func (j *job) DeepCopyObject() runtime.Object {
	var clone job
	if err := convertViaJSON(j, &clone); err != nil {
		panic(err)
	}
	return &clone
}

// convertViaJSON encodes from as JSON, and decodes the result into to.
func convertViaJSON(from, to any) error {
	data, err := json.Marshal(from)
	return errors.Join(err, json.Unmarshal(data, to))
}

type jobDefaulter func(*job)

func (f jobDefaulter) Default(_ context.Context, j *job) error { f(j); return nil }

func newCreateRequest(raw []byte) admission.Request {
	return admission.Request{Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: raw}}
}

// admit returns raw with the patch from hook applied.
func admit(ctx context.Context, hook *admission.Webhook, raw []byte) (json.RawMessage, error) {
	resp := hook.Handle(ctx, newCreateRequest(raw))
	if !resp.Allowed {
		return nil, fmt.Errorf("denied: %s", resp.Result.Message)
	}
	if len(resp.Patch) == 0 {
		return raw, nil
	}
	ops, err := jsonpatch.DecodePatch(resp.Patch)
	if err != nil {
		return nil, err
	}
	return ops.Apply(raw)
}

func TestWithDefaulter_EncodesLikeEncodingJSON(t *testing.T) {
	for name, c := range map[string]struct {
		spec     string
		change   func(*jobSpec)
		expected string
	}{
		"FalseInNewStruct": {
			`{}`,
			func(s *jobSpec) { s.Backup = &backup{Enabled: false} },
			`{"backup":{"enabled":false}}`,
		},
		"ZeroInNewStruct": {
			`{}`,
			func(s *jobSpec) { s.Retry = &retry{Limit: 0} },
			`{"retry":{"limit":0,"backup":{"enabled":false},"codes":null}}`,
		},
		"a 0 in a struct that the request lacks, but not the unmodified struct or nil slice beside it": {
			`{}`,
			func(s *jobSpec) { s.Restart = retry{Limit: 0, Backoff: "1s"} },
			`{"restart":{"limit":0,"backoff":"1s"}}`,
		},
		"FalseInNewMapValue": {
			`{}`,
			func(s *jobSpec) { s.Backups = map[string]backup{"a": {}} },
			`{"backups":{"a":{"enabled":false}}}`,
		},
		"ZeroOnlyInInsertedElement": {
			`{"steps":[{"name":"a"}]}`,
			func(s *jobSpec) { s.Steps = slices.Insert(s.Steps, 0, step{Name: "b"}) },
			`{"steps":[{"name":"b","count":"0","retry":{"limit":0,"backup":{"enabled":false},"codes":null}},{"name":"a"}]}`,
		},
		"StringShadowsEmbeddedField": {
			`{}`,
			func(s *jobSpec) { s.Standby = &Placement{Mode: "fast"} },
			`{"standby":{"mode":"fast","zone":""}}`,
		},
		"SliceShadowsEmbeddedField": {
			`{}`,
			func(s *jobSpec) { s.Hosts = []string{"a"} },
			`{"hosts":["a"]}`,
		},
		"OmitzeroStructPreservesFalse": {
			`{"notify":{"enabled":false}}`,
			func(s *jobSpec) { s.Notify.Address = "a" },
			`{"notify":{"enabled":false,"address":"a"}}`,
		},
		"ZeroInNewEmbeddedStruct": {
			`{}`,
			func(s *jobSpec) { s.Extra = &Extra{} },
			`{"weight":0}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			hook := webhookserver.WithDefaulter(scheme.Scheme, jobDefaulter(func(j *job) { c.change(&j.Spec) }))
			got, err := admit(t.Context(), hook, []byte(`{"spec":`+c.spec+`}`))
			if expected := `{"spec":` + c.expected + `}`; err != nil || !equalJSON(got, []byte(expected)) {
				t.Errorf("got      %s (error: %v)\nwant %s", got, err, expected)
			}
		})
	}
}

func TestWithDefaulter_PrunesObjectEncodedAsString(t *testing.T) {
	hook := webhookserver.WithDefaulter(scheme.Scheme, jobDefaulter(func(*job) {}),
		admission.DefaulterRemoveUnknownOrOmitableFields)
	got, err := admit(t.Context(), hook, []byte(`{"spec":{"version":{"tag":"v1","future":1}}}`))
	if expected := `{"spec":{"version":"v1"}}`; err != nil || !equalJSON(got, []byte(expected)) {
		t.Errorf("got      %s (error: %v)\nwant %s", got, err, expected)
	}
}

// editor makes random changes to a job, and to the JSON that a user sends for it.
type editor struct {
	*rand.Rand
	// moves indicates whether steps change their index. If they do not, they are renamed,
	// and they have unknown fields. The stock handler leaves unknown fields at their
	// index, so it is not a reference for those of a moved step.
	moves bool
}

// randomize changes each value within v with probability p. About half of the new
// values are zero. Every step has a unique name.
func (e editor) randomize(v reflect.Value, p float64) {
	change := e.Float64() < p
	newValue := func() reflect.Value {
		value := reflect.New(v.Type().Elem()).Elem()
		e.randomize(value, float64(e.IntN(2)))
		return value
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if value := v.Field(i); v.Type().Field(i).Name != "Name" {
				e.randomize(value, p)
			} else if value.IsZero() || (change && !e.moves) {
				value.SetString(fmt.Sprint(e.Uint64()))
			}
		}
	case change && e.IntN(3) == 0:
		v.SetZero()
	case change && kind == reflect.Bool:
		v.SetBool(true)
	case change && kind == reflect.Int:
		v.SetInt(e.Int64N(3))
	case change && kind == reflect.String:
		v.SetString([]string{"", "a", "b"}[e.IntN(3)])
	case change && kind == reflect.Pointer:
		v.Set(newValue().Addr())
	case kind == reflect.Pointer && !v.IsNil():
		e.randomize(v.Elem(), p)
	case change && kind == reflect.Map:
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		v.SetMapIndex(reflect.ValueOf([]string{"a", "b/~"}[e.IntN(2)]), newValue())
	case kind == reflect.Slice:
		for i := range v.Len() {
			e.randomize(v.Index(i), p)
		}
		if !change {
			return
		}
		for range e.IntN(4) {
			v.Set(reflect.Append(v, newValue()))
		}
		if e.moves {
			e.Shuffle(v.Len(), reflect.Swapper(v.Interface()))
		}
		v.SetLen(max(0, v.Len()-e.IntN(2)))
	}
}

// rewrite changes the JSON of a job's field as a user might. It omits fields, adds
// unknown fields and explicit zeros, and writes the version in its long form.
func (e editor) rewrite(field string, value any, addFields bool) any {
	switch value := value.(type) {
	case string:
		if field == "version" && e.IntN(2) == 0 {
			return fields{"tag": value}
		}
	case []any:
		for i, element := range value {
			value[i] = e.rewrite("", element, addFields && !e.moves)
		}
	case fields:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			value[key] = e.rewrite(key, value[key], addFields)
			if key != "name" && e.IntN(4) == 0 {
				delete(value, key)
			}
		}
		isGoMap := field == "backups" || field == "flags"
		if addFields && !isGoMap && e.IntN(2) == 0 {
			value["unknown"] = e.Float64()
			value[[]string{"schedule", "backoff", "address"}[e.IntN(3)]] = ""
		}
	}
	return value
}

// checkAgainstStock returns an error unless got is stock without the zero-valued fields that
// the defaulter did not modify, and with more of the request preserved. The arguments are the value at
// path after each webhook, in the request, and as the Go type encodes the request.
func checkAgainstStock(path string, got, stock, request, encoded any) error {
	switch stock := stock.(type) {
	case fields:
		if got, ok := got.(fields); ok {
			request, _ := request.(fields)
			encoded, _ := encoded.(fields)
			return checkFieldsAgainstStock(path, got, stock, request, encoded)
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) == len(stock) {
			request, _ := request.([]any)
			encoded, _ := encoded.([]any)
			return checkElementsAgainstStock(path, got, stock, request, encoded)
		}
	}
	isPreserved := request != nil && reflect.DeepEqual(got, request) && reflect.DeepEqual(stock, encoded)
	if !isPreserved && !reflect.DeepEqual(got, stock) {
		return fmt.Errorf("%s is %v, expected %v", path, got, stock)
	}
	return nil
}

func checkFieldsAgainstStock(path string, got, stock, request, encoded fields) error {
	for key, value := range stock {
		_, present := got[key]
		_, sent := request[key]
		zeroValue, wasEncoded := encoded[key]
		_, isStruct := value.(fields)
		// In a struct that the request lacks, the defaulter may have assigned a false, 0 or "".
		unmodified := !sent && wasEncoded && reflect.DeepEqual(zeroValue, value) &&
			(request != nil || isStruct || value == nil)
		if present == unmodified {
			return fmt.Errorf("%s has the field %s: %t, expected %t", path, key, present, !unmodified)
		}
		if unmodified {
			continue
		}
		if err := checkAgainstStock(path+"/"+key, got[key], value, request[key], encoded[key]); err != nil {
			return err
		}
	}
	for key, value := range got {
		_, inStock := stock[key]
		_, wasEncoded := encoded[key]
		sent, wasSent := request[key]
		isPreserved := wasSent && !wasEncoded && reflect.DeepEqual(value, sent)
		if !inStock && !isPreserved {
			return fmt.Errorf("%s has the field %s, which is missing from stock", path, key)
		}
	}
	return nil
}

func checkElementsAgainstStock(path string, got, stock, request, encoded []any) error {
	indexOfStep := func(steps []any, step any) int {
		expected, isStep := step.(fields)
		return slices.IndexFunc(steps, func(s any) bool { return isStep && s.(fields)["name"] == expected["name"] })
	}
	for i := range stock {
		j := indexOfStep(request, stock[i])
		// A step that takes the index of a removed one counts as that step, renamed.
		if j < 0 && i < len(request) && indexOfStep(stock, request[i]) < 0 {
			j = i
		}
		var sent, sentEncoded any
		if j >= 0 {
			sent = request[j]
			sentEncoded = encoded[j]
		}
		if err := checkAgainstStock(fmt.Sprint(path, "/", i), got[i], stock[i], sent, sentEncoded); err != nil {
			return err
		}
	}
	return nil
}

func TestWithDefaulter_MatchesStockExceptZeroFields(t *testing.T) {
	for seed := range uint64(1500) {
		if err := compareWithStock(t.Context(), seed); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func compareWithStock(ctx context.Context, seed uint64) error {
	user := editor{Rand: rand.New(rand.NewPCG(seed, 0)), moves: seed%2 == 0}
	var original, decoded job
	var request, encoded, got, stock fields
	user.randomize(reflect.ValueOf(&original.Spec).Elem(), 0.8)
	if err := convertViaJSON(original, &request); err != nil {
		return err
	}
	user.rewrite("", request, true)
	raw, err := json.Marshal(request)
	if err := errors.Join(err, convertViaJSON(request, &decoded), convertViaJSON(&decoded, &encoded)); err != nil {
		return err
	}

	defaulter := jobDefaulter(func(j *job) {
		operator := editor{Rand: rand.New(rand.NewPCG(seed, 1)), moves: user.moves}
		operator.randomize(reflect.ValueOf(&j.Spec).Elem(), []float64{0.03, 0.1, 0.4}[seed%3])
	})
	var opts []admission.DefaulterOption
	if user.IntN(4) == 0 {
		opts = append(opts, admission.DefaulterRemoveUnknownOrOmitableFields)
	}
	gotJSON, gotErr := admit(ctx, webhookserver.WithDefaulter(scheme.Scheme, defaulter, opts...), raw)
	stockJSON, stockErr := admit(ctx, newStockWebhook(defaulter, opts...), raw)
	err = errors.Join(gotErr, stockErr, convertViaJSON(gotJSON, &got), convertViaJSON(stockJSON, &stock))
	if err != nil {
		return err
	}
	if err := checkAgainstStock("", got, stock, request, encoded); err != nil {
		return fmt.Errorf("%w\nrequest %s\ngot     %s\nstock   %s", err, raw, gotJSON, stockJSON)
	}
	return nil
}

func BenchmarkDefaulter(b *testing.B) {
	pod := corev1.Pod{APIVersion: "v1", Kind: "Pod"}
	for i := range 3 {
		container := corev1.Container{Name: fmt.Sprint("c", i), Image: "app:1"}
		for j := range 20 {
			container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("VAR", j), Value: "value"})
		}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	raw, err := json.Marshal(pod)
	if err != nil {
		b.Fatal(err)
	}
	benchmarkAgainstStock(b, "Unchanged", raw, podDefaulter(func(*corev1.Pod) error { return nil }))
	benchmarkAgainstStock(b, "Label", raw, podDefaulter(func(p *corev1.Pod) error {
		p.Labels = map[string]string{"a": "b"}
		return nil
	}))
	benchmarkAgainstStock(b, "Sidecar", raw, podDefaulter(func(p *corev1.Pod) error {
		p.Spec.Containers = slices.Insert(p.Spec.Containers, 0, corev1.Container{Name: "proxy"})
		return nil
	}))
	benchmarkAgainstStock(b, "NestedLists", newNestedLists(6000, "old"), leafDefaulter{})
}

func benchmarkAgainstStock[T runtime.Object](
	b *testing.B, name string, raw []byte, defaulter webhookserver.Defaulter[T],
) {
	run := func(contender string, hook *admission.Webhook) {
		b.Run(name+"/"+contender, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if resp := hook.Handle(b.Context(), newCreateRequest(raw)); !resp.Allowed {
					b.Fatal(resp.Result)
				}
			}
		})
	}
	run("hookcert", webhookserver.WithDefaulter(scheme.Scheme, defaulter))
	run("stock", newStockWebhook(defaulter))
}
