package packaging

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/api/v1alpha1"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The subtests share one installation, and run in order.
func TestExampleOperator_DefaultManifests(t *testing.T) {
	t.Parallel()
	o := example.Start(t)
	o.Install()
	deployment := o.GetDeployment(example.Namespace)
	container := &deployment.Spec.Template.Spec.Containers[0]
	container.Env = append(container.Env, corev1.EnvVar{Name: "WEBHOOK_CERT_SETTLE", Value: "1s"})
	pods := o.RunPods(deployment)
	if err := o.CallWebhooks(t.Context()); err != nil {
		t.Fatalf("first webhook call after the pods became ready: %v", err)
	}

	t.Run("ReadmeCommands", func(t *testing.T) {
		// No Deployment controller runs here, so RunPods has replaced the wait for the rollout.
		var out string
		for _, args := range example.ReadKubectlCommands(t)[2:] {
			out = o.RunKubectl(args...)
		}
		if rowCount := strings.Count(out, "\n") - 1; rowCount != 2 {
			t.Errorf("the last command lists %d Workspaces, expected both samples:\n%s", rowCount, out)
		}
	})
	t.Run("RolesMatchPermissions", func(t *testing.T) { checkExampleRoles(t, o, container.Args) })
	t.Run("ReapplyIsIdempotent", func(t *testing.T) { checkExampleReapply(t, o, example.RenderManifests(t), pods) })
	t.Run("CreatorIsImmutable", func(t *testing.T) { checkExampleRecordsCreator(t, o) })
	t.Run("ReconcilesDeployment", func(t *testing.T) { checkExampleReconciles(t, o) })
	t.Run("NoForbiddenRequests", func(t *testing.T) {
		if forbidden := o.Cluster.Requests(t, example.Username, time.Time{}).Forbidden(); len(forbidden) > 0 {
			t.Errorf("the shipped roles do not cover:%s", forbidden)
		}
	})
	t.Run("AuthorizesServiceAccountUse", func(t *testing.T) { checkExampleAuthorizesServiceAccounts(t, o) })
	t.Run("ExportsExpiryAndShutsDownGracefully", func(t *testing.T) {
		for _, pod := range pods {
			got, _ := pod.Metric("hookcert_certificate_expiration_timestamp_seconds", `role="serving"`)
			if expected := pod.Leaf().NotAfter.Unix(); int64(got) != expected {
				t.Errorf("expiry gauge = %.0f, expected %d", got, expected)
			}
			pod.Terminate()
		}
		for _, pod := range pods {
			if err := pod.Wait(); err != nil {
				t.Errorf("exit after SIGTERM: %v", err)
			}
		}
	})
}

func checkExampleRoles(t *testing.T, o *example.Operator, args []string) {
	opts := bootstrap.Options{Service: example.ServiceName, Namespace: example.Namespace}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.Bool("leader-elect", false, "")
	opts.BindFlags(flags)
	scope.Must(t, flags.Parse(args))
	required, err := bootstrap.Permissions(opts)
	scope.Must(t, err)
	required.Cluster = append(required.Cluster, fixture.TLSProfileReadRule)

	var clusterRole rbacv1.ClusterRole
	var role rbacv1.Role
	scope.Must(t, o.Client.Get(t.Context(), client.ObjectKey{Name: example.Name + "-certs"}, &clusterRole))
	scope.Must(
		t,
		o.Client.Get(t.Context(), client.ObjectKey{Namespace: example.Namespace, Name: example.Name + "-certs"}, &role),
	)
	if got, expected := flattenRules(clusterRole.Rules), flattenRules(required.Cluster); !slices.Equal(got, expected) {
		t.Errorf("the ClusterRole grants\n%q, expected\n%q", got, expected)
	}
	if got, expected := flattenRules(role.Rules), flattenRules(required.Namespaced); !slices.Equal(got, expected) {
		t.Errorf("the Role grants\n%q, expected\n%q", got, expected)
	}
}

