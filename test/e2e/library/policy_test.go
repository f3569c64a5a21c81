package library

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// applyInjectedPolicy runs inject to generate the ValidatingAdmissionPolicy for the targets of in, and creates the
// policy and its binding.
func applyInjectedPolicy(t *testing.T, in *fixture.Installation) {
	t.Helper()
	labels := map[string]string{"app": "operator"}
	objects := []client.Object{
		&corev1.Service{
			APIVersion: "v1", Kind: "Service", Name: fixture.ServiceName,
			Spec: corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{{Port: in.Service.Port()}}},
		},
		&appsv1.Deployment{
			APIVersion: "apps/v1", Kind: "Deployment", Name: "operator",
			Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					ServiceAccountName: in.Account.Name, Containers: []corev1.Container{{Name: "manager"}},
				},
			}},
		},
	}
	for _, kind := range fixture.AllKinds {
		objects = append(objects, in.Manifest(kind))
	}
	input, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": objects})
	scope.Must(t, err)
	path := filepath.Join(t.TempDir(), "operator.json")
	scope.Must(t, os.WriteFile(path, input, 0o600))
	for _, object := range fixture.DecodeManifests(
		t, plugin.New(t, "--namespace="+in.Namespace).Run("inject", "-f", path).Expect(0).Stdout,
	) {
		if strings.HasPrefix(object.GetKind(), "ValidatingAdmissionPolicy") {
			scope.Must(t, in.Cluster.Client.Create(t.Context(), object))
		}
	}
}

// createLargeTargets creates a configuration with 600 webhooks, of which the last calls another server, and a CRD
// of 700 KB.
func createLargeTargets(in *fixture.Installation) {
	configuration := in.NewValidatingManifest()
	for i := 1; i < 600; i++ {
		hook := *configuration.Webhooks[0].DeepCopy()
		hook.Name = fmt.Sprintf("w%d.hookcert.test", i)
		hook.ObjectSelector.MatchLabels = map[string]string{"never": "set"}
		configuration.Webhooks = append(configuration.Webhooks, hook)
	}
	configuration.Webhooks[599].ClientConfig.Service.Name = "other-service"
	in.CreateFrom(fixture.Validating, configuration)

	crd := in.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
	fields := map[string]apiextensionsv1.JSONSchemaProps{}
	for i := range 1500 {
		fields[fmt.Sprint("field", i)] = apiextensionsv1.JSONSchemaProps{
			Type: "string", Description: strings.Repeat("It describes a field. ", 9),
		}
	}
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = fields
	in.CreateFrom(fixture.CRD, crd)
}

