package admissionpatch_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/internal/admissionpatch"
)

// sampleStrings are the keys and strings of random documents. Some need escaping in a patch.
var sampleStrings = []string{"name", "a", "b", "", "0", "-", `\"`, "a/~b", "~1", "<é😀>\n"}

// generator generates and mutates random documents.
type generator struct{ *rand.Rand }

func (g generator) randomString() string { return sampleStrings[g.IntN(len(sampleStrings))] }

func (g generator) randomObject(depth int) object {
	fields := object{}
	for range g.IntN(6) {
		fields[g.randomString()] = g.randomValue(depth - 1)
	}
	return fields
}

func (g generator) randomValue(depth int) any {
	switch kind := g.IntN(4); {
	case kind == 0 && depth > 0:
		return g.randomObject(depth)
	case kind == 1 && depth > 0:
		elements := []any{}
		for range g.IntN(5) {
			elements = append(elements, g.randomValue(depth-1))
		}
		return elements
	case kind == 2:
		return g.randomString()
	default:
		scalars := []any{nil, true, false, json.Number("0"), json.Number("-1.5e+3"), json.Number("9007199254740993")}
		return scalars[g.IntN(len(scalars))]
	}
}

// mutateObject returns a copy of old with a few random changes at any depth.
func (g generator) mutateObject(old object) object {
	fields := object{}
	for _, key := range slices.Sorted(maps.Keys(old)) {
		if g.IntN(10) > 0 {
			fields[key] = g.mutate(old[key])
		}
	}
	if g.IntN(5) == 0 {
		fields[g.randomString()] = g.randomValue(2)
	}
	return fields
}

func (g generator) mutate(value any) any {
	if g.IntN(10) == 0 {
		return g.randomValue(2)
	}
	switch value := value.(type) {
	case object:
		return g.mutateObject(value)
	case []any:
		elements := []any{}
		for _, element := range value {
			if g.IntN(10) > 0 {
				elements = append(elements, g.mutate(element))
			}
		}
		if g.IntN(5) == 0 {
			elements = slices.Insert(elements, g.IntN(len(elements)+1), g.randomValue(2))
		}
		if g.IntN(5) == 0 {
			g.Shuffle(len(elements), reflect.Swapper(elements))
		}
		return elements
	}
	return value
}

// forRandomChanges calls check with a request, and with an object before and after a
// change. The three documents have much in common, as they do in a real admission.
func forRandomChanges(t *testing.T, check func(raw, before, after object)) {
	var seed uint64
	defer func() {
		if t.Failed() {
			t.Logf("seed: %d", seed)
		}
	}()
	for seed = range uint64(1000) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		before := g.randomObject(4)
		check(g.mutateObject(before), before, g.mutateObject(before))
		if t.Failed() {
			return
		}
	}
}

func TestCreatePatch_RandomChanges(t *testing.T) {
	forRandomChanges(t, func(raw, before, after object) {
		checkFields(t, "", applyPatch(t, raw, before, after, false), raw, before, after)
		for _, prune := range []bool{false, true} {
			if got := applyPatch(t, before, before, after, prune); !reflect.DeepEqual(got, after) {
				t.Errorf("a request that equals before became %v, expected %v", got, after)
			}
		}
	})
}

func TestCreatePatch_ElementMatching(t *testing.T) {
	// The request is before, with the field "originalIndex" added to each element.
	for name, c := range map[string]struct{ before, after, expected string }{
		"MovedUnchanged": {
			`[{"n":1},{"n":2}]`, `[{"n":3},{"n":2},{"n":1}]`, `[<nil> 1 0]`,
		},
		"EqualElements": {
			`[{"n":1},{"n":1},{"n":2}]`, `[{"n":2},{"n":1},{"n":1}]`, `[2 1 0]`,
		},
		"ByName": {
			`[{"name":"a","n":1},{"name":"b","n":2}]`, `[{"name":"b","n":1},{"name":"a","n":2}]`, `[1 0]`,
		},
		"ByUniqueField": {
			`[{"port":1},{"port":2}]`, `[{"port":2,"n":1},{"port":1,"n":1}]`, `[1 0]`,
		},
		"ConflictingFields": {
			`[{"k":1,"v":1},{"k":2,"v":2}]`, `[{"k":1,"v":2},{"k":2,"v":3}]`, `[0 1]`,
		},
		"SharedZeroField": {
			`[{"n":1},{"n":2,"on":false}]`, `[{"n":3,"on":false},{"n":4}]`, `[0 1]`,
		},
		"RenamedCopy": {
			`[{"name":"a","n":1}]`, `[{"name":"b","n":2},{"name":"c","n":1}]`, `[0 <nil>]`,
		},
		"RemovalAndAddition": {
			`[{"name":"a"},{"name":"b"}]`, `[{"name":"b"},{"name":"c"}]`, `[1 <nil>]`,
		},
	} {
		request := decode(`{"l":` + c.before + `}`)
		for i, element := range request["l"].([]any) {
			element.(object)["originalIndex"] = i
		}
		var indexes []any
		result := applyPatch(t, request, decode(`{"l":`+c.before+`}`), decode(`{"l":`+c.after+`}`), false)
		for _, element := range result["l"].([]any) {
			indexes = append(indexes, element.(object)["originalIndex"])
		}
		if got := fmt.Sprint(indexes); got != c.expected {
			t.Errorf("%s: the elements have the unknown fields of %s, expected %s", name, got, c.expected)
		}
	}
}

