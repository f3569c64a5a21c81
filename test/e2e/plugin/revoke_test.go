package plugin

import (
	"crypto"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/certmanager"
	"github.com/hookcert/hookcert/test/internal/fake/serviceca"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// readStoredCA returns the self-signed CA from the Secret, with its private key.
func (s *pluginFixture) readStoredCA() *testpki.Cert {
	s.T.Helper()
	data := s.Secret().Data
	keyPair, err := tls.X509KeyPair(data["ca.crt"], data["ca.key"])
	scope.Must(s.T, err)
	return &testpki.Cert{Certificate: keyPair.Leaf, Key: keyPair.PrivateKey.(crypto.Signer)}
}

// verifyCARejected routes calls to a server whose certificate is signed by leaked, and returns an error unless the
// API server rejects that certificate for every target.
func (s *pluginFixture) verifyCARejected(leaked *testpki.Cert) error {
	forged := leaked.IssueLeaf(s.T, testpki.Spec{Names: append([]string{s.DNSName()}, s.extraNames...)})
	s.Service.Pin(s.ListenStatic(forged, (*httptest.Server).StartTLS))
	defer s.Service.Pin("")
	s.Service.CloseConnections()
	for _, kind := range s.Kinds() {
		if err := s.Call(kind); err == nil ||
			!strings.Contains(err.Error(), "x509: certificate signed by unknown authority") {
			return fmt.Errorf("the %s call returned %w, expected an unknown authority error", kind, err)
		}
	}
	return nil
}

func (s *pluginFixture) waitForIssuer(ca *testpki.Cert) {
	s.T.Helper()
	for _, r := range s.replicas {
		r.WaitSignedBy(ca.Certificate)
	}
}

// runWithExternalCA runs hookcert with an external source whose CA is ca, and returns a function that replaces the
// CA.
func (s *pluginFixture) runWithExternalCA(source string, ca *testpki.Cert) (replaceCA func(*testpki.Cert)) {
	s.T.Helper()
	options := s.NewSourceOptions(source)
	provideCA := func(ca *testpki.Cert) {
		s.WriteSourceFiles(options, fixture.EncodeKeyPair(s.IssueLeaf(ca)))
	}
	switch source {
	case "ca":
		provideCA = func(ca *testpki.Cert) { s.WriteSourceFiles(options, fixture.EncodeKeyPair(ca)) }
	case "cert-manager":
		certmanager.InstallCRDs(s.T, s.Cluster)
		certmanager.StartController(s.Installation)
		provideCA = func(ca *testpki.Cert) {
			certmanager.SetIssuer(s.Installation, "corporate", ca)
			if s.replicas != nil {
				certmanager.RenewCertificate(s.Installation, fixture.SourceSecretName)
			}
		}
	}
	provideCA(ca)
	s.runHookcert(options)
	return func(next *testpki.Cert) {
		provideCA(next)
		s.waitForIssuer(next)
	}
}

func TestRevoke_APIServerRejectsLeakedKey(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"self-signed", "adopted", "ca", "secret", "files", "cert-manager"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			s := newPluginFixture(t, fixture.Validating, fixture.CRD)
			leaked := testpki.NewCA(t, testpki.Spec{})
			args := []string{"revoke", fixture.ServiceName}
			switch source {
			case "adopted":
				s.CreateManagedSecret(&corev1.Secret{Data: fixture.EncodeManagedSecretData(s.IssueLeaf(leaked))})
				fallthrough
			case "self-signed":
				s.runHookcert(s.NewSourceOptions("self-signed"))
				leaked = s.readStoredCA()
			default:
				replaceCA := s.runWithExternalCA(source, leaked)
				args = append(args, "--root", testpki.ComputeFingerprint(leaked.Certificate))
				s.runReadOnly(args...).Expect(2, "still serves under the root", "replace the CA at its issuer")
				replaceCA(testpki.NewCA(t, testpki.Spec{}))
				s.runReadOnly("revoke", fixture.ServiceName).Expect(2, "--root is required")
			}
			if s.verifyCARejected(leaked) == nil {
				t.Fatal("the leaked key is rejected before the revocation, so the test's precondition is not met")
			}

			s.admin.Run(args...).Expect(0, "is revoked")
			scope.Must(t, s.verifyCARejected(leaked))
			s.WaitServing()
			s.WaitForEvents("Revoked", 1)
		})
	}
}

