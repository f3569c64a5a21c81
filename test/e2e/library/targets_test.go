package library

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// waitForTargetState waits until pod reports the named target in state, and returns its status.
func waitForTargetState(t *testing.T, pod *operator.Pod, name, state string) (targetStatus bootstrap.TargetStatus) {
	t.Helper()
	wait.Until(t, name+" is "+state, func() error {
		targets := pod.Status().Targets
		i := slices.IndexFunc(targets, func(s bootstrap.TargetStatus) bool {
			return s.Name == name && s.State == state
		})
		if i < 0 {
			return fmt.Errorf("targets: %v", targets)
		}
		targetStatus = targets[i]
		return nil
	})
	return targetStatus
}

func TestTargets_RepairsClearedReplacedOrRecreatedBundle(t *testing.T) {
	t.Parallel()
	for name, targets := range map[string][]string{
		"ByName":      nil,
		"ByDiscovery": {"validating", "mutating", "crd", "apiservice"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.AllKinds...)
			opts := in.Options()
			if targets != nil {
				opts.Certs.Targets = targets
			}
			pod := operator.StartInProcess(in, opts, operator.Options{})
			pod.WaitReady()
			chain, err := pod.Chain()
			scope.Must(t, err)
			externalRoot := testpki.NewCA(t, testpki.Spec{})
			expiredRoot := testpki.NewCA(t, testpki.Spec{NotAfter: time.Now().Add(-time.Minute)})

			for _, kind := range fixture.AllKinds {
				waitForRepair := func(operation string) {
					wait.Until(t, fmt.Sprintf("%s is repaired after %s", kind, operation), func() error {
						return in.VerifyChain(chain, kind)
					})
				}
				in.ClearBundle(kind)
				waitForRepair("clearing its caBundle")
				in.SetBundle(kind, slices.Concat(externalRoot.PEM(), expiredRoot.PEM(), externalRoot.PEM()[:200]))
				waitForRepair("replacing its caBundle")
				bundle := in.Bundle(kind)
				if !bytes.Contains(bundle, externalRoot.PEM()) || bytes.Count(bundle, []byte("BEGIN")) != 2 {
					t.Errorf("%s must contain the external and managed roots, and neither the expired nor the truncated root:\n%s",
						kind, bundle)
				}
				in.Delete(kind)
				in.Create(kind)
				waitForRepair("being recreated")
			}
			in.WaitServing()
			if got := len(pod.Status().Targets); got != len(fixture.AllKinds) {
				t.Errorf("%d targets are reported, expected only this installation's %d", got, len(fixture.AllKinds))
			}
			unrelatedWrites := in.Account.Requests(time.Time{}).Writes().Filter(func(r controlplane.Request) bool {
				return r.Namespace == "" && !strings.Contains(r.Name, in.Namespace)
			})
			if len(unrelatedWrites) > 0 {
				t.Errorf("unexpected writes to other installations' objects:%s", unrelatedWrites)
			}
		})
	}
}

