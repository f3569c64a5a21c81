package packaging

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/olm"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestOLM_ServesAndReloadsMountWithoutRBAC(t *testing.T) {
	t.Parallel()
	const servingCertsMount = "tmp/k8s-webhook-server/serving-certs/tls"
	const apiServerMount = "apiserver.local.config/certificates/apiserver"
	// An operator with a non-default CertDir finds only apiServerMount.
	for name, mounts := range map[string][]string{
		"BothMounts": {servingCertsMount, apiServerMount}, "APIServerMountOnly": {apiServerMount},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			rootDir := t.TempDir()
			ca := testpki.NewCA(t, testpki.Spec{})
			in.Patch(
				fixture.Validating,
				`{"metadata":{"labels":{"olm.webhook-description-generate-name":"validating.hookcert.test"}}}`,
			)
			in.SetBundle(fixture.Validating, ca.PEM())
			issueAndMountLeaf := func(validity time.Duration) *testpki.Cert {
				leaf := ca.IssueLeaf(t, testpki.Spec{Names: []string{in.DNSName()}, NotAfter: time.Now().Add(validity)})
				for _, mount := range mounts {
					path := filepath.Join(rootDir, mount)
					scope.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
					scope.Must(
						t,
						errors.Join(
							os.WriteFile(path+".crt", leaf.PEM(), 0o600),
							os.WriteFile(path+".key", leaf.KeyPEM(), 0o600),
						),
					)
				}
				return leaf
			}
			issueAndMountLeaf(365 * 24 * time.Hour)

			// The options are those of a binary that also installs without OLM.
			opts := in.Options()
			opts.Certs.Service = "not-the-one-olm-made"
			opts.Certs.Targets = nil
			declared := in.NewValidatingManifest()
			declared.Name = "never-registered"
			declared.Webhooks[0].ClientConfig.Service.Name = opts.Certs.Service
			opts.Certs.Register = []client.Object{declared}
			opts.Certs.Owner = "none"
			opts.Certs.CertDir = filepath.Join(rootDir, "tmp/k8s-webhook-server/serving-certs")
			r := operator.StartInProcess(
				in, opts, operator.Options{
					SkipGrant: true, RootDir: rootDir,
				},
			)
			r.WaitReady()
			in.WaitServing()

			renewed := issueAndMountLeaf(730 * 24 * time.Hour)
			wait.Until(t, "the renewed key pair is served and its expiry exported", func() error {
				expiry, _ := r.Metric("hookcert_certificate_expiration_timestamp_seconds", `role="serving"`)
				if !r.Leaf().Equal(renewed.Certificate) || int64(expiry) != renewed.NotAfter.Unix() {
					return fmt.Errorf("the leaf expires at %d, and the gauge is %.0f", r.Leaf().NotAfter.Unix(), expiry)
				}
				return in.Call()
			})
			scope.Must(t, r.Stop())
			if writes := in.Account.Requests(time.Time{}).Writes(); len(writes) > 0 {
				t.Errorf("expected no write requests, got:%s", writes)
			}
		})
	}
}

func TestOLM_ManagedBundleUsesOLMCertificate(t *testing.T) {
	t.Parallel()
	o := example.Start(t)
	release := olm.Install(
		t, o.Cluster, example.Path(t, "bundle/olm-managed"), o.Cluster.CreateNamespace(t, "operators"),
		"workspace-operator.v0.1.0",
	)
	pods := o.RunPods(release.Deployment)
	o.WaitServing()
	w := example.NewWorkspace("default", "dev")
	scope.Must(t, o.Client.Create(t.Context(), w))
	waitForWorkspace(t, o, w, "Starting")

	for _, pod := range pods {
		if _, found := pod.Metric("hookcert_certificate_expiration_timestamp_seconds", `role="serving"`); !found {
			t.Errorf("%s does not export the expiry", pod.Addr)
		}
		pod.WaitForMetric(float64(pod.Leaf().NotAfter.Add(-12*time.Hour).Unix()),
			"hookcert_certificate_renewal_deadline_timestamp_seconds", `role="serving"`)
	}
	requests := release.Account.Requests(time.Time{})
	managed := requests.ForResources(
		"secrets", fixture.Validating.Resource(), fixture.Mutating.Resource(), fixture.CRD.Resource(),
	)
	if unexpected := managed.Filter(func(r controlplane.Request) bool {
		return r.Name != example.KeySecretName
	}); len(unexpected) > 0 {
		t.Errorf("the operator requested objects that OLM manages:%s", unexpected)
	}
	if forbidden := requests.Forbidden(); len(forbidden) > 0 {
		t.Errorf("the CSV's permissions do not cover:%s", forbidden)
	}
}

