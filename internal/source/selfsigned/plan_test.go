package selfsigned

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const (
	settle = 5 * time.Second
	day    = pkitest.Day
)

var (
	start  = pkitest.Start
	policy = Policy{Profile: pkitest.NewProfile(), Timing: config.Timing{Settle: settle}}
)

// secretEdit modifies a Secret as an admin or another program would.
type secretEdit func(*corev1.Secret)

func withAnnotation(key, value string) secretEdit {
	return func(s *corev1.Secret) { s.Annotations[key] = value }
}
func withData(key string, data []byte) secretEdit {
	return func(s *corev1.Secret) { s.Data[key] = data }
}
func withoutData(key string) secretEdit { return func(s *corev1.Secret) { delete(s.Data, key) } }
func withTruncatedData(key string) secretEdit {
	return func(s *corev1.Secret) { s.Data[key] = s.Data[key][:100] }
}

// editSecret returns a copy of secret, which may be nil, with edits applied.
func editSecret(secret *corev1.Secret, edits ...secretEdit) *corev1.Secret {
	result := &corev1.Secret{Data: map[string][]byte{}}
	result.Annotations = map[string]string{}
	if secret != nil {
		maps.Copy(result.Data, secret.Data)
		maps.Copy(result.Annotations, secret.Annotations)
	}
	for _, e := range edits {
		e(result)
	}
	return result
}

func newKeys(t *testing.T) []crypto.Signer {
	return []crypto.Signer{pkitest.NewKey(t), pkitest.NewKey(t)}
}

// applyPlannedWrite returns secret after the write that a new replica plans at now.
func applyPlannedWrite(
	t *testing.T, secret *corev1.Secret, now time.Time, injected ...*x509.Certificate,
) *corev1.Secret {
	t.Helper()
	stored := parseSecret(secret)
	p := planSecretUpdate(state{stored: stored, revoked: stored.revoked}, policy, pki.NewClocks(now))
	if !p.requiresWrite() {
		t.Fatalf("the Secret requires no write: %s", p.reason)
	}
	next, err := p.issueCertificates(policy, newKeys(t), stored.revoked, injected, pki.NewClocks(now))
	if err != nil {
		t.Fatal(err)
	}
	patch, err := next.buildPatch(stored)
	if err != nil {
		t.Fatal(err)
	}
	return editSecret(secret, func(s *corev1.Secret) {
		maps.Copy(s.Data, patch.Data)
		maps.Copy(s.Annotations, patch.Annotations)
	})
}

// applyRotations returns secret after count rotations at now.
func applyRotations(t *testing.T, secret *corev1.Secret, now time.Time, count int) *corev1.Secret {
	t.Helper()
	for range count {
		value := secret.Annotations[resource.RotateAnnotation] + "x"
		secret = applyPlannedWrite(t, editSecret(secret, withAnnotation(resource.RotateAnnotation, value)), now)
	}
	return secret
}

// newExternalSecret returns a Secret in which an admin stored a key pair from an external CA.
func newExternalSecret(t *testing.T) *corev1.Secret {
	t.Helper()
	keyPair := pkitest.NewKeyPair(t, pkitest.NewOwnedCA(t, "external", start, 730*day), start, 365*day)
	key, err := pki.EncodeKey(keyPair.Key)
	if err != nil {
		t.Fatal(err)
	}
	return editSecret(nil,
		withData("tls.crt", pki.EncodeCertificates(keyPair.Chain)),
		withData("tls.key", key),
		withData("ca.crt", pki.EncodeCertificates(keyPair.Roots)),
	)
}

