package pki_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

func formatKeyTime(key int, timestamp string) string { return fmt.Sprintf("%064x=%s", key, timestamp) }

func TestParseKeyTimes_SkipsMalformedEntries(t *testing.T) {
	t.Parallel()
	first := formatKeyTime(1, "2030-01-01T00:00:00Z")
	second := formatKeyTime(2, "2030-01-02T00:00:00.25Z")
	text := strings.Join(
		[]string{second, "", "abc=2030-01-01T00:00:00Z", formatKeyTime(3, "tomorrow"), " " + first + "\n"}, ",",
	)
	if got, expected := pki.ParseKeyTimes(text).String(), first+","+second; got != expected {
		t.Errorf("parsed %s, expected %s", got, expected)
	}
}

func TestParseKeyTimes_RetainsLatestEntries(t *testing.T) {
	t.Parallel()
	var entries []string
	for i := range 200 {
		entries = append(entries, formatKeyTime(i, time.Unix(int64(i), 0).UTC().Format(time.RFC3339)))
	}
	got := pki.ParseKeyTimes(strings.Join(entries, ",")).String()
	if expected := strings.Join(entries[72:], ","); got != expected {
		t.Errorf("retained %s, expected the last 128", got)
	}
}

// An entry that changed in a round trip would cause an endless write loop.
func FuzzParseKeyTimes(f *testing.F) {
	f.Add(formatKeyTime(1, "2030-01-01T00:00:00Z") + "," + formatKeyTime(2, "2030-01-01T01:00:00.123456+05:30"))
	f.Add(formatKeyTime(1, "9999-12-31T23:59:59-01:00"))
	f.Add(formatKeyTime(1, "0000-01-01T00:00:00+01:00"))
	f.Fuzz(func(t *testing.T, text string) {
		parsed := pki.ParseKeyTimes(text)
		if reparsed := pki.ParseKeyTimes(parsed.String()); !maps.EqualFunc(parsed, reparsed, time.Time.Equal) {
			t.Fatalf("round trip changed %q to %q", parsed, reparsed)
		}
	})
}
