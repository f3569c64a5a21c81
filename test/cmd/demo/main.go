// Command demo runs the example operator on a real API server, and prints each step as it verifies it.
// Run it with `make demo`.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/api/v1alpha1"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func main() {
	keep := flag.Bool("keep", false, "Leave everything running until Ctrl-C, and print a kubeconfig.")
	flag.Parse()
	os.Exit(scope.Main(func(t scope.T) {
		fmt.Println("Building the example operator and the kubectl plugin.")
		example.BuildBinary(t)
		plugin.BuildBinary(t)

		d := &demo{t: t, startTime: time.Now()}
		d.install()
		d.startReplicas()
		d.callWebhooks()
		d.rotateCA()
		d.diagnoseFault()
		fmt.Printf("\nEvery step passed, in %.1f s.\n", time.Since(d.startTime).Seconds())
		if *keep {
			d.waitForInterrupt()
		}
	}))
}

type demo struct {
	t         scope.T
	startTime time.Time
	stepCount int
	operator  *example.Operator
	pods      []*operator.Process
}

func (d *demo) printStep(title string) {
	d.stepCount++
	fmt.Printf("\n%d. %s\n", d.stepCount, title)
}

func (d *demo) printLine(format string, args ...any) { fmt.Printf("   "+format+"\n", args...) }

// check prints the formatted message if ok is true, and otherwise fails the demo with it.
func (d *demo) check(ok bool, format string, args ...any) {
	if !ok {
		d.t.Fatalf(format, args...)
	}
	d.printLine("ok  "+format, args...)
}

// countBundles counts the caBundle fields of the three targets.
func (d *demo) countBundles() int {
	return len(strings.Fields(d.operator.RunKubectl("get", "--output=jsonpath={..caBundle}",
		"mutatingwebhookconfiguration/"+example.Name, "validatingwebhookconfiguration/"+example.Name,
		"crd/"+example.CRDName)))
}

func (d *demo) install() {
	d.printStep("Start etcd and kube-apiserver on loopback.")
	d.operator = example.Start(d.t)
	d.printLine("ok  ready at %s", d.operator.Cluster.API.Config().Host)

	d.printStep("Apply example-operator/config/default, unchanged.")
	d.printLine("    $ kubectl %s", strings.Join(example.ReadKubectlCommands(d.t)[0], " "))
	applied := d.operator.Install()
	d.printLine("ok  %d objects applied", strings.Count(applied, "\n"))
	d.check(d.operator.RunKubectl("get", "secrets", "--all-namespaces", "--output=name") == "",
		"the cluster has no Secret")
	d.check(d.countBundles() == 0, "neither the webhook configurations nor the CRD has a caBundle")
}

func (d *demo) startReplicas() {
	deployment := d.operator.GetDeployment(example.Namespace)
	d.printStep(fmt.Sprintf("Run the Deployment's %d replicas, under its ServiceAccount and with its arguments.",
		*deployment.Spec.Replicas))
	for _, arg := range deployment.Spec.Template.Spec.Containers[0].Args {
		d.printLine("    %s", arg)
	}
	startTime := time.Now()
	d.pods = d.operator.RunPods(deployment)
	scope.Must(d.t, d.operator.CallWebhooks(d.t.Context()))
	d.printLine("ok  both are ready and the first request passed, %d ms after they started",
		time.Since(startTime).Milliseconds())

	ca := d.operator.CA(example.Namespace)
	leaf := d.pods[0].Leaf()
	d.printLine("ok  Secret %s contains the new CA %q", example.SecretName, ca.Subject.CommonName)
	d.check(leaf.CheckSignatureFrom(ca) == nil && leaf.Equal(d.pods[1].Leaf()),
		"both serve its certificate for %s, valid until %s", leaf.DNSNames[0], leaf.NotAfter.Format(time.DateOnly))
	d.check(d.countBundles() == 3, "all three targets have a caBundle")
}

func (d *demo) callWebhooks() {
	t := d.t
	ctx := d.t.Context()
	d.printStep("Use the webhooks, as a user who may only edit Workspaces.")
	alice, user := d.operator.CreateUser("default", "alice")

	w := example.NewWorkspace("default", "demo")
	scope.Must(t, user.Create(ctx, w))
	d.printLine("ok  admitted:  Workspace %s", w.Name)
	d.check(w.Annotations[v1.CreatorAnnotation] == alice.User, "mutated:   its creator is %s",
		w.Annotations[v1.CreatorAnnotation])

	for _, edit := range []func(*v1.Workspace){
		func(w *v1.Workspace) { w.Annotations[v1.CreatorAnnotation] = "bob" },
		func(w *v1.Workspace) { w.Spec.Pod.ServiceAccountName = "deployer" },
	} {
		edited := w.DeepCopy()
		edit(edited)
		err := user.Patch(ctx, edited, client.MergeFrom(w))
		_, reason, denied := strings.Cut(fmt.Sprint(err), "denied the request: ")
		if !denied || !apierrors.IsForbidden(err) {
			t.Fatalf("expected a forbidden edit to be denied, got: %v", err)
		}
		d.printLine("ok  rejected:  %s", reason)
	}

	var old v1alpha1.Workspace
	scope.Must(t, user.Get(ctx, client.ObjectKeyFromObject(w), &old))
	d.check(old.Spec.Image == w.Spec.Pod.Image, "converted: v1's spec.pod.image is v1alpha1's spec.image, %s",
		old.Spec.Image)

	wait.Until(t, "the Workspace has a Deployment and a status", func() error {
		key := client.ObjectKeyFromObject(w)
		if err := errors.Join(d.operator.Client.Get(ctx, key, &appsv1.Deployment{}), user.Get(ctx, key, w)); err != nil {
			return err
		}
		if len(w.Status.Conditions) == 0 {
			return errors.New("it has no condition")
		}
		return nil
	})
	d.printLine("ok  reconciled: it has a Deployment, and stays %s since there is no kubelet",
		w.Status.Conditions[0].Reason)
}

func (d *demo) rotateCA() {
	d.printStep("Replace the CA under load. Each request calls all three webhooks, over new connections.")
	traffic := fixture.StartLoad(d.t, fixture.LoadOptions{Interval: 5 * time.Millisecond}, d.operator.CallWebhooks)
	traffic.WaitForCalls(50)

	d.printLine("    kubectl annotate secret %s hookcert.io/rotate=<any new value>", example.SecretName)
	startTime := time.Now()
	ca := d.operator.RotateCA(example.Namespace, d.pods)
	d.printLine("ok  both replicas serve under %q after %d ms, cross-signed by the old CA", ca.Subject.CommonName,
		time.Since(startTime).Milliseconds())
	traffic.WaitForCalls(150)

	result := traffic.Stop()
	scope.Must(d.t, result.Err())
	d.printLine("ok  %s", result)
	d.check(!d.pods[0].Exited() && !d.pods[1].Exited(), "no replica restarted")
}

func (d *demo) waitForInterrupt() {
	fmt.Printf(`
Still running. In another terminal, try:

  export KUBECONFIG=%s
  alias kubectl=%s
  kubectl apply -f %s
  kubectl get workspaces
  kubectl -n %s annotate --overwrite secret %s hookcert.io/rotate=again
  %s check -A
  curl --insecure https://%s/status

Press Ctrl-C to stop and clean up.
`, d.operator.Kubeconfig, process.FindBinary(d.t, "kubectl"), example.Path(d.t, "config/samples/workspace.yaml"),
		example.Namespace, example.SecretName, plugin.BuildBinary(d.t), d.pods[0].MetricsAddr)
	<-d.t.Context().Done()
}
