package operator

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Metrics waits until the metrics endpoint responds, and returns its text.
func (p *Pod) Metrics() string {
	p.t.Helper()
	return string(p.scrape("/metrics"))
}

// Metric returns the sum of the named series that have all the given labels,
// each written as in the text format (`role="serving"`), and whether there was any.
func (p *Pod) Metric(name string, labels ...string) (sum float64, found bool) {
	p.t.Helper()
	for line := range strings.Lines(p.Metrics()) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		if slices.ContainsFunc(labels, func(label string) bool {
			return !strings.Contains(line, "{"+label) && !strings.Contains(line, ","+label)
		}) {
			continue
		}
		_, text, _ := strings.CutLast(line, " ")
		value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		scope.Must(p.t, err)
		sum = sum + value
		found = true
	}
	return sum, found
}

// WaitForMetric waits until [Pod.Metric] returns expected.
func (p *Pod) WaitForMetric(expected float64, name string, labels ...string) {
	p.t.Helper()
	wait.Until(p.t, fmt.Sprintf("%s%v is %f", name, labels, expected), func() error {
		if got, found := p.Metric(name, labels...); !found || got != expected {
			return fmt.Errorf("value is %f (series found: %t)", got, found)
		}
		return nil
	})
}

// WaitForMetricIncrease waits until [Pod.Metric] has increased by at least delta.
func (p *Pod) WaitForMetricIncrease(delta float64, name string, labels ...string) {
	p.t.Helper()
	initial, _ := p.Metric(name, labels...)
	wait.Until(p.t, fmt.Sprintf("%s%v increases by %v from %v", name, labels, delta, initial), func() error {
		if got, _ := p.Metric(name, labels...); got < initial+delta {
			return fmt.Errorf("value is %v", got)
		}
		return nil
	})
}
