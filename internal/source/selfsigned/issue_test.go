package selfsigned

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/resource"
)

func TestCrossSignChain_VerifiesAgainstLastFourRoots(t *testing.T) {
	now := start
	secret := applyPlannedWrite(t, nil, now)
	roots := parseSecret(secret).roots
	for range 5 {
		now = now.Add(time.Minute)
		secret = applyRotations(t, secret, now, 1)
		roots = slices.Insert(roots, 0, parseSecret(secret).signer.Cert)
	}
	stored := parseSecret(secret)
	if !pkitest.Equal(stored.roots, roots[:4]) {
		t.Errorf("ca.crt contains %d roots, expected the last four, newest first", len(stored.roots))
	}
	for age := range roots {
		if err := stored.keyPair.Verify(roots[age:age+1], pkitest.Host, now); (err == nil) != (age < 4) {
			t.Errorf("against the root of %d rotations ago: %v", age, err)
		}
	}
}

func TestIssue_RenewalRetainsCA(t *testing.T) {
	before := applyRotations(t, applyPlannedWrite(t, nil, start), start, 1)
	after := applyPlannedWrite(t, before, start.Add(61*day))
	if !bytes.Equal(before.Data["ca.crt"], after.Data["ca.crt"]) ||
		!bytes.Equal(before.Data["ca.key"], after.Data["ca.key"]) {
		t.Error("the CA changed")
	}
	if bytes.Equal(before.Data["tls.key"], after.Data["tls.key"]) {
		t.Error("the leaf has its old key")
	}
	if !pkitest.Equal(parseSecret(before).chain[1:], parseSecret(after).chain[1:]) {
		t.Error("the cross-certificates changed")
	}
}

func TestIssue_RevokesOnlyOwnedKeys(t *testing.T) {
	before := applyRotations(t, applyPlannedWrite(t, nil, start), start, 1)
	publishedOnly := pkitest.NewCA(t, start, day)
	external := pkitest.NewOwnedCA(t, "other/cert", start, day)
	requested := editSecret(before, withAnnotation(resource.RevokeAnnotation, "1"))
	after := parseSecret(applyPlannedWrite(t, requested, start, publishedOnly.Cert, external.Cert))

	old := parseSecret(before)
	owned := slices.Concat(old.roots, old.chain[:1], pkitest.ListRoots(publishedOnly))
	expected := pki.NewKeyTimes(owned, start.Add(2*settle))
	if after.revoked.String() != expected.String() {
		t.Errorf("revoked %s, expected %s", after.revoked, expected)
	}
	if len(after.roots) != 1 || after.revoke.isPending() {
		t.Errorf("ca.crt contains %d roots, and the request is %+v", len(after.roots), after.revoke)
	}
	if err := after.keyPair.Verify(old.roots[:1], pkitest.Host, start); err != nil {
		t.Errorf("an API server with the old bundle rejects the new chain: %v", err)
	}
}

func TestIssue_RevokesSecretKeysWithManyPublishedRoots(t *testing.T) {
	before := applyPlannedWrite(t, nil, start)
	var injected []*pki.CA
	for range 150 {
		injected = append(injected, pkitest.NewCA(t, start, day))
	}
	requested := editSecret(before, withAnnotation(resource.RevokeAnnotation, "1"))
	after := parseSecret(applyPlannedWrite(t, requested, start, pkitest.ListRoots(injected...)...))
	old := parseSecret(before)
	if len(after.revoked) != maxInjectedRootsToRevoke+2 ||
		!after.revoked.Has(old.signer.Cert) || !after.revoked.Has(old.keyPair.Leaf()) {
		t.Errorf("got %d revoked keys, expected %d that include the CA's and the leaf's",
			len(after.revoked), maxInjectedRootsToRevoke+2)
	}
}

func TestEffectiveRevocations_OverlapStartsAtObservedWrite(t *testing.T) {
	before := applyPlannedWrite(t, nil, start)
	after := applyPlannedWrite(t, editSecret(before, withAnnotation(resource.RevokeAnnotation, "1")), start)
	observedAt := start.Add(30 * time.Second)
	var watching, started state
	watching.observeSecret(before, policy.Timing, start)
	watching.observeSecret(after, policy.Timing, observedAt)
	started.observeSecret(after, policy.Timing, observedAt)

	key := pki.ComputeKeyID(parseSecret(before).signer.Cert)
	if got := watching.effectiveRevocations()[key]; !got.Equal(observedAt.Add(2 * settle)) {
		t.Errorf("a replica that observed the write applies the revocation %s later", got.Sub(observedAt))
	}
	if got := started.effectiveRevocations()[key]; got.After(observedAt) {
		t.Errorf("a replica that started after the write delays the revocation by %s", got.Sub(observedAt))
	}
}

func TestIssue_DropsExternalRootOnAdoption(t *testing.T) {
	after := parseSecret(applyPlannedWrite(t,
		editSecret(newExternalSecret(t), withAnnotation("hookcert.io/adopt", "true")), start))
	if len(after.roots) != 1 || !pki.IsOwnedBy(after.roots[0].Subject, pkitest.Owner) {
		t.Errorf("ca.crt contains %d roots, expected only the new one: "+
			"a revocation would revoke the others permanently",
			len(after.roots))
	}
}
