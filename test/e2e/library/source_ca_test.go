package library

import (
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestCASource_ReplacesCAUnderLoad(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	oldCA := testpki.NewCA(t, testpki.Spec{})
	in.WriteSecret(fixture.SourceSecretName, fixture.Files{"ca.crt": oldCA.PEM(), "ca.key": oldCA.KeyPEM()})
	d := operator.NewDeployment(in)
	d.StartReplica(in.NewSourceOptions("ca"))
	// This replica selects the CA through environment variables only, not flags or code.
	envConfigured := operator.StartProcess(in, in.Options(), operator.Options{
		SkipGrant: true,
		Env:       []string{"WEBHOOK_CERT_SOURCE=ca", "WEBHOOK_CERT_SOURCE_SECRET=" + fixture.SourceSecretName},
	})
	d.AddProcess(envConfigured)
	d.StartLoadWhenReady()
	d.WaitSignedBy(oldCA.Certificate)
	in.ExpectRoots(oldCA.Certificate)

	root := testpki.NewCA(t, testpki.Spec{})
	newCA := root.IssueIntermediate(t, testpki.Spec{Edit: func(c *x509.Certificate) { c.MaxPathLenZero = true }})
	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(newCA))
	d.WaitSignedBy(newCA.Certificate)
	d.StopLoadAndCheck()

	in.ExpectRoots(oldCA.Certificate, newCA.Certificate)
	checkNoSecretWritten(in)
	chain, err := envConfigured.Chain()
	scope.Must(t, err)
	if err := testpki.VerifyChain(chain, root.PEM(), in.DNSName()); err != nil {
		t.Errorf("verify the served chain against the root CA only: %v", err)
	}
}

func TestCASource_ExpiringCACapsLeafAndWarns(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ca := testpki.NewCA(t, testpki.Spec{NotAfter: time.Now().Add(time.Minute)})
	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(ca))
	opts := in.NewSourceOptions("ca")
	opts.Certs.Lifetime = 24 * time.Hour
	d := operator.StartUnderLoad(in, opts)
	pod := d.Pods[0]

	if got := pod.Leaf().NotAfter; !got.Equal(ca.NotAfter) {
		t.Errorf("leaf NotAfter is %s, expected the CA's NotAfter %s", got, ca.NotAfter)
	}
	for _, role := range []string{`role="serving"`, `role="ca"`} {
		got, _ := pod.Metric("hookcert_certificate_expiration_timestamp_seconds", role)
		if int64(got) != ca.NotAfter.Unix() {
			t.Errorf("the expiration gauge with %s is %.0f, expected %d", role, got, ca.NotAfter.Unix())
		}
	}
	pod.WaitProblem("Expiring", "replace it in this Secret")
	if event := in.WaitForEvents("Expiring", 1)[0]; event.Type != corev1.EventTypeWarning {
		t.Errorf("Event type is %s, expected Warning", event.Type)
	}
	if issuedCount := strings.Count(pod.Logs(), "new certificate from CA"); issuedCount != 1 {
		t.Errorf("%d leaves were issued, expected 1 because a renewal cannot extend NotAfter", issuedCount)
	}

	newCA := testpki.NewCA(t, testpki.Spec{})
	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(newCA))
	d.WaitSignedBy(newCA.Certificate)
	pod.WaitNoProblem()
	if remaining := time.Until(pod.Leaf().NotAfter); remaining < 23*time.Hour {
		t.Errorf("the new leaf expires in %s, expected 24h", remaining)
	}
	d.StopLoadAndCheck()
}

func TestCASource_RenewsWithLastValidCA(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	ca := testpki.NewCA(t, testpki.Spec{})
	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(ca))
	opts := in.NewSourceOptions("ca")
	opts.Certs.Lifetime = 4 * time.Second
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	pod.WaitReady()

	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(in.IssueLeaf(ca)))
	pod.WaitProblem("InvalidSource", "is not a CA")
	// Wait for two renewals: the reconcile that renews has published its status once a later reconcile starts.
	for range 2 {
		before := pod.Leaf()
		wait.Until(t, "the leaf is renewed", func() error {
			if pod.Leaf().Equal(before) {
				return errors.New("the served leaf is unchanged")
			}
			return nil
		})
	}
	pod.WaitSignedBy(ca.Certificate)
	if err := pod.CheckProblem("InvalidSource", "is not a CA"); err != nil {
		t.Errorf("expected InvalidSource while the Secret is invalid: %v", err)
	}
}

func TestCASource_ReloadsIssuerChain(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	root := testpki.NewCA(t, testpki.Spec{})
	ca := root.IssueIntermediate(t, testpki.Spec{}).IssueIntermediate(t, testpki.Spec{})
	in.WriteSecret(fixture.SourceSecretName, fixture.Files{"tls.crt": ca.PEM(), "tls.key": ca.KeyPEM()})
	pod := operator.StartInProcess(in, in.NewSourceOptions("ca"), operator.Options{})
	pod.WaitReady()

	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(ca))
	wait.Until(t, "the served chain verifies against the root CA", func() error {
		chain, err := pod.Chain()
		scope.Must(t, err)
		return testpki.VerifyChain(chain, root.PEM(), in.DNSName())
	})
}

func TestCASource_ReportsInvalidCAAndAcceptsOpenSSLCA(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod := operator.StartInProcess(in, in.NewSourceOptions("ca"), operator.Options{}).Pod
	validCA := testpki.NewCA(t, testpki.Spec{})
	newCAFiles := func(edit func(*x509.Certificate)) fixture.Files {
		return fixture.EncodeKeyPair(testpki.NewCA(t, testpki.Spec{Edit: edit}))
	}
	for expected, files := range map[string]fixture.Files{
		`tls.crt: certificate "webhook.sample.svc" is not a CA`: {
			"tls.crt": readOpenSSLSample(t, "p256.crt"),
			"tls.key": readOpenSSLSample(t, "p256.sec1.key"),
		},
		"ca.key and ca.crt: the key does not match": {
			"ca.crt": validCA.PEM(),
			"ca.key": readOpenSSLSample(t, "root.key"),
		},
		"ca.key: the key is encrypted": {
			"ca.crt": validCA.PEM(),
			"ca.key": readOpenSSLSample(t, "unusable/encrypted-pkcs8.key"),
		},
		"ca.key: missing or empty": {"ca.crt": validCA.PEM()},
		"expired at": newCAFiles(func(c *x509.Certificate) {
			c.NotAfter = time.Now().Add(-time.Minute)
		}),
		"is not permitted by any constraint": newCAFiles(func(c *x509.Certificate) {
			c.PermittedDNSDomains = []string{"example.com"}
		}),
		"incompatible key usage": newCAFiles(func(c *x509.Certificate) {
			c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
		}),
	} {
		in.WriteSecret(fixture.SourceSecretName, files)
		pod.WaitUnready(expected)
	}

	chain := readOpenSSLSample(t, "intermediate.crt")
	in.WriteSecret(fixture.SourceSecretName, fixture.Files{
		"tls.crt": slices.Concat(readOpenSSLSample(t, "root.crt"), chain),
		"tls.key": readOpenSSLSample(t, "intermediate.key"),
	})
	pod.WaitReady()
	in.WaitServing()
	pod.WaitSignedBy(testpki.DecodePEM(chain)[0])
}
