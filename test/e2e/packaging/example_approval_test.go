package packaging

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/api/v1alpha1"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/olm"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The CRD has no admission webhooks before the operator first starts, and again between an uninstall and a reinstall.
// Alice has the verb "use" on the ServiceAccount "builder", and Bob does not.
func TestExampleOperator_RunsOnlyApprovedWorkspaces(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := example.Start(t)
	bundle := example.Path(t, "bundle/self-registering")
	operatorNamespace := o.Cluster.CreateNamespace(t, "operators")
	namespace := o.Cluster.CreateNamespace(t, "team")
	otherNamespace := o.Cluster.CreateNamespace(t, "elsewhere")
	firstRelease := olm.Install(t, o.Cluster, bundle, operatorNamespace, "workspace-operator.v0.1.0")
	alice, aliceClient := o.CreateUser(namespace, "alice")
	_, bobClient := o.CreateUser(namespace, "bob")
	alice.Grant(controlplane.Rules{Namespaced: []rbacv1.PolicyRule{
		{
			APIGroups: []string{""}, Resources: []string{"serviceaccounts"}, ResourceNames: []string{"builder"},
			Verbs: []string{"use"},
		},
	}})

	newBuilderWorkspace := func(namespace, name string, annotations map[string]string) *v1.Workspace {
		w := example.NewWorkspace(namespace, name)
		w.Annotations = annotations
		w.Spec.Pod.ServiceAccountName = "builder"
		return w
	}
	patchWorkspace := func(user client.Client, w *v1.Workspace, mutate func()) {
		t.Helper()
		patch := client.MergeFrom(w.DeepCopy())
		mutate()
		scope.Must(t, user.Patch(ctx, w, patch))
	}
	// expectWorkspace waits until the controller has observed the current generation of w, then checks the condition's
	// reason and the Deployment's image. An empty image means that no Deployment exists.
	expectWorkspace := func(w *v1.Workspace, reason, image string) {
		t.Helper()
		wait.Until(t, "the controller has observed Workspace "+w.Name, func() error {
			scope.Must(t, o.Client.Get(ctx, client.ObjectKeyFromObject(w), w))
			if c := w.Status.Conditions; len(c) == 0 || c[0].ObservedGeneration != w.Generation {
				return fmt.Errorf("status.conditions is %+v", c)
			}
			return nil
		})
		d := &appsv1.Deployment{}
		actualImage := ""
		if err := o.Client.Get(ctx, client.ObjectKeyFromObject(w), d); !apierrors.IsNotFound(err) {
			scope.Must(t, err)
			actualImage = d.Spec.Template.Spec.Containers[0].Image
		}
		if got := w.Status.Conditions[0].Reason; got != reason || actualImage != image {
			t.Fatalf(
				"Workspace %s has reason %s and image %q, expected %s and %q", w.Name, got, actualImage, reason, image,
			)
		}
	}
	image := example.NewWorkspace("", "").Spec.Pod.Image

	preexisting := newBuilderWorkspace(namespace, "early", map[string]string{v1.CreatorAnnotation: alice.User})
	wait.Until(t, "the CRD is served", func() error { return bobClient.Create(ctx, preexisting) })
	// With leader election disabled, the second installation does not wait for the Lease.
	startRelease := func(release *olm.Release) func() {
		container := &release.Deployment.Spec.Template.Spec.Containers[0]
		container.Args = append(container.Args, "--leader-elect=false")
		release.Deployment.Spec.Replicas = new(int32(1))
		pod := o.RunPods(release.Deployment)[0]
		o.WaitServing()
		return func() { scope.Must(t, pod.Stop()) }
	}
	stopRelease := startRelease(firstRelease)
	expectWorkspace(preexisting, "NotApproved", "")

	// An update that does not change spec.pod grants no approval, even if the user may use the ServiceAccount.
	patchWorkspace(aliceClient, preexisting, func() { preexisting.Spec.State = v1.Stopped })
	expectWorkspace(preexisting, "NotApproved", "")
	patchWorkspace(aliceClient, preexisting, func() {
		preexisting.Spec.State = v1.Running
		preexisting.Spec.Pod.Image = "reviewed"
	})
	expectWorkspace(preexisting, "Starting", "reviewed")

	// An approval remains valid with generateName, after conversion, and after a quantity is canonicalized.
	generated := &v1alpha1.Workspace{
		Namespace: namespace, GenerateName: "generated-",
		Spec: v1alpha1.WorkspaceSpec{Image: image, ServiceAccount: "builder", Resources: corev1.ResourceRequirements{
			Limits: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0.5")},
		}},
	}
	scope.Must(t, aliceClient.Create(ctx, generated))
	expectWorkspace(example.NewWorkspace(namespace, generated.Name), "Starting", image)

	changed := newBuilderWorkspace(namespace, "changed", nil)
	rebuilt := newBuilderWorkspace(namespace, "rebuilt", nil)
	for _, w := range []*v1.Workspace{changed, rebuilt} {
		scope.Must(t, aliceClient.Create(ctx, w))
		expectWorkspace(w, "Starting", image)
	}
	// While the webhooks are active, an update cannot remove the approval annotation.
	patchWorkspace(bobClient, rebuilt, func() { delete(rebuilt.Annotations, v1.ApprovalAnnotation) })

	// The two webhook configurations are not created or deleted atomically, so the mutating webhook, which signs the
	// approval, must also check authorization.
	o.RunKubectl(
		"patch", "validatingwebhookconfiguration", example.Name, "--type=json",
		`--patch=[{"op":"replace","path":"/webhooks/0/rules","value":[]}]`,
	)
	wait.Until(t, "the validating webhook is not called", func() error {
		return bobClient.Patch(
			ctx, rebuilt.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":null}}`)),
			client.DryRunAll,
		)
	})
	if err := bobClient.Create(ctx, newBuilderWorkspace(namespace, "unguarded", nil)); !apierrors.IsForbidden(err) {
		t.Errorf(
			"create a Workspace without the verb use, with only the mutating webhook active: expected Forbidden, got %v",
			err,
		)
	}

	stopRelease()
	firstRelease.Uninstall()
	o.RunKubectl("delete", "mutatingwebhookconfiguration/"+example.Name, "validatingwebhookconfiguration/"+example.Name)
	wait.Until(t, "no webhook is called", func() error {
		return bobClient.Create(ctx, newBuilderWorkspace(namespace, "probe", nil), client.DryRunAll)
	})
	renamed := newBuilderWorkspace(namespace, "renamed", changed.DeepCopy().Annotations)
	moved := newBuilderWorkspace(otherNamespace, "changed", changed.DeepCopy().Annotations)
	scope.Must(t, bobClient.Create(ctx, renamed))
	scope.Must(t, o.Client.Create(ctx, moved))
	patchWorkspace(bobClient, changed, func() { changed.Spec.Pod.Image = "unreviewed" })
	// The controller recreates this Deployment only if the approval is still valid after the reinstall.
	scope.Must(t, o.Client.Delete(ctx, &appsv1.Deployment{Namespace: namespace, Name: rebuilt.Name}))
	patchWorkspace(aliceClient, rebuilt, func() { rebuilt.Spec.State = v1.Stopped })

	o.RunKubectl(
		"patch", "crd", example.CRDName, "--type=json",
		`--patch=[{"op":"add","path":"/spec/versions/0/served","value":false},{"op":"add","path":"/spec/versions/1/served","value":false}]`,
	)
	startRelease(olm.Install(t, o.Cluster, bundle, operatorNamespace, "workspace-operator.v0.2.0"))
	expectWorkspace(renamed, "NotApproved", "")
	expectWorkspace(moved, "NotApproved", "")
	expectWorkspace(changed, "NotApproved", image)
	expectWorkspace(rebuilt, "Stopped", image)
}