func TestCreatePatch_CustomEncoding(t *testing.T) {
	for name, c := range map[string]struct {
		request, before, after string
		prune                  bool
		expected               string
	}{
		"SortsList": {
			request:  `{"l":[{"name":"b","future":1},{"name":"a"}]}`,
			before:   `{"l":[{"name":"a"},{"name":"b"}]}`,
			after:    `{"l":[{"name":"a","n":1},{"name":"b"}]}`,
			expected: `{"l":[{"name":"a","n":1},{"name":"b","future":1}]}`,
		},
		"SortsStringAndNumberWithSameText": {
			request: `{"l":[0,"0"]}`, before: `{"l":["0",0]}`, after: `{"l":["0",0,1]}`, expected: `{"l":["0",0,1]}`,
		},
		"DropsElement": {
			request:  `{"l":[{},{"name":"a","future":1}]}`,
			before:   `{"l":[{"name":"a"}]}`,
			after:    `{"l":[{"name":"a","n":1}]}`,
			expected: `{"l":[{"name":"a","n":1,"future":1}]}`,
		},
		"RenamesFieldWithPrune": {
			request: `{"old":1}`, before: `{"new":1}`, after: `{"new":1}`, prune: true, expected: `{"new":1}`,
		},
		"EncodesZeroAsString": {
			request:  `{}`,
			before:   `{"cpu":"0","wait":"0s"}`,
			after:    `{"cpu":"0","wait":"0s","n":1}`,
			expected: `{"n":1}`,
		},
		"EncodesUnchangedObjectAsString": {
			request: `{"v":{"a":1}}`, before: `{"v":"a=1"}`, after: `{"v":{"b":2}}`, expected: `{"v":{"b":2}}`,
		},
	} {
		got := applyPatch(t, decode(c.request), decode(c.before), decode(c.after), c.prune)
		if !reflect.DeepEqual(got, decode(c.expected)) {
			t.Errorf("%s: got %s, expected %s", name, encode(t, got), c.expected)
		}
	}
}

// The request and the Go type can encode the same value differently. That must not cause an operation.
func TestCreatePatch_EquivalentEncodings(t *testing.T) {
	long := strings.Repeat("x", 1000)
	for name, c := range map[string]struct{ request, encoded string }{
		"Whitespace":   {"[ 1 ,\n2 ]", `[1,2]`},
		"FieldOrder":   {`{"a":1,"b":2}`, `{"b":2,"a":1}`},
		"DuplicateKey": {`{"a":1,"b":2,"a":3}`, `{"a":3,"b":2}`},
		"Escapes":      {`{"<":"<\/"}`, `{"\u003c":"\u003c/"}`},
		"InvalidUTF8":  {"[\"a\xffb\",\"\\ud800c\"]", `["a\ufffdb","\ufffdc"]`},
		"LongStrings":  {`["<` + long + `","` + long + `"]`, `["\u003c` + long + `","` + long + `"]`},
	} {
		t.Run(name, func(t *testing.T) {
			request := []byte(`{"v":` + c.request + `}`)
			after := []byte(`{"v":` + c.encoded + `,"added":"` + long + `"}`)
			// Passing request as before makes each difference from after a change.
			ops, err := admissionpatch.CreatePatch(request, request, after, false)
			expected := `[{"op":"add","path":"/added","value":"` + long + `"}]`
			if actual := string(encode(t, ops)); err != nil || actual != expected {
				t.Errorf("got %s (error: %v), expected %s", actual, err, expected)
			}
		})
	}
}

func TestCreatePatch_InvalidJSON(t *testing.T) {
	for _, raw := range []string{``, `a: b`, `{"a":"b`, `{"a":"b\`, `{"a"}`, `{"a":[}`, `{}}`} {
		if ops, err := admissionpatch.CreatePatch([]byte(raw), []byte(`{}`), []byte(`{"a":1}`), false); err == nil {
			t.Errorf("%q returned the patch %v, expected an error", raw, ops)
		}
	}
}
