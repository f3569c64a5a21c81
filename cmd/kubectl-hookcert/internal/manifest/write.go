package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
	goyaml "sigs.k8s.io/yaml/goyaml.v2"
)

// YAML returns f as a YAML stream. A YAML document that has not changed keeps its
// text. Any other keeps the comments before it, and has its objects encoded one to a document.
func (f *File) YAML() ([]byte, error) {
	var out bytes.Buffer
	for _, d := range f.documents {
		text, err := d.yaml()
		if err != nil {
			return nil, err
		}
		if text == "" {
			continue
		}
		// kubectl takes a stream that starts with a brace for JSON.
		needsSeparator := out.Len() > 0 || utilyaml.IsJSONBuffer([]byte(text))
		if needsSeparator && !strings.HasPrefix(text, separator) {
			out.WriteString(separator + "\n")
		}
		out.WriteString(text)
	}
	return out.Bytes(), nil
}

func (d *document) yaml() (string, error) {
	if !d.rewrite {
		return d.head + d.body, nil
	}
	if len(d.objects) == 0 {
		return "", nil
	}
	var texts []string
	for _, o := range d.objects {
		text, err := o.yaml()
		if err != nil {
			return "", fmt.Errorf("%s: cannot write the %s as YAML: %w", o.Position, o.Kind, err)
		}
		texts = append(texts, string(text))
	}
	return d.head + strings.Join(texts, separator+"\n"), nil
}

// yaml encodes o in kustomize's layout, which keeps a diff short.
func (o *Object) yaml() ([]byte, error) {
	content, err := o.Unstructured()
	if err != nil {
		return nil, err
	}
	// yaml.Marshal would first parse JSON as YAML, which changes or refuses some control characters.
	text, err := goyaml.Marshal(content.Object)
	if err != nil {
		return nil, err
	}
	// The encoder fails to quote a few texts, such as the key "<<", so the result is read back.
	raw, err := yaml.YAMLToJSON(text)
	if err != nil || !bytes.Equal(raw, o.raw) {
		return nil, errors.New("one of its keys or values would change its meaning")
	}
	return text, nil
}
