package manifest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Open reads the file at path, or stdin if path is "-".
func Open(path string, stdin io.Reader) (*File, error) {
	if path == "-" {
		if file, ok := stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			return nil, errors.New("standard input is a terminal; pipe rendered manifests in, or pass -f FILE")
		}
		return Read("standard input", stdin)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; render it first, as with kustomize build, and pass the result", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Read(path, file)
}

// Read reads a stream of YAML or JSON. name is what messages call it.
func Read(name string, r io.Reader) (*File, error) {
	text, err := readText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	documents, err := split(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for i, d := range documents {
		if len(d.body) > maxDocumentSize {
			return nil, fmt.Errorf("%s: document %d is larger than the limit of %d MiB; put each object of a List into a document of its own", name, i+1, maxDocumentSize>>20)
		}
	}
	decoder := decoder{file: name, line: 1}
	for _, d := range documents {
		if err := decoder.decode(d); err != nil {
			return nil, err
		}
	}
	return &File{Name: name, documents: documents}, nil
}

// readText returns UTF-8 in which every line ends with a line feed.
func readText(r io.Reader) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxSize {
		return "", fmt.Errorf("larger than the limit of %d MiB; pass one operator's manifests at a time", MaxSize>>20)
	}
	// kubectl decodes a file in the same way.
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(raw))
	if err != nil {
		return "", err
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, nil
}

const separator = "---"

// split cuts text into documents where kubectl does. Together the documents hold all of text.
func split(text string) (documents []*document, err error) {
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	// The reader drops the separator that ends a document. That line may have a
	// comment, so it is kept as the start of the next document.
	dropped := 0
	for rest := text; rest != ""; {
		content, err := reader.Read()
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%w; put %s on a line of its own", err, separator)
		}
		end := dropped + len(content)
		documents = append(documents, newDocument(rest[:end]))
		rest = rest[end:]
		dropped = strings.IndexByte(rest, '\n') + 1
	}
	return documents, nil
}

// newDocument divides a document's text at the first line that has content.
func newDocument(text string) *document {
	headSize := 0
	for line := range strings.Lines(text) {
		content := strings.TrimSpace(strings.TrimPrefix(line, separator))
		if content != "" && content[0] != '#' {
			break
		}
		headSize += len(line)
	}
	return &document{head: text[:headSize], body: text[headSize:]}
}
