package selfsigned

import (
	"context"
	"crypto/x509"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// syncSecret applies plan to the Secret, once its keys are available. injectedRoots are the roots in the caBundles.
func (s *Source) syncSecret(plan plan, injectedRoots []*x509.Certificate, result *reconcile.Result) {
	desired := kube.Desired{Defer: !s.keys.Reconcile(plan.keyCount(), result)}
	if plan.requiresWrite() {
		desired.Goal = plan.requestID
		desired.Write = s.buildWrite(plan, injectedRoots, result.Now)
	}
	if s.secret.Sync(desired, result) == kube.WriteStarted {
		s.keysSubmitted = true
	}
}

// discardSubmittedKeys is called when the Secret has changed or was written. Until then, retries reuse their
// keys: all of them have the same resourceVersion, so at most one is stored. Afterwards the keys may be
// in the Secret, even if the write seemed to fail, and must never go into another certificate.
func (s *Source) discardSubmittedKeys() {
	if s.keysSubmitted {
		s.keys.Discard()
		s.keysSubmitted = false
	}
}

// buildWrite returns the write that issues the certificates of plan and stores them.
func (s *Source) buildWrite(plan plan, injectedRoots []*x509.Certificate, now pki.Clocks) *kube.Write {
	// The task must not read the source's fields, which the loop changes.
	state := s.state
	policy := s.policy
	live := s.secret.Object()
	keys := s.keys.Keys()

	write := &kube.Write{BuildPatch: func(context.Context) (kube.Patch, error) {
		issued, err := plan.issueCertificates(policy, keys, state.revoked, injectedRoots, now)
		if err != nil {
			err = fmt.Errorf("%w; replace ca.crt and ca.key, "+
				"or remove them together with tls.crt and tls.key to have a CA generated", err)
			return kube.Patch{}, &reconcile.Error{Reason: reconcile.IssueFailed, Err: err}
		}
		body, err := issued.buildPatch(state.stored)
		if err != nil {
			return kube.Patch{}, err
		}
		state.computeMetadataPatch(policy.Metadata).ApplyTo(&body.ObjectMeta)
		patch := newSecretPatch(s.secret.Ref, live, body, plan.baseline.secretType)
		patch.OnSuccess = func(result *reconcile.Result) {
			s.discardSubmittedKeys()
			s.state.recordHandledRequest(plan.requestID)
			addWriteEvent(s.secret.Ref, plan, issued, result)
		}
		return patch, nil
	}}
	if live != nil {
		write.LastFieldManager = resource.LastFieldManager(live.ManagedFields, corev1.TLSCertKey)
	}
	return write
}

// newSecretPatch returns the patch that merges body into live. If live is nil, it creates a Secret of secretType.
func newSecretPatch(
	ref resource.Ref, live *corev1.Secret, body corev1.Secret, secretType corev1.SecretType,
) kube.Patch {
	if live != nil {
		body.ResourceVersion = live.ResourceVersion
		return kube.Patch{Type: types.MergePatchType, Body: body}
	}
	body.APIVersion = ref.APIVersion()
	body.Kind = ref.Kind
	body.Namespace = ref.Namespace
	body.Name = ref.Name
	body.ResourceVersion = kube.OnlyIfAbsent
	if secretType == corev1.SecretTypeTLS {
		body.Type = secretType
	}
	return kube.Patch{Type: types.ApplyYAMLPatchType, Body: body}
}

var eventByCAAction = map[action]reconcile.Action{
	actionGenerate: reconcile.Issued,
	actionRotate:   reconcile.Rotated,
	actionRevoke:   reconcile.Revoked,
}

func addWriteEvent(ref resource.Ref, plan plan, issued secretData, result *reconcile.Result) {
	object := ref.String()
	ca := pki.Describe(issued.signer.Cert)
	notAfter := pki.FormatTime(issued.keyPair.NotAfter())
	switch plan.action {
	case actionRestore:
		result.AddEvent(reconcile.Restored, object, "restored from memory, with CA %s: %s", ca, plan.reason)
	case actionAnnotate:
		result.AddEvent(reconcile.Applied, object, "%s", plan.reason)
	case actionRenew:
		result.AddEvent(reconcile.Renewed, object,
			"new certificate from CA %s, valid until %s: %s", ca, notAfter, plan.reason)
	default:
		result.AddEvent(eventByCAAction[plan.action], object,
			"new CA %s and certificate, valid until %s: %s", ca, notAfter, plan.reason)
	}
}
