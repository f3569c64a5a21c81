package main

import (
	"slices"
	"testing"
)

func TestMeasurement_Comparisons(t *testing.T) {
	// The ratios to the floor are 3, 1 and 4. The ratio of the medians would be 2.
	m := &measurement{digits: 1, samples: map[string][]float64{floor: {10, 20, 15}, hookcert: {30, 20, 60}}}
	m.compareRatio(m.samples[floor], floor, 2)
	m.compareDifference(m.samples[floor], floor, noLimit)
	m.compareWithFastestPeer(1) // No peer has run yet, so this adds nothing.

	// cert-controller has the fastest run, but Knative has the lower median.
	m.samples[certController] = []float64{1, 900, 900}
	m.samples[knative] = []float64{60, 40, 120}
	m.compareWithFastestPeer(1)
	m.compareMaximum(60)

	expected := []string{
		"3.00 × floor **over the limit**, floor +15.0, 0.50 × fastest peer, max 60.0",
		"2.00 × floor, 1.00 × fastest peer, max 60.0",
	}
	if actual := m.formatComparisons(); !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}