func TestOLM_BundleRulesScopedToInstallNamespace(t *testing.T) {
	t.Parallel()
	o := example.Start(t)
	type action = authorizationv1.ResourceAttributes
	lease := action{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Name: example.Name}
	for bundle, actions := range map[string][]action{
		"olm-managed": {lease, {Verb: "create", Resource: "secrets", Name: example.KeySecretName}},
		"self-registering": {
			lease,
			{Verb: "create", Resource: "secrets", Name: example.SecretName},
			{Verb: "get", Resource: "secrets", Name: example.SecretName},
			{Verb: "list", Resource: "secrets", Name: "workspace-webhook-ca"},
		},
	} {
		installNamespace := o.Cluster.CreateNamespace(t, bundle)
		user := olm.Install(
			t, o.Cluster, example.Path(t, "bundle/"+bundle), installNamespace, "workspace-operator.v0.1.0",
		).Account.User
		// The binding's subject has no namespace, and must not match a ServiceAccount of that name in another
		// namespace.
		sameNameUser := "system:serviceaccount:default:" + example.Name
		for _, a := range actions {
			for _, c := range []struct {
				user, namespace string
				expected        bool
			}{{user, installNamespace, true}, {user, "kube-system", false}, {sameNameUser, installNamespace, false}} {
				a.Namespace = c.namespace
				review := &authorizationv1.SubjectAccessReview{
					Spec: authorizationv1.SubjectAccessReviewSpec{User: c.user, ResourceAttributes: &a},
				}
				scope.Must(t, o.Client.Create(t.Context(), review))
				if review.Status.Allowed != c.expected {
					t.Errorf(
						"%s: %s may %s %s/%s in %s: %t, expected %t", bundle, c.user, a.Verb, a.Resource, a.Name,
						c.namespace, review.Status.Allowed, c.expected,
					)
				}
			}
		}
	}
}

