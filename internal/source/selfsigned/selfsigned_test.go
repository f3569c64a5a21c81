package selfsigned

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/trust"
)

// fakeAPI is a kube.API whose lists are empty. It records each patch, and returns it as the new Secret.
type fakeAPI struct {
	kube.API
	patches []*corev1.Secret
	// patchErr, if set, is the error of every patch.
	patchErr error
}

func (*fakeAPI) ListAndWatch(_ context.Context, options kube.ListWatchOptions) error {
	options.Notify(kube.WatchEvent{Type: kube.Listed, ResourceVersion: "1"})
	options.Notify(kube.WatchEvent{Type: kube.Opened})
	return kube.ErrWatchIdle
}

func (a *fakeAPI) Send(_ context.Context, request kube.Request) ([]byte, error) {
	if request.Verb != "patch" {
		return []byte(`{"status": {"allowed": true}}`), nil
	}
	secret, err := kube.Decode[corev1.Secret](request.Body)
	if err != nil {
		return nil, err
	}
	a.patches = append(a.patches, secret)
	if a.patchErr != nil {
		return nil, a.patchErr
	}
	secret.ResourceVersion = "2"
	return json.Marshal(secret)
}

// newSyncedSource returns a source that has listed no Secret, and its loop, which runs no further task.
func newSyncedSource(api *fakeAPI, newKey source.KeyFunc) (*Source, *reconciletest.FakeLoop) {
	loop := &reconciletest.FakeLoop{Time: start, RunTasks: true}
	cfg := &config.Config{Secret: resource.Secrets.Named("ns", "s"), Profile: policy.Profile, Timing: policy.Timing}
	s := New(kube.Client{API: api, Loop: loop, Timing: policy.Timing}, cfg, newKey)
	s.secret.Refresh(reconcile.NewResult(loop))
	loop.RunCallbacks()
	loop.RunTasks = false
	s.secret.Refresh(reconcile.NewResult(loop)) // The second watch remains in flight.
	return s, loop
}

// setCachedSecret makes secret the cached state of s. secret is nil if it does not exist.
func setCachedSecret(s *Source, secret *corev1.Secret) {
	event := kube.WatchEvent{Type: kube.Listed, ResourceVersion: "1"}
	if secret != nil {
		event.Objects = []kube.Object{secret}
	}
	s.secret.HandleEvent(event)
}

func TestSource_Output(t *testing.T) {
	managed := applyPlannedWrite(t, nil, start)
	external := newExternalSecret(t)
	legacy := editSecret(nil,
		withData("ca", external.Data["ca.crt"]),
		withData("cert", external.Data["tls.crt"]),
		withData("key", external.Data["tls.key"]),
	)
	type secrets = []*corev1.Secret
	type outcome struct{ requiresWrite, isUpToDate, hasRevocations bool }
	for name, c := range map[string]struct {
		observed         secrets
		revokedOnTargets []*x509.Certificate
		// candidate is the Secret whose key pair is expected as the only candidate.
		candidate *corev1.Secret
		expected  outcome
	}{
		"NoSecret": {observed: secrets{nil}, expected: outcome{requiresWrite: true}},
		"UpToDate": {observed: secrets{managed}, candidate: managed, expected: outcome{isUpToDate: true}},
		"ManagedSecretDeleted": {
			observed:  secrets{managed, nil},
			candidate: managed,
			expected:  outcome{requiresWrite: true},
		},
		"ExternalKeyPair":       {observed: secrets{external}, candidate: external},
		"ExternalSecretDeleted": {observed: secrets{external, nil}, expected: outcome{requiresWrite: true}},
		"LegacyKeyPair": {
			observed:  secrets{legacy},
			candidate: external,
			expected:  outcome{requiresWrite: true},
		},
		"TargetRevokesManagedKey": {
			observed:         secrets{managed},
			revokedOnTargets: parseSecret(managed).roots,
			candidate:        managed,
			expected:         outcome{requiresWrite: true, hasRevocations: true},
		},
		"TargetRevokesOtherKey": {
			observed:         secrets{managed},
			revokedOnTargets: parseSecret(external).roots,
			candidate:        managed,
			expected:         outcome{isUpToDate: true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, loop := newSyncedSource(&fakeAPI{}, nil)
			input := source.Input{Targets: trust.TargetSummary{Revoked: pki.NewKeyTimes(c.revokedOnTargets, start)}}
			var output source.Output
			for _, secret := range c.observed {
				setCachedSecret(s, secret)
				output = s.Reconcile(input, reconcile.NewResult(loop))
			}
			var chains []*x509.Certificate
			for _, candidate := range output.Candidates {
				chains = append(chains, candidate.Chain...)
			}
			if !pkitest.Equal(chains, parseSecret(c.candidate).chain) {
				t.Errorf("the chains of the %d candidates differ from the expected one", len(output.Candidates))
			}
			actual := outcome{
				requiresWrite:  planSecretUpdate(s.state, s.policy, pki.NewClocks(start)).requiresWrite(),
				isUpToDate:     output.ManagedSecret.Limits.Owner != "",
				hasRevocations: len(output.ManagedSecret.Revoked) > 0,
			}
			if actual != c.expected {
				t.Errorf("got %+v, expected %+v", actual, c.expected)
			}
		})
	}
}
