// Package wait polls conditions. A condition returns nil when it is met, and otherwise an error that
// describes the actual state, which becomes the failure message.
package wait

import (
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// DefaultTimeout is the timeout of [Until]. It detects a hang on a busy machine; it is not a performance
// requirement.
const DefaultTimeout = time.Minute

// Until polls condition until it is met, and fails t after [DefaultTimeout].
func Until(t scope.T, description string, condition func() error) {
	t.Helper()
	UntilWithTimeout(t, DefaultTimeout, description, condition)
}

// UntilWithTimeout is like [Until], for conditions that need longer than [DefaultTimeout].
func UntilWithTimeout(t scope.T, timeout time.Duration, description string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for interval := 5 * time.Millisecond; ; interval = min(2*interval, 100*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %s waiting until %s: %v", timeout, description, err)
		}
		Sleep(t, interval)
	}
}

// CheckInvariant polls condition for the whole period, and fails t if it is ever not met.
func CheckInvariant(t scope.T, period time.Duration, description string, condition func() error) {
	t.Helper()
	for start := time.Now(); ; Sleep(t, 100*time.Millisecond) {
		elapsed := time.Since(start)
		if err := condition(); err != nil {
			t.Fatalf("invariant %q was violated after %s: %v", description, elapsed.Round(time.Millisecond), err)
		}
		if elapsed >= period {
			return
		}
	}
}

// Sleep sleeps for d, and fails t if its context is canceled first.
func Sleep(t scope.T, d time.Duration) {
	t.Helper()
	select {
	case <-time.After(d):
	case <-t.Context().Done():
		t.Fatalf("interrupted")
	}
}