func TestPlanSecretUpdate(t *testing.T) {
	valid := applyPlannedWrite(t, nil, start)
	supplied := newExternalSecret(t)
	fourRoots := applyRotations(t, valid, start, 3)
	externalCA := pkitest.NewOwnedCA(t, "external 2", start, 730*day)
	externalCAKey, err := pki.EncodeKey(externalCA.Key)
	if err != nil {
		t.Fatal(err)
	}
	withExternalCA := func(s *corev1.Secret) {
		s.Data["ca.crt"] = pki.EncodeCertificates(pkitest.ListRoots(externalCA))
		s.Data["ca.key"] = externalCAKey
	}
	withAdminKeyPair := func(s *corev1.Secret) {
		s.Data["tls.crt"] = supplied.Data["tls.crt"]
		s.Data["tls.key"] = supplied.Data["tls.key"]
	}
	adopted := applyPlannedWrite(t, editSecret(nil, withExternalCA), start)
	revoked := applyPlannedWrite(t, editSecret(valid, withAnnotation(resource.RevokeAnnotation, "1")), start)
	pendingKeys := pki.KeyTimes{}
	for i := range maxPendingKeys {
		pendingKeys[pki.KeyID{byte(i)}] = start.Add(settle)
	}
	otherKeys := pki.NewKeyTimes(pkitest.ListRoots(pkitest.NewCA(t, start, day)), start)

	for name, c := range map[string]struct {
		stored, lastKnownGood *corev1.Secret
		revoked               pki.KeyTimes
		extraName             string
		age                   time.Duration

		expected action
		// requeueAfter is the expected plan.requeueAt, relative to start. It is not checked if zero.
		requeueAfter time.Duration
	}{
		"NoSecret":          {expected: actionGenerate},
		"EmptySecret":       {stored: editSecret(nil), expected: actionGenerate},
		"ValidSecret":       {stored: valid, expected: actionNone, requeueAfter: 60 * day},
		"LeafDueForRenewal": {stored: valid, age: 60 * day, expected: actionRenew},
		"CADueForRenewal":   {stored: valid, age: 487 * day, expected: actionRotate},
		"CAExpired":         {stored: valid, age: 731 * day, expected: actionGenerate},
		"CANotYetValid":     {stored: valid, age: -2 * time.Hour, expected: actionGenerate},
		"CARevoked": {
			stored:   valid,
			revoked:  pki.NewKeyTimes(parseSecret(valid).roots, start),
			expected: actionGenerate,
		},
		"CAKeyMalformed": {stored: editSecret(valid, withTruncatedData("ca.key")), expected: actionGenerate},
		"LeafMalformed":  {stored: editSecret(valid, withTruncatedData("tls.crt")), expected: actionRenew},
		"LeafKeyMissing": {stored: editSecret(valid, withoutData("tls.key")), expected: actionRenew},
		"LeafRevoked": {
			stored:   valid,
			revoked:  pki.NewKeyTimes(parseSecret(valid).chain, start),
			expected: actionRenew,
		},
		"LeafExpired":     {stored: valid, age: 91 * day, expected: actionRenew},
		"LeafMissingName": {stored: valid, extraName: "metrics.ns.svc", expected: actionRenew},
		"RotationRequested": {
			stored:   editSecret(valid, withAnnotation(resource.RotateAnnotation, "1")),
			expected: actionRotate,
		},
		"RotationHandled": {stored: applyRotations(t, valid, start, 1), expected: actionNone},
		"FourthRotationTooEarly": {
			stored:       editSecret(fourRoots, withAnnotation(resource.RotateAnnotation, "4")),
			expected:     actionNone,
			requeueAfter: 3*settle + time.Second,
		},
		"FourthRotationAfterDelay": {
			stored:   editSecret(fourRoots, withAnnotation(resource.RotateAnnotation, "4")),
			age:      time.Minute,
			expected: actionRotate,
		},
		"RevocationRequested": {
			stored:   editSecret(valid, withAnnotation(resource.RevokeAnnotation, "1")),
			expected: actionRevoke,
		},
		"RevocationMissingFromSecret": {
			stored:   valid,
			revoked:  otherKeys,
			expected: actionAnnotate,
		},
		"DeletedWithLastKnownGood": {lastKnownGood: valid, expected: actionRestore},
		"LeafKeyMalformedWithLastKnownGood": {
			stored:        editSecret(valid, withTruncatedData("tls.key")),
			lastKnownGood: valid,
			expected:      actionRestore,
		},
		"ValidBackupRestored": {stored: valid, lastKnownGood: fourRoots, expected: actionNone},
		"RevokedBackupRestored": {
			stored:        valid,
			lastKnownGood: fourRoots,
			revoked:       pki.NewKeyTimes(parseSecret(valid).roots, start),
			expected:      actionRestore,
		},
		"ClearedSecretRepeatsHandledRequest": {
			stored:        editSecret(nil, withAnnotation(resource.RotateAnnotation, "xxx")),
			lastKnownGood: fourRoots,
			age:           time.Minute,
			expected:      actionRestore,
		},
		"HandledAnnotationRemoved": {
			stored: editSecret(revoked, func(s *corev1.Secret) {
				delete(s.Annotations, resource.LastRevokeAnnotation)
			}),
			expected: actionAnnotate,
		},
		"HandledAnnotationReverted": {
			stored:   editSecret(fourRoots, withAnnotation(resource.LastRotateAnnotation, "x")),
			age:      time.Minute,
			expected: actionAnnotate,
		},
		"RotatedWithoutHistoryUpdate": {
			stored: editSecret(applyRotations(t, fourRoots, start.Add(time.Minute), 1),
				withData(historyKey, fourRoots.Data[historyKey])),
			age:      time.Hour,
			expected: actionNone,
		},
		"TooManyPendingRevocations": {
			stored: editSecret(valid, withAnnotation(resource.RevokeAnnotation, "1"),
				withAnnotation(target.RevokedKeysAnnotation, pendingKeys.String())),
			revoked:      pendingKeys,
			expected:     actionNone,
			requeueAfter: settle,
		},
		"AdminReplacedCAOnly":      {stored: editSecret(supplied, withExternalCA), expected: actionRenew},
		"AdminReplacedKeyPairOnly": {stored: editSecret(valid, withAdminKeyPair), expected: actionSkipUnmanaged},
		"AdminReplacedKeyPairOfAdoptedCA": {
			stored:        editSecret(adopted, withAdminKeyPair),
			lastKnownGood: adopted,
			expected:      actionSkipUnmanaged,
		},
		"AdminKeyMalformed": {
			stored:       editSecret(supplied, withTruncatedData("tls.key")),
			expected:     actionSkipUnmanaged,
			requeueAfter: 365 * day,
		},
		"AdminCertificateIsDER": {
			stored:   editSecret(supplied, withData("tls.crt", parseSecret(supplied).chain[0].Raw)),
			expected: actionSkipUnmanaged,
		},
		"AdminCAKeyMalformed": {
			stored:       editSecret(valid, withExternalCA, withTruncatedData("ca.key")),
			expected:     actionSkipUnmanaged,
			requeueAfter: 730 * day,
		},
		"AdoptedCAKeyMalformedWithLastKnownGood": {
			stored:        editSecret(adopted, withTruncatedData("ca.key")),
			lastKnownGood: adopted,
			expected:      actionRestore,
		},
		"ManagedByCertManager": {
			stored:   editSecret(nil, withAnnotation("cert-manager.io/certificate-name", "c")),
			expected: actionSkipUnmanaged,
		},
		"ManagedByServiceCA": {
			stored:   editSecret(nil, withAnnotation("service.alpha.openshift.io/originating-service-name", "s")),
			expected: actionSkipUnmanaged,
		},
		"ManagedByOLM": {stored: editSecret(nil, withData("olmCAKey", nil)), expected: actionSkipUnmanaged},
		"LaterFormat": {
			stored:   editSecret(valid, withAnnotation("hookcert.io/format", "2")),
			expected: actionSkipUnmanaged,
		},
		"AdminKeyPair": {stored: supplied, expected: actionSkipUnmanaged, requeueAfter: 365 * day},
		"AdminKeyPairNotYetValid": {
			stored:       supplied,
			age:          -day,
			expected:     actionSkipUnmanaged,
			requeueAfter: 365 * day,
		},
		"OwnedLeafNotYetValidWithoutCAKey": {
			stored:   editSecret(valid, withoutData("ca.key")),
			age:      -day,
			expected: actionGenerate,
		},
		"AdminKeyPairExpired": {stored: supplied, age: 366 * day, expected: actionGenerate},
		"AdoptTrue": {
			stored:   editSecret(supplied, withAnnotation("hookcert.io/adopt", "true")),
			expected: actionGenerate,
		},
		"AdoptFalse": {
			stored:   editSecret(supplied, withAnnotation("hookcert.io/adopt", "false")),
			expected: actionSkipUnmanaged,
		},
		"AdoptFalseCapitalized": {
			stored:   editSecret(supplied, withAnnotation("hookcert.io/adopt", "False")),
			expected: actionSkipUnmanaged,
		},
		"AdoptNo": {
			stored:   editSecret(supplied, withAnnotation("hookcert.io/adopt", "no")),
			expected: actionSkipUnmanaged,
		},
		"AdoptEmpty": {
			stored:   editSecret(supplied, withAnnotation("hookcert.io/adopt", "")),
			expected: actionSkipUnmanaged,
		},
		"CAKeyRemoved": {
			stored:       editSecret(valid, withoutData("ca.key")),
			expected:     actionSkipUnmanaged,
			requeueAfter: 60 * day,
		},
		"LeafDueWithoutCAKey": {
			stored:   editSecret(valid, withoutData("ca.key")),
			age:      60 * day,
			expected: actionGenerate,
		},
	} {
		t.Run(name, func(t *testing.T) {
			policy := policy
			if c.extraName != "" {
				policy.LeafSpec.Names = []string{pkitest.Host, c.extraName}
			}
			s := state{stored: parseSecret(c.stored), lastKnownGood: parseSecret(c.lastKnownGood), revoked: c.revoked}
			got := planSecretUpdate(s, policy, pki.NewClocks(start.Add(c.age)))
			if got.action != c.expected {
				t.Errorf("got action %d (%s), expected %d", got.action, got.reason, c.expected)
			}
			if c.requeueAfter != 0 && !got.requeueAt.Equal(start.Add(c.requeueAfter)) {
				t.Errorf("got a requeue after %s, expected %s", got.requeueAt.Sub(start), c.requeueAfter)
			}
		})
	}
}

