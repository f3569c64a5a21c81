package library

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// newLegacyOptions returns the options of a replica without hookcert: controller-runtime's server, which reads its key
// pair from dir.
func newLegacyOptions(in *fixture.Installation, dir string) webhookserver.Options {
	in.T.Helper()
	in.WaitForKeyPair(dir)
	var opts webhookserver.Options
	opts.Certs.CertDir = dir
	return opts
}

// deployLegacy starts two replicas that serve leaf, and sets every caBundle to root.
func deployLegacy(in *fixture.Installation, leaf *testpki.Cert, root []byte) *operator.Deployment {
	in.T.Helper()
	for _, kind := range in.Kinds() {
		in.SetBundle(kind, root)
	}
	in.WriteSecret("legacy", fixture.EncodeKeyPair(leaf))
	legacyOpts := newLegacyOptions(in, fake.MountSecret(in, "legacy"))
	return operator.StartUnderLoad(in, legacyOpts, legacyOpts)
}

// prepareCertController creates what cert-controller requires: an empty Secret, its mount, and a ServiceAccount. It
// returns the command and the mount directory.
func prepareCertController(in *fixture.Installation) (cmd operator.Command, mount string) {
	in.T.Helper()
	in.WriteSecret(fixture.SecretName, nil)
	mount = fake.MountSecret(in, fixture.SecretName)
	verbs := []string{"get", "list", "watch", "update"}
	var targets []string
	for _, kind := range in.Kinds() {
		targets = append(targets, kind.Resource())
	}
	account := in.Cluster.EnsureAccount(in.T, in.Namespace, "cert-controller")
	account.Grant(controlplane.Rules{
		Cluster: []rbacv1.PolicyRule{
			{
				APIGroups: []string{"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io"},
				Resources: targets, Verbs: verbs,
			},
		},
		Namespaced: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: verbs}},
	})
	return operator.Command{
		Path: process.BuildBinary(in.T, "test/cmd/cert-controller-operator"),
		API:  account.Config(),
		Args: []string{
			"--namespace=" + in.Namespace, "--secret=" + fixture.SecretName, "--cert-dir=" + mount,
			"--dns-name=" + in.DNSName(), "--targets=" + strings.Join(in.Targets(), ","),
		},
	}, mount
}

func TestMigration_FromCertControllerAndBack(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	certController, mount := prepareCertController(in)
	d := operator.NewDeployment(in)
	d.AddProcess(operator.StartCommand(t, in.Service, certController))
	d.StartLoadWhenReady()
	original := in.Secret().Data
	ca := testpki.DecodePEM(original["ca.crt"])[0]

	// The new version still has the mount, and selects its source automatically.
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.Source = ""
	opts.Certs.CertDir = mount
	d.RollOut(opts)
	if source := d.Pods[0].Status().Source; source != "self-signed" {
		t.Errorf("source is %s, expected self-signed", source)
	}
	if writes := in.Account.Requests(time.Time{}).Writes().ExceptEvents(); len(writes) > 0 {
		t.Errorf("expected no writes during the migration, got:%s", writes)
	}

	// A temporary extra name makes hookcert issue a leaf, as a renewal would.
	extraNameOpts := opts
	extraNameOpts.Certs.ExtraNames = []string{"extra.example.com"}
	d.RollOut(extraNameOpts)
	d.RollOut(opts)
	if err := d.Pods[0].Leaf().VerifyHostname("extra.example.com"); err != nil {
		t.Error(err)
	}

	// cert-controller replaces that leaf, because it requires more than 90 days of remaining validity.
	d.AddProcess(operator.StartCommand(t, in.Service, certController)).WaitReady()
	d.WaitForCalls()
	d.StopOldest()
	d.WaitSignedBy(ca)
	d.StopLoadAndCheck()
	if current := in.Secret().Data; !bytes.Equal(current["ca.key"], original["ca.key"]) ||
		!bytes.Equal(current["ca.crt"], original["ca.crt"]) {
		t.Error("the CA changed")
	}
}

// cert-controller discards any CA that it did not generate, and overwrites the bundles, so calls fail until its volume
// is updated. The test logs the number of failed calls.
func TestMigration_RollbackToCertControllerReplacesCA(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	certController, _ := prepareCertController(in)
	opts := in.NewSourceOptions("self-signed")
	d := operator.StartUnderLoad(in, opts, opts)
	hookcertCAKey := in.Secret().Data["ca.key"]

	since := time.Now()
	d.AddProcess(operator.StartCommand(t, in.Service, certController)).WaitReady()
	certControllerData := in.Secret().Data
	if bytes.Equal(certControllerData["ca.key"], hookcertCAKey) {
		t.Fatal("cert-controller retained hookcert's CA, so docs/porting.md is out of date")
	}
	d.WaitSignedBy(testpki.DecodePEM(certControllerData["ca.crt"])[0])
	in.WaitServing()
	t.Logf("during the switch: %s; %d writes to targets", d.Traffic.Stop(), countBundleWrites(in, since))

	d.StartLoadWhenReady()
	d.WaitForCalls()
	d.StopOldest()
	d.StopOldest()
	d.StopLoadAndCheck()
}

