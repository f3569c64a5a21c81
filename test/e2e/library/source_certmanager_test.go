package library

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fake/certmanager"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The test uses a dedicated cluster, which starts without cert-manager's CRDs. Until the Certificate
// is issued, the readiness error names the missing prerequisite.
func TestCertManagerSource(t *testing.T) {
	t.Parallel()
	c := controlplane.Start(t)
	in := fixture.New(t, c, fixture.Validating)
	pod := operator.StartInProcess(in, in.NewSourceOptions("cert-manager"), operator.Options{}).Pod
	pod.WaitUnready("cert-manager is not installed")
	certmanager.InstallCRDs(t, c)
	pod.WaitUnready("check that cert-manager's controller is running")
	certmanager.FailIssuance(in, fixture.SourceSecretName, "the name is not allowed")
	pod.WaitUnready("issuing failed: Failed: the name is not allowed")
	certmanager.StartController(in)
	pod.WaitUnready("DoesNotExist: Issuing certificate as Secret does not exist; see the status of its latest CertificateRequest")
	certmanager.SetIssuer(in, "corporate", testpki.NewCA(t, testpki.Spec{}))
	pod.WaitReady()
	in.WaitServing()

	for name, test := range map[string]func(*testing.T, *controlplane.Cluster){
		"ReconcilesCertificate":            testCertManagerReconcilesCertificate,
		"RenewalAndIssuerChangeUnderLoad":  testCertManagerRenewal,
		"PreservesUnmanagedCertificate":    testCertManagerUnmanagedCertificate,
		"PreservesUnmanagedSecret":         testCertManagerUnmanagedSecret,
		"MigrationFromInjectorUnderLoad":   testCertManagerMigrationFromInjector,
		"MigrationBetweenSourcesUnderLoad": testCertManagerMigrationBetweenSources,
		"FallbackUntilIssued":              testCertManagerFallback,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

func testCertManagerReconcilesCertificate(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c)
	certmanager.SetIssuer(in, "corporate", testpki.NewCA(t, testpki.Spec{}))
	certmanager.StartController(in)
	opts := in.NewSourceOptions("cert-manager")
	opts.Certs.ExtraNames = []string{"metrics.example.com", "127.0.0.1"}
	opts.Certs.ClientAuth = true
	opts.Certs.Lifetime = 36 * time.Hour
	opts.Certs.KeyAlgorithm = "rsa-2048"
	opts.Certs.SecretLabels = map[string]string{"team": "shop"}
	opts.Certs.SecretAnnotations = map[string]string{"note": "a,b"}
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	pod.WaitReady()

	expected := fmt.Sprintf("{%s {cert-manager.io Issuer corporate} [%s metrics.example.com] [127.0.0.1] [digital signature server auth client auth] {36h0m0s} {RSA 2048} {map[team:shop] map[note:a,b]}}",
		fixture.SourceSecretName, in.DNSName())
	checkSpec := func() error {
		got := certmanager.GetCertificate(in, fixture.SourceSecretName)
		if fmt.Sprint(got.Spec) != expected || got.Labels["team"] != "shop" || got.Annotations["note"] != "a,b" {
			return fmt.Errorf("spec is %v with labels %v and annotations %v, expected %s",
				got.Spec, got.Labels, got.Annotations, expected)
		}
		return nil
	}
	wait.Until(t, "the Certificate spec matches the options", checkSpec)
	wait.Until(t, "the renewal gauge equals the Certificate's status.renewalTime", func() error {
		got, _ := pod.Metric("hookcert_certificate_renewal_timestamp_seconds", `role="serving"`)
		if expected := certmanager.GetCertificate(in,
			fixture.SourceSecretName).Status.RenewalTime; int64(got) != expected.Unix() {
			return fmt.Errorf("the gauge is %.0f, expected %d", got, expected.Unix())
		}
		return nil
	})
	operator.StartInProcess(in, opts, operator.Options{}).WaitReady()
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources("certificates"); len(writes) != 1 {
		t.Errorf("expected one Certificate write from two replicas:%s", writes)
	}

	certmanager.SetCertificate(in, fixture.SourceSecretName, `{"duration":"100h"}`)
	wait.Until(t, "the external edit of spec.duration is reverted", checkSpec)
	certmanager.DeleteCertificate(in, fixture.SourceSecretName)
	wait.Until(t, "the Certificate is recreated", checkSpec)
}

func testCertManagerRenewal(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c, fixture.AllKinds...)
	ca := testpki.NewCA(t, testpki.Spec{})
	certmanager.SetIssuer(in, "corporate", ca)
	certmanager.SetIssuer(in, "own", nil)
	certmanager.StartController(in)
	opts := in.NewSourceOptions("cert-manager")
	d := operator.StartUnderLoad(in, opts, opts)
	reissueLeaf := func(trigger func()) {
		for _, pod := range d.Pods {
			pod.WaitNoProblem()
		}
		before := d.Pods[0].Leaf()
		trigger()
		wait.Until(t, "every replica serves the same new leaf", func() error {
			if leaf := d.Pods[0].Leaf(); leaf.Equal(before) || !leaf.Equal(d.Pods[1].Leaf()) {
				return errors.New("the leaf is unchanged or differs between replicas")
			}
			return nil
		})
		d.WaitForCalls()
	}
	reissueLeaf(func() { certmanager.RenewCertificate(in, fixture.SourceSecretName) })
	in.ExpectRoots(ca.Certificate)

	// With a SelfSigned issuer every leaf is a new root.
	opts.Certs.Issuer = "Issuer/own"
	since := time.Now()
	reissueLeaf(func() { d.RollOut(opts) })
	if writes := in.Account.Requests(since).Writes().ForResources("certificates").Succeeded(); len(writes) != 1 {
		t.Errorf("expected one Certificate write while old and new replicas specify different issuers:%s", writes)
	}
	reissueLeaf(func() { certmanager.RenewCertificate(in, fixture.SourceSecretName) })
	d.StopLoadAndCheck()
	checkNoSecretWritten(in)
}

