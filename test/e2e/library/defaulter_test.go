package library

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// A platform webhook defaults spec.pod.resources if the field is absent. It runs after the operator's webhook, which
// only adds a label.
func TestWithDefaulter_LaterWebhookDefaultsAbsentField(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name          string
		withDefaulter func(
			*runtime.Scheme, admission.Defaulter[*v1.Workspace], ...admission.DefaulterOption,
		) *admission.Webhook
		expectedResources string
	}{
		{"WebhookServerDefaulter", func(
			s *runtime.Scheme, d admission.Defaulter[*v1.Workspace], opts ...admission.DefaulterOption,
		) *admission.Webhook {
			return webhookserver.WithDefaulter(s, d, opts...)
		}, "map[limits:map[cpu:1]]"},
		{"ControllerRuntimeDefaulter", admission.WithDefaulter[*v1.Workspace], "map[]"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster)

			// Widgets preserve unknown fields, and are decoded as Workspaces.
			crd := in.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
			crd.Spec.Conversion = nil
			crd.Spec.Versions = crd.Spec.Versions[:1]
			crd.Spec.Versions[0].Schema.OpenAPIV3Schema.XPreserveUnknownFields = new(true)
			scope.Must(t, sharedCluster.Client.Create(t.Context(), crd))
			widget := &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": in.Group() + "/v1", "kind": "Widget",
				"metadata": map[string]any{"namespace": in.Namespace, "name": "dev"},
				"spec":     map[string]any{"pod": map[string]any{"image": "golang:1.27"}},
			}}
			scheme := runtime.NewScheme()
			scheme.AddKnownTypeWithName(widget.GroupVersionKind(), &v1.Workspace{})

			configuration := in.Manifest(fixture.Mutating).(*admissionregistrationv1.MutatingWebhookConfiguration)
			template := configuration.Webhooks[0]
			template.ObjectSelector = nil
			template.Rules[0].APIGroups = []string{in.Group()}
			template.Rules[0].Resources = []string{"widgets"}
			configuration.Webhooks = nil
			for _, name := range []string{"operator", "platform"} {
				w := template.DeepCopy()
				w.Name = name + ".hookcert.test"
				w.ClientConfig.Service.Path = new("/" + name)
				configuration.Webhooks = append(configuration.Webhooks, *w)
			}
			in.CreateFrom(fixture.Mutating, configuration)
			operator.StartInProcess(in, in.Options(), operator.Options{Handlers: map[string]http.Handler{
				"/operator": tc.withDefaulter(scheme, workspaceLabeler{}),
				"/platform": &admission.Webhook{Handler: admission.HandlerFunc(defaultAbsentResources)},
			}}).WaitReady()

			var admitted *unstructured.Unstructured
			wait.Until(t, "the operator's webhook has run", func() error {
				admitted = widget.DeepCopy()
				err := sharedCluster.Client.Apply(
					t.Context(), client.ApplyConfigurationFromUnstructured(admitted), client.DryRunAll,
					client.FieldOwner("test"),
				)
				if err == nil && admitted.GetLabels()["defaulted"] != "true" {
					return fmt.Errorf("the label defaulted=true is missing from %v", admitted.GetLabels())
				}
				return err
			})
			resources, found, _ := unstructured.NestedMap(admitted.Object, "spec", "pod", "resources")
			if got := fmt.Sprint(resources); !found || got != tc.expectedResources {
				t.Errorf("resources = %s (found: %t), expected %s", got, found, tc.expectedResources)
			}
		})
	}
}

type workspaceLabeler struct{}

func (workspaceLabeler) Default(_ context.Context, w *v1.Workspace) error {
	metav1.SetMetaDataLabel(&w.ObjectMeta, "defaulted", "true")
	return nil
}

func defaultAbsentResources(_ context.Context, req admission.Request) admission.Response {
	var object struct {
		Spec struct {
			Pod struct{ Resources *corev1.ResourceRequirements }
		}
	}
	if err := json.Unmarshal(req.Object.Raw, &object); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if object.Spec.Pod.Resources != nil {
		return admission.Allowed("")
	}
	return admission.Patched("", webhook.JSONPatchOp{
		Operation: "add", Path: "/spec/pod/resources", Value: json.RawMessage(`{"limits":{"cpu":"1"}}`),
	})
}