// flattenRules returns one sorted entry per verb, group, resource and name, so that rules compare equal regardless of
// grouping.
func flattenRules(rules []rbacv1.PolicyRule) []string {
	var permissions []string
	for _, rule := range rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{"*"}
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, name := range names {
					for _, verb := range rule.Verbs {
						permissions = append(permissions, verb+" "+group+"/"+resource+"/"+name)
					}
				}
			}
		}
	}
	slices.Sort(permissions)
	return slices.Compact(permissions)
}

func checkExampleReapply(t *testing.T, o *example.Operator, manifests string, pods []*operator.Process) {
	filenameFlag := "--filename=" + manifests
	// A target's generation counts every change to its webhooks, including a caBundle that was removed and restored.
	getGenerations := func() string {
		return o.RunKubectl("get", "--output=jsonpath={.items[*].metadata.generation}",
			"mutatingwebhookconfiguration/"+example.Name, "validatingwebhookconfiguration/"+example.Name,
			"crd/"+example.CRDName)
	}
	reapply := func() {
		before := getGenerations()
		for range 5 {
			o.RunKubectl("apply", "--validate=false", filenameFlag)
			o.RunKubectl("apply", "--validate=false", "--server-side", filenameFlag) // Fails on a field manager conflict.
		}
		o.RunKubectl("diff", filenameFlag) // Fails on any difference.
		o.RunKubectl("diff", "--server-side", filenameFlag)
		if after := getGenerations(); after != before {
			t.Errorf("the targets' generations changed from %s to %s", before, after)
		}
	}

	traffic := fixture.StartLoad(t, fixture.LoadOptions{}, o.CallWebhooks)
	reapply()
	o.RotateCA(example.Namespace, pods)
	reapply()
	traffic.StopAndCheck()
}

func checkExampleRecordsCreator(t *testing.T, o *example.Operator) {
	ctx := t.Context()
	namespace := o.Cluster.CreateNamespace(t, "creator")
	alice, user := o.CreateUser(namespace, "alice")

	w := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"pod": map[string]any{"image": "a"}}}}
	w.SetGroupVersionKind(v1.GroupVersion.WithKind("Workspace"))
	w.SetNamespace(namespace)
	w.SetName("forged")
	w.SetAnnotations(map[string]string{v1.CreatorAnnotation: "bob"})
	scope.Must(t, user.Create(ctx, w))
	if got := w.GetAnnotations()[v1.CreatorAnnotation]; got != alice.User {
		t.Errorf("creator = %q, expected %q", got, alice.User)
	}
	if pod, _, _ := unstructured.NestedMap(w.Object, "spec", "pod"); len(pod) != 1 {
		t.Errorf("admission added fields to spec.pod: %v", pod)
	}

	// The creator annotation is immutable, even for an administrator and through v1alpha1.
	for _, creator := range []map[string]string{{v1.CreatorAnnotation: "bob"}, nil} {
		old := &v1alpha1.Workspace{}
		scope.Must(t, o.Client.Get(ctx, client.ObjectKeyFromObject(w), old))
		patch := client.MergeFrom(old.DeepCopy())
		old.Annotations = creator
		if err := o.Client.Patch(ctx, old, patch); !apierrors.IsForbidden(err) {
			t.Errorf("set the annotations to %v: expected Forbidden, got %v", creator, err)
		}
	}
}