func TestTargets_PatchesOnlyManagedBundles(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	config := in.Manifest(fixture.Validating).(*admissionregistrationv1.ValidatingWebhookConfiguration)
	config.Labels = map[string]string{"olm.managed": "true"}
	config.Annotations = map[string]string{"team": "a/b~c"}
	managedWebhook := config.Webhooks[0]
	unmanagedWebhook := *managedWebhook.DeepCopy()
	unmanagedWebhook.Name = "unmanaged.hookcert.test"
	unmanagedWebhook.Rules = nil
	unmanagedWebhook.ClientConfig.Service.Name = "another"
	unmanagedWebhook.ClientConfig.CABundle = []byte("not even PEM")
	config.Webhooks = []admissionregistrationv1.ValidatingWebhook{unmanagedWebhook, managedWebhook}
	in.CreateFrom(fixture.Validating, config)
	getConfig := func() *admissionregistrationv1.ValidatingWebhookConfiguration {
		live := &admissionregistrationv1.ValidatingWebhookConfiguration{}
		scope.Must(t, sharedCluster.Client.Get(t.Context(), client.ObjectKeyFromObject(config), live))
		return live
	}
	expected := getConfig()

	pod := operator.StartInProcess(in, in.Options(), operator.Options{})
	pod.WaitReady()
	in.WaitServing()
	got := getConfig()
	expected.Webhooks[1].ClientConfig.CABundle = pod.Server.Certs().CABundle()
	if !reflect.DeepEqual(got.Webhooks, expected.Webhooks) || !reflect.DeepEqual(got.Labels, expected.Labels) ||
		got.Annotations["team"] != "a/b~c" {
		t.Errorf("got %v\nexpected %v", got, expected)
	}
	i := slices.IndexFunc(got.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "hookcert" })
	const expectedFields = `{"f:metadata":{"f:annotations":{"f:hookcert.io/settled-at":{}}},"f:webhooks":{"k:{\"name\":\"validating.hookcert.test\"}":{"f:clientConfig":{"f:caBundle":{}}}}}`
	if i < 0 || got.ManagedFields[i].FieldsV1.GetRawString() != expectedFields {
		t.Errorf("managedFields: %v\nexpected hookcert to own only %s", got.ManagedFields, expectedFields)
	}

	managedWebhook.Name = "appended.hookcert.test"
	// An update would conflict with the replica's second write, which may come at any moment.
	entry, err := json.Marshal(managedWebhook)
	scope.Must(t, err)
	in.Patch(fixture.Validating, fmt.Sprintf(`[{"op":"add","path":"/webhooks/-","value":%s}]`, entry))
	wait.Until(t, "an appended entry gets the bundle", func() error {
		bundle := getConfig().Webhooks[2].ClientConfig.CABundle
		if !bytes.Equal(bundle, pod.Server.Certs().CABundle()) {
			return fmt.Errorf("caBundle is %q", bundle)
		}
		return nil
	})
}

func TestTargets_AbsentTargetDoesNotBlockReadiness(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.AllKinds...)
	pod := operator.StartInProcess(in, in.Options(), operator.Options{})
	pod.WaitReady()
	waitForTargetState(t, pod.Pod, in.Name(fixture.CRD), "Absent")
	in.Create(fixture.AllKinds...)
	in.WaitServing()
}

func TestTargets_CRDWithPlaceholderBundle(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.CRD)
	crd := in.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
	crd.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte("\n")
	scope.Must(t, sharedCluster.Client.Create(t.Context(), crd))
	operator.StartInProcess(in, in.Options(), operator.Options{}).WaitReady()
	in.StoreObject()
	in.WaitServing()
}

func TestTargets_InsecureAPIServiceIsReportedAndNonBlocking(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	service := in.Manifest(fixture.APIService).(*unstructured.Unstructured)
	scope.Must(t, unstructured.SetNestedField(service.Object, true, "spec", "insecureSkipTLSVerify"))
	in.CreateFrom(fixture.APIService, service)
	pod := operator.StartInProcess(in, in.Options(), operator.Options{})
	pod.WaitReady()
	in.WaitServing()
	targetStatus := waitForTargetState(t, pod.Pod, service.GetName(), "Unverified")
	if !strings.Contains(targetStatus.Reason, "insecureSkipTLSVerify") {
		t.Errorf("reason %q does not mention insecureSkipTLSVerify", targetStatus.Reason)
	}
	in.Patch(fixture.APIService, `{"spec":{"insecureSkipTLSVerify":false}}`)
	waitForTargetState(t, pod.Pod, service.GetName(), "Trusted")
	in.WaitServing()
}

func TestTargets_SkipsOtherInstallationTargets(t *testing.T) {
	t.Parallel()
	first := fixture.New(t, sharedCluster, fixture.AllKinds...)
	second := fixture.New(t, sharedCluster)
	operator.StartInProcess(first, first.Options(), operator.Options{}).WaitReady()
	first.WaitServing()
	opts := second.Options()
	opts.Certs.Targets = first.Targets()
	pod := operator.StartInProcess(second, opts, operator.Options{})
	pod.WaitUnready("NotCalled")
	for _, kind := range fixture.AllKinds {
		targetStatus := waitForTargetState(t, pod.Pod, first.Name(kind), "Unrelated")
		if !strings.Contains(targetStatus.Reason, first.DNSName()) {
			t.Errorf("the reason does not name the first installation: %s", targetStatus.Reason)
		}
	}
	writes := second.Account.Requests(time.Time{}).Writes().Filter(func(r controlplane.Request) bool {
		return r.Namespace == ""
	})
	if len(writes) > 0 {
		t.Errorf("unexpected writes to cluster-scoped objects:%s", writes)
	}
	scope.Must(t, first.Call())
}