func TestAdmissionPolicy_RestrictsOnlyOperatorWrites(t *testing.T) {
	t.Parallel()
	sharedCluster.RequireVersion(t, "1.30", "older versions have no ValidatingAdmissionPolicy")
	c := controlplane.Start(t)
	in := fixture.New(t, c, fixture.Mutating, fixture.APIService)
	createLargeTargets(in)
	opts := in.Options()
	in.GrantPermissions(opts.Certs)
	applyInjectedPolicy(t, in)
	operatorClient, err := client.New(in.Account.Config(), client.Options{Scheme: c.Client.Scheme()})
	scope.Must(t, err)
	checkDenied := func(err error) error {
		if err == nil || !strings.Contains(err.Error(), "denied request: The operator") {
			return errors.Join(errors.New("the policy did not deny the request"), err)
		}
		return nil
	}

	tokenSecret := fmt.Appendf(
		nil, `{"apiVersion":"v1","kind":"Secret","type":%q,"metadata":{"name":%q,"annotations":{%q:"default"}}}`,
		corev1.SecretTypeServiceAccountToken, fixture.SecretName, corev1.ServiceAccountNameKey,
	)
	wait.Until(t, "the policy denies a ServiceAccount token Secret", func() error {
		secret := &corev1.Secret{Namespace: in.Namespace, Name: fixture.SecretName}
		return checkDenied(
			operatorClient.Patch(
				t.Context(), secret, client.RawPatch(types.ApplyPatchType, tokenSecret), client.FieldOwner("intruder"),
				client.DryRunAll,
			),
		)
	})

	r := operator.StartInProcess(in, fixture.WithLongSettle(opts), operator.Options{})
	r.WaitReady()
	in.WaitServing()
	scope.Must(t, r.Stop())

	buildAddPatch := func(path, value string) string {
		return fmt.Sprintf(`[{"op":"add","path":%q,"value":%s}]`, path, value)
	}
	const crdClientConfigPath = "/spec/conversion/webhook/clientConfig"
	webhookPatches := []string{
		buildAddPatch("/webhooks/0/rules/0/resources", `["secrets"]`),
		buildAddPatch("/webhooks/0/namespaceSelector", `{}`),
		buildAddPatch("/webhooks/0/failurePolicy", `"Ignore"`),
		buildAddPatch("/webhooks/0/matchConditions", `[{"name":"never","expression":"false"}]`),
		buildAddPatch("/webhooks/0/clientConfig/service/path", `"/other"`),
		buildAddPatch("/webhooks/0/clientConfig", `{"url":"https://elsewhere.example"}`),
	}
	metadataPatches := []string{
		buildAddPatch("/metadata/labels", `{"a":"b"}`),
		buildAddPatch("/metadata/finalizers", `["example.com/stay"]`),
		buildAddPatch("/metadata/annotations/cert-manager.io~1inject-ca-from", `"a/b"`),
	}
	for kind, patches := range map[fixture.Kind][]string{
		fixture.Mutating: append(append(webhookPatches, metadataPatches...),
			buildAddPatch("/webhooks/0/reinvocationPolicy", `"IfNeeded"`),
			`[{"op":"remove","path":"/webhooks"}]`,
			`[{"op":"copy","from":"/webhooks/0","path":"/webhooks/1"},{"op":"add","path":"/webhooks/1/name","value":"more.hookcert.test"}]`),
		fixture.Validating: {
			buildAddPatch("/webhooks/598/timeoutSeconds", `1`),
			buildAddPatch("/webhooks/599/clientConfig/caBundle", `"Cg=="`),
			`[{"op":"move","from":"/webhooks/598","path":"/webhooks/597"}]`,
		},
		fixture.CRD: {
			buildAddPatch("/spec/versions/0/schema/openAPIV3Schema/properties/field7/type", `"integer"`),
			buildAddPatch(
				"/spec/conversion",
				`{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],"clientConfig":{"url":"https://elsewhere.example"}}}`,
			),
			buildAddPatch(crdClientConfigPath+"/service/namespace", `"default"`),
			buildAddPatch("/spec/names/shortNames", `["w"]`), metadataPatches[0],
		},
		fixture.APIService: append(
			[]string{
				buildAddPatch("/spec/versionPriority", `1`),
				buildAddPatch("/spec/service/name", `"other"`),
			}, metadataPatches...,
		),
	} {
		for _, patchJSON := range patches {
			patch := client.RawPatch(types.JSONPatchType, []byte(patchJSON))
			err := checkDenied(operatorClient.Patch(t.Context(), in.Get(kind), patch, client.DryRunAll))
			if err != nil {
				t.Errorf("the operator's patch of the %s %s: %v", kind, patchJSON, err)
			}
			if err := c.Client.Patch(t.Context(), in.Get(kind), patch, client.DryRunAll); err != nil {
				t.Errorf("an admin's patch of the %s %s: %v", kind, patchJSON, err)
			}
		}
	}

	opts.Certs.Settle *= 3 // Each write to these large targets is slow.
	r = operator.StartInProcess(in, opts, operator.Options{})
	r.WaitReady()
	revokedRoot := in.CA()
	in.AnnotateSecret("hookcert.io/revoke", "1")
	in.WaitForRootRemoval(revokedRoot)
	in.WaitServing()
	r.WaitNoProblem()
}
