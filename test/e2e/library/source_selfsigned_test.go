package library

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestSelfSignedSource_RepairsInvalidSecret(t *testing.T) {
	t.Parallel()
	now := time.Now()
	specWithValidity := func(from, to time.Duration) testpki.Spec {
		return testpki.Spec{NotBefore: now.Add(from), NotAfter: now.Add(to)}
	}
	truncate := func(key string) func(*corev1.Secret) {
		return func(s *corev1.Secret) { s.Data[key] = s.Data[key][:120] }
	}
	for name, c := range map[string]struct {
		ca, leaf    testpki.Spec
		edit        func(*corev1.Secret)
		expectNewCA bool
	}{
		"Empty": {expectNewCA: true, edit: func(s *corev1.Secret) { clear(s.Data) }},
		"EmptyWithTLSType": {expectNewCA: true, edit: func(s *corev1.Secret) {
			s.Type = corev1.SecretTypeTLS
			s.Data = map[string][]byte{"tls.crt": {}, "tls.key": {}}
		}},
		"ExpiredLeaf":     {leaf: specWithValidity(-time.Hour, -time.Minute)},
		"ExpiringLeaf":    {leaf: specWithValidity(-24*time.Hour, time.Hour)},
		"NotYetValidLeaf": {leaf: specWithValidity(7*time.Hour, 1000*time.Hour)},
		"DNSNameMismatch": {leaf: testpki.Spec{Names: []string{"other.example.svc"}}},
		"KeyMismatch":     {edit: func(s *corev1.Secret) { s.Data["tls.key"] = s.Data["ca.key"] }},
		"TruncatedLeaf":   {edit: truncate("tls.crt")},
		"AllDataTruncated": {expectNewCA: true, edit: func(s *corev1.Secret) {
			for key := range s.Data {
				truncate(key)(s)
			}
		}},
		"ExpiredCA":  {expectNewCA: true, ca: specWithValidity(-time.Hour, -time.Minute)},
		"ExpiringCA": {expectNewCA: true, ca: specWithValidity(-24*time.Hour, time.Hour)},
		"NotYetValidCA": {
			expectNewCA: true,
			ca:          specWithValidity(7*time.Hour, 1000*time.Hour),
			leaf:        specWithValidity(7*time.Hour, 1000*time.Hour),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			if c.leaf.Names == nil {
				c.leaf.Names = []string{in.DNSName()}
			}
			oldLeaf := testpki.NewCA(t, c.ca).IssueLeaf(t, c.leaf)
			secret := &corev1.Secret{Data: fixture.EncodeManagedSecretData(oldLeaf)}
			if c.edit != nil {
				c.edit(secret)
			}
			secret.Data["note"] = []byte("user data")
			in.CreateManagedSecret(secret)

			opts := in.Options()
			opts.ShutdownDelay = new(time.Duration(0))
			pod := operator.StartInProcess(in, opts, operator.Options{})
			pod.WaitReady()
			wait.Until(t, "a new leaf is served", func() error {
				if pod.Leaf().Equal(oldLeaf.Certificate) {
					return errors.New("the old leaf is served")
				}
				return in.Call()
			})
			stored := in.Secret().Data
			if !testpki.DecodePEM(stored["tls.crt"])[0].Equal(pod.Leaf()) {
				t.Error("the served leaf differs from the Secret's tls.crt")
			}
			if replaced := !bytes.Equal(stored["ca.key"], oldLeaf.Parent.KeyPEM()); replaced != c.expectNewCA {
				t.Errorf("CA replaced: %t, expected %t", replaced, c.expectNewCA)
			}
			if string(stored["note"]) != "user data" {
				t.Errorf("the unrelated data key note changed to %q", stored["note"])
			}
		})
	}
}

func TestSelfSignedSource_SkipsExternallyManagedObjects(t *testing.T) {
	t.Parallel()
	for manager, c := range map[string]struct {
		secret         metav1.ObjectMeta
		data           map[string][]byte
		targetMetadata string
	}{
		"cert-manager": {
			secret: metav1.ObjectMeta{
				Annotations: map[string]string{"cert-manager.io/certificate-name": "webhook"},
			},
			targetMetadata: `{"annotations":{"cert-manager.io/inject-ca-from":"ns/webhook"}}`,
		},
		"Service CA": {
			secret: metav1.ObjectMeta{
				Annotations: map[string]string{"service.beta.openshift.io/originating-service-name": "webhook"},
			},
			targetMetadata: `{"annotations":{"service.beta.openshift.io/inject-cabundle":"true"}}`,
		},
		"OLM": {
			data:           map[string][]byte{"olmCAKey": []byte("a certificate")},
			targetMetadata: `{"labels":{"olm.webhook-description-generate-name":"webhook"}}`,
		},
	} {
		t.Run(manager, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
			// Without the manager's metadata, a leaf this close to expiry would be renewed.
			leaf := testpki.NewCA(t, testpki.Spec{}).IssueLeaf(t,
				testpki.Spec{Names: []string{in.DNSName()}, NotAfter: time.Now().Add(10 * time.Minute)})
			secret := &corev1.Secret{ObjectMeta: c.secret, Data: fixture.EncodeManagedSecretData(leaf)}
			maps.Copy(secret.Data, c.data)
			in.CreateManagedSecret(secret)
			for _, kind := range in.Kinds() {
				in.Patch(kind, `{"metadata":`+c.targetMetadata+`}`)
			}

			pod := operator.StartInProcess(in, in.Options(), operator.Options{})
			pod.WaitUnready("caBundle is managed by " + manager)
			for _, kind := range in.Kinds() {
				in.SetBundle(kind, leaf.Parent.PEM()) // as the manager's injector would
			}
			pod.WaitReady()
			in.WaitServing()
			expected := "is managed by " + manager + ", so it is never written"
			if problems := fmt.Sprint(pod.Status().Problems); !strings.Contains(problems, expected) {
				t.Errorf("the Secret's owner is not reported: %s", problems)
			}
			if writes := in.Account.Requests(time.Time{}).Writes().ExceptEvents(); len(writes) > 0 {
				t.Errorf("unexpected writes:%s", writes)
			}

			secret.Data = fixture.EncodeManagedSecretData(testpki.NewCA(t, testpki.Spec{}).IssueLeaf(t,
				testpki.Spec{Names: []string{in.DNSName()}}))
			maps.Copy(secret.Data, c.data)
			scope.Must(t, sharedCluster.Client.Update(t.Context(), secret))
			wait.Until(t, "a key pair whose root is not injected is deferred and reported", func() error {
				problems := fmt.Sprint(pod.Status().Problems)
				if !strings.Contains(problems, "would reject the next certificate") {
					return errors.New(problems)
				}
				return in.Call()
			})
		})
	}
}

