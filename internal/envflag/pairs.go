package envflag

import (
	"encoding/csv"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Map binds a map, written as key=value pairs that are separated by commas or line breaks. A pair
// that contains a comma must be in double quotes, as in CSV and in kubectl's flags.
func (s *Set) Map(p *map[string]string, name, usage string) {
	s.bind(name, usage, value{defaultText: formatPairs(*p), set: func(text string) error {
		pairs, err := parsePairs(text)
		if err == nil {
			*p = pairs
		}
		return err
	}})
}

var errInvalidPairs = errors.New(
	`must be key=value,key=value; double-quote a pair that contains a comma, as in "key=a,b"`,
)

func parsePairs(text string) (map[string]string, error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord = -1
	reader.LazyQuotes = true
	reader.TrimLeadingSpace = true
	lines, err := reader.ReadAll()
	if err != nil {
		return nil, errInvalidPairs
	}
	pairs := map[string]string{}
	for _, pair := range slices.Concat(lines...) {
		if key, value, ok := strings.Cut(pair, "="); ok {
			pairs[strings.TrimSpace(key)] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			return nil, errInvalidPairs
		}
	}
	return pairs, nil
}

func formatPairs(pairs map[string]string) string {
	var line []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		line = append(line, key+"="+pairs[key])
	}
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll([][]string{line}) // Writing to a strings.Builder cannot fail.
	return strings.TrimSuffix(text.String(), "\n")
}
