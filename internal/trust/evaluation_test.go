package trust

import (
	"strings"
	"testing"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/target"
)

func TestEvaluateTarget(t *testing.T) {
	servedCA := pkitest.NewCA(t, start, day)
	nextCA := pkitest.NewCA(t, start, day)
	served := pkitest.NewKeyPair(t, servedCA, start, day)
	next := pkitest.NewKeyPair(t, nextCA, start, day)
	trusting := newTarget(newBundle(servedCA))
	rejecting := newTarget(newBundle(servedCA), newBundle(nextCA))
	injected := newTarget(newBundle(nextCA))
	hostMismatch := newTarget(newBundle(servedCA))
	unverified := newTarget(newBundle())
	injected.ExternalInjector = "cert-manager"
	hostMismatch.Entries[0].Host = "other.ns.svc"
	unverified.SkipVerify = true
	var recentlyFixed History
	for _, state := range []*target.Target{rejecting, trusting} {
		recentlyFixed.Observe(state, &Verifier{}, timing, pki.NewClocks(start), start)
	}
	for name, tc := range map[string]struct {
		in          EvaluationInput
		state       State
		reason      string
		rejectsNext bool
	}{
		"AcceptsServed": {EvaluationInput{Target: trusting}, Trusted, "", false},
		"RejectsNext":   {EvaluationInput{Target: trusting, Next: next}, Trusted, "", true},
		"AcceptsBoth": {
			EvaluationInput{Target: newTarget(newBundle(servedCA, nextCA)), Next: next}, Trusted, "", false,
		},
		"RecentlyFixed": {
			EvaluationInput{Target: trusting, History: &recentlyFixed}, Settling, "changed recently", false,
		},
		"OneEntryRejects":  {EvaluationInput{Target: rejecting}, Untrusted, "unknown authority", false},
		"ExternalInjector": {EvaluationInput{Target: injected}, Untrusted, "managed by cert-manager", false},
		"HostMismatch":     {EvaluationInput{Target: hostMismatch}, Untrusted, "alternative name other.ns.svc", false},
		"Absent":           {EvaluationInput{}, Absent, "does not exist", false},
		"OtherServer": {
			EvaluationInput{Target: &target.Target{OtherHosts: []string{"x.ns.svc"}}},
			Unrelated,
			"calls x.ns.svc",
			false,
		},
		"SkipVerify":     {EvaluationInput{Target: unverified}, Unverified, "insecureSkipTLSVerify", false},
		"StaleTrusted":   {EvaluationInput{Target: trusting, Stale: true}, Unknown, "watch", false},
		"StaleAbsent":    {EvaluationInput{Stale: true}, Absent, "does not exist", false},
		"StaleUntrusted": {EvaluationInput{Target: rejecting, Stale: true}, Untrusted, "unknown authority", false},
	} {
		tc.in.Serving = served
		tc.in.Now = pki.NewClocks(start)
		got := new(Verifier).EvaluateTarget(tc.in)
		if got.State != tc.state || !strings.Contains(got.Reason, tc.reason) ||
			(got.NextRejection != "") != tc.rejectsNext {
			t.Errorf("%s: got %+v, expected state %s, reason containing %q, NextRejection set = %t",
				name, got, tc.state, tc.reason, tc.rejectsNext)
		}
	}
}