func TestOLM_SelfRegisteringBundleLifecycle(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := example.Start(t)
	o.Cluster.StartGarbageCollector(t)
	bundle := example.Path(t, "bundle/self-registering")
	namespace := o.Cluster.CreateNamespace(t, "operators")
	configurations := []client.Object{
		&admissionregistrationv1.MutatingWebhookConfiguration{},
		&admissionregistrationv1.ValidatingWebhookConfiguration{},
	}
	waitForOwner := func(csv string) (uids string) {
		t.Helper()
		for _, c := range configurations {
			wait.Until(t, "a role of "+csv+" owns the configurations", func() error {
				if err := o.Client.Get(ctx, client.ObjectKey{Name: example.Name}, c); err != nil {
					return err
				}
				if owners := fmt.Sprint(c.GetOwnerReferences()); !strings.Contains(owners, csv) {
					return fmt.Errorf("the owners are %s", owners)
				}
				return nil
			})
			uids += string(c.GetUID()) + " "
		}
		return uids
	}
	stopPods := func(pods []*operator.Process) {
		for _, pod := range pods {
			pod.Terminate()
		}
		for _, pod := range pods {
			scope.Must(t, pod.Stop())
		}
	}

	firstRelease := olm.Install(t, o.Cluster, bundle, namespace, "workspace-operator.v0.1.0")
	oldPods := o.RunPods(firstRelease.Deployment)
	o.WaitServing()
	installedUIDs := waitForOwner("v0.1.0")

	storeInBothVersions(t, o)

	// The upgrade replaces the CRD. Immediately before it, the administrator supplies a CA.
	corporateCA := createCorporateCASecret(t, o, namespace)
	secondRelease := olm.Install(t, o.Cluster, bundle, namespace, "workspace-operator.v0.2.0")
	wait.Until(t, "the old replicas have restored the CRD's conversion webhook", func() error {
		got := o.RunKubectl("get", "crd", example.CRDName, "--output=jsonpath={..service.namespace}")
		if got != namespace {
			return fmt.Errorf("the conversion webhook's Service namespace is %q", got)
		}
		return o.CallWebhooks(ctx)
	})
	newPods := o.RunPods(secondRelease.Deployment)
	waitForOwner("v0.2.0")
	stopPods(oldPods)
	firstRelease.Uninstall()

	for _, c := range configurations {
		wait.Until(t, "the garbage collector has removed the old owner reference", func() error {
			scope.Must(t, o.Client.Get(ctx, client.ObjectKey{Name: example.Name}, c))
			if owners := fmt.Sprint(c.GetOwnerReferences()); strings.Contains(owners, "v0.1.0") {
				return fmt.Errorf("the owners are %s", owners)
			}
			return nil
		})
	}
	if upgradedUIDs := waitForOwner("v0.2.0"); upgradedUIDs != installedUIDs {
		t.Errorf("the upgrade recreated the configurations: %s became %s", installedUIDs, upgradedUIDs)
	}
	if err := errors.Join(o.CallWebhooks(ctx), newPods[0].Leaf().CheckSignatureFrom(corporateCA.Certificate)); err != nil {
		t.Errorf("call the webhooks and verify the leaf against the corporate CA: %v", err)
	}
	secondRelease.Account.CheckNothingForbidden()
	expectBothVersionsIntact(t, o)

	// As the manual requires before a reinstall, this stores every object in the storage version.
	admin := plugin.NewForConfig(t, o.Cluster.API.Config(), "--namespace="+namespace)
	admin.Env = []string{"KUBECONFIG=" + o.Kubeconfig}
	runManualCommand := func(prefix string) {
		t.Helper()
		admin.RunShell(regexp.MustCompile(prefix + "[^`]*").FindString(process.ReadRepositoryFile(t, "docs/packaging.md")))
	}
	runManualCommand("kubectl annotate workspaces ")

	// The pods keep running after the roles are deleted, as they may on a cluster, and must not recreate any object.
	secondRelease.Uninstall()
	waitForUninstall(t, o, namespace)
	stopPods(newPods)
	waitForUninstall(t, o, namespace)

	// No conversion webhook is running now, so OLM rejects the next install until the manual's command has run. The
	// API server's cache masks the failure until the API server restarts or the CRD changes.
	o.RunKubectl("patch", "crd", example.CRDName, "--type=merge", `--patch={"spec":{"names":{"categories":["changed"]}}}`)
	wait.Until(t, "the objects cannot be listed", func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if olm.ListCustomResources(ctx, o.Cluster, example.CRDName) == nil {
			return errors.New("the list succeeded without a conversion webhook")
		}
		return nil
	})
	admin.Check().ExpectCodes(1, "MissingService").ExpectCause("MissingService", "serve only its storage version v1")
	runManualCommand("kubectl patch crd ")
	admin.Run("check").Expect(2, "no webhook, conversion or APIService calls")
	wait.Until(t, "the storage version can be listed", func() error {
		return olm.ListCustomResources(ctx, o.Cluster, example.CRDName)
	})
	o.RunKubectl("get", "--namespace=default", "workspaces.v1.example.hookcert.io", "as-v1", "as-v1alpha1")
	o.RunPods(
		olm.Install(
			t, o.Cluster, bundle, o.Cluster.CreateNamespace(t, "elsewhere"), "workspace-operator.v0.2.0",
		).Deployment,
	)
	o.WaitServing()
	expectBothVersionsIntact(t, o)
}

