package library

import (
	"errors"
	"fmt"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
)

const failOpenPatch = `[{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Ignore"}]`

func startEnforcingReplica(in *fixture.Installation, objects ...client.Object) *operator.InProcess {
	in.T.Helper()
	opts := in.NewRegistrationOptions(objects...)
	opts.Certs.RegisterPolicy = bootstrap.RegisterEnforce
	r := operator.StartInProcess(in, opts, operator.Options{})
	r.WaitReady()
	return r
}

func TestRegisterPreserve_RetainsAndReportsDrift(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	r := startRegisteringReplica(in, in.NewValidatingManifest())
	scope.Must(t, r.CheckNoProblem())

	in.Patch(fixture.Validating, failOpenPatch)
	in.WaitForEvents(bootstrap.ReasonDrifted, 1)
	scope.Must(
		t,
		r.CheckProblem(bootstrap.ReasonDrifted, "validating.hookcert.test", "failurePolicy", "register-policy=enforce"),
	)
	if got := *in.GetValidatingConfiguration().Webhooks[0].FailurePolicy; got != admissionregistrationv1.Ignore {
		t.Errorf("failurePolicy is %s, expected Ignore", got)
	}
	if status := r.Status(); !meta.IsStatusConditionFalse(status.Conditions, bootstrap.ConditionDegraded) {
		t.Errorf("expected Degraded=False for preserved drift, got %+v", status.Conditions)
	}

	in.Patch(fixture.Validating, `[{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Fail"}]`)
	r.WaitNoProblem()
}

func TestRegisterEnforce_RevertsWebhookDrift(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	replicas := []*operator.InProcess{
		startEnforcingReplica(in, in.NewValidatingManifest()), startEnforcingReplica(in, in.NewValidatingManifest()),
	}
	in.WaitServing()
	expected := in.GetValidatingConfiguration().Webhooks

	for _, patch := range []string{
		failOpenPatch,
		`[{"op":"replace","path":"/webhooks/0/rules","value":[]}]`,
		`[{"op":"add","path":"/webhooks/0/objectSelector/matchLabels/never","value":"true"}]`,
		`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions","value":[{"key":"kubernetes.io/metadata.name","operator":"DoesNotExist"}]}]`,
		`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"https://127.0.0.1:1"}}]`,
		`[{"op":"remove","path":"/webhooks"},{"op":"remove","path":"/metadata/annotations"}]`,
	} {
		in.Patch(fixture.Validating, patch)
		wait.Until(t, "the patch is reverted: "+patch, func() error {
			if got := in.GetValidatingConfiguration().Webhooks; !equality.Semantic.DeepEqual(got, expected) {
				return fmt.Errorf("the webhooks are %v", got)
			}
			return errors.Join(in.Call(), replicas[0].CheckNoProblem(), replicas[1].CheckNoProblem())
		})
	}
	in.WaitForEvents("Enforced", 1)
	in.Account.CheckNothingForbidden()
}

func TestRegisterEnforce_RevertsConversionAndAPIServiceDrift(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.CreateFrom(fixture.CRD, in.NewBundleCRD())
	in.AddKinds(fixture.APIService)
	r := startEnforcingReplica(in, in.NewBundleCRD(), in.Manifest(fixture.APIService))
	in.WaitServing()

	for kind, patch := range map[fixture.Kind]string{
		fixture.CRD:        `[{"op":"replace","path":"/spec/conversion/webhook/clientConfig/service/path","value":"/elsewhere"}]`,
		fixture.APIService: `[{"op":"remove","path":"/spec/caBundle"},{"op":"add","path":"/spec/insecureSkipTLSVerify","value":true}]`,
	} {
		expected := in.Get(kind).Object["spec"]
		in.Patch(kind, patch)
		wait.Until(t, "the patch is reverted: "+patch, func() error {
			if got := in.Get(kind).Object["spec"]; !equality.Semantic.DeepEqual(got, expected) {
				return fmt.Errorf("the spec is %v", got)
			}
			return r.CheckNoProblem()
		})
	}
	in.WaitServing()
}

// reapplyPatch applies patch whenever isReverted returns true, until duration has elapsed. It returns the number of
// patches applied.
func reapplyPatch(
	t *testing.T, in *fixture.Installation, duration time.Duration, patch string,
	isReverted func(admissionregistrationv1.ValidatingWebhook) bool,
) (patchCount int) {
	t.Helper()
	for deadline := time.Now().Add(duration); time.Now().Before(deadline); wait.Sleep(t, 20*time.Millisecond) {
		if isReverted(in.GetValidatingConfiguration().Webhooks[0]) {
			in.Patch(fixture.Validating, patch)
			patchCount++
		}
	}
	return patchCount
}

