// Package manifest reads rendered manifests as kubectl does, and writes them back
// with the text of every unchanged document intact.
package manifest

import "slices"

// File is a sequence of objects, with the text that they were read from.
type File struct {
	// Name is what messages call the file.
	Name      string
	documents []*document
}

// document is the text from one separator to the next.
type document struct {
	// head is the separator and the comments before the content, and body is the rest.
	head, body string
	// objects has more than one element for a List, or for concatenated JSON.
	objects []*Object
	// rewrite says that the objects are written in place of body.
	rewrite bool
}

// Objects returns the objects in order.
func (f *File) Objects() (objects []*Object) {
	for _, d := range f.documents {
		objects = append(objects, d.objects...)
	}
	return objects
}

// Remove takes o out of f.
func (f *File) Remove(o *Object) {
	d := o.document
	d.objects = slices.DeleteFunc(d.objects, func(other *Object) bool { return other == o })
	d.rewrite = true
}

// InsertBefore adds o just before next, which must be in f.
func (f *File) InsertBefore(next, o *Object) {
	d, i := next.document, slices.Index(next.document.objects, next)
	// The comments before a document stay with it, but those at the top of a file stay at the top.
	if i == 0 && d != f.documents[0] {
		d = &document{}
		f.documents = slices.Insert(f.documents, slices.Index(f.documents, next.document), d)
	}
	o.Position, o.document = next.Position, d
	d.objects = slices.Insert(d.objects, i, o)
	d.rewrite = true
}