func TestSelfSignedSource_PreservesAndReportsUnparsableSecret(t *testing.T) {
	t.Parallel()
	encryptedPKCS8 := readOpenSSLSample(t, "unusable/encrypted-pkcs8.key")
	encryptedPKCS1 := readOpenSSLSample(t, "unusable/encrypted-pkcs1.key")
	decodePEM := func(text []byte) []byte {
		block, _ := pem.Decode(text)
		return block.Bytes
	}
	for name, buildFiles := range map[string]func(leaf *testpki.Cert) fixture.Files{
		"EncryptedPKCS8Key": func(leaf *testpki.Cert) fixture.Files {
			return fixture.Files{"tls.crt": leaf.PEM(), "tls.key": encryptedPKCS8, "ca.crt": leaf.Parent.PEM()}
		},
		"EncryptedPKCS1Key": func(leaf *testpki.Cert) fixture.Files {
			return fixture.Files{"tls.crt": leaf.PEM(), "tls.key": encryptedPKCS1}
		},
		"DER": func(leaf *testpki.Cert) fixture.Files {
			return fixture.Files{"tls.crt": leaf.Raw, "tls.key": decodePEM(leaf.KeyPEM())}
		},
		"EncryptedCAKey": func(leaf *testpki.Cert) fixture.Files {
			return fixture.Files{"ca.crt": leaf.Parent.PEM(), "ca.key": encryptedPKCS8}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			files := buildFiles(in.IssueLeaf(testpki.NewCA(t, testpki.Spec{})))
			in.WriteSecret(fixture.SecretName, files)
			pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})

			checkUnchangedAndReported := func() error {
				if !maps.EqualFunc(in.Secret().Data, files, bytes.Equal) {
					t.Fatal("the unmanaged Secret's data was overwritten")
				}
				return pod.CheckProblem("NotOurs", fixture.SecretName)
			}
			wait.Until(t, "the Secret is reported", checkUnchangedAndReported)
			wait.CheckInvariant(t, 2*time.Second, "the Secret is unchanged", checkUnchangedAndReported)
		})
	}
}

func TestSelfSignedSource_ReissuesLeafAfterAdoptedCAIsReplaced(t *testing.T) {
	t.Parallel()
	replaceCA := func(in *fixture.Installation, oldLeaf *testpki.Cert) (*testpki.Cert, fixture.Files) {
		ca := testpki.NewCA(in.T, testpki.Spec{})
		files := fixture.EncodeManagedSecretData(oldLeaf)
		files["ca.crt"] = ca.PEM()
		files["ca.key"] = ca.KeyPEM()
		return ca, files
	}
	t.Run("BeforeStartup", func(t *testing.T) {
		t.Parallel()
		in := fixture.New(t, sharedCluster, fixture.Validating)
		ca, files := replaceCA(in, in.IssueLeaf(testpki.NewCA(t, testpki.Spec{})))
		in.CreateManagedSecret(&corev1.Secret{Data: files})
		pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})
		pod.WaitReady()
		in.WaitServing()
		scope.Must(t, pod.Leaf().CheckSignatureFrom(ca.Certificate))
	})
	t.Run("UnderLoad", func(t *testing.T) {
		t.Parallel()
		in := fixture.New(t, sharedCluster, fixture.Validating)
		oldLeaf := in.IssueLeaf(testpki.NewCA(t, testpki.Spec{}))
		in.CreateManagedSecret(&corev1.Secret{Data: fixture.EncodeManagedSecretData(oldLeaf)})
		d := operator.StartUnderLoad(in, in.NewSourceOptions("self-signed"))
		ca, files := replaceCA(in, oldLeaf)
		in.WriteSecret(fixture.SecretName, files)
		d.WaitSignedBy(ca.Certificate)
		d.Pods[0].WaitNoProblem()
		d.StopLoadAndCheck()
	})
}

func TestSelfSignedSource_AdoptRequiresTruthyValue(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	keyPair := newKeyPairFiles(in, testpki.Spec{})
	in.CreateManagedSecret(&corev1.Secret{Data: keyPair})
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})
	pod.WaitProblem("NotOurs")
	for _, value := range []string{"", "False", "no", "0", "later"} {
		in.AnnotateSecret("hookcert.io/adopt", value)
		wait.Sleep(t, 300*time.Millisecond)
		checkNoSecretWritten(in)
	}
	in.AnnotateSecret("hookcert.io/adopt", "true")
	pod.WaitNoProblem()
	pod.WaitSignedBy(in.CA())
}
