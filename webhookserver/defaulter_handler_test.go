package webhookserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/webhookserver"
)

// spy is a defaulter that records its arguments, changes nothing, and returns err.
type spy[T runtime.Object] struct {
	err     error
	obj     T
	request admission.Request
}

func (s *spy[T]) Default(ctx context.Context, obj T) error {
	s.obj = obj
	s.request, _ = admission.RequestFromContext(ctx)
	return s.err
}

// customDefaulter is a defaulter for one Go type in the form that every supported
// controller-runtime accepts.
type customDefaulter[T runtime.Object] struct{ typed webhookserver.Defaulter[T] }

func (d customDefaulter[T]) Default(ctx context.Context, obj runtime.Object) error {
	return d.typed.Default(ctx, obj.(T))
}

// newStockWebhook returns controller-runtime's own webhook for defaulter.
func newStockWebhook[T runtime.Object](
	defaulter webhookserver.Defaulter[T], opts ...admission.DefaulterOption,
) *admission.Webhook {
	empty := reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
	return admission.WithCustomDefaulter(scheme.Scheme, empty, customDefaulter[T]{defaulter}, opts...)
}

func TestWithDefaulter_CustomDefaulterGetsRegisteredType(t *testing.T) {
	var defaulter admission.CustomDefaulter = customDefaulter[*corev1.Pod]{podDefaulter(func(pod *corev1.Pod) error {
		pod.Spec.Hostname = "h"
		return nil
	})}
	hook := webhookserver.WithDefaulter(scheme.Scheme, defaulter)

	got, err := admit(t.Context(), hook, []byte(`{"apiVersion":"v1","kind":"Pod","spec":{"future":1}}`))
	expected := `{"apiVersion":"v1","kind":"Pod","spec":{"future":1,"hostname":"h"}}`
	if err != nil || !equalJSON(got, []byte(expected)) {
		t.Errorf("got      %s (error: %v)\nwant %s", got, err, expected)
	}
	resp := hook.Handle(t.Context(), newCreateRequest([]byte(`{"apiVersion":"example.com/v1","kind":"Widget"}`)))
	if resp.Allowed || resp.Result.Code != http.StatusBadRequest || !strings.Contains(resp.Result.Message, "Widget") {
		t.Errorf("an unregistered kind got %v, expected a 400 response that names the kind", resp.Result)
	}
}

func TestWithDefaulter_MatchesStockHandler(t *testing.T) {
	t.Run("RegisteredType", compareHandlers[*corev1.Pod])
	t.Run("UnregisteredType", compareHandlers[*job])
	t.Run("Unstructured", compareHandlers[*unstructured.Unstructured])
}

func compareHandlers[T runtime.Object](t *testing.T) {
	defaulterErrors := []error{
		nil, errors.New("denied"), fmt.Errorf("wrapped: %w", apierrors.NewTooManyRequests("retry later", 1)),
	}
	for _, raw := range []string{
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"},"future":1}`,
		`{"apiVersion":"v1","kind":"Pod","spec":{"Hostname":"a","activeDeadlineSeconds":9007199254740993}}`,
		`{"apiVersion":"v1","kind":"Pod","spec":1}`,
		`{"apiVersion":"v1","kind":"Pod"} {}`,
		`{"apiVersion":"v1","kind":"Service"}`,
		`{"apiVersion":"v2","kind":"Pod"}`,
		`{"apiVersion":"a/b/v1","kind":"Pod"}`,
		`{"kind":"Pod"}`,
		`{"metadata":{"name":"a"}}`,
		`null`,
		``,
	} {
		for _, op := range []admissionv1.Operation{admissionv1.Create, admissionv1.Update, admissionv1.Delete} {
			for _, err := range defaulterErrors {
				req := newCreateRequest([]byte(raw))
				req.UID = "uid"
				req.Operation = op
				hookcert := &spy[T]{err: err}
				stock := &spy[T]{err: err}
				got := webhookserver.WithDefaulter(scheme.Scheme, hookcert).Handle(t.Context(), req)
				expected := newStockWebhook(stock).Handle(t.Context(), req)
				if !reflect.DeepEqual(hookcert, stock) {
					t.Errorf("%s of %q: the defaulter received %+v, expected %+v", op, raw, hookcert, stock)
				}
				if got.Allowed != expected.Allowed ||
					!reflect.DeepEqual(got.Result, expected.Result) || len(got.Patch) > 0 {
					response, _ := json.Marshal(got)
					t.Errorf("%s of %q: got %s, expected %v and no patch", op, raw, response, expected.Result)
				}
			}
		}
	}
}