func TestMigration_SecretWithoutCAKeyRequiresAdoption(t *testing.T) {
	t.Parallel()
	for name, pinned := range map[string]bool{"BundleContainsRoot": false, "BundlePinsLeaf": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.AllKinds...)
			leaf := in.IssueLeaf(testpki.NewCA(t, testpki.Spec{}))
			files := fixture.EncodeKeyPair(leaf)
			bundle := files["ca.crt"]
			if pinned {
				bundle = leaf.PEM()
				delete(files, "ca.crt")
			}
			in.WriteSecret(fixture.SecretName, files)
			d := deployLegacy(in, leaf, bundle)

			pod := d.StartReplica(in.NewSourceOptions("self-signed"))
			pod.WaitReady()
			pod.WaitProblem("NotOurs", "annotate it hookcert.io/adopt=true")
			d.WaitForCalls()
			if !maps.EqualFunc(in.Secret().Data, files, bytes.Equal) || !pod.Leaf().Equal(leaf.Certificate) {
				t.Error("the unmanaged key pair was replaced, or is not served")
			}
			checkNoSecretWritten(in)

			in.AnnotateSecret("hookcert.io/adopt", "true")
			waitForManagedCA(in, pod)
			d.StopLoadAndCheck()
		})
	}
}

func waitForManagedCA(in *fixture.Installation, pod *operator.DeploymentPod) {
	in.T.Helper()
	wait.Until(in.T, "the Secret has a CA", func() error {
		if len(in.Secret().Data["ca.key"]) == 0 {
			return errors.New("ca.key is missing from the Secret")
		}
		return nil
	})
	pod.WaitSignedBy(in.CA())
}

// The CA is adopted and the leaf requires another DNS name, but the bundles contain only the old leaf.
func TestMigration_DefersNewLeafWhileBundlesPinOldLeaf(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	ca := testpki.NewCA(t, testpki.Spec{})
	leaf := in.IssueLeaf(ca)
	files := fixture.EncodeKeyPair(leaf)
	files["ca.key"] = ca.KeyPEM()
	in.WriteSecret(fixture.SecretName, files)
	d := deployLegacy(in, leaf, leaf.PEM())

	opts := in.NewSourceOptions("self-signed")
	opts.Certs.ExtraNames = []string{"extra.example.com"}
	d.RollOut(opts)
	d.WaitSignedBy(ca.Certificate)
	d.StopLoadAndCheck()
	in.ExpectRoots(ca.Certificate, leaf.Certificate)
}

func TestMigration_FromOtherSecretLayouts(t *testing.T) {
	t.Parallel()
	for tool, c := range map[string]struct {
		keys [3]string
		// overwrites indicates that the tool's pods continually reset each caBundle to their own root.
		overwrites bool
	}{
		"kube-webhook-certgen": {keys: [3]string{"ca", "cert", "key"}},
		"Knative":              {keys: [3]string{"ca-cert.pem", "server-cert.pem", "server-key.pem"}, overwrites: true},
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
			ca := testpki.NewCA(t, testpki.Spec{})
			leaf := in.IssueLeaf(ca)
			files := fixture.Files{c.keys[0]: ca.PEM(), c.keys[1]: leaf.PEM(), c.keys[2]: leaf.KeyPEM()}
			in.WriteSecret(fixture.SecretName, files)
			d := deployLegacy(in, leaf, ca.PEM())
			stopOverwriting := func() {}
			if c.overwrites {
				stopOverwriting = fake.RunController(t, func(ctx context.Context) error {
					return fake.InjectBundles(ctx, in, "webhook", func(metav1.Object, []byte) []byte { return ca.PEM() })
				})
			}

			// Settle must exceed the time that the old tool takes to overwrite a bundle, even on a loaded machine.
			opts := in.NewSourceOptions("self-signed")
			opts.Certs.Settle = 3 * time.Second
			d.RollOut(opts)
			stopOverwriting()
			for _, pod := range d.Pods {
				waitForManagedCA(in, pod)
			}
			d.StopLoadAndCheck()
			t.Logf("%d writes to targets", countBundleWrites(in, time.Time{}))
			for key, data := range files {
				if !bytes.Equal(in.Secret().Data[key], data) {
					t.Errorf("Secret key %s changed, but the old version requires it for a rollback", key)
				}
			}
		})
	}
}