func TestIssue_ValidByBothClocks(t *testing.T) {
	for name, c := range map[string]struct {
		now pki.Clocks
		// later is the action of a replica with correct clocks two hours later.
		later action
	}{
		"DateFarAhead": {pki.Clocks{API: start.Add(1000 * day), Node: start}, actionRotate},
		"NodeFarAhead": {pki.Clocks{API: start, Node: start.Add(1000 * day)}, actionRotate},
		"DateBehind":   {pki.Clocks{API: start.Add(-2 * time.Hour), Node: start}, actionNone},
		"NodeBehind":   {pki.Clocks{API: start, Node: start.Add(-1000 * day)}, actionNone},
	} {
		before := parseSecret(applyPlannedWrite(t, nil, start))
		issued, err := planSecretUpdate(state{stored: before}, policy, c.now).
			issueCertificates(policy, newKeys(t), nil, nil, c.now)
		if err != nil {
			t.Fatal(err)
		}
		verify := func(data secretData, at time.Time) error {
			return issued.keyPair.Verify(data.roots, pkitest.Host, at)
		}
		err = errors.Join(verify(before, start), verify(issued, c.now.API), verify(issued, c.now.Node))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		planAction := func(now pki.Clocks) action {
			return planSecretUpdate(state{stored: issued}, policy, now).action
		}
		got := []action{
			planAction(c.now.Add(2 * time.Hour)),
			planAction(pki.NewClocks(start)),
			planAction(pki.NewClocks(start.Add(2 * time.Hour))),
		}
		if expected := []action{actionNone, actionNone, c.later}; !slices.Equal(got, expected) {
			t.Errorf("%s: the actions are %d, expected %d", name, got, expected)
		}
	}
}

// A leaf inherits up to maxNames names of other replicas, until its scheduled renewal.
func TestIssue_RetainsOtherReplicasNames(t *testing.T) {
	data := parseSecret(applyPlannedWrite(t, nil, start))
	policy := policy
	issueAndCountNames := func(now time.Time) int {
		var err error
		p := planSecretUpdate(state{stored: data}, policy, pki.NewClocks(now))
		if data, err = p.issueCertificates(policy, newKeys(t), nil, nil, pki.NewClocks(now)); err != nil {
			t.Fatal(err)
		}
		return len(pki.NewLeafSpec(data.keyPair.Leaf()).Names)
	}
	for i := range maxNames + 5 {
		policy.LeafSpec.Names = []string{pkitest.Host, fmt.Sprintf("10.0.0.%d", i)}
		if got := issueAndCountNames(start); got != min(i+2, maxNames) {
			t.Fatalf("after %d pods the leaf has %d names, expected %d", i+1, got, min(i+2, maxNames))
		}
	}
	if got := issueAndCountNames(start.Add(60 * day)); got != 2 {
		t.Errorf("after its renewal the leaf has %d names, expected 2", got)
	}
}
