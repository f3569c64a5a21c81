package kube

import (
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

var responseDate = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// The estimate moves only as far as is necessary to be consistent with the Date header.
func TestClock_ObserveDate(t *testing.T) {
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		// nodeOffset and expected are relative to responseDate.
		nodeOffset time.Duration
		latency    time.Duration
		expected   time.Duration
	}{
		"TruncatedDate":     {nodeOffset: 900 * ms, latency: 10 * ms, expected: 900 * ms},
		"SlowResponse":      {nodeOffset: 30 * time.Second, latency: 30 * time.Second, expected: 30 * time.Second},
		"NodeHoursBehind":   {nodeOffset: -7 * time.Hour, latency: 10 * ms, expected: 0},
		"NodeHoursAhead":    {nodeOffset: 7 * time.Hour, latency: 10 * ms, expected: 1010 * ms},
		"NodeSecondsBehind": {nodeOffset: -3 * time.Second, latency: 10 * ms, expected: 0},
	} {
		t.Run(name, func(t *testing.T) {
			readNode := func() time.Time { return responseDate.Add(test.nodeOffset) }
			clock := NewClock(readNode, func() time.Time { return responseDate })
			clock.ObserveDate(responseDate, test.latency)
			if actual := clock.Now().API.Sub(responseDate); actual != test.expected {
				t.Errorf("Now().API is %s after the date, expected %s", actual, test.expected)
			}
		})
	}
}

func TestClock_IgnoresSkewUpToMaxSkew(t *testing.T) {
	node := responseDate
	monotonic := responseDate
	clock := NewClock(func() time.Time { return node }, func() time.Time { return monotonic })
	clock.ObserveDate(responseDate, 0)
	monotonic = responseDate.Add(time.Second)
	for skew, expected := range map[time.Duration]pki.Clocks{
		maxSkew:    pki.NewClocks(monotonic),
		time.Hour:  {API: monotonic, Node: monotonic.Add(time.Hour)},
		-time.Hour: {API: monotonic, Node: monotonic.Add(-time.Hour)},
	} {
		node = monotonic.Add(skew)
		if actual := clock.Now(); actual != expected {
			t.Errorf("with a skew of %s, Now() = %+v, expected %+v", skew, actual, expected)
		}
	}
}