func buildCertificateSpec(in *fixture.Installation, issuer string) string {
	return fmt.Sprintf(`{"secretName":%q,"dnsNames":[%q],"issuerRef":{"kind":"Issuer","name":%q}}`,
		fixture.SourceSecretName,
		in.DNSName(), issuer)
}

func testCertManagerUnmanagedCertificate(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c)
	certmanager.SetCertificate(in, fixture.SourceSecretName, buildCertificateSpec(in, "another"))
	pod := operator.StartInProcess(in, in.NewSourceOptions("cert-manager"), operator.Options{}).Pod
	pod.WaitUnready("was not created by hookcert")

	certmanager.SetCertificate(in, fixture.SourceSecretName, buildCertificateSpec(in, "corporate"))
	certmanager.SetIssuer(in, "corporate", testpki.NewCA(t, testpki.Spec{}))
	certmanager.StartController(in)
	pod.WaitReady()
	pod.WaitNoProblem()
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources("certificates"); len(writes) > 0 {
		t.Errorf("unexpected writes to the unmanaged Certificate:%s", writes)
	}
}

func testCertManagerUnmanagedSecret(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c)
	ca := testpki.NewCA(t, testpki.Spec{})
	opts := in.NewSourceOptions("cert-manager")
	secret := &corev1.Secret{Data: map[string][]byte{"tls.crt": ca.PEM(), "tls.key": ca.KeyPEM()}}
	secret.Namespace = in.Namespace
	secret.Name = fixture.SourceSecretName
	scope.Must(t, c.Client.Create(t.Context(), secret))
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	pod.WaitUnready("cert-manager would overwrite")
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources("certificates"); len(writes) > 0 {
		t.Errorf("unexpected Certificate writes while the unmanaged Secret exists:%s", writes)
	}

	scope.Must(t, c.Client.Delete(t.Context(), secret))
	pod.WaitUnready("has no status yet")
	certmanager.SetCertificate(in, fixture.SourceSecretName, `{"ipAddresses":["192.0.2.1"]}`)
	wait.Until(t, "the undeclared IP address is removed from the spec", func() error {
		if spec := fmt.Sprint(certmanager.GetCertificate(in, fixture.SourceSecretName).Spec); strings.Contains(spec,
			"192.0.2.1") {
			return errors.New(spec)
		}
		return nil
	})
}

