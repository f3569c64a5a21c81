package source

import (
	"testing"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// The targets take precedence over a configured name that none references, and over an outdated ca.crt.
func TestExternalLoader_TargetsTakePrecedence(t *testing.T) {
	const service = pkitest.Host
	const url = "hooks.example.com"
	const extra = "metrics.ns.svc"
	ca := pkitest.NewCA(t, start, day)
	other := pkitest.NewCA(t, start, day)
	newSummary := func(root *pki.CA, hosts ...string) trust.TargetSummary {
		return trust.TargetSummary{Complete: true, Hosts: hosts, Roots: pkitest.ListRoots(root)}
	}
	type names = []string
	for name, c := range map[string]struct {
		configured      names
		issued          names
		caFile          *pki.CA
		targets         trust.TargetSummary
		expectCandidate bool
		expectedReasons string
	}{
		"ServiceUnreferenced": {names{service, url}, names{url}, ca, newSummary(ca, url), true, ""},
		"ServiceReferenced": {
			names{service, url}, names{url}, ca, newSummary(ca, url, service), false, "InvalidSource",
		},
		"TargetsNotSynced": {names{service, url}, names{url}, ca, trust.TargetSummary{}, false, "InvalidSource"},
		"ExtraUnreferenced": {
			names{service, extra}, names{service}, ca, newSummary(ca, service), true, "InvalidSource",
		},
		"RootOnlyInBundle": {names{service}, names{service}, other, newSummary(ca, service), true, "InvalidSource"},
		"RootMissing": {
			names{service}, names{service}, other, newSummary(other, service), false, "InvalidSource",
		},
	} {
		t.Run(name, func(t *testing.T) {
			profile := pkitest.NewProfile()
			profile.LeafSpec.Names = c.issued
			keyPair, err := ca.Issue(profile, pkitest.NewKey(t), nil, pki.NewClocks(start))
			if err != nil {
				t.Fatal(err)
			}
			files := ReadSecretData(newTLSSecret(t, keyPair).Data)
			files.Roots.Data = pki.EncodeCertificates(pkitest.ListRoots(c.caFile))
			loader := externalLoader{leafSpec: pki.LeafSpec{Names: c.configured}}
			result := &reconcile.Result{Now: pki.NewClocks(start)}
			output := loader.reconcile(files, "", c.targets, result)
			hasCandidate := len(output.Candidates) == 1 && pkitest.Equal(output.Candidates[0].Roots, keyPair.Roots)
			if hasCandidate != c.expectCandidate || joinReasons(result) != c.expectedReasons {
				t.Errorf("got candidate %t and problems %v, expected %t and %q",
					hasCandidate, result.Problems, c.expectCandidate, c.expectedReasons)
			}
		})
	}
}
