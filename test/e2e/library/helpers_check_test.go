package library

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// This file has the checks of bundles and writes that tests of several subjects make.

// countBundleWrites counts the account's successful writes to its targets.
func countBundleWrites(in *fixture.Installation, since time.Time) (n int) {
	in.T.Helper()
	written := in.Account.Requests(since).Writes().Succeeded()
	for _, kind := range in.Kinds() {
		n += len(written.ForResources(kind.Resource()))
	}
	return n
}

// checkBundleWriteCount checks how often the account has written each target. A
// webhook configuration may also have had the reload write that follows each bundle.
func checkBundleWriteCount(in *fixture.Installation, times int) {
	in.T.Helper()
	written := in.Account.Requests(time.Time{}).Writes().Succeeded()
	for _, kind := range in.Kinds() {
		maxCount := times
		if kind == fixture.Validating || kind == fixture.Mutating {
			maxCount *= 2
		}
		if got := len(written.ForResources(kind.Resource())); got < times || got > maxCount {
			in.T.Errorf("%d writes to %s, expected between %d and %d", got, in.Target(kind), times, maxCount)
		}
	}
}

func checkNoSecretWritten(in *fixture.Installation) {
	in.T.Helper()
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources("secrets"); len(writes) > 0 {
		in.T.Errorf("a Secret was written:%s", writes)
	}
}

func waitForCount(t *testing.T, description string, count *atomic.Int32, expected int32) {
	t.Helper()
	wait.Until(t, fmt.Sprintf("there have been %d %s", expected, description), func() error {
		if got := count.Load(); got < expected {
			return fmt.Errorf("the count is %d", got)
		}
		return nil
	})
}
