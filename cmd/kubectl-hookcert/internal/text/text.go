// Package text keeps what comes from a manifest or a cluster from being taken for
// anything but text, on a terminal and in a command that a person may paste.
package text

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
)

// Printable returns s on one line, with an escape in place of each character that a terminal would act on.
func Printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// PrintableJSON returns the same JSON with an escape in place of each character that a terminal
// would act on. An encoder escapes only those below the space.
func PrintableJSON(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		if r < ' ' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// WriteJSON writes value as indented, printable JSON.
func WriteJSON(out io.Writer, value any) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(out, PrintableJSON(encoded.String()))
	return err
}

// Table aligns lines of printable cells.
type Table struct{ *tabwriter.Writer }

// NewTable returns a table that writes to out when it is flushed.
func NewTable(out io.Writer) Table { return Table{tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)} }

// Line adds one line. Flush reports a failed write.
func (t Table) Line(cells ...string) {
	for i, cell := range cells {
		cells[i] = Printable(cell)
	}
	_, _ = fmt.Fprintln(t, strings.Join(cells, "\t"))
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// Command returns a line that a POSIX shell splits into exactly these words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