func checkExampleReconciles(t *testing.T, o *example.Operator) {
	ctx := t.Context()
	namespace := o.Cluster.CreateNamespace(t, "reconcile")
	w := example.NewWorkspace(namespace, "dev")
	w.Spec.Pod.ServiceAccountName = "builder"
	scope.Must(t, o.Client.Create(ctx, w))
	waitForWorkspace(t, o, w, "Starting")

	d := &appsv1.Deployment{}
	scope.Must(t, o.Client.Get(ctx, client.ObjectKeyFromObject(w), d))
	if pod := d.Spec.Template.Spec; !metav1.IsControlledBy(d, w) || *d.Spec.Replicas != 1 ||
		pod.Containers[0].Image != w.Spec.Pod.Image || pod.ServiceAccountName != "builder" {
		t.Errorf("the Deployment does not match the Workspace: %+v", d)
	}
	d.Status = appsv1.DeploymentStatus{
		ObservedGeneration: d.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1,
	}
	scope.Must(t, o.Client.Status().Update(ctx, d))
	waitForWorkspace(t, o, w, "Available")

	w.Spec.State = v1.Stopped
	w.Spec.Pod.ServiceAccountName = ""
	scope.Must(t, o.Client.Update(ctx, w))
	waitForWorkspace(t, o, w, "Stopped")
	d = &appsv1.Deployment{}
	scope.Must(t, o.Client.Get(ctx, client.ObjectKeyFromObject(w), d))
	if pod := d.Spec.Template.Spec; *d.Spec.Replicas != 0 || pod.ServiceAccountName != "" ||
		*pod.AutomountServiceAccountToken {
		t.Errorf("expected 0 replicas, no ServiceAccount and no token mount, got the Deployment spec %+v", d.Spec)
	}

	unmanaged := &appsv1.Deployment{Namespace: namespace, Name: "taken", Spec: d.Spec}
	scope.Must(t, o.Client.Create(ctx, unmanaged))
	conflicting := example.NewWorkspace(namespace, "taken")
	scope.Must(t, o.Client.Create(ctx, conflicting))
	waitForWorkspace(t, o, conflicting, "Failed")
	scope.Must(t, o.Client.Get(ctx, client.ObjectKeyFromObject(unmanaged), unmanaged))
	if unmanaged.Generation != 1 || len(unmanaged.OwnerReferences) > 0 {
		t.Errorf("the controller adopted an unmanaged Deployment of the same name: %+v", unmanaged.ObjectMeta)
	}
	scope.Must(t, o.Client.Delete(ctx, conflicting))
}

func waitForWorkspace(t *testing.T, o *example.Operator, w *v1.Workspace, reason string) {
	t.Helper()
	wait.Until(t, "Workspace "+w.Name+" is "+reason, func() error {
		if err := o.Client.Get(t.Context(), client.ObjectKeyFromObject(w), w); err != nil {
			return err
		}
		if c := meta.FindStatusCondition(w.Status.Conditions, v1.ConditionReady); c == nil || c.Reason != reason {
			return fmt.Errorf("the Ready condition is %+v", c)
		}
		return nil
	})
}

