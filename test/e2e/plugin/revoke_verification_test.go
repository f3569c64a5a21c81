package plugin

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// runRevoke runs revoke with args, and fails the test unless the exit
// status is 0 exactly if the API server then rejects the key of leaked.
func (s *pluginFixture) runRevoke(leaked *testpki.Cert, args ...string) plugin.Output {
	s.T.Helper()
	out := s.admin.Run(append([]string{"revoke", fixture.ServiceName}, args...)...)
	switch err := s.verifyCARejected(leaked); {
	case out.ExitCode == 0 && err != nil:
		s.T.Fatalf("revoke has succeeded, but the API server accepts the leaked key: %v\n%s", err, out)
	case out.ExitCode != 0 && err == nil:
		s.T.Fatalf("revoke has failed, but the API server rejects the leaked key:\n%s", out)
	}
	return out
}

func TestRevoke_BeforePodsSwitchCertificate(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	leaked := testpki.NewCA(t, testpki.Spec{})
	replacement := testpki.NewCA(t, testpki.Spec{})
	options := fixture.WithLongSettle(s.NewSourceOptions("secret"))
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(s.IssueLeaf(leaked)))
	s.runHookcert(options)
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(s.IssueLeaf(replacement)))
	wait.Until(t, "the new root is published", func() error {
		return s.VerifyChain(s.IssueLeaf(replacement).Chain())
	})

	s.runRevoke(leaked).Expect(2, "--root is required")
	s.runRevoke(
		leaked, "--root", testpki.ComputeFingerprint(replacement.Certificate),
	).Expect(2, "is a root of the current certificate in the source")
	if keys := s.Get(fixture.Validating).GetAnnotations()[fixture.RevokedKeysAnnotation]; keys != "" {
		t.Errorf("the target lists the revoked keys %s, expected none", keys)
	}
}

// callByExtraName makes the mutating webhook call the pods through a second Service, and adds its name to options.
func (s *pluginFixture) addExtraService(options *webhookserver.Options) {
	s.T.Helper()
	var service corev1.Service
	key := client.ObjectKey{Namespace: s.Namespace, Name: fixture.ServiceName}
	scope.Must(s.T, s.Cluster.Client.Get(s.T.Context(), key, &service))
	scope.Must(s.T, s.Cluster.Client.Create(s.T.Context(), &corev1.Service{
		Namespace: s.Namespace, Name: "extra",
		Spec: corev1.ServiceSpec{Selector: service.Spec.Selector, Ports: service.Spec.Ports},
	}))
	s.Patch(fixture.Mutating, `[{"op":"add","path":"/webhooks/0/clientConfig/service/name","value":"extra"}]`)
	s.extraNames = []string{"extra." + s.Namespace + ".svc"}
	options.Certs.ExtraNames = s.extraNames
}

func TestRevoke_ExtraNameTargetDeniesUpdates(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.Mutating)
	options := s.NewSourceOptions("self-signed")
	s.addExtraService(&options)
	s.runHookcert(options)
	leaked := s.readStoredCA()

	s.DenyWrites(fixture.Mutating)
	s.runRevoke(leaked, "--timeout=30s").Expect(2, "timed out waiting for MutatingWebhookConfiguration")

	s.AllowWrites(fixture.Mutating)
	s.runRevoke(leaked).Expect(0, "is revoked")
	s.WaitServing()
}

func TestRevoke_ExtraNameTargetIsUnmanaged(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.Mutating)
	leaked := testpki.NewCA(t, testpki.Spec{})
	options := s.NewSourceOptions("self-signed")
	options.Certs.Targets = s.Targets(fixture.Validating)
	s.addExtraService(&options)
	s.SetBundle(fixture.Mutating, leaked.PEM())
	s.CreateManagedSecret(&corev1.Secret{Data: fixture.EncodeManagedSecretData(s.IssueLeaf(leaked))})
	s.runHookcert(options)

	s.runRevoke(leaked).Expect(2, "is not in the pods' --webhook-cert-targets", s.Target(fixture.Mutating))
}

func TestRevoke_IntermediateWithUnknownIssuer(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	root := testpki.NewCA(t, testpki.Spec{CommonName: "Root CA"})
	policy := root.IssueIntermediate(t, testpki.Spec{CommonName: "Policy CA"})
	leaked := policy.IssueIntermediate(t, testpki.Spec{})
	issuersFile := filepath.Join(t.TempDir(), "issuers.pem")
	scope.Must(t, os.WriteFile(issuersFile, slices.Concat(policy.PEM(), root.PEM()), 0o600))
	withoutIssuers := []string{"--root", testpki.ComputeFingerprint(leaked.Certificate)}
	withIssuers := append([]string{"--issuers", issuersFile}, withoutIssuers...)

	options := s.NewSourceOptions("secret")
	files := fixture.EncodeKeyPairWithoutRoot(s.IssueLeaf(leaked))
	files["ca.crt"] = leaked.PEM()
	s.WriteSourceFiles(options, files)
	s.runHookcert(options)
	switchTo := func(ca *testpki.Cert) {
		s.WriteSourceFiles(options, fixture.EncodeKeyPair(s.IssueLeaf(ca)))
		s.waitForIssuer(ca)
		s.WaitForReloadWrites()
	}

	switchTo(root.IssueIntermediate(t, testpki.Spec{}))
	s.runRevoke(leaked, withoutIssuers...).Expect(
		2, `its issuer "CN=Policy CA" is unknown, and may be signed by "Root CA"`, "--issuers",
	)
	s.runRevoke(leaked, withIssuers...).Expect(2, `it is signed by "Root CA"`)

	switchTo(testpki.NewCA(t, testpki.Spec{CommonName: "Unrelated CA"}))
	s.runRevoke(leaked, withoutIssuers...).Expect(2, `may be signed by "Unrelated CA"`)
	s.runRevoke(leaked, append(withoutIssuers, "--issuers", os.DevNull)...).Expect(2, "--issuers: "+os.DevNull)
	s.runRevoke(leaked, withIssuers...).Expect(0, "is revoked")
	s.WaitServing()
}

