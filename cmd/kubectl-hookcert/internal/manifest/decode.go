package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// decoder turns the documents of one file into objects, in order.
type decoder struct {
	file string
	// count is the number of documents with content so far, and line is where the next document starts.
	count, line int
	aliases     aliasLimit
}

// decode fills in d's objects.
func (dec *decoder) decode(d *document) error {
	line := dec.line + strings.Count(d.head, "\n")
	dec.line = line + strings.Count(d.body, "\n")
	if d.body == "" {
		return nil
	}
	dec.count++
	position := fmt.Sprintf("%s: document %d at line %d", dec.file, dec.count, line)

	values, rest, err := cutJSON(d.body)
	if err != nil {
		return fmt.Errorf("%s: not valid JSON: %w", position, err)
	}
	// The output is YAML, in which neither concatenated values nor all of JSON's escapes are valid.
	d.rewrite = len(values) > 0
	if rest != "" {
		value, err := dec.yamlToJSON(rest, dec.line-strings.Count(rest, "\n"))
		if err != nil {
			return fmt.Errorf("%s: %w", position, err)
		}
		values = append(values, value)
	}
	for _, value := range values {
		if err := d.addJSON(value, position); err != nil {
			return err
		}
	}
	return nil
}

// cutJSON returns the JSON values that text starts with, and the rest, which is YAML. YAML can
// start with a brace too, so, as in kubectl, a fault in JSON is an error only after two values.
func cutJSON(text string) (values []json.RawMessage, rest string, err error) {
	if !utilyaml.IsJSONBuffer([]byte(text)) {
		return nil, text, nil
	}
	stream := json.NewDecoder(strings.NewReader(text))
	for {
		rest = text[stream.InputOffset():]
		var value json.RawMessage
		err := stream.Decode(&value)
		switch {
		case errors.Is(err, io.EOF):
			return values, "", nil
		case err != nil && len(values) > 1:
			return nil, "", fmt.Errorf("value %d: %w", len(values)+1, err)
		case err != nil:
			return values, rest, nil
		}
		values = append(values, value)
	}
}

// yamlToJSON converts text, which starts at the given line of the file.
func (dec *decoder) yamlToJSON(text string, line int) ([]byte, error) {
	if err := dec.aliases.check(text); err != nil {
		return nil, err
	}
	value, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		// With the text at its place in the file, the error has the file's line number.
		_, errInFile := yaml.YAMLToJSON([]byte(strings.Repeat("\n", line-1) + text))
		err = cmp.Or(errInFile, err)
		if strings.Contains(text, "{{") {
			return nil, fmt.Errorf("%w; if this is a template, render it first", err)
		}
		return nil, err
	}
	return value, nil
}

// addJSON adds the objects in one JSON value to d.
func (d *document) addJSON(raw []byte, position string) error {
	var value any
	if err := utiljson.Unmarshal(raw, &value); err != nil {
		return fmt.Errorf("%s: %w", position, err)
	}
	if value == nil {
		return nil
	}
	if depth(value) > maxDepth {
		return fmt.Errorf("%s: nested deeper than the limit of %d levels", position, maxDepth)
	}
	return d.add(value, position, metav1.TypeMeta{})
}

// add adds an object, or the items of a List, to d. The items of a List such as
// ServiceList may leave out their type, which is then implied.
func (d *document) add(value any, position string, implied metav1.TypeMeta) error {
	fields, isObject := value.(map[string]any)
	content := &unstructured.Unstructured{Object: fields}
	apiVersion, kind := cmp.Or(content.GetAPIVersion(), implied.APIVersion), cmp.Or(content.GetKind(), implied.Kind)
	if !isObject || apiVersion == "" || kind == "" {
		return fmt.Errorf("%s: not a Kubernetes object, which has an apiVersion and a kind; pass rendered manifests only", position)
	}

	items, hasItems := fields["items"]
	if list, isList := items.([]any); isList || hasItems && items == nil {
		itemType := metav1.TypeMeta{APIVersion: apiVersion, Kind: strings.TrimSuffix(kind, "List")}
		for i, item := range list {
			if err := d.add(item, fmt.Sprintf("%s, item %d", position, i+1), itemType); err != nil {
				return err
			}
		}
		return nil
	}

	content.SetAPIVersion(apiVersion)
	content.SetKind(kind)
	o, err := NewObject(content)
	if err != nil {
		return fmt.Errorf("%s: %w", position, err)
	}
	o.Position, o.document = position, d
	d.objects = append(d.objects, o)
	return nil
}
