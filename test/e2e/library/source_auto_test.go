package library

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func newExpiredLeaf(in *fixture.Installation, ca *testpki.Cert) *testpki.Cert {
	in.T.Helper()
	return ca.IssueLeaf(in.T, testpki.Spec{Names: []string{in.DNSName()}, NotAfter: time.Now().Add(-time.Minute)})
}

func waitForSource(t *testing.T, pod *operator.Pod, expected string) {
	t.Helper()
	wait.Until(t, "the source is "+expected, func() error {
		if status := pod.Status(); status.Source != expected {
			return fmt.Errorf("source is %q (%s)", status.Source, status.SourceReason)
		}
		return nil
	})
}

func TestAutoSource_SelectsByMountContent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mount          func(d keyPairDir, ca *testpki.Cert)
		source, reason string
	}{
		"NoFiles": {func(keyPairDir, *testpki.Cert) {}, "self-signed", "no key pair is mounted"},
		"EmptyFiles": {func(d keyPairDir, ca *testpki.Cert) {
			d.forEachFile(ca, func(name string, _ []byte) error { return d.writeFile(name, nil) })
		}, "self-signed", "no key pair is mounted"},
		"OtherDNSName": {func(d keyPairDir, ca *testpki.Cert) {
			d.writeKeyPair(ca.IssueLeaf(d.t, testpki.Spec{Names: []string{"olm.svc"}}))
		}, "files", "a key pair is mounted"},
		"MalformedKeyPair": {func(d keyPairDir, ca *testpki.Cert) {
			d.forEachFile(ca, func(name string, data []byte) error { return d.writeFile(name, data[:100]) })
		}, "files", "a key pair is mounted"},
		"ExpiredKeyPair": {func(d keyPairDir, ca *testpki.Cert) {
			d.writeKeyPair(ca.IssueLeaf(d.t, testpki.Spec{NotAfter: time.Now().Add(-time.Minute)}))
		}, "self-signed", "has expired"},
		"ManagedSecret": {func(d keyPairDir, ca *testpki.Cert) {
			d.writeKeyPair(ca.IssueLeaf(d.t, testpki.Spec{}))
			scope.Must(d.t, d.writeFile("ca.key", ca.KeyPEM()))
		}, "self-signed", "own Secret"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster)
			opts := in.Options()
			opts.ShutdownDelay = new(time.Duration(0))
			c.mount(keyPairDir{t, opts.Certs.CertDir}, testpki.NewCA(t, testpki.Spec{}))
			pod := operator.StartInProcess(in, opts, operator.Options{})
			wait.Until(t, "the source is selected and the reason is logged", func() error {
				s := pod.Status()
				if s.Source != c.source || !strings.Contains(s.SourceReason, c.reason) ||
					!strings.Contains(pod.Logs(), c.reason) {
					return fmt.Errorf("source is %q with reason %q", s.Source, s.SourceReason)
				}
				return nil
			})
		})
	}
}

func TestAutoSource_RegistersWebhooksForNonOLMMountWithoutRoot(t *testing.T) {
	t.Parallel()
	for name, issue := range map[string]func(*fixture.Installation) (*testpki.Cert, []byte){
		"ServiceCAStyleChain": func(in *fixture.Installation) (*testpki.Cert, []byte) {
			leaf := in.IssueLeaf(testpki.NewCA(in.T, testpki.Spec{}))
			return leaf, slices.Concat(leaf.PEM(), leaf.Parent.PEM())
		},
		"EnvtestStyleLeaf": func(in *fixture.Installation) (*testpki.Cert, []byte) {
			leaf := in.IssueLeaf(testpki.NewCA(in.T, testpki.Spec{}))
			return leaf, leaf.PEM()
		},
		"SelfSignedLeaf": func(in *fixture.Installation) (*testpki.Cert, []byte) {
			leaf := testpki.NewSelfSigned(in.T, testpki.Spec{Names: []string{in.DNSName()}})
			return leaf, leaf.PEM()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster)
			in.AddKinds(fixture.Validating)
			opts := in.NewRegistrationOptions(in.Manifest(fixture.Validating))
			leaf, chain := issue(in)
			scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, fixture.Files{"tls.crt": chain, "tls.key": leaf.KeyPEM()}))
			pod := operator.StartInProcess(in, opts, operator.Options{})
			pod.WaitReady()
			if _, err := in.Lookup(fixture.Validating); err != nil {
				t.Fatalf("get the webhook configuration after the replica became ready: %v", err)
			}
			in.WaitServing()
			certs := testpki.DecodePEM(chain)
			in.ExpectRoots(certs[len(certs)-1])
			if !pod.Leaf().Equal(leaf.Certificate) {
				t.Error("the served leaf differs from the mounted leaf")
			}
		})
	}
}

func TestAutoSource_SkipsRegistrationForOLMMount(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	rootDir := t.TempDir()
	opts := in.NewRegistrationOptions(in.Manifest(fixture.Validating))
	leaf := in.IssueLeaf(testpki.NewCA(t, testpki.Spec{}))
	apiServerCertDir := filepath.Join(rootDir, "apiserver.local.config", "certificates")
	scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, fixture.EncodeKeyPairWithoutRoot(leaf)))
	scope.Must(t, os.MkdirAll(apiServerCertDir, 0o755))
	scope.Must(t,
		fixture.WriteVolume(apiServerCertDir, fixture.Files{"apiserver.crt": leaf.PEM(), "apiserver.key": leaf.KeyPEM()}))
	operator.StartInProcess(in, opts,
		operator.Options{RootDir: rootDir}).WaitReady()
	wait.CheckInvariant(t, 2*opts.Certs.Settle, "the configuration does not exist", func() error {
		if _, err := in.Lookup(fixture.Validating); !apierrors.IsNotFound(err) {
			return fmt.Errorf("get the webhook configuration: expected NotFound, got %w", err)
		}
		return nil
	})
}

