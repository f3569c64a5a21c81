package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Object is one Kubernetes object in a file. It is never a List.
type Object struct {
	metav1.TypeMeta
	// Namespace is empty if the object names none.
	Namespace, Name string
	// Position names the file, document and line that the object came from.
	Position string

	// raw is JSON with sorted keys, so that equal objects have equal bytes. It takes far
	// less memory than the decoded object, and most objects are never edited.
	raw      []byte
	document *document
}

// NewObject returns an object that can be inserted into a file.
func NewObject(content *unstructured.Unstructured) (*Object, error) {
	raw, err := json.Marshal(content.Object)
	if err != nil {
		return nil, err
	}
	var header struct {
		metav1.TypeMeta
		Metadata struct{ Namespace, Name string }
	}
	if err := json.Unmarshal(raw, &header); err != nil {
		return nil, fmt.Errorf("not a Kubernetes object: %w", err)
	}
	return &Object{TypeMeta: header.TypeMeta, Namespace: header.Metadata.Namespace, Name: header.Metadata.Name, raw: raw}, nil
}

// Decode fills the value that into points to.
func (o *Object) Decode(into any) error {
	if err := json.Unmarshal(o.raw, into); err != nil {
		return fmt.Errorf("%s: not a valid %s: %w", o.Position, o.Kind, err)
	}
	return nil
}

// Unstructured returns a copy of the object's content.
func (o *Object) Unstructured() (*unstructured.Unstructured, error) {
	content := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(o.raw, &content.Object); err != nil {
		return nil, fmt.Errorf("%s: %w", o.Position, err)
	}
	return content, nil
}

// escapes are those that JSON may put just before a name.
var escapes = strings.NewReplacer(`\\`, " ", `\n`, " ", `\r`, " ", `\t`, " ", `\u003c`, " ", `\u003e`, " ", `\u0026`, " ")

// Words yields each run of the characters that a name can have, from every key and value. It does not decode the object.
func (o *Object) Words() iter.Seq[string] {
	return strings.FieldsFuncSeq(escapes.Replace(string(o.raw)), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r)
	})
}

// Edit lets change modify the object, except for its type and name. An edit that changes
// nothing leaves the document's text as it is.
func (o *Object) Edit(change func(*unstructured.Unstructured) error) error {
	content, err := o.Unstructured()
	if err != nil {
		return err
	}
	if err := change(content); err != nil {
		return fmt.Errorf("%s: cannot edit the %s: %w", o.Position, o.Kind, err)
	}
	raw, err := json.Marshal(content.Object)
	if err != nil {
		return err
	}
	if !bytes.Equal(raw, o.raw) {
		o.raw, o.document.rewrite = raw, true
	}
	return nil
}
