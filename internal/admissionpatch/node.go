package admissionpatch

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"hash/maphash"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// node is an immutable JSON value. A tree of nodes is several times cheaper to build
// and to compare than the maps that encoding/json decodes into.
type node struct {
	// kind is the kind of the value's first token.
	kind jsontext.Kind
	// key is the field name, if the parent is an object. It is not part of the value.
	key string
	// text is the content of a string, or the literal of a number, which a float64 could round.
	text string
	// children are the elements of a list, or the fields of an object sorted by key.
	children []*node
	// hash is the same for equal values, so most unequal values are distinguished in constant time.
	hash uint64
}

const (
	kindObject = jsontext.KindBeginObject
	kindList   = jsontext.KindBeginArray
)

var hashSeed = maphash.MakeSeed()

func hashString(s string) uint64 { return maphash.String(hashSeed, s) }

func combineHashes(a, b uint64) uint64 { return maphash.Comparable(hashSeed, [2]uint64{a, b}) }

func newScalar(kind jsontext.Kind, key, text string) *node {
	return &node{kind: kind, key: key, text: text, hash: hashString(text) + uint64(kind)}
}

// newContainer returns an object or a list. An object's children must be sorted by key.
func newContainer(kind jsontext.Kind, key string, children []*node) *node {
	hash := uint64(kind)
	for _, child := range children {
		hash = combineHashes(hash+hashString(child.key), child.hash)
	}
	return &node{kind: kind, key: key, children: children, hash: hash}
}

// is reports whether n is present and has the given kind.
func (n *node) is(kind jsontext.Kind) bool { return n != nil && n.kind == kind }

// equal reports whether a and b are both present and are the same JSON value.
func equal(a, b *node) bool {
	if a == nil || b == nil || a.hash != b.hash {
		return false
	}
	return a == b || a.kind == b.kind && a.text == b.text &&
		slices.EqualFunc(a.children, b.children, func(a, b *node) bool { return a.key == b.key && equal(a, b) })
}

// toAny returns the value as a json.Decoder with UseNumber decodes it.
func (n *node) toAny() any {
	switch n.kind {
	case kindObject:
		fields := make(map[string]any, len(n.children))
		for _, field := range n.children {
			fields[field.key] = field.toAny()
		}
		return fields
	case kindList:
		elements := make([]any, len(n.children))
		for i, element := range n.children {
			elements[i] = element.toAny()
		}
		return elements
	case jsontext.KindString:
		return n.text
	case jsontext.KindNumber:
		return json.Number(n.text)
	case jsontext.KindNull:
		return nil
	default:
		return n.kind == jsontext.KindTrue
	}
}

func compareKeys(a, b *node) int { return strings.Compare(a.key, b.key) }

// fieldCursor looks up an object's fields in linear total time. The keys must be passed in ascending order.
type fieldCursor []*node

// seek returns the field with the given key, or nil.
func (c *fieldCursor) seek(key string) *node {
	for len(*c) > 0 && (*c)[0].key <= key {
		field := (*c)[0]
		*c = (*c)[1:]
		if field.key == key {
			return field
		}
	}
	return nil
}

// newDecoder returns a decoder that accepts the same input as encoding/json.
func newDecoder(data []byte) *jsontext.Decoder {
	// The decoder reads a bytes.Buffer in place, and would copy from any other reader.
	return jsontext.NewDecoder(bytes.NewBuffer(data),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// checkEOF returns an error unless decoder has consumed all its input.
func checkEOF(decoder *jsontext.Decoder) error {
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("unexpected data after the top-level JSON value")
	}
	return nil
}

// minCachedStringLength is the length in bytes from which looking a string literal up is cheaper than unquoting it.
const minCachedStringLength = 256

// parser builds trees from JSON documents. Its zero value is ready to use.
type parser struct {
	decoder *jsontext.Decoder
	// stack contains the children of all open containers, so that each container allocates its slice once.
	stack []*node
	// unquoted caches the content of long string literals, most of which occur in each of the three documents.
	unquoted map[string]string
}

// parse returns the tree for the JSON document data.
func (p *parser) parse(data []byte) (*node, error) {
	p.decoder = newDecoder(data)
	root, err := p.parseValue("")
	if err != nil {
		return nil, err
	}
	return root, checkEOF(p.decoder)
}

func (p *parser) parseValue(key string) (*node, error) {
	if p.decoder.PeekKind() == jsontext.KindString {
		literal, err := p.decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		return newScalar(jsontext.KindString, key, p.unquote(literal)), nil
	}
	token, err := p.decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	kind := token.Kind()
	if kind != kindObject && kind != kindList {
		return newScalar(kind, key, token.String()), nil
	}
	children, err := p.parseChildren(kind)
	if err != nil {
		return nil, err
	}
	if kind == kindObject {
		children = sortFields(children)
	}
	return newContainer(kind, key, children), nil
}

// unquote returns the content of a string literal that the decoder has validated.
func (p *parser) unquote(literal []byte) string {
	if len(literal) < minCachedStringLength {
		return unquoteString(string(literal))
	}
	text, isCached := p.unquoted[string(literal)]
	if !isCached {
		if p.unquoted == nil {
			p.unquoted = map[string]string{}
		}
		key := string(literal)
		text = unquoteString(key)
		p.unquoted[key] = text
	}
	return text
}

func unquoteString(literal string) string {
	if !strings.Contains(literal, `\`) && utf8.ValidString(literal) {
		return literal[1 : len(literal)-1]
	}
	// The only possible error is invalid UTF-8, which is replaced by U+FFFD, as in encoding/json.
	text, _ := jsontext.AppendUnquote(nil, literal)
	return string(text)
}

// parseChildren reads the rest of a container, including its closing delimiter.
func (p *parser) parseChildren(kind jsontext.Kind) ([]*node, error) {
	start := len(p.stack)
	for hasMoreChildren(p.decoder) {
		var key string
		if kind == kindObject {
			token, err := p.decoder.ReadToken()
			if err != nil {
				return nil, err
			}
			key = token.String()
		}
		child, err := p.parseValue(key)
		if err != nil {
			return nil, err
		}
		p.stack = append(p.stack, child)
	}
	children := slices.Clone(p.stack[start:])
	p.stack = p.stack[:start]
	_, err := p.decoder.ReadToken()
	return children, err
}

// hasMoreChildren reports whether the next token is not a closing delimiter.
// After a syntax error it returns true, and the next read returns the error.
func hasMoreChildren(decoder *jsontext.Decoder) bool {
	kind := decoder.PeekKind()
	return kind != jsontext.KindEndObject && kind != jsontext.KindEndArray
}

// sortFields sorts fields by key, in place. Of fields with the same key it retains the last, as encoding/json does.
func sortFields(fields []*node) []*node {
	slices.SortStableFunc(fields, compareKeys)
	unique := fields[:0]
	for i, field := range fields {
		if i == len(fields)-1 || field.key != fields[i+1].key {
			unique = append(unique, field)
		}
	}
	return unique
}
