package kube

import (
	"net/http"
	"sync"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// maxSkew is the largest difference at which the node's and the API server's clocks count as in sync.
const maxSkew = time.Minute

// Clock implements reconcile.Clock. It reads the node's clock, and estimates the API server's
// from the Date header of every response.
type Clock struct {
	readNode      func() time.Time
	readMonotonic func() time.Time

	mu sync.Mutex
	// apiTime was the API server's time at the monotonic time syncTime. It is zero until the first response.
	apiTime  time.Time
	syncTime time.Time
}

// NewClock returns a clock that uses readNode until it has seen a response. readMonotonic must never jump.
func NewClock(readNode, readMonotonic func() time.Time) *Clock {
	return &Clock{readNode: readNode, readMonotonic: readMonotonic}
}

// Monotonic implements reconcile.Clock.
func (c *Clock) Monotonic() time.Time { return c.readMonotonic() }

// Now implements reconcile.Clock.
func (c *Clock) Now() pki.Clocks {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := pki.Clocks{API: c.estimateAPITime(), Node: c.readNode().Round(0)}
	if now.API.Sub(now.Node).Abs() <= maxSkew {
		return pki.NewClocks(now.API)
	}
	return now
}

func (c *Clock) estimateAPITime() time.Time {
	if c.apiTime.IsZero() {
		return c.readNode().Round(0)
	}
	return c.apiTime.Add(c.readMonotonic().Sub(c.syncTime))
}

// ObserveDate updates the estimate from the date of a response that has just arrived after latency.
// The date was truncated to a second at some time during the request. The estimate moves only as far
// as is necessary to be consistent with that, so it retains the precision of a correct node clock.
func (c *Clock) ObserveDate(date time.Time, latency time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apiTime = pki.MinTime(pki.MaxTime(c.estimateAPITime(), date), date.Add(latency+time.Second))
	c.syncTime = c.readMonotonic()
}

func (c *Clock) wrapTransport(next http.RoundTripper) http.RoundTripper {
	return dateTransport{next: next, clock: c}
}

// dateTransport passes the Date header of each response to clock.
type dateTransport struct {
	next  http.RoundTripper
	clock *Clock
}

func (t dateTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	start := time.Now()
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		t.clock.ObserveDate(date, time.Since(start))
	}
	return response, nil
}

// WrappedRoundTripper gives client-go access to the underlying transport.
func (t dateTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
