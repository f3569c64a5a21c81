package admissionpatch

import (
	"strconv"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
)

// differ collects the operations that transform one document into another. jsonpatch.CreatePatch
// is not used because it reads numbers as floats, which rounds integers above 2^53.
type differ struct {
	ops []jsonpatch.Operation
	// path is the JSON pointer to the values that are being compared.
	path []byte
}

// diff appends the operations that transform from into to. Either is nil if the value is absent.
func (d *differ) diff(from, to *node) {
	switch {
	case to == nil:
		d.appendOperation("remove", nil)
	case from == nil:
		d.appendOperation("add", to.toAny())
	case from.is(kindObject) && to.is(kindObject):
		d.diffObject(from.children, to.children)
	case from.is(kindList) && to.is(kindList):
		d.diffList(from.children, to.children)
	case !equal(from, to):
		d.appendOperation("replace", to.toAny())
	}
}

// diffObject visits the keys in ascending order, so a change always gives the same patch.
func (d *differ) diffObject(from, to []*node) {
	for len(from) > 0 || len(to) > 0 {
		switch {
		case len(to) == 0 || (len(from) > 0 && from[0].key < to[0].key):
			d.diffField(from[0].key, from[0], nil)
			from = from[1:]
		case len(from) == 0 || from[0].key != to[0].key:
			d.diffField(to[0].key, nil, to[0])
			to = to[1:]
		default:
			d.diffField(to[0].key, from[0], to[0])
			from = from[1:]
			to = to[1:]
		}
	}
}

func (d *differ) diffList(from, to []*node) {
	// Skipping the common suffix makes an insertion or a removal a single operation.
	for len(from) != len(to) && min(len(from), len(to)) > 0 && equal(from[len(from)-1], to[len(to)-1]) {
		from = from[:len(from)-1]
		to = to[:len(to)-1]
	}
	for i := len(from) - 1; i >= len(to); i-- {
		d.diffElement(i, from[i], nil)
	}
	for i, element := range to {
		if i < len(from) {
			d.diffElement(i, from[i], element)
		} else {
			d.diffElement(i, nil, element)
		}
	}
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func (d *differ) diffField(key string, from, to *node) {
	if !equal(from, to) {
		d.diffChild(pointerEscaper.Replace(key), from, to)
	}
}

func (d *differ) diffElement(index int, from, to *node) {
	if !equal(from, to) {
		d.diffChild(strconv.Itoa(index), from, to)
	}
}

// diffChild calls diff with segment, which is already escaped, appended to path.
func (d *differ) diffChild(segment string, from, to *node) {
	parentLength := len(d.path)
	d.path = append(append(d.path, '/'), segment...)
	d.diff(from, to)
	d.path = d.path[:parentLength]
}

func (d *differ) appendOperation(op string, value any) {
	d.ops = append(d.ops, jsonpatch.NewOperation(op, string(d.path), value))
}
