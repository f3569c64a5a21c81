// Package admissionpatch converts a change to a Go object into a JSON patch for the document
// that the object was decoded from.
//
// Three documents are involved: the request; before, which is the decoded Go object
// encoded again; and after, which is the same once it has been changed. before differs
// from the request by the zero-valued fields that the Go type adds, the fields that are unknown
// to the Go type, and the formatting of values such as quantities.
//
// The patched request is after, with those three differences reverted wherever the
// change did not modify them. Each phase takes time linear in the size of the documents.
package admissionpatch

import (
	"bytes"
	"fmt"

	"gomodules.xyz/jsonpatch/v2"
)

// CreatePatch returns the JSON patch for request, given what json.Marshal returned for the
// Go object before and after the change. With prune, the patch also removes the
// fields that are missing from after.
func CreatePatch(request, before, after []byte, prune bool) ([]jsonpatch.Operation, error) {
	if !prune && bytes.Equal(before, after) {
		return nil, nil
	}
	var p parser
	requestRoot, err := p.parse(request)
	if err != nil {
		return nil, fmt.Errorf("decode the object in the request: %w", err)
	}
	afterRoot, err := p.parse(after)
	if err != nil {
		return nil, fmt.Errorf("decode the object after the change: %w", err)
	}
	// The API server encodes a built-in kind from its Go type, so before often needs no parsing.
	beforeRoot := requestRoot
	if !bytes.Equal(request, before) {
		if beforeRoot, err = p.parse(before); err != nil {
			return nil, fmt.Errorf("decode the object before the change: %w", err)
		}
	}
	var d differ
	d.diff(requestRoot, merger{prune: prune}.merge(requestRoot, beforeRoot, afterRoot))
	return d.ops, nil
}
