package admissionpatch_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/hookcert/hookcert/internal/admissionpatch"
)

type object = map[string]any

// FuzzCreatePatch passes CreatePatch any three objects, because a Go type with its own
// encoding can make before differ from the request in any way.
func FuzzCreatePatch(f *testing.F) {
	f.Add(`{}`, `{"a":{"n":0,"b":{}}}`, `{"a":{"n":0,"b":{},"s":"x"}}`)
	f.Add(`{"a":null,"future":1}`, `{"a":{"on":false}}`, `{"a":{"on":true},"b":{"n":0}}`)
	f.Add(`{"l":[{"name":"a","future":1},{"n":1}]}`, `{"l":[{"name":"a"},{"n":1}]}`,
		`{"l":[{"n":1,"m":2},{"name":"b"},{"name":"a"}]}`)
	f.Add(`{"a/~b":9007199254740992,"l":[1,[2],3]}`, `{"a/~b":9007199254740992,"l":[1,[2],3]}`,
		`{"a/~b":9007199254740993,"l":[[2,4]]}`)
	f.Add(`{"a":"short"}`, `{"a":{"long":{"s":"short"}}}`, `{"a":{"long":{"s":"short"},"n":1}}`)
	f.Add(`{"":[0]}`, `{"":[0]}`, `{"":[]}`)
	f.Fuzz(func(t *testing.T, rawText, beforeText, afterText string) {
		raw := decode(rawText)
		before := decode(beforeText)
		after := decode(afterText)
		if raw == nil || before == nil || after == nil {
			return
		}
		got := applyPatch(t, raw, before, after, false)
		checkFields(t, "", got, raw, before, after)
		if got := applyPatch(t, before, before, after, false); !reflect.DeepEqual(got, after) {
			t.Errorf("a request that equals before became %v, expected %v", got, after)
		}
		for key := range applyPatch(t, raw, before, after, true) {
			if _, known := after[key]; !known {
				t.Errorf("pruning did not remove the field %q", key)
			}
		}
	})
}

// checkFields checks that got has every change from before to after, and that the
// request's other fields are unchanged.
func checkFields(t *testing.T, path string, got, raw, before, after object) {
	t.Helper()
	for _, doc := range []object{got, raw, before, after} {
		for key := range doc {
			old, inBefore := before[key]
			expected, isExpected := after[key]
			sent, inRequest := raw[key]
			value, present := got[key]
			if isContainer(expected) {
				// Such a field is merged. Lists have tests of their own.
				var nested [4]object
				for i, parent := range []object{got, raw, before, after} {
					nested[i], _ = parent[key].(object)
				}
				if nested[1] != nil && nested[2] != nil && nested[3] != nil {
					checkFields(t, path+"/"+key, nested[0], nested[1], nested[2], nested[3])
				}
				continue
			}
			if inBefore == isExpected && reflect.DeepEqual(old, expected) {
				// A value that the Go type supplies by itself may replace a null or missing value in the request.
				if sent == nil && isExpected && present && value == expected {
					continue
				}
				expected = sent
				isExpected = inRequest
			}
			if present != isExpected || !reflect.DeepEqual(value, expected) {
				t.Fatalf("%s/%s is %v (present: %t), expected %v (present: %t)",
					path, key, value, present, expected, isExpected)
			}
		}
	}
}

func isContainer(value any) bool {
	switch value.(type) {
	case object, []any:
		return true
	}
	return false
}

// applyPatch applies the patch from CreatePatch to raw, with the library that kube-apiserver
// uses. Version 5 of that library mishandles an empty key.
func applyPatch(t *testing.T, raw, before, after object, prune bool) object {
	t.Helper()
	ops, err := admissionpatch.CreatePatch(encode(t, raw), encode(t, before), encode(t, after), prune)
	if err != nil {
		t.Fatal(err)
	}
	if len(ops) == 0 {
		return raw
	}
	decoded, err := jsonpatch.DecodePatch(encode(t, ops))
	if err != nil {
		t.Fatal(err)
	}
	result, err := decoded.Apply(encode(t, raw))
	if err != nil {
		t.Fatalf("the patch %s does not apply: %v", encode(t, ops), err)
	}
	return decode(string(result))
}

// decode returns nil unless text starts with a JSON object.
func decode(text string) (doc object) {
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	if err := dec.Decode(&doc); err != nil {
		return nil
	}
	return doc
}

func encode(t *testing.T, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