func testCertManagerMigrationFromInjector(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c, fixture.AllKinds...)
	setInjectAnnotation := func(value string) {
		for _, kind := range fixture.AllKinds {
			in.Patch(kind, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, certmanager.InjectAnnotation, value))
		}
	}
	setInjectAnnotation(fmt.Sprintf(`"%s/%s"`, in.Namespace, fixture.SourceSecretName))
	ca := testpki.NewCA(t, testpki.Spec{})
	certmanager.SetIssuer(in, "corporate", ca)
	certmanager.SetCertificate(in, fixture.SourceSecretName, buildCertificateSpec(in, "corporate"))
	certmanager.StartController(in)
	certmanager.StartInjector(in, fixture.SourceSecretName)
	stockOpts := newLegacyOptions(in, fake.MountSecret(in, fixture.SourceSecretName))
	d := operator.StartUnderLoad(in, stockOpts, stockOpts)

	// While the CA injector manages the targets, a self-signed replica is untrusted and reports the reason.
	selfSignedOpts := in.NewSourceOptions("self-signed")
	d.StartReplica(selfSignedOpts).WaitUnready("its caBundle is managed by cert-manager")
	d.StartReplica(in.NewSourceOptions("secret")).WaitReady()
	d.WaitForCalls()
	if writes := countBundleWrites(in, time.Time{}); writes > 0 {
		t.Errorf("%d writes to targets that the CA injector manages, expected 0", writes)
	}

	setInjectAnnotation("null")
	d.Pods[2].WaitReady()
	d.WaitForCalls()
	d.StopOldest()
	d.StopOldest()
	d.StopLoadAndCheck()
	selfSignedCA := in.CA()
	roots := in.Roots(fixture.Validating)
	if !slices.ContainsFunc(roots, selfSignedCA.Equal) || !slices.ContainsFunc(roots, ca.Equal) {
		t.Errorf("the bundle has %d roots, but the issuer's CA or the self-signed CA is missing", len(roots))
	}
}

func testCertManagerMigrationBetweenSources(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c, fixture.AllKinds...)
	adminCA := testpki.NewCA(t, testpki.Spec{})
	issuerCA := testpki.NewCA(t, testpki.Spec{})
	selfSignedOpts := in.NewSourceOptions("self-signed")
	caOpts := in.NewSourceOptions("ca")
	caOpts.Certs.SourceSecret = "admins-ca"
	in.WriteSecret("admins-ca", fixture.EncodeKeyPair(adminCA))
	certmanager.SetIssuer(in, "corporate", issuerCA)
	certmanager.StartController(in)
	d := operator.StartUnderLoad(in, selfSignedOpts, selfSignedOpts)
	selfSignedCA := in.CA()

	d.RollOut(caOpts)
	d.WaitSignedBy(adminCA.Certificate)
	d.RollOut(in.NewSourceOptions("cert-manager"))
	d.WaitSignedBy(issuerCA.Certificate)

	// An administrator removes the roots that no served certificate chains to.
	for _, kind := range fixture.AllKinds {
		in.SetBundle(kind, issuerCA.PEM())
	}
	d.WaitForCalls()
	in.ExpectRoots(issuerCA.Certificate)

	d.RollOut(caOpts)
	d.RollOut(selfSignedOpts)
	d.WaitSignedBy(selfSignedCA)
	d.StopLoadAndCheck()
	checkBundleWriteCount(in, 5)
}

func testCertManagerFallback(t *testing.T, c *controlplane.Cluster) {
	in := fixture.New(t, c, fixture.Validating)
	certmanager.StartController(in)
	opts := in.NewSourceOptions("cert-manager")
	opts.Certs.Fallback = true
	d := operator.StartUnderLoad(in, opts)
	d.Pods[0].WaitProblem("Waiting", "is not ready")

	ca := testpki.NewCA(t, testpki.Spec{Edit: func(c *x509.Certificate) { c.MaxPathLenZero = true }})
	certmanager.SetIssuer(in, "corporate", ca)
	d.WaitSignedBy(ca.Certificate)
	d.StopLoadAndCheck()
}