func TestRegisterEnforce_RetainsOnlyAKSSelector(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	startEnforcingReplica(in, in.NewValidatingManifest())
	const aksLabel = "kubernetes.azure.com/managedby"
	for range 5 {
		in.Patch(fixture.Validating, fmt.Sprintf(`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions",
			"value":[{"key":%q,"operator":"DoesNotExist"},{"key":"shop.example/tier","operator":"DoesNotExist"}]}]`, aksLabel))
		wait.Until(t, "only the other requirement is removed", func() error {
			if got := in.GetValidatingConfiguration().Webhooks[0].NamespaceSelector.MatchExpressions; len(got) != 1 ||
				got[0].Key != aksLabel {
				return fmt.Errorf("the requirements are %v", got)
			}
			return nil
		})
	}
}

func TestRegisterEnforce_RateLimitsAndReportsWriteConflictLoop(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	r := startEnforcingReplica(in, in.NewValidatingManifest())
	failsClosed := func(w admissionregistrationv1.ValidatingWebhook) bool {
		return *w.FailurePolicy == admissionregistrationv1.Fail
	}
	patchCount := 0
	wait.Until(t, "the conflicting field manager is reported", func() error {
		patchCount += reapplyPatch(t, in, time.Second, failOpenPatch, failsClosed)
		return r.CheckProblem(bootstrap.ReasonRival, `"admin"`)
	})
	// The rate limit is a burst of 10 writes, and then one write per 30s.
	if patchCount += reapplyPatch(t, in, 4*time.Second, failOpenPatch, failsClosed); patchCount > 13 {
		t.Errorf("the patch was applied %d times, expected at most 13", patchCount)
	}
	wait.Until(t, "the last patch is reverted", func() error {
		if !failsClosed(in.GetValidatingConfiguration().Webhooks[0]) {
			return errors.New("the webhook fails open")
		}
		return nil
	})
}

// The operator's earlier version created the configuration with its own code, so hookcert owns none of its fields.
func TestRegisterEnforce_RemovesUndeclaredWebhooksOnAdoption(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	existing := in.NewValidatingManifest()
	obsolete := existing.Webhooks[0].DeepCopy()
	unmanaged := existing.Webhooks[0].DeepCopy()
	obsolete.Name = "retired.hookcert.test"
	obsolete.Rules = nil
	unmanaged.Name = "foreign.hookcert.test"
	unmanaged.Rules = nil
	unmanaged.ClientConfig.Service.Name = "another"
	existing.Webhooks = append(existing.Webhooks, *obsolete, *unmanaged)
	in.CreateFrom(fixture.Validating, existing)
	checkWebhookNames := func(expected string) error {
		var names []string
		for _, webhook := range in.GetValidatingConfiguration().Webhooks {
			names = append(names, webhook.Name)
		}
		if got := fmt.Sprint(names); got != expected {
			return fmt.Errorf("the webhooks are %s, expected %s", got, expected)
		}
		return nil
	}

	preservingReplica := startRegisteringReplica(in, in.NewValidatingManifest())
	in.WaitServing()
	scope.Must(t, preservingReplica.CheckProblem(bootstrap.ReasonDrifted, `"retired.hookcert.test" is not declared`))
	scope.Must(t, checkWebhookNames("[validating.hookcert.test retired.hookcert.test foreign.hookcert.test]"))

	traffic := in.StartLoad()
	startEnforcingReplica(in, in.NewValidatingManifest())
	wait.Until(t, "the obsolete webhook is removed", func() error {
		return errors.Join(
			checkWebhookNames("[validating.hookcert.test foreign.hookcert.test]"), preservingReplica.CheckNoProblem(),
		)
	})
	traffic.WaitForCalls(3)
	traffic.StopAndCheck()
}

func TestRegisterEnforce_NoConflictBetweenOperatorVersions(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	oldReplica := startEnforcingReplica(in, in.NewValidatingManifest())
	upgraded := in.NewValidatingManifest()
	upgraded.Webhooks[0].TimeoutSeconds = new(int32(29))
	startEnforcingReplica(in, upgraded)
	wait.CheckInvariant(t, 2*time.Second, "the old replica does not revert the new declaration", func() error {
		if got := *in.GetValidatingConfiguration().Webhooks[0].TimeoutSeconds; got != 29 {
			return fmt.Errorf("timeoutSeconds is %d, expected 29", got)
		}
		return nil
	})
	scope.Must(t, oldReplica.CheckProblem(bootstrap.ReasonWaiting, "declared by another version"))
}
