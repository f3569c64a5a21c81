package admissionpatch

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// DecodeUnstructured returns the content of an unstructured object, given its JSON. The result equals that of
// k8s.io/apimachinery/pkg/util/json, which is slower because it validates data in a separate pass.
func DecodeUnstructured(data []byte) (map[string]any, error) {
	decoder := newDecoder(data)
	value, err := decodeValue(decoder)
	if err != nil {
		return nil, err
	}
	content, isObject := value.(map[string]any)
	if !isObject {
		return nil, fmt.Errorf("the top-level JSON value must be an object, not %T", value)
	}
	return content, checkEOF(decoder)
}

func decodeValue(decoder *jsontext.Decoder) (any, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case kindObject:
		return decodeFields(decoder)
	case kindList:
		return decodeElements(decoder)
	case jsontext.KindString:
		return token.String(), nil
	case jsontext.KindNumber:
		literal := token.String()
		if integer, err := strconv.ParseInt(literal, 10, 64); err == nil {
			return integer, nil
		}
		return strconv.ParseFloat(literal, 64)
	case jsontext.KindNull:
		return nil, nil
	default:
		return token.Bool(), nil
	}
}

// decodeFields reads the rest of an object, including its closing delimiter.
func decodeFields(decoder *jsontext.Decoder) (map[string]any, error) {
	fields := map[string]any{}
	for hasMoreChildren(decoder) {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		key := token.String()
		if fields[key], err = decodeValue(decoder); err != nil {
			return nil, err
		}
	}
	_, err := decoder.ReadToken()
	return fields, err
}

// decodeElements reads the rest of a list, including its closing delimiter.
func decodeElements(decoder *jsontext.Decoder) ([]any, error) {
	elements := []any{}
	for hasMoreChildren(decoder) {
		element, err := decodeValue(decoder)
		if err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	_, err := decoder.ReadToken()
	return elements, err
}

// EqualUnstructured returns reflect.DeepEqual(a, b). It needs no reflection, and so is several times
// faster, for the maps and slices of an unstructured object. a must not contain a cycle.
func EqualUnstructured(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && (a == nil) == (b == nil) && maps.EqualFunc(a, b, EqualUnstructured)
	case []any:
		b, ok := b.([]any)
		return ok && (a == nil) == (b == nil) && slices.EqualFunc(a, b, EqualUnstructured)
	case string, int64, float64, bool, nil:
		return a == b
	default:
		return reflect.DeepEqual(a, b)
	}
}