// The schema defaults backup.enabled to true, and requires retry.limit.
func TestWithDefaulter_PersistsExplicitZeroValue(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name         string
		defaulter    specDefaulter
		expectedSpec string
	}{
		{"FalseOverridesSchemaDefault", func(s *testResourceSpec) {
			s.Backup = &backupSpec{Enabled: false}
		}, "map[backup:map[enabled:false]]"},
		{"ZeroInRequiredField", func(s *testResourceSpec) {
			s.Retry = &retrySpec{Limit: 0}
		}, "map[retry:map[limit:0]]"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster)

			type properties = map[string]apiextensionsv1.JSONSchemaProps
			crd := in.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
			crd.Spec.Conversion = nil
			crd.Spec.Versions = crd.Spec.Versions[:1]
			crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: properties{
				"spec": {Type: "object", Properties: properties{
					"backup": {
						Type: "object",
						Properties: properties{
							"enabled": {Type: "boolean", Default: &apiextensionsv1.JSON{Raw: []byte("true")}},
						},
					},
					"retry": {
						Type: "object", Properties: properties{"limit": {Type: "integer"}}, Required: []string{"limit"},
					},
				}},
			}}
			scope.Must(t, sharedCluster.Client.Create(t.Context(), crd))
			widget := &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": in.Group() + "/v1", "kind": "Widget",
				"metadata": map[string]any{"namespace": in.Namespace, "name": "sample"},
				"spec":     map[string]any{},
			}}
			scheme := runtime.NewScheme()
			scheme.AddKnownTypeWithName(widget.GroupVersionKind(), &testResource{})

			configuration := in.Manifest(fixture.Mutating).(*admissionregistrationv1.MutatingWebhookConfiguration)
			hook := &configuration.Webhooks[0]
			hook.ObjectSelector = nil
			hook.ClientConfig.Service.Path = new("/operator")
			hook.Rules[0].APIGroups = []string{in.Group()}
			hook.Rules[0].Resources = []string{"widgets"}
			in.CreateFrom(fixture.Mutating, configuration)
			operator.StartInProcess(in, in.Options(), operator.Options{Handlers: map[string]http.Handler{
				"/operator": webhookserver.WithDefaulter(scheme, tc.defaulter),
			}}).WaitReady()

			wait.Until(t, "the webhook is called", func() error {
				admitted := widget.DeepCopy()
				err := sharedCluster.Client.Apply(
					t.Context(), client.ApplyConfigurationFromUnstructured(admitted), client.DryRunAll,
					client.FieldOwner("test"),
				)
				switch {
				case apierrors.IsInvalid(err):
					t.Fatalf("the defaulted object is rejected: %v", err)
				case err == nil && admitted.GetLabels()["defaulted"] != "true":
					return fmt.Errorf("the label defaulted=true is missing from %v", admitted.GetLabels())
				}
				return err
			})
			scope.Must(
				t,
				sharedCluster.Client.Apply(
					t.Context(), client.ApplyConfigurationFromUnstructured(widget), client.FieldOwner("test"),
				),
			)
			scope.Must(t, sharedCluster.Client.Get(t.Context(), client.ObjectKeyFromObject(widget), widget))
			if got := fmt.Sprint(widget.Object["spec"]); got != tc.expectedSpec {
				t.Errorf("the stored spec is %s, expected %s", got, tc.expectedSpec)
			}
		})
	}
}

type testResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              testResourceSpec `json:"spec"`
}

type testResourceSpec struct {
	Backup *backupSpec `json:"backup,omitempty"`
	Retry  *retrySpec  `json:"retry,omitempty"`
}

type backupSpec struct {
	Enabled bool `json:"enabled"`
}

type retrySpec struct {
	Limit int `json:"limit"`
}

func (r *testResource) DeepCopyObject() runtime.Object {
	clone := &testResource{TypeMeta: r.TypeMeta, ObjectMeta: *r.DeepCopy()}
	if r.Spec.Backup != nil {
		clone.Spec.Backup = new(*r.Spec.Backup)
	}
	if r.Spec.Retry != nil {
		clone.Spec.Retry = new(*r.Spec.Retry)
	}
	return clone
}

// specDefaulter mutates the spec of a testResource, and sets the label "defaulted" to record that it ran.
type specDefaulter func(*testResourceSpec)

func (f specDefaulter) Default(_ context.Context, r *testResource) error {
	metav1.SetMetaDataLabel(&r.ObjectMeta, "defaulted", "true")
	f(&r.Spec)
	return nil
}
