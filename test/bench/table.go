package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// noLimit is the limit of a comparison that is only informational.
var noLimit = math.Inf(1)

// table collects the measurements in the order in which they are printed.
type table struct{ measurements []*measurement }

// measurement is one row of the table.
type measurement struct {
	title string
	// digits is the number of decimal places.
	digits int
	// samples maps a contender's name to its values, in the order of the runs.
	samples     map[string][]float64
	comparisons []comparison
}

// comparison is a figure derived from hookcert's samples, such as a ratio to the floor.
type comparison struct {
	// format formats value and limit, for example "%.2f × floor".
	format       string
	value, limit float64
}

func (t *table) add(title string, digits int) *measurement {
	m := &measurement{title: title, digits: digits, samples: map[string][]float64{}}
	t.measurements = append(t.measurements, m)
	return m
}

func (m *measurement) record(c *contender, value float64) {
	m.samples[c.name] = append(m.samples[c.name], value)
}

func (m *measurement) recordMillis(c *contender, d time.Duration) {
	m.record(c, float64(d)/float64(time.Millisecond))
}

// median requires at least one sample.
func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// compareRatio adds the ratio of hookcert's samples to baseline. The machine's speed drifts,
// so each sample is divided by the baseline from the same run, and the result is the median of those ratios.
func (m *measurement) compareRatio(baseline []float64, baselineName string, limit float64) {
	var ratios []float64
	for i, sample := range m.samples[hookcert] {
		ratios = append(ratios, sample/baseline[i])
	}
	m.comparisons = append(m.comparisons, comparison{"%.2f × " + baselineName, median(ratios), limit})
}

// compareWithFastestPeer adds the ratio to the peer with the lowest median, if any peer ran.
func (m *measurement) compareWithFastestPeer(limit float64) {
	var peers [][]float64
	for name, samples := range m.samples {
		if name != floor && name != hookcert {
			peers = append(peers, samples)
		}
	}
	if len(peers) == 0 {
		return
	}
	fastest := slices.MinFunc(peers, func(a, b []float64) int { return cmp.Compare(median(a), median(b)) })
	m.compareRatio(fastest, "fastest peer", limit)
}

// compareDifference adds the difference between the medians of hookcert's samples and of baseline.
func (m *measurement) compareDifference(baseline []float64, baselineName string, limit float64) {
	difference := median(m.samples[hookcert]) - median(baseline)
	m.comparisons = append(m.comparisons, comparison{baselineName + " %+.1f", difference, limit})
}

// compareMaximum adds hookcert's largest sample, for a limit that every run must meet.
func (m *measurement) compareMaximum(limit float64) {
	format := fmt.Sprintf("max %%.%df", m.digits)
	m.comparisons = append(m.comparisons, comparison{format, slices.Max(m.samples[hookcert]), limit})
}

// formatSamples returns the median and the range of the named contender's samples.
func (m *measurement) formatSamples(name string) string {
	samples := m.samples[name]
	if len(samples) == 0 {
		return ""
	}
	format := func(v float64) string { return fmt.Sprintf("%.*f", m.digits, v) }
	low := format(slices.Min(samples))
	high := format(slices.Max(samples))
	if low == high {
		return low
	}
	return fmt.Sprintf("%s (%s–%s)", format(median(samples)), low, high)
}

// formatComparisons returns the last two cells of the row: the values and their limits.
func (m *measurement) formatComparisons() []string {
	var values, limits []string
	for _, c := range m.comparisons {
		value := fmt.Sprintf(c.format, c.value)
		if c.value > c.limit {
			value += " **over the limit**"
		}
		values = append(values, value)
		if c.limit != noLimit {
			limits = append(limits, fmt.Sprintf(c.format, c.limit))
		}
	}
	return []string{strings.Join(values, ", "), strings.Join(limits, ", ")}
}

func (t *table) formatMarkdown(contenders []*contender) string {
	header := []string{"Median (range)"}
	for _, c := range contenders {
		header = append(header, c.name)
	}
	header = append(header, "hookcert compared", "Limit")

	var text strings.Builder
	writeRow := func(cells []string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	writeRow(header)
	writeRow(slices.Repeat([]string{"---"}, len(header)))
	for _, m := range t.measurements {
		cells := []string{m.title}
		for _, c := range contenders {
			cells = append(cells, m.formatSamples(c.name))
		}
		writeRow(append(cells, m.formatComparisons()...))
	}
	return text.String()
}
