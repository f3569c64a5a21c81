package admissionpatch

import (
	"encoding/json/jsontext"
	"slices"
)

// merger computes the patched request. Its methods take the value at the same path in
// each of the three documents. before is nil for a field that the Go type did not encode.
type merger struct {
	prune bool
}

// merge returns the new value for a path that is present in the request.
func (m merger) merge(request, before, after *node) *node {
	switch {
	case equal(request, before):
		return after // There is no difference to revert.
	// The Go type may omit an object that the request has, if its fields are all zero.
	case request.is(kindObject) && after.is(kindObject) && (before == nil || before.is(kindObject)):
		return m.mergeObject(request, before, after)
	case request.is(kindList) && after.is(kindList) && before.is(kindList):
		return m.mergeList(request, before, after)
	case request.is(jsontext.KindNull):
		if value, needed := computeAddition(before, after); needed {
			return value
		}
		return request
	}
	// If the Go type encodes an object or a list as something else, its unknown fields cannot
	// be identified. Only the Go type's encoding is guaranteed to omit them.
	mayHaveUnknownFields := request.is(kindObject) || request.is(kindList)
	if !equal(before, after) || (m.prune && mayHaveUnknownFields) {
		return after
	}
	return request
}

func (m merger) mergeObject(request, before, after *node) *node {
	var beforeFields []*node
	if before != nil {
		beforeFields = before.children
	}
	fields := make([]*node, 0, len(after.children))
	requestCursor := fieldCursor(request.children)
	beforeCursor := fieldCursor(beforeFields)
	for _, field := range after.children {
		old := beforeCursor.seek(field.key)
		if sent := requestCursor.seek(field.key); sent != nil {
			fields = append(fields, m.merge(sent, old, field))
		} else if added, needed := computeAddition(old, field); needed {
			fields = append(fields, added)
		}
	}
	if !m.prune {
		beforeCursor = beforeFields
		afterCursor := fieldCursor(after.children)
		for _, sent := range request.children {
			if beforeCursor.seek(sent.key) == nil && afterCursor.seek(sent.key) == nil {
				fields = append(fields, sent) // The field is unknown to the Go type, or omitted by it.
			}
		}
		slices.SortFunc(fields, compareKeys)
	}
	return newContainer(kindObject, after.key, fields)
}

// mergeList merges each element with the element of the request that it came from, so
// that the fields that are unknown to the Go type move with their element.
func (m merger) mergeList(request, before, after *node) *node {
	inBefore := matchElements(before.children, after.children)
	// A Go type with its own decoding may have sorted the list, or dropped elements.
	inRequest := matchElements(request.children, before.children)
	elements := slices.Clone(after.children)
	for i, j := range inBefore {
		if j != noMatch && inRequest[j] != noMatch {
			elements[i] = m.merge(request.children[inRequest[j]], before.children[j], elements[i])
		}
	}
	return newContainer(kindList, after.key, elements)
}

// computeAddition returns the value for a path that is missing from the request. The value is not needed
// if it is zero and did not change.
//
// An object that is needed retains its zero strings, numbers and booleans, because the
// defaulter may have assigned them, and they may be required or differ from the schema's
// default. The nulls and the nested objects that are not needed are omitted from it.
func computeAddition(before, after *node) (value *node, needed bool) {
	if !before.is(kindObject) || !after.is(kindObject) {
		return after, !isZeroJSON(after) || !equal(before, after)
	}
	needed = len(before.children) != len(after.children)
	var fields []*node
	beforeCursor := fieldCursor(before.children)
	for _, field := range after.children {
		added, fieldNeeded := computeAddition(beforeCursor.seek(field.key), field)
		if fieldNeeded || (!field.is(kindObject) && !field.is(jsontext.KindNull)) {
			fields = append(fields, added)
		}
		needed = needed || fieldNeeded
	}
	return newContainer(kindObject, after.key, fields), needed
}

// isZeroJSON reports whether n is the JSON encoding of a Go zero value.
func isZeroJSON(n *node) bool {
	switch n.kind {
	case kindObject:
		return !slices.ContainsFunc(n.children, func(field *node) bool { return !isZeroJSON(field) })
	case kindList:
		return len(n.children) == 0
	case jsontext.KindString:
		// A resource.Quantity, a metav1.Duration and a time.Time encode as strings.
		return n.text == "" || n.text == "0" || n.text == "0s" || n.text == "0001-01-01T00:00:00Z"
	case jsontext.KindNumber:
		return n.text == "0"
	default:
		return n.kind != jsontext.KindTrue
	}
}
