package trust

import (
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/target"
)

const (
	settle = 5 * time.Second
	day    = pkitest.Day
)

var (
	start  = pkitest.Start
	timing = config.Timing{Settle: settle}
)

func newBundle(cas ...*pki.CA) target.Bundle {
	return target.NewBundle(pki.EncodeCertificates(pkitest.ListRoots(cas...)))
}

// newCurrentBundle returns a bundle of cas that a target currently contains.
func newCurrentBundle(cas ...*pki.CA) BundleInUse {
	return BundleInUse{Bundle: newBundle(cas...), Host: pkitest.Host}
}

// newReplacedBundle returns a bundle of cas that an API server may still have cached.
func newReplacedBundle(cas ...*pki.CA) BundleInUse {
	return BundleInUse{Bundle: newBundle(cas...), Host: pkitest.Host, Until: start.Add(day)}
}

// A switch of key pair must not fail any call.
func TestSelectCertificate(t *testing.T) {
	oldCA := pkitest.NewCA(t, start, 30*day)
	newCA := pkitest.NewCA(t, start, 30*day)
	served := pkitest.NewKeyPair(t, oldCA, start, time.Hour)
	next := pkitest.NewKeyPair(t, newCA, start, day)
	crossSigned := pkitest.NewKeyPair(t, newCA, start, day, oldCA)
	// The bundle trusts expiringCA. Its cross-certificate for newCA expires when it does.
	expiringCA := pkitest.NewCA(t, start, time.Minute)
	viaExpiringCA := pkitest.NewKeyPair(t, newCA, start, day, expiringCA)

	backupCA := pkitest.NewCA(t, start.Add(-day), 30*day)
	backup := pkitest.NewKeyPair(t, backupCA, start, day)
	newInput := func(inUse ...BundleInUse) SelectionInput { return SelectionInput{Bundles: inUse} }

	for name, tc := range map[string]struct {
		in        SelectionInput
		age       time.Duration
		candidate *pki.KeyPair
		expected  SelectionReason
	}{
		"NewRootSettled":   {newInput(newCurrentBundle(oldCA, newCA)), 0, next, SafeToSwitch},
		"RootNotPublished": {newInput(newCurrentBundle(oldCA)), 0, next, WouldBreakBundle},
		"RootNotSettled": {
			newInput(newCurrentBundle(oldCA, newCA), newReplacedBundle(oldCA)), 0, next, WouldBreakBundle,
		},
		"CrossSigned": {newInput(newCurrentBundle(oldCA)), 0, crossSigned, SafeToSwitch},
		"TargetsNotSynced": {
			SelectionInput{Bundles: []BundleInUse{newCurrentBundle(oldCA, newCA)}, TargetsNotSynced: true},
			0,
			next,
			TargetsNotSynced,
		},
		"RestoredRootMayBePruned": {newInput(newCurrentBundle(oldCA, backupCA)), settle - 1, backup, RootMayBePruned},
		"RestoredRootSettled":     {newInput(newCurrentBundle(oldCA, backupCA)), settle, backup, SafeToSwitch},
		"BundleRejectsBoth": {
			newInput(newCurrentBundle(oldCA, newCA), newCurrentBundle()), 0, next, SafeToSwitch,
		},
		"OnlyCandidateVerifies": {
			newInput(newCurrentBundle(newCA), newReplacedBundle(oldCA)), 0, next, OnlyCandidateVerifies,
		},
		"ServedExpiring": {newInput(newCurrentBundle(oldCA)), time.Hour - time.Second, next, ServingExpiring},
		"ServedCARevoked": {
			SelectionInput{
				Bundles: []BundleInUse{newCurrentBundle(oldCA)},
				Revoked: pki.NewKeyTimes(served.Roots, start),
			},
			0,
			next,
			ServingUnusable,
		},
		"CandidatePathValid": {newInput(newCurrentBundle(oldCA, expiringCA)), 0, viaExpiringCA, SafeToSwitch},
		"CandidatePathExpiring": {
			newInput(newCurrentBundle(oldCA, expiringCA)), time.Minute - settle/2, viaExpiringCA, WouldBreakBundle,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := tc.in
			in.Serving = served
			in.Candidates = []*pki.KeyPair{tc.candidate}
			in.PreferredFor = tc.age
			in.Timing = timing
			in.Now = pki.NewClocks(start.Add(tc.age))
			if !in.Revoked.HasKeyPair(served) {
				in.Candidates = append(in.Candidates, served)
			}
			expected := tc.candidate
			if tc.expected == WouldBreakBundle || tc.expected == TargetsNotSynced || tc.expected == RootMayBePruned {
				expected = served
			}
			selection := new(Verifier).SelectCertificate(in)
			if selection.Reason != tc.expected || selection.KeyPair != expected {
				t.Errorf("Reason = %q, expected %q; expected key pair selected = %t",
					selection.Reason, tc.expected, selection.KeyPair == expected)
			}
			expectedRequeueAt := config.SwitchDeadline(expected)
			if tc.expected == RootMayBePruned {
				expectedRequeueAt = start.Add(settle)
			}
			if !selection.RequeueAt.Equal(expectedRequeueAt) {
				t.Errorf("RequeueAt = %s, expected %s", selection.RequeueAt, expectedRequeueAt)
			}
			if in.Serving = selection.KeyPair; new(Verifier).SelectCertificate(in).KeyPair != expected {
				t.Error("the next reconciliation reverts the selection")
			}
		})
	}
}

func TestSelectCertificate_InitialKeyPair(t *testing.T) {
	managedCA := pkitest.NewCA(t, start, day)
	legacyCA := pkitest.NewCA(t, start, day)
	managed := pkitest.NewKeyPair(t, managedCA, start, day)
	legacy := pkitest.NewKeyPair(t, legacyCA, start, day)
	for name, tc := range map[string]struct {
		candidates []*pki.KeyPair
		bundle     BundleInUse
		expected   *pki.KeyPair
	}{
		"NoCandidate":        {nil, newCurrentBundle(), nil},
		"EmptyBundle":        {[]*pki.KeyPair{managed, legacy}, newCurrentBundle(), managed},
		"BothAccepted":       {[]*pki.KeyPair{managed, legacy}, newCurrentBundle(managedCA, legacyCA), managed},
		"OnlySecondAccepted": {[]*pki.KeyPair{managed, legacy}, newCurrentBundle(legacyCA), legacy},
	} {
		in := SelectionInput{
			Candidates: tc.candidates,
			Bundles:    []BundleInUse{tc.bundle},
			Timing:     timing,
			Now:        pki.NewClocks(start),
		}
		if got := new(Verifier).SelectCertificate(in); got.KeyPair != tc.expected {
			t.Errorf("%s: selected an unexpected key pair with reason %q", name, got.Reason)
		}
	}
}
