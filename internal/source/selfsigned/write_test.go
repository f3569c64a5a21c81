package selfsigned

import (
	"bytes"
	"context"
	"crypto"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
	"github.com/hookcert/hookcert/internal/source"
)

// runUntilPatch reconciles s, with one second between reconciliations, until api has received another patch.
func runUntilPatch(t *testing.T, s *Source, loop *reconciletest.FakeLoop, api *fakeAPI) *corev1.Secret {
	t.Helper()
	const maxIterations = 20
	loop.RunTasks = true
	patchCount := len(api.patches)
	for range maxIterations {
		s.Reconcile(source.Input{}, reconcile.NewResult(loop))
		loop.RunCallbacks()
		if len(api.patches) > patchCount {
			return api.patches[patchCount]
		}
		loop.Time = loop.Time.Add(time.Second)
	}
	t.Fatalf("no patch was sent in %d reconciliations", maxIterations)
	return nil
}

func TestSource_DeniedWriteReusesKeys(t *testing.T) {
	api := &fakeAPI{patchErr: &apierrors.StatusError{ErrStatus: metav1.Status{
		Reason:  metav1.StatusReasonForbidden,
		Message: `secrets "s" is forbidden: User "operator" cannot patch resource "secrets"`,
	}}}
	keyCount := 0
	s, loop := newSyncedSource(api, func(context.Context) (crypto.Signer, error) {
		keyCount++
		return pkitest.NewKey(t), nil
	})
	for range 5 {
		runUntilPatch(t, s, loop, api)
	}
	api.patchErr = nil
	runUntilPatch(t, s, loop, api)
	if output := s.Reconcile(source.Input{}, reconcile.NewResult(loop)); len(output.Candidates) != 1 {
		t.Errorf("got %d candidates after the write was allowed, expected 1", len(output.Candidates))
	}
	if keyCount != 2 {
		t.Errorf("generated %d keys for %d attempts, expected 2", keyCount, len(api.patches))
	}
}

// In each case the Secret loses its data before the source has read it, so new certificates are issued.
func TestSource_DiscardsPossiblyStoredKeys(t *testing.T) {
	for name, c := range map[string]struct {
		patchErr   error
		nextSecret *corev1.Secret
	}{
		"SucceededThenEmptied": {nil, editSecret(nil)},
		"SucceededThenDeleted": {nil, nil},
		"TimedOutThenEmptied":  {kube.ErrRequestTimeout, editSecret(nil)},
		"TimedOutThenDeleted":  {kube.ErrRequestTimeout, nil},
	} {
		t.Run(name, func(t *testing.T) {
			api := &fakeAPI{patchErr: c.patchErr}
			s, loop := newSyncedSource(api, func(context.Context) (crypto.Signer, error) {
				return pkitest.NewKey(t), nil
			})
			first := runUntilPatch(t, s, loop, api)
			setCachedSecret(s, first)
			setCachedSecret(s, c.nextSecret)
			second := runUntilPatch(t, s, loop, api)
			for _, name := range []string{"ca.key", "tls.key"} {
				key := second.Data[name]
				if len(key) == 0 || bytes.Equal(key, first.Data["ca.key"]) || bytes.Equal(key, first.Data["tls.key"]) {
					t.Errorf("%s of the second write is not a new key", name)
				}
			}
		})
	}
}