func checkExampleAuthorizesServiceAccounts(t *testing.T, o *example.Operator) {
	ctx := t.Context()
	namespace := o.Cluster.CreateNamespace(t, "guard")
	alice, aliceClient := o.CreateUser(namespace, "alice")
	_, bobClient := o.CreateUser(namespace, "bob")
	alice.Grant(controlplane.Rules{Namespaced: []rbacv1.PolicyRule{
		{
			APIGroups: []string{""}, Resources: []string{"serviceaccounts"}, ResourceNames: []string{"builder"},
			Verbs: []string{"use"},
		},
	}})
	createWorkspace := func(user client.Client, account string, opts ...client.CreateOption) error {
		w := example.NewWorkspace(namespace, "dev")
		w.Spec.Pod.ServiceAccountName = account
		return user.Create(ctx, w, opts...)
	}
	patchWorkspace := func(user client.Client, mutate func(*v1.WorkspaceSpec)) error {
		w := example.NewWorkspace(namespace, "dev")
		patch := client.MergeFrom(w.DeepCopy())
		mutate(&w.Spec)
		return user.Patch(ctx, w, patch)
	}
	isDenied := func(err error, reason string) bool {
		return apierrors.IsForbidden(err) && strings.Contains(err.Error(), reason)
	}

	for _, tc := range []struct {
		operation string
		err       error
		allowed   bool
	}{
		{"creating without the verb", createWorkspace(bobClient, "builder"), false},
		{"creating with the verb on another account", createWorkspace(aliceClient, "deployer"), false},
		{"creating with the verb", createWorkspace(aliceClient, "builder"), true},
		{"changing the image without the verb", patchWorkspace(bobClient, func(s *v1.WorkspaceSpec) {
			s.Pod.Image = "other"
		}), false},
		{"changing the account", patchWorkspace(aliceClient, func(s *v1.WorkspaceSpec) {
			s.Pod.ServiceAccountName = "deployer"
		}), false},
		{"changing the image with the verb", patchWorkspace(aliceClient, func(s *v1.WorkspaceSpec) {
			s.Pod.Image = "other"
		}), true},
		{"stopping without the verb", patchWorkspace(bobClient, func(s *v1.WorkspaceSpec) {
			s.State = v1.Stopped
		}), true},
	} {
		if (tc.allowed && tc.err != nil) || (!tc.allowed && !isDenied(tc.err, "may not use")) {
			t.Errorf("%s: expected allowed = %t, got error %v", tc.operation, tc.allowed, tc.err)
		}
	}

	role := &rbacv1.ClusterRole{}
	scope.Must(t, o.Client.Get(ctx, client.ObjectKey{Name: example.Name}, role))
	role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool {
		return slices.Contains(r.Resources, "subjectaccessreviews")
	})
	scope.Must(t, o.Client.Update(ctx, role))
	wait.Until(t, "a failed SubjectAccessReview denies the request", func() error {
		err := createWorkspace(aliceClient, "builder", client.DryRunAll)
		if !strings.Contains(fmt.Sprint(err), "checking whether") {
			return errors.Join(errors.New("the request was not denied for a failed SubjectAccessReview"), err)
		}
		return nil
	})
}

// Each of these has deadlocked the startup of some operator: a cache that depends on the operator's own conversion
// webhook, a Service that routes only to ready pods, and a Lease that is never released.
func TestExampleOperator_StartsWithOldObjectsAndStaleLease(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := example.Start(t)

	manifest, err := os.ReadFile(example.Path(t, "config/crd/example.hookcert.io_workspaces.yaml"))
	scope.Must(t, err)
	crd := &apiextensionsv1.CustomResourceDefinition{}
	scope.Must(t, yaml.Unmarshal(manifest, crd))
	crd.Spec.Versions = slices.DeleteFunc(
		crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name != "v1alpha1" },
	)
	crd.Spec.Versions[0].Storage = true
	scope.Must(t, o.Client.Create(ctx, crd))
	old := &v1alpha1.Workspace{
		Namespace: "default", Name: "old", Spec: v1alpha1.WorkspaceSpec{Image: "old", Stopped: true},
	}
	wait.Until(t, "the first release's CRD is served", func() error { return o.Client.Create(ctx, old) })

	o.Install("--force-conflicts")
	lease := &coordinationv1.Lease{
		Namespace: example.Namespace, Name: example.Name,
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("dead"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro()),
		},
	}
	scope.Must(t, o.Client.Create(ctx, lease))

	deployment := o.GetDeployment(example.Namespace)
	deployment.Spec.Replicas = new(int32(3))
	pods := o.RunPods(deployment)
	checkEachPodServes := func() {
		t.Helper()
		for _, pod := range pods {
			o.Service.Pin(pod.Addr)
			if err := o.CallWebhooks(ctx); err != nil {
				t.Errorf("call to %s: %v", pod.Addr, err)
			}
		}
		o.Service.Pin("")
	}
	checkEachPodServes()
	// Delete fails if the Lease has changed.
	scope.Must(t, o.Client.Delete(ctx, lease, client.Preconditions{ResourceVersion: &lease.ResourceVersion}))

	// The first release had no admission webhooks. The condition shows that the controller has read the old Workspace.
	waitForWorkspace(t, o, example.NewWorkspace("default", "old"), "NotApproved")
	deployment.Spec.Replicas = new(int32(1))
	pods = append(pods, o.RunPods(deployment)...)
	checkEachPodServes()
}
