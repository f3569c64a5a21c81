package manifest

import (
	"fmt"
	"strings"

	goyaml "sigs.k8s.io/yaml/goyaml.v2"
)

// These limits keep time and memory in proportion to the input.
const (
	// MaxSize is the most that [Read] takes, in bytes, both before and after aliases are expanded.
	MaxSize = 64 << 20
	// maxDocumentSize is needed because a parser can take a hundred times a document's size. The API server takes no object above 3 MiB.
	maxDocumentSize = 8 << 20
	// maxDepth is needed because YAML indents every line of a nested value, so that its size grows with the square of its depth.
	maxDepth = 200
)

// depth returns how many levels of maps and lists a decoded JSON value has.
func depth(value any) int {
	deepest := 0
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			deepest = max(deepest, depth(child))
		}
	case []any:
		for _, child := range value {
			deepest = max(deepest, depth(child))
		}
	default:
		return 0
	}
	return deepest + 1
}

// aliasLimit adds up the expanded size of a file's documents that may have aliases. The YAML
// library limits the number of aliases in one document, but not the size of the text that they repeat.
type aliasLimit struct{ size int }

// check must come before text is converted to JSON, which makes a copy for each alias.
func (l *aliasLimit) check(text string) error {
	if !strings.Contains(text, "&") || !strings.Contains(text, "*") {
		return nil
	}
	var value any
	_ = goyaml.Unmarshal([]byte(text), &value) // the conversion reports the same error, with a better line number
	l.size += expandedSize(value)
	if l.size > MaxSize {
		return fmt.Errorf("aliases expand to more than the limit of %d MiB", MaxSize>>20)
	}
	return nil
}

// expandedSize returns about how many bytes a decoded YAML value has as JSON.
func expandedSize(value any) int {
	size := len(`"",`)
	switch value := value.(type) {
	case string:
		size += len(value)
	case map[any]any:
		for key, child := range value {
			size += expandedSize(key) + expandedSize(child)
		}
	case []any:
		for _, child := range value {
			size += expandedSize(child)
		}
	}
	return size
}