func TestRevoke_AtomicWhenKilled(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"self-signed", "ca"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			s := newPluginFixture(t, fixture.Validating, fixture.Mutating)
			// nextLeakedCA returns a CA that can be revoked.
			nextLeakedCA := s.readStoredCA
			current := testpki.NewCA(t, testpki.Spec{})
			if source == "self-signed" {
				s.runHookcert(s.NewSourceOptions(source))
			} else {
				replaceCA := s.runWithExternalCA(source, current)
				nextLeakedCA = func() (old *testpki.Cert) {
					old = current
					current = testpki.NewCA(t, testpki.Spec{})
					replaceCA(current)
					s.WaitForReloadWrites()
					return old
				}
			}

			proxy := controlplane.StartProxy(t, s.Cluster.API.Config())
			p := plugin.NewForConfig(t, proxy.Config(), "--namespace="+s.Namespace)
			leaked := nextLeakedCA()
			// After its write, the command only repeats earlier read requests.
			for killAtRequest, killsAfterWrite := int32(1), 0; killsAfterWrite < 3; killAtRequest++ {
				var requestCount atomic.Int32
				var wrote atomic.Bool
				started := make(chan *os.Process, 1)
				p.OnStart = func(process *os.Process) { started <- process }
				proxy.Intercept(func(call *controlplane.ProxyRequest) {
					switch n := requestCount.Add(1); {
					case n > killAtRequest:
						call.Drop()
					case n < killAtRequest:
						if call.Verb == "patch" {
							wrote.Store(true)
						}
					default:
						call.Drop()
						if call.Verb == "patch" {
							wrote.Store(call.DropResponse() == http.StatusOK)
						}
						_ = (<-started).Kill() // The process may have exited.
					}
				})
				out := p.Run("revoke", fixture.ServiceName, "--root", testpki.ComputeFingerprint(leaked.Certificate))
				if out.ExitCode == 0 {
					t.Fatalf(
						"revoke exited with status 0, expected it to be killed at request %d:\n%s", killAtRequest, out,
					)
				}
				if !wrote.Load() {
					revokedKeys := s.Get(fixture.Validating).GetAnnotations()[fixture.RevokedKeysAnnotation]
					if !slices.ContainsFunc(s.Roots(fixture.Validating), leaked.Equal) ||
						strings.Contains(revokedKeys, testpki.ComputeKeyID(leaked.Certificate)) {
						t.Fatalf(
							"revoke was killed at request %d, before its write, but the target changed", killAtRequest,
						)
					}
					continue
				}
				s.WaitForRootRemoval(leaked.Certificate)
				wait.Until(t, "the leaked key is rejected", func() error { return s.verifyCARejected(leaked) })
				s.WaitServing()
				leaked = nextLeakedCA()
				killsAfterWrite++
			}
		})
	}
}

// revoke fails before its write if the key would remain trusted.
func TestRevoke_RejectsIneffectiveRevocation(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		expectedError string
		arrange       func(*pluginFixture) (leaked *testpki.Cert)
	}{
		// The new CA is another intermediate of the same root.
		"RootStillInUse": {"still serves under the root", func(s *pluginFixture) *testpki.Cert {
			corporateCA := testpki.NewCA(s.T, testpki.Spec{})
			replaceCA := s.runWithExternalCA("secret", corporateCA.IssueIntermediate(s.T, testpki.Spec{}))
			replaceCA(corporateCA.IssueIntermediate(s.T, testpki.Spec{}))
			return corporateCA
		}},
		// Service CA cross-signs the previous CA with each new CA.
		"CrossSignedByCurrentCA": {"cannot be revoked, because it is signed by", func(s *pluginFixture) *testpki.Cert {
			serviceCA := serviceca.Start(s.Installation)
			s.runHookcert(s.NewSourceOptions("service-ca"))
			leaked := serviceCA.Signer()
			next := serviceCA.Rotate()
			serviceCA.PublishRoots()
			s.waitForIssuer(next)
			s.WaitForReloadWrites()
			return leaked
		}},
		"TargetManagedByOLM": {"is left to OLM", func(s *pluginFixture) *testpki.Cert {
			leaked := testpki.NewCA(s.T, testpki.Spec{})
			s.runWithExternalCA("files", leaked)(testpki.NewCA(s.T, testpki.Spec{}))
			s.Patch(fixture.Validating, `{"metadata":{"labels":{"olm.webhook-description-generate-name":"a"}}}`)
			return leaked
		}},
		"AmbiguousRoot": {"--root is required", func(s *pluginFixture) *testpki.Cert {
			s.SetBundle(fixture.Validating, slices.Concat(testpki.NewUnrelatedRoot(s.T), testpki.NewUnrelatedRoot(s.T)))
			s.runWithExternalCA("secret", testpki.NewCA(s.T, testpki.Spec{}))
			return nil
		}},
		// Two installations share a CA and a target.
		"CASharedWithOtherServer": {"move that server to another CA first", func(s *pluginFixture) *testpki.Cert {
			leaked := testpki.NewCA(s.T, testpki.Spec{})
			s.runWithExternalCA("ca", leaked)(testpki.NewCA(s.T, testpki.Spec{}))
			s.Patch(fixture.Validating,
				fmt.Sprintf(`[{"op":"add","path":"/webhooks/-","value":{"name":"second.hookcert.test","sideEffects":"None","admissionReviewVersions":["v1"],
				"clientConfig":{"service":{"namespace":"elsewhere","name":"webhook"},"caBundle":%q}}}]`,
					base64.StdEncoding.EncodeToString(leaked.PEM())))
			return leaked
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPluginFixture(t, fixture.Validating)
			args := []string{"revoke", fixture.ServiceName}
			if leaked := c.arrange(s); leaked != nil {
				args = append(args, "--root", testpki.ComputeFingerprint(leaked.Certificate))
			}
			s.runReadOnly(args...).Expect(2, c.expectedError)
			s.runReadOnly(append(args, "--dry-run")...).Expect(2, c.expectedError)
		})
	}
}

func TestRevoke_ListsOnlySelfSignedKeysInLargeBundle(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	corporateCA := testpki.NewCA(t, testpki.Spec{})
	bundle := corporateCA.PEM()
	for range 150 {
		bundle = append(bundle, testpki.NewUnrelatedRoot(t)...)
	}
	s.SetBundle(fixture.Validating, bundle)
	s.runHookcert(s.NewSourceOptions("self-signed"))
	leaked := s.readStoredCA()
	backup := s.Secret()
	s.admin.Run("revoke", fixture.ServiceName).Expect(0, "is revoked")
	s.ExpectRoots(s.CA())

	// corporateCA may be added to the bundle again, but the revoked root in backup must not be.
	current := s.CA()
	s.SetBundle(fixture.Validating, testpki.EncodePEM(current, corporateCA.Certificate))
	s.WriteSecret(fixture.SecretName, backup.Data)
	wait.Sleep(t, 4*time.Second)
	s.ExpectRoots(current, corporateCA.Certificate)
	scope.Must(t, s.verifyCARejected(leaked))
}