func TestOLMV1_UsesExternalCAWithoutWriteConflicts(t *testing.T) {
	t.Parallel()
	o := example.Start(t)
	o.Cluster.StartGarbageCollector(t)
	o.RunKubectl("create", "namespace", example.Namespace)
	corporateCA := createCorporateCASecret(t, o, example.Namespace)
	release := olm.InstallV1(
		t, o.Cluster, example.Path(t, "bundle/olm-v1"), example.Namespace, "workspace-operator.v0.1.0",
	)
	pods := o.RunPods(release.Deployment)
	o.WaitServing()
	storeInBothVersions(t, o)
	traffic := fixture.StartLoad(t, fixture.LoadOptions{}, o.CallWebhooks)
	traffic.WaitForCalls(20)
	traffic.StopAndCheck()
	expectBothVersionsIntact(t, o)
	if revertCount := release.RevertCount(); revertCount > 0 {
		t.Errorf("OLM reverted the CRD %d times, expected 0", revertCount)
	}
	if err := pods[0].Leaf().CheckSignatureFrom(corporateCA.Certificate); err != nil ||
		o.RunKubectl("get", "secret", example.SecretName, "--namespace="+example.Namespace, "--ignore-not-found") != "" {
		t.Errorf("expected a leaf signed by the corporate CA and no generated CA (signature error: %v)", err)
	}
	release.Account.CheckNothingForbidden()

	// Positive control: the fake OLM does revert a change to the CRD.
	o.RunKubectl(
		"patch", "crd", example.CRDName, "--type=json",
		`--patch=[{"op":"add","path":"/spec/conversion/webhook/clientConfig/service/path","value":"/other"}]`,
	)
	wait.Until(t, "OLM reverts the CRD", func() error {
		if release.RevertCount() == 0 {
			return errors.New("the revert count is 0")
		}
		return nil
	})
	release.Uninstall()
	waitForUninstall(t, o, example.Namespace)
}

func createCorporateCASecret(t *testing.T, o *example.Operator, namespace string) *testpki.Cert {
	t.Helper()
	ca := testpki.NewCA(t, testpki.Spec{CommonName: "Corporate CA"})
	scope.Must(t, o.Client.Create(t.Context(), &corev1.Secret{
		Namespace: namespace, Name: "workspace-webhook-ca",
		Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{"tls.crt": ca.PEM(), "tls.key": ca.KeyPEM()},
	}))
	return ca
}

// storeInBothVersions stores one Workspace as v1, and one as an earlier release of the CRD would have, as v1alpha1.
func storeInBothVersions(t *testing.T, o *example.Operator) {
	t.Helper()
	scope.Must(t, o.Client.Create(t.Context(), example.NewWorkspace("default", "as-v1")))
	o.Cluster.PutInEtcd(t, "/registry/example.hookcert.io/workspaces/default/as-v1alpha1",
		`{"apiVersion":"example.hookcert.io/v1alpha1","kind":"Workspace",`+
			`"metadata":{"namespace":"default","name":"as-v1alpha1","uid":"1","creationTimestamp":"2026-01-01T00:00:00Z"},"spec":{"image":"golang:1.27"}}`)
}

func expectBothVersionsIntact(t *testing.T, o *example.Operator) {
	t.Helper()
	for version, field := range map[string]string{"v1": "pod.image", "v1alpha1": "image"} {
		got := o.RunKubectl(
			"get", "--namespace=default", "workspaces."+version+".example.hookcert.io", "as-v1", "as-v1alpha1",
			"--output=jsonpath={.items[*].spec."+field+"}",
		)
		if got != "golang:1.27 golang:1.27" {
			t.Errorf("in version %s the images are %q, expected golang:1.27 for both Workspaces", version, got)
		}
	}
}

func waitForUninstall(t *testing.T, o *example.Operator, namespace string) {
	t.Helper()
	wait.Until(t, "no webhook configuration, Role or RoleBinding remains", func() error {
		const resources = "mutatingwebhookconfigurations,validatingwebhookconfigurations,roles,rolebindings"
		if remaining := o.RunKubectl("get", resources, "--namespace="+namespace, "--output=name"); remaining != "" {
			return errors.New(remaining)
		}
		return nil
	})
}
