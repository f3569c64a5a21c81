package controller

import (
	"fmt"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/target"
)

func getReason(problem *reconcile.Problem) reconcile.Reason {
	if problem == nil {
		return ""
	}
	return problem.Reason
}

func newBlocker(kind reconcile.BlockerKind, reason reconcile.Reason) reconcile.Blocker {
	return reconcile.Blocker{Kind: kind, Cause: reconcile.Problem{Reason: reason}}
}

func newForbiddenError(message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonForbidden, Message: message}}
}

func TestReadiness_FromProblemsAndCertificate(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, start, day), start, time.Hour)
	expired := start.Add(2 * time.Hour)
	type reasons = []reconcile.Reason
	type blockers = []reconcile.Blocker
	untrusted := blockers{newBlocker(reconcile.NotTrusted, reconcile.Untrusted)}
	for name, c := range map[string]struct {
		noCertificate bool
		problems      reasons
		blockers      blockers
		wasReady      bool
		mountDetected bool
		now           pki.Clocks
		expected      reconcile.Reason
	}{
		"NoProblem": {},
		"NoCertificateYet": {
			noCertificate: true, problems: reasons{reconcile.TargetMissing}, expected: reconcile.Starting,
		},
		"SourceHasNoCertificate": {
			noCertificate: true,
			problems:      reasons{reconcile.Waiting},
			blockers:      blockers{newBlocker(reconcile.NotSynced, reconcile.Starting)},
			expected:      reconcile.Waiting,
		},
		"TargetRejectsCertificate":   {blockers: untrusted, expected: reconcile.Untrusted},
		"OptionalWriteDenied":        {problems: reasons{reconcile.Refused}},
		"PermissionMissing":          {problems: reasons{reconcile.Forbidden}, expected: reconcile.Forbidden},
		"PermissionMissingWithMount": {problems: reasons{reconcile.Forbidden}, mountDetected: true},
		"ServiceNameMismatch": {
			blockers: blockers{newBlocker(reconcile.Misconfigured, reconcile.NotCalled)}, expected: reconcile.NotCalled,
		},
		"ExportFailed": {
			blockers: blockers{newBlocker(reconcile.NotSynced, reconcile.ExportFailed)},
			expected: reconcile.ExportFailed,
		},
		"WasReady":          {blockers: untrusted, problems: reasons{reconcile.Forbidden}, wasReady: true},
		"Expired":           {wasReady: true, now: pki.NewClocks(expired), expected: reconcile.Expiring},
		"ExpiredByOneClock": {now: pki.Clocks{API: expired, Node: start}},
	} {
		t.Run(name, func(t *testing.T) {
			result := &reconcile.Result{Now: c.now, Blockers: slices.Clone(c.blockers)}
			if c.now.API.IsZero() {
				result.Now = pki.NewClocks(start)
			}
			for _, reason := range c.problems {
				result.AddProblem(reconcile.Problem{Reason: reason})
			}
			serving := keyPair
			if c.noCertificate {
				serving = nil
			}
			checkServingCertificate(serving, result)
			actual := getReason(computeReadiness(result.Blockers, c.wasReady, c.mountDetected))
			if actual != c.expected {
				t.Errorf("got reason %q, expected %q", actual, c.expected)
			}
		})
	}
}

// A required write that admission denies blocks readiness, unless the webhook references this server.
func TestReadiness_RequiredWriteDenied(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, start, day), start, day)
	for webhook, expected := range map[string]reconcile.Reason{
		"external.example.com": reconcile.Refused,
		webhookName:            "",
	} {
		t.Run(webhook, func(t *testing.T) {
			f := newFixture(newCRDs(1, nil)...)
			f.api.sendErr = newForbiddenError(fmt.Sprintf("admission webhook %q denied the request", webhook))
			_, snapshot := f.startController(t, keyPair)
			if getReason(snapshot.NotReady) != expected {
				t.Errorf("readiness is blocked by %v, expected reason %q", snapshot.NotReady, expected)
			}
		})
	}
}

