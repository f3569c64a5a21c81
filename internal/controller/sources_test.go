package controller

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/target"
)

func (f *fixture) newSourceList(sourceName string) *sourceList {
	f.settings.Source = sourceName
	return newSourceList(f.newClient(), &f.settings.Config, f.deps)
}

// runSources reconciles list until it is idle, and returns the last output and result.
func (f *fixture) runSources(t *testing.T, list *sourceList, input source.Input) (source.Output, *reconcile.Result) {
	t.Helper()
	var output source.Output
	result := f.runUntilIdle(t, func(result *reconcile.Result) { output = list.Reconcile(input, result) })
	return output, result
}

func TestSourceList_AutoDetectsMount(t *testing.T) {
	externalCA := pkitest.NewOwnedCA(t, "external", start, 9*day)
	valid := newMountContent(t, pkitest.NewKeyPair(t, externalCA, start, 2*day), nil)
	expired := newMountContent(t, pkitest.NewKeyPair(t, externalCA, start, time.Hour), nil)
	managed := newMountContent(t, pkitest.NewKeyPair(t, pkitest.NewCA(t, start, 9*day), start, 9*day), nil)
	unreadable := source.MountContent{Err: errors.New("permission denied")}
	type contents = []source.MountContent
	type outcome struct {
		source          string
		selfSigns       bool
		underOLM        bool
		usesChainAsRoot bool
	}
	selfSigned := outcome{source: config.SourceSelfSigned, selfSigns: true}
	files := outcome{source: config.SourceFiles}
	olm := outcome{source: config.SourceFiles, underOLM: true}
	for name, c := range map[string]struct {
		// certDir is the sequence of contents of the server's directory.
		certDir   contents
		olm       source.MountContent
		fallback  bool
		registers bool
		expected  outcome
	}{
		"Empty":              {certDir: contents{{}}, expected: selfSigned},
		"KeyPair":            {certDir: contents{valid}, expected: files},
		"ManagedSecret":      {certDir: contents{managed}, expected: selfSigned},
		"Expired":            {certDir: contents{expired}, expected: selfSigned},
		"ExpiredThenRenewed": {certDir: contents{expired, valid}, expected: files},
		"KeyPairRemoved":     {certDir: contents{valid, {}}, expected: files},
		"Unreadable":         {certDir: contents{unreadable}, expected: files},
		"UnreadableWithFallback": {
			certDir: contents{unreadable}, fallback: true,
			expected: outcome{source: config.SourceFiles, selfSigns: true},
		},
		"RegisteredWebhooks": {
			certDir:   contents{valid},
			registers: true,
			expected:  outcome{source: config.SourceFiles, usesChainAsRoot: true},
		},
		"BothOLMMounts":      {certDir: contents{valid}, olm: valid, registers: true, expected: olm},
		"OnlySecondOLMMount": {certDir: contents{{}}, olm: valid, expected: olm},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.loop.Time = start.Add(day)
			f.settings.Fallback = c.fallback
			if c.registers {
				f.settings.Registration.Objects = []resource.Ref{target.Validating.Named("", "declared")}
			}
			list := f.newSourceList(config.SourceAuto)
			f.mounts[config.OLMMount](c.olm)
			var output source.Output
			for _, content := range c.certDir {
				f.mounts[f.settings.Mount](content)
				output, _ = f.runSources(t, list, source.Input{})
			}
			actual := outcome{
				source:    output.Name,
				selfSigns: output.ManagedSecret.Resource != nil,
				underOLM:  output.UnderOLM,
			}
			actual.usesChainAsRoot = !actual.selfSigns && len(output.Candidates) > 0 &&
				len(output.Candidates[0].Roots) > 0
			if actual != c.expected {
				t.Errorf("got %+v, expected %+v", actual, c.expected)
			}
		})
	}
}