func TestAutoSource_SwitchesToValidMountUnderLoad(t *testing.T) {
	t.Parallel()
	for name, expired := range map[string]bool{"InitiallyExpired": true, "InitiallyEmpty": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
			ca := testpki.NewCA(t, testpki.Spec{})
			opts := in.Options()
			if expired {
				scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, fixture.EncodeKeyPair(newExpiredLeaf(in, ca))))
			}
			d := operator.StartUnderLoad(in, opts)
			waitForSource(t, d.Pods[0].Pod, "self-signed")

			scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, fixture.EncodeKeyPair(in.IssueLeaf(ca))))
			waitForSource(t, d.Pods[0].Pod, "files")
			d.WaitSignedBy(ca.Certificate)
			d.Pods[0].WaitNoProblem()
			d.StopLoadAndCheck()
		})
	}
}

func TestAutoSource_RecoversWithoutRBACAfterMountRenewal(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ca := testpki.NewCA(t, testpki.Spec{})
	in.SetBundle(fixture.Validating, ca.PEM())
	opts := in.Options()
	scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, fixture.EncodeKeyPairWithoutRoot(newExpiredLeaf(in, ca))))
	pod := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true}).Pod
	pod.WaitProblem("Forbidden")

	scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(ca))))
	waitForSource(t, pod, "files")
	pod.WaitReady()
	in.WaitServing()
	pod.WaitNoProblem()
}

func TestAutoSource_UsesSourceSecretAtStartup(t *testing.T) {
	t.Parallel()
	for source, buildFiles := range map[string]func(*fixture.Installation, *testpki.Cert) fixture.Files{
		"ca": func(_ *fixture.Installation, ca *testpki.Cert) fixture.Files { return fixture.EncodeKeyPair(ca) },
		"secret": func(in *fixture.Installation, ca *testpki.Cert) fixture.Files {
			return fixture.EncodeKeyPair(in.IssueLeaf(ca))
		},
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			ca := testpki.NewCA(t, testpki.Spec{})
			opts := newShortSettleOptions(in)
			opts.Certs.Source = "auto"
			opts.Certs.SourceSecret = "company"
			// The source Secret is selected as soon as it exists, even if it is empty.
			in.WriteSecret("company", nil)
			r := operator.StartInProcess(in, opts, operator.Options{})
			r.WaitUnready("company")
			in.WriteSecret("company", buildFiles(in, ca))
			r.WaitReady()
			r.WaitSignedBy(ca.Certificate)
			waitForSource(t, r.Pod, source)
			in.WaitServing()

			scope.Must(t,
				in.Cluster.Client.Delete(t.Context(), &corev1.Secret{Namespace: in.Namespace, Name: "company"}))
			r.WaitProblem("InvalidSource", "does not exist")
			if _, err := in.LookupSecret(); !apierrors.IsNotFound(err) {
				t.Errorf("get the managed Secret: expected NotFound because no CA is generated, got %v", err)
			}
			in.Account.CheckNothingForbidden()
		})
	}
}

func TestAutoSource_SwitchesToNewSourceSecretUnderLoad(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	ca := testpki.NewCA(t, testpki.Spec{})
	opts := in.Options()
	opts.Certs.Source = "auto"
	opts.Certs.SourceSecret = "company"
	d := operator.StartUnderLoad(in, opts, opts)
	waitForSource(t, d.Pods[0].Pod, "self-signed")
	scope.Must(t, d.Pods[0].CheckNoProblem())
	in.WriteSecret("company", fixture.EncodeKeyPair(ca))
	d.WaitSignedBy(ca.Certificate)
	waitForSource(t, d.Pods[0].Pod, "ca")
	d.StopLoadAndCheck()
}

func TestAutoSource_SwitchesToSourceSecretBeforeMountExpires(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	companyCA := testpki.NewCA(t, testpki.Spec{})
	opts := in.Options()
	opts.Certs.Source = "auto"
	opts.Certs.SourceSecret = "company"
	in.WriteSecret("company", fixture.EncodeKeyPair(companyCA))
	scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir,
		newKeyPairFiles(in, testpki.Spec{NotAfter: time.Now().Add(20 * time.Second)})))
	d := operator.StartUnderLoad(in, opts)
	d.WaitSignedBy(companyCA.Certificate)
	d.Pods[0].WaitProblem("Expiring", "without being renewed")
	d.StopLoadAndCheck()
	if _, err := in.LookupSecret(); !apierrors.IsNotFound(err) {
		t.Errorf("get the managed Secret: expected NotFound because no CA is generated, got %v", err)
	}
}

func TestAutoSource_GeneratesNoCAIfSourceSecretForbidden(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	rules, err := bootstrap.Permissions(opts.Certs)
	scope.Must(t, err)
	in.Account.Grant(controlplane.Rules(rules))
	opts.Certs.Source = "auto"
	opts.Certs.SourceSecret = "company"
	operator.StartInProcess(in, opts, operator.Options{SkipGrant: true}).WaitProblem("Forbidden", "company")
	if _, err := in.LookupSecret(); !apierrors.IsNotFound(err) {
		t.Errorf("get the managed Secret: expected NotFound because no CA is generated, got %v", err)
	}
}
