package library

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fake/serviceca"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// annotateService sets annotations on the Service, and removes those that are nil.
func annotateService(in *fixture.Installation, annotations map[string]any) {
	in.T.Helper()
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	scope.Must(in.T, err)
	object := service.NewExternalName(in.Namespace, fixture.ServiceName)
	scope.Must(in.T, in.Cluster.Client.Patch(in.T.Context(), object, client.RawPatch(types.MergePatchType, patch)))
}

func checkServiceNotWritten(in *fixture.Installation) {
	in.T.Helper()
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources("services"); len(writes) > 0 {
		in.T.Errorf("the Service was written:%s", writes)
	}
}

func TestServiceCASource_RotationUnderLoad(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	in.Patch(fixture.Mutating, fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, serviceca.InjectAnnotation))
	serviceCA := serviceca.Start(in)
	opts := in.NewSourceOptions("service-ca")
	d := operator.StartUnderLoad(in, opts, opts)

	// The first rotation updates the Secret before the roots. The second updates both together.
	ca := serviceCA.Rotate()
	d.WaitSignedBy(ca.Certificate)
	serviceCA.PublishRoots()
	wait.Until(t, "the new root is published", func() error { return in.VerifyChain(in.IssueLeaf(ca).Chain()) })
	ca = serviceCA.Rotate()
	serviceCA.PublishRoots()
	d.WaitSignedBy(ca.Certificate)
	d.Pods[0].WaitNoProblem()
	d.StopLoadAndCheck()

	checkNoSecretWritten(in)
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources(fixture.Mutating.Resource()); len(writes) > 0 {
		t.Errorf("unexpected writes to the target that Service CA injects:%s", writes)
	}
}

func TestServiceCASource_ReportsIssuanceErrors(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	annotateService(in, map[string]any{serviceca.RequestAnnotation: "another"})
	in.WriteSecret(fixture.SourceSecretName, fixture.Files{"note": testpki.NewCA(t, testpki.Spec{}).PEM()})
	serviceca.Start(in)
	pod := operator.StartInProcess(in, in.NewSourceOptions("service-ca"), operator.Options{}).Pod
	pod.WaitUnready(`already requests the Secret "another"`)
	checkServiceNotWritten(in)

	annotateService(in, map[string]any{serviceca.RequestAnnotation: fixture.SourceSecretName})
	pod.WaitUnready("Service CA reports: secret " + in.Namespace + "/" + fixture.SourceSecretName +
		" does not have corresponding service UID")
}

func TestServiceCASource_SkipsRequestOnSecretNameConflict(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	in.WriteSecret(fixture.SourceSecretName, fixture.Files{"note": []byte("user data")})
	serviceca.Start(in)
	pod := operator.StartInProcess(in, in.NewSourceOptions("service-ca"), operator.Options{}).Pod
	pod.WaitProblem("NotOurs", fixture.SourceSecretName)
	checkServiceNotWritten(in)

	scope.Must(t, sharedCluster.Client.Delete(t.Context(), &corev1.Secret{
		Namespace: in.Namespace,
		Name:      fixture.SourceSecretName,
	}))
	pod.WaitReady()
	in.WaitServing()
	pod.WaitNoProblem()
}

func TestServiceCASource_ReportsFailureAnnotationsAtRetryLimit(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	const cause = "the Secret does not have corresponding service UID"
	annotateService(in, map[string]any{
		serviceca.RequestAnnotation:                                fixture.SourceSecretName,
		"service.alpha.openshift.io/serving-cert-generation-error": cause,
		"service.beta.openshift.io/serving-cert-generation-error":  cause,
		serviceca.AlphaFailuresAnnotation:                          serviceca.MaxFailures,
		serviceca.FailuresAnnotation:                               serviceca.MaxFailures,
	})
	serviceca.Start(in)
	pod := operator.StartInProcess(in, in.NewSourceOptions("service-ca"), operator.Options{})
	pod.WaitProblem("InvalidSource", cause, serviceca.AlphaFailuresAnnotation, serviceca.FailuresAnnotation)

	annotateService(in, map[string]any{serviceca.AlphaFailuresAnnotation: nil, serviceca.FailuresAnnotation: nil})
	pod.WaitReady()
	in.WaitServing()
}

func TestServiceCASource_PreservesAlphaAnnotation(t *testing.T) {
	t.Parallel()
	startReplica := func(t *testing.T, secretName string) (*fixture.Installation, *operator.Pod) {
		in := fixture.New(t, sharedCluster, fixture.Validating)
		annotateService(in, map[string]any{serviceca.AlphaRequestAnnotation: secretName})
		serviceca.Start(in)
		return in, operator.StartInProcess(in, in.NewSourceOptions("service-ca"), operator.Options{}).Pod
	}
	t.Run("SameSecret", func(t *testing.T) {
		t.Parallel()
		in, pod := startReplica(t, fixture.SourceSecretName)
		pod.WaitReady()
		in.WaitServing()
		checkServiceNotWritten(in)
	})
	t.Run("OtherSecret", func(t *testing.T) {
		t.Parallel()
		in, pod := startReplica(t, "another")
		pod.WaitProblem("NotOurs", `"another"`)
		checkServiceNotWritten(in)
	})
}

func TestServiceCASource_ValidatesExtraNames(t *testing.T) {
	t.Parallel()
	for name, accepted := range map[string]bool{
		"webhook.ns.svc.cluster.local":         true,
		"metrics-webhook.ns.svc":               false,
		"metrics-webhook.ns.svc.cluster.local": false,
	} {
		_, err := bootstrap.New(sharedCluster.API.Config(), bootstrap.Options{
			Enabled: true, Source: "service-ca", SourceSecret: fixture.SourceSecretName, Service: "webhook", Namespace: "ns",
			ExtraNames: []string{name}, Metrics: prometheus.NewRegistry(),
		})
		if accepted != (err == nil) || err != nil && !strings.Contains(err.Error(), "--webhook-cert-extra-names") {
			t.Errorf("%s: got error %v, expected accepted = %t", name, err, accepted)
		}
	}
}