func TestSourceList_AutoReportsExpiredMount(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewOwnedCA(t, "external", start, 9*day), start, day)
	for name, c := range map[string]struct {
		ageAtStart      time.Duration
		expectedReasons string
	}{
		"ExpiredWhileInUse":  {0, "Expiring"},
		"ExpiredBeforeStart": {2 * day, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.loop.Time = start.Add(c.ageAtStart)
			list := f.newSourceList(config.SourceAuto)
			f.mounts[f.settings.Mount](newMountContent(t, keyPair, nil))
			f.runSources(t, list, source.Input{})
			f.loop.Time = start.Add(2 * day)
			output, result := f.runSources(t, list, source.Input{})
			if joinReasons(result) != c.expectedReasons || output.Name != config.SourceSelfSigned {
				t.Errorf("got source %q and problems %v, expected self-signed and %q",
					output.Name, result.Problems, c.expectedReasons)
			}
		})
	}
}

// stubSource is a source with a constant output.
type stubSource struct {
	output   source.Output
	problems []reconcile.Problem
}

func (s stubSource) Reconcile(_ source.Input, result *reconcile.Result) source.Output {
	result.Problems = append(result.Problems, s.problems...)
	return s.output
}

func TestSourceList_Fallback(t *testing.T) {
	ca := pkitest.NewCA(t, start, 9*day)
	valid := pkitest.NewKeyPair(t, ca, start, 2*day)
	expiring := pkitest.NewKeyPair(t, ca, start, day+time.Second)
	rootless := &pki.KeyPair{Chain: valid.Chain, Key: valid.Key}
	selfSigned := &pki.KeyPair{} // It stands for the generated key pair.
	newStub := func(keyPair *pki.KeyPair) stubSource {
		return stubSource{output: source.Output{Candidates: []*source.Candidate{{KeyPair: keyPair}}}}
	}
	type keyPairs = []*pki.KeyPair
	for name, c := range map[string]struct {
		external        stubSource
		input           source.Input
		expected        keyPairs
		expectedReasons string
	}{
		"Pending": {external: stubSource{output: source.Output{Pending: true}}},
		"NoCandidate": {
			external:        stubSource{problems: []reconcile.Problem{{Reason: reconcile.InvalidSource}}},
			expected:        keyPairs{selfSigned},
			expectedReasons: "InvalidSource",
		},
		"ValidCandidate":    {external: newStub(valid), expected: keyPairs{valid}},
		"ExpiringCandidate": {external: newStub(expiring), expected: keyPairs{selfSigned, expiring}},
		"StillServingSelfSigned": {
			external: newStub(valid),
			input:    source.Input{Serving: &source.Candidate{SelfSigned: true}},
			expected: keyPairs{valid, selfSigned},
		},
		"RejectedWithRoot": {
			external: newStub(valid),
			input:    source.Input{IsRejected: true},
			expected: keyPairs{valid},
		},
		"RejectedWithoutRoot": {
			external:        newStub(rootless),
			input:           source.Input{IsRejected: true},
			expected:        keyPairs{rootless, selfSigned},
			expectedReasons: "Waiting",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.loop.Time = start.Add(day)
			f.settings.Fallback = true
			list := f.newSourceList(config.SourceFiles)
			list.external = []source.Source{c.external}
			output, result := f.runSources(t, list, c.input)

			matches := func(actual *source.Candidate, expected *pki.KeyPair) bool {
				if expected == selfSigned {
					return actual.SelfSigned && actual.Fallback
				}
				return actual.KeyPair == expected && !actual.Fallback
			}
			if !slices.EqualFunc(output.Candidates, c.expected, matches) {
				t.Errorf("the %d candidates differ from the %d expected ones", len(output.Candidates), len(c.expected))
			}
			if _, isWatched := f.api.watches[f.settings.Secret]; isWatched != slices.Contains(c.expected, selfSigned) {
				t.Errorf("the managed Secret is watched: %t, expected %t", isWatched, !isWatched)
			}
			if joinReasons(result) != c.expectedReasons {
				t.Errorf("got problems %v, expected %q", result.Problems, c.expectedReasons)
			}
		})
	}
}