func TestIsBlockedByOwnWebhook(t *testing.T) {
	f := newFixture(newCRDs(1, nil)...)
	set := f.newSyncedTargetSet(t)
	for _, c := range []struct {
		message  string
		expected bool
	}{
		{
			`failed calling webhook "any.example.com": failed to call webhook: Post "https://webhook.ns.svc:443/x": no endpoints`,
			true,
		},
		{`failed calling webhook "any.example.com": Post "https://webhook.ns.svc:443/x": no endpoints`, true},
		{
			`failed calling webhook "managed.example.com": failed to call webhook: Post "https://webhook.other.svc:443/x": no endpoints`,
			false,
		},
		{
			`failed calling webhook "managed.example.com": could not get REST client: unable to load root certificates`,
			true,
		},
		{`admission webhook "external.example.com" denied the request`, false},
		{`ValidatingAdmissionPolicy 'p' with binding 'b' denied request`, false},
	} {
		// The error passes through a request, because package kube extracts the webhook's name and URL.
		f.api.sendErr = newForbiddenError(c.message)
		_, err := kube.List(t.Context(), f.api, allCRDs, "", kube.Decode[target.Target])
		if actual := set.isBlockedByOwnWebhook(err); actual != c.expected {
			t.Errorf("%s: got %t, expected %t", c.message, actual, c.expected)
		}
	}
}

func TestComputeReadiness(t *testing.T) {
	expired := newBlocker(reconcile.NoValidCertificate, reconcile.Expiring)
	notIssued := newBlocker(reconcile.NoValidCertificate, reconcile.Starting)
	notSynced := newBlocker(reconcile.NotSynced, reconcile.Starting)
	waiting := newBlocker(reconcile.NotSynced, reconcile.Waiting)
	settling := newBlocker(reconcile.TrustUnknown, reconcile.Starting)
	untrusted := newBlocker(reconcile.NotTrusted, reconcile.Untrusted)
	writeDenied := newBlocker(reconcile.NotTrusted, reconcile.Forbidden)
	apiError := newBlocker(reconcile.NotSynced, reconcile.APIError)
	forbidden := newBlocker(reconcile.PermissionDenied, reconcile.Forbidden)
	misconfigured := newBlocker(reconcile.Misconfigured, reconcile.NotCalled)
	type blockers = []reconcile.Blocker
	for name, c := range map[string]struct {
		blockers      blockers
		wasReady      bool
		mountDetected bool
		expected      reconcile.Reason
	}{
		"NoBlocker":                    {},
		"NotSynced":                    {blockers: blockers{notSynced}, expected: reconcile.Starting},
		"TrustUnknown":                 {blockers: blockers{settling}, expected: reconcile.Starting},
		"PermissionDenied":             {blockers: blockers{forbidden}, expected: reconcile.Forbidden},
		"MountIgnoresPermissionDenied": {blockers: blockers{forbidden}, mountDetected: true},
		"MountRequiresTrust": {
			blockers: blockers{forbidden, writeDenied}, mountDetected: true, expected: reconcile.Forbidden,
		},
		"WasReadyIgnoresOtherKinds": {
			blockers: blockers{notSynced, settling, untrusted, forbidden, misconfigured}, wasReady: true,
		},
		"WasReadyRequiresCertificate": {
			blockers: blockers{untrusted, expired}, wasReady: true, expected: reconcile.Expiring,
		},
		"CertificateBeforeMisconfigured": {blockers: blockers{misconfigured, notIssued}, expected: reconcile.Starting},
		"MisconfiguredBeforeError":       {blockers: blockers{apiError, misconfigured}, expected: reconcile.NotCalled},
		"ErrorBeforeUntrusted":           {blockers: blockers{untrusted, apiError}, expected: reconcile.APIError},
		"UntrustedBeforeWaiting":         {blockers: blockers{waiting, untrusted}, expected: reconcile.Untrusted},
		"WaitingBeforeStarting":          {blockers: blockers{notSynced, waiting}, expected: reconcile.Waiting},
		"FirstOfEqualRank":               {blockers: blockers{apiError, forbidden}, expected: reconcile.APIError},
	} {
		t.Run(name, func(t *testing.T) {
			if actual := getReason(computeReadiness(c.blockers, c.wasReady, c.mountDetected)); actual != c.expected {
				t.Errorf("got reason %q, expected %q", actual, c.expected)
			}
		})
	}
}
