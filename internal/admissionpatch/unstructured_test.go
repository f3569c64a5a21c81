package admissionpatch_test

import (
	"reflect"
	"testing"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/hookcert/hookcert/internal/admissionpatch"
)

// FuzzDecodeUnstructured compares DecodeUnstructured with the decoder that controller-runtime uses.
func FuzzDecodeUnstructured(f *testing.F) {
	for _, seed := range []string{
		`{"numbers":[0,-0,1.0,1e2,-1.5E+3,9223372036854775807,9223372036854775808]}`,
		`{"a":1e999}`,
		` {"list":[],"object":{},"scalars":[null,true,false]} `,
		`{"duplicate":{"a":1},"duplicate":{"b":2}}`,
		`{"\u0061\n":"\ud83d\ude00 \ud800 ` + "\xff" + `"}`,
		`{"a":[1,]}`, `{"a":1,}`, `{"a":[}`, `{"a"`, `{} {}`, `[]`, `null`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var expected object
		expectedErr := utiljson.Unmarshal(data, &expected)
		actual, err := admissionpatch.DecodeUnstructured(data)
		if expectedErr != nil || expected == nil {
			if err == nil {
				t.Fatalf("got %#v, expected an error", actual)
			}
			return
		}
		if err != nil || !reflect.DeepEqual(actual, expected) {
			t.Fatalf("got %#v (error: %v), expected %#v", actual, err, expected)
		}
	})
}

func TestEqualUnstructured(t *testing.T) {
	// A defaulter can store values of any Go type, such as int and []string.
	newValues := func() []any {
		return []any{
			nil, "", "1", int64(1), 1.0, 1, true, false, []string{"a"}, []string{"b"},
			[]any(nil), []any{}, []any{nil}, []any{"a"}, []any{"a", "b"}, []any{[]string{"a"}},
			object(nil), object{}, object{"a": nil}, object{"b": nil}, object{"a": object{"b": true}},
		}
	}
	for _, a := range newValues() {
		for _, b := range newValues() {
			if actual, expected := admissionpatch.EqualUnstructured(a, b), reflect.DeepEqual(a, b); actual != expected {
				t.Errorf("EqualUnstructured(%#v, %#v) = %t, expected %t", a, b, actual, expected)
			}
		}
	}
}
