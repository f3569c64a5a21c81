package admissionpatch

import (
	"encoding/json/jsontext"
	"slices"
)

const (
	// noMatch is the index of an element that has no counterpart in the other list.
	noMatch = -1
	// ambiguous replaces an index when there are several candidates.
	ambiguous = -2
)

// matchElements returns, for each element of to, its index in from, or noMatch.
//
// JSON elements have no identity. An element counts as moved only if it is unchanged,
// or if its fields identify it. Any other element is matched by its index, as
// controller-runtime matches every element.
//
// Values are compared by their hashes. A collision could only select the wrong element.
func matchElements(from, to []*node) []int {
	if len(from) == 1 && len(to) == 1 {
		return []int{0}
	}
	p := pairing{fromIndex: newIndexes(len(to)), matched: make([]bool, len(from))}
	for i := range min(len(from), len(to)) {
		if from[i].hash == to[i].hash {
			p.pair(i, i)
		}
	}
	if !p.isComplete() {
		p.pairEqual(from, to)
	}
	if !p.isComplete() {
		p.pairIdentified(from, to)
	}
	for i := range min(len(from), len(to)) {
		p.pair(i, i)
	}
	return p.fromIndex
}

func newIndexes(length int) []int { return slices.Repeat([]int{noMatch}, length) }

// addCandidate returns index, or ambiguous if current is already another index.
func addCandidate(current, index int) int {
	if current != noMatch && current != index {
		return ambiguous
	}
	return index
}

// pairing records which elements of two lists have been matched.
type pairing struct {
	// fromIndex is the result of matchElements.
	fromIndex []int
	// matched[j] is true if from[j] has a match.
	matched []bool
}

// pair matches to[i] with from[j], unless either element already has a match.
func (p pairing) pair(i, j int) {
	if p.fromIndex[i] == noMatch && !p.matched[j] {
		p.fromIndex[i] = j
		p.matched[j] = true
	}
}

// isComplete reports whether one of the lists has no element left to match.
func (p pairing) isComplete() bool {
	return !slices.Contains(p.fromIndex, noMatch) || !slices.Contains(p.matched, false)
}

// pairEqual matches equal elements, in their order.
func (p pairing) pairEqual(from, to []*node) {
	// The unmatched elements of from that have the same hash form a linked list, in ascending order.
	first := make(map[uint64]int, len(from))
	next := newIndexes(len(from))
	for j, element := range slices.Backward(from) {
		if p.matched[j] {
			continue
		}
		if successor, ok := first[element.hash]; ok {
			next[j] = successor
		}
		first[element.hash] = j
	}
	for i, element := range to {
		if j, ok := first[element.hash]; ok && j != noMatch && p.fromIndex[i] == noMatch {
			p.pair(i, j)
			first[element.hash] = next[j]
		}
	}
}

// pairIdentified matches two elements if they have an identifier in common, and neither
// has one in common with a third element.
func (p pairing) pairIdentified(from, to []*node) {
	fromIdentifiers := indexIdentifiers(from)
	fromIndex := newIndexes(len(to))
	toIndex := newIndexes(len(from))
	for identifier, i := range indexIdentifiers(to) {
		if j, shared := fromIdentifiers[identifier]; shared && i != ambiguous && j != ambiguous {
			fromIndex[i] = addCandidate(fromIndex[i], j)
			toIndex[j] = addCandidate(toIndex[j], i)
		}
	}
	for i, j := range fromIndex {
		if j >= 0 && toIndex[j] == i {
			p.pair(i, j)
		}
	}
}

// indexIdentifiers returns the index of the element that has each identifier, or ambiguous if
// several elements have it.
//
// An identifier is the hash of a non-zero field, which may distinguish an element from the others in its
// list. It includes the element's name, so that elements with different names have no identifier in common.
func indexIdentifiers(elements []*node) map[uint64]int {
	fieldCount := 0
	for _, element := range elements {
		if element.is(kindObject) {
			fieldCount += len(element.children)
		}
	}
	indexes := make(map[uint64]int, fieldCount)
	for i, element := range elements {
		if !element.is(kindObject) {
			continue
		}
		var name string
		cursor := fieldCursor(element.children)
		if field := cursor.seek("name"); field.is(jsontext.KindString) {
			name = field.text
		}
		nameHash := hashString(name)
		for _, field := range element.children {
			if isZeroJSON(field) {
				continue
			}
			identifier := combineHashes(combineHashes(nameHash, hashString(field.key)), field.hash)
			if _, isDuplicate := indexes[identifier]; isDuplicate {
				indexes[identifier] = ambiguous
			} else {
				indexes[identifier] = i
			}
		}
	}
	return indexes
}
