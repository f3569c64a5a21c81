package source

import (
	"context"
	"crypto"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
)

func TestCA_IssuesWithLastValidCA(t *testing.T) {
	first := pkitest.NewCA(t, start, 400*day)
	second := pkitest.NewCA(t, start.Add(100*day), 400*day)
	newCASecret := func(ca *pki.CA) *corev1.Secret {
		return newTLSSecret(t, &pki.KeyPair{Chain: pkitest.ListRoots(ca), Key: ca.Key})
	}
	secondSecret := newCASecret(second)
	loop := &reconciletest.FakeLoop{}
	s := NewCA(newClient(loop), newConfig(), nil)
	// The keys have their own loop, because only their tasks must run.
	keyLoop := &reconciletest.FakeLoop{RunTasks: true}
	newKey := func(context.Context) (crypto.Signer, error) { return pkitest.NewKey(t), nil }
	s.keys = NewKeyGenerator(newClient(keyLoop), s.secret.Ref, newKey)
	var previous *pki.KeyPair
	for _, c := range []struct {
		name            string
		secret          *corev1.Secret
		age             time.Duration
		signer          *pki.CA
		expectNewLeaf   bool
		expectedReasons string
	}{
		{"NoSecret", nil, 0, nil, false, "Waiting"},
		{"FirstCA", newCASecret(first), 0, first, true, ""},
		{"SameCA", newCASecret(first), day, first, false, ""},
		{"LeafInsteadOfCA", newTLSSecret(t, pkitest.NewKeyPair(t, first, start, 9*day)),
			day, first, false, "InvalidSource"},
		{"RenewalAfterSecretDeleted", nil, 60 * day, first, true, "InvalidSource"},
		{"SecondCANotYetValid", secondSecret, 61 * day, first, false, "InvalidSource"},
		{"SecondCAValid", secondSecret, 100 * day, second, true, ""},
		{"CAExpiring", secondSecret, 450 * day, second, true, "Expiring"},
		{"LeafExpiresWithCA", secondSecret, 499 * day, second, false, "Expiring"},
	} {
		loop.Time = start.Add(c.age)
		setCached(loop, s.secret, c.secret)
		output := s.Reconcile(Input{}, reconcile.NewResult(loop))
		if len(output.Candidates) > 0 && output.Candidates[0].KeyPair != previous {
			t.Errorf("%s: a key was generated on the loop, expected a task", c.name)
		}
		keyLoop.RunCallbacks()
		result := reconcile.NewResult(loop)
		output = s.Reconcile(Input{}, result)
		var keyPair *pki.KeyPair
		if len(output.Candidates) > 0 {
			keyPair = output.Candidates[0].KeyPair
		}
		if isNew := keyPair != previous; isNew != c.expectNewLeaf || joinReasons(result) != c.expectedReasons {
			t.Fatalf("%s: got new leaf %t and problems %v, expected %t and %q",
				c.name, isNew, result.Problems, c.expectNewLeaf, c.expectedReasons)
		}
		previous = keyPair
		if c.signer != nil && keyPair.Verify(pkitest.ListRoots(c.signer), pkitest.Host, loop.Time) != nil {
			t.Errorf("%s: the leaf does not verify against the expected CA", c.name)
		}
	}
}