func TestRevoke_IntermediateReplacedBySibling(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	policy := testpki.NewCA(t, testpki.Spec{}).IssueIntermediate(t, testpki.Spec{})
	leaked := policy.IssueIntermediate(t, testpki.Spec{})
	s.runWithExternalCA("ca", leaked)(policy.IssueIntermediate(t, testpki.Spec{}))
	s.WaitForReloadWrites()

	// Another operator has a CA bundle with the same intermediate.
	other := fixture.New(t, s.Cluster, fixture.Mutating)
	other.SetBundle(fixture.Mutating, leaked.PEM())

	s.runRevoke(leaked, "--root", testpki.ComputeFingerprint(leaked.Certificate)).Expect(
		0, "is revoked", "still trusts the key for "+other.DNSName(),
	)
	s.WaitServing()
}

// A Secret restored from a backup makes the pods serve a certificate from the CA that has cross-signed the leaked
// CA.
func TestRevoke_SelfSignedRootWithServedPredecessor(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.runHookcert(s.NewSourceOptions("self-signed"))
	predecessor := s.readStoredCA()
	backup := s.Secret()
	s.admin.Run("rotate", fixture.ServiceName).Expect(0)
	leaked := s.readStoredCA()
	leaked.Parent = predecessor
	leaked.Certificate = findCrossCertificate(t, testpki.DecodePEM(s.Secret().Data["tls.crt"]), predecessor)
	root := s.CA()
	s.WriteSecret(fixture.SecretName, backup.Data)
	s.waitForIssuer(predecessor)
	s.WaitForReloadWrites()

	s.runRevoke(leaked, "--root", testpki.ComputeFingerprint(root)).Expect(0, "is revoked")
	s.WaitServing()
}

func findCrossCertificate(t *testing.T, chain []*x509.Certificate, signer *testpki.Cert) *x509.Certificate {
	t.Helper()
	index := slices.IndexFunc(chain, func(cert *x509.Certificate) bool {
		return cert.CheckSignatureFrom(signer.Certificate) == nil
	})
	if index < 0 {
		t.Fatalf("none of the %d certificates in the chain is signed by %s", len(chain), signer.Subject)
	}
	return chain[index]
}

func TestRevoke_URLTargetAtAnotherPort(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	leaked := testpki.NewCA(t, testpki.Spec{})
	options := s.NewSourceOptions("ca")
	options.Certs.ExtraNames = []string{"localhost"}
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(leaked))
	s.runHookcert(options)
	replacement := testpki.NewCA(t, testpki.Spec{})
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(replacement))
	s.waitForIssuer(replacement)
	s.Patch(fixture.Validating,
		fmt.Sprintf(`[{"op":"add","path":"/webhooks/-","value":{"name":"url.hookcert.test","sideEffects":"None",
		"admissionReviewVersions":["v1"],"clientConfig":{"url":"https://localhost:1/never-called","caBundle":%q}}}]`,
			base64.StdEncoding.EncodeToString(leaked.PEM())))

	s.runRevoke(leaked, "--root", testpki.ComputeFingerprint(leaked.Certificate)).Expect(
		2, "calls https://localhost:1/never-called", "a caBundle that they do not manage",
	)
}

func TestRevoke_TargetCallsAnotherNameInTheCertificate(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.Mutating)
	leaked := testpki.NewCA(t, testpki.Spec{})
	replacement := testpki.NewCA(t, testpki.Spec{})
	options := s.NewSourceOptions("secret")
	s.addExtraService(&options)
	options.Certs.ExtraNames = nil
	options.Certs.Targets = s.Targets(fixture.Validating)
	s.SetBundle(fixture.Mutating, slices.Concat(leaked.PEM(), replacement.PEM()))
	spec := testpki.Spec{Names: append([]string{s.DNSName()}, s.extraNames...)}
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(leaked.IssueLeaf(t, spec)))
	s.runHookcert(options)
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(replacement.IssueLeaf(t, spec)))
	s.waitForIssuer(replacement)

	s.runRevoke(leaked, "--root", testpki.ComputeFingerprint(leaked.Certificate)).Expect(
		2, "calls "+s.extraNames[0], "--webhook-cert-extra-names",
	)
}

func TestRevoke_AncestorInBundleWithoutRevokedRoot(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.Mutating)
	root := testpki.NewCA(t, testpki.Spec{})
	leaked := root.IssueIntermediate(t, testpki.Spec{})
	sibling := root.IssueIntermediate(t, testpki.Spec{})
	s.runWithExternalCA("ca", leaked)(sibling)
	s.SetBundle(fixture.Mutating, slices.Concat(sibling.PEM(), root.PEM()))
	s.WaitForReloadWrites()

	s.runRevoke(leaked, "--root", testpki.ComputeFingerprint(leaked.Certificate)).Expect(0, "is revoked")
	s.ExpectRoots(sibling.Certificate)
}
