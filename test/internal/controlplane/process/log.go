package process

import (
	"slices"
	"strings"
	"sync"
)

// Log collects output. It may be read while it is being written.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Write implements io.Writer.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// String returns everything written so far.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Tail returns the last 60 lines, without those about failed health checks.
func (l *Log) Tail() string {
	lines := slices.DeleteFunc(strings.SplitAfter(l.String(), "\n"), func(line string) bool {
		return strings.Contains(line, "healthz check failed") // A manager logs it for every probe.
	})
	return strings.Join(lines[max(0, len(lines)-60):], "")
}
