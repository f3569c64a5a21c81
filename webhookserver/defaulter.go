package webhookserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/internal/admissionpatch"
)

// Defaulter sets the defaults of an object of type T. It is the interface that
// controller-runtime has declared as admission.Defaulter since v0.23. With
// [runtime.Object] as T, it is admission.CustomDefaulter.
type Defaulter[T runtime.Object] interface {
	Default(ctx context.Context, obj T) error
}

// WithDefaulter is controller-runtime's admission.WithDefaulter, but patches only what
// defaulter changed. If defaulter takes a [runtime.Object], it gets the Go type that
// scheme has for the kind of the object in the request.
//
// controller-runtime compares the request with the Go object, so its patch also adds
// every zero-valued field without omitempty, such as "resources": {}. Later
// webhooks and policies then see those fields as set, and skip their own defaults.
//
// A struct, list element or map value that defaulter adds is written as
// encoding/json encodes it, zero fields included. In an object that the request
// already has, a field is written only if its encoding changes. To default such a
// field to false, 0 or "", make the field a pointer.
//
// With [admission.DefaulterRemoveUnknownOrOmitableFields], the patch also removes
// the fields that the Go type does not encode.
func WithDefaulter[T runtime.Object](scheme *runtime.Scheme, defaulter Defaulter[T], opts ...admission.DefaulterOption) *admission.Webhook {
	prune := slices.ContainsFunc(opts, func(opt admission.DefaulterOption) bool {
		// An option sets an unexported field, so only its address identifies it.
		return reflect.ValueOf(opt).Pointer() ==
			reflect.ValueOf(admission.DefaulterRemoveUnknownOrOmitableFields).Pointer()
	})
	return &admission.Webhook{Handler: &defaultingHandler[T]{
		scheme:         scheme,
		decoder:        admission.NewDecoder(scheme),
		anyKindDecoder: serializer.NewCodecFactory(scheme).UniversalDeserializer(),
		defaulter:      defaulter,
		prune:          prune,
	}}
}

// defaultingHandler responds as controller-runtime's handler does, except for the patch.
type defaultingHandler[T runtime.Object] struct {
	scheme *runtime.Scheme
	// decoder decodes into a given Go type. anyKindDecoder looks the Go type up in the scheme.
	decoder        admission.Decoder
	anyKindDecoder runtime.Decoder
	defaulter      Defaulter[T]
	prune          bool
}

func (h *defaultingHandler[T]) Handle(ctx context.Context, req admission.Request) admission.Response {
	if req.Operation == admissionv1.Delete {
		return admission.Allowed("")
	}
	obj, err := h.decode(req)
	if err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	original := obj.DeepCopyObject()
	if err := h.defaulter.Default(admission.NewContextWithRequest(ctx, req), obj); err != nil {
		return newDeniedResponse(err)
	}
	ops, err := h.createPatch(req.Object.Raw, original, obj)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.Patched("", ops...)
}

// createPatch returns the JSON patch that applies the defaulter's change to raw.
func (h *defaultingHandler[T]) createPatch(
	raw []byte, original, defaulted runtime.Object,
) ([]jsonpatch.Operation, error) {
	if !h.prune && equalObjects(original, defaulted) {
		return nil, nil
	}
	before, err := encodeObject(original)
	if err != nil {
		return nil, fmt.Errorf("encode the object: %w", err)
	}
	after, err := encodeObject(defaulted)
	if err != nil {
		return nil, fmt.Errorf("encode the defaulted object: %w", err)
	}
	return admissionpatch.CreatePatch(raw, before, after, h.prune)
}

// equalObjects returns reflect.DeepEqual(a, b).
func equalObjects(a, b runtime.Object) bool {
	if a, ok := a.(*unstructured.Unstructured); ok {
		b, ok := b.(*unstructured.Unstructured)
		return ok && admissionpatch.EqualUnstructured(a.Object, b.Object)
	}
	return reflect.DeepEqual(a, b)
}

// encodeObject returns the JSON that json.Marshal returns for obj.
func encodeObject(obj runtime.Object) ([]byte, error) {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		// MarshalJSON encodes the same map, but json.Marshal would then parse its result to validate it.
		return json.Marshal(u.Object)
	}
	return json.Marshal(obj)
}

// decode returns the object in the request.
func (h *defaultingHandler[T]) decode(req admission.Request) (T, error) {
	goType := reflect.TypeFor[T]()
	if goType.Kind() != reflect.Pointer {
		return h.decodeAnyKind(req)
	}
	obj := reflect.New(goType.Elem()).Interface().(T)
	if h.tryFastDecode(req.Object.Raw, obj) {
		return obj, nil
	}
	// Every other case, and every error, is delegated to controller-runtime's decoder.
	obj = reflect.New(goType.Elem()).Interface().(T)
	return obj, h.decoder.Decode(req, obj)
}

// tryFastDecode decodes raw into obj with fewer passes than h.decoder, and reports whether it succeeded.
func (h *defaultingHandler[T]) tryFastDecode(raw []byte, obj runtime.Object) bool {
	if u, ok := obj.(runtime.Unstructured); ok {
		content, err := admissionpatch.DecodeUnstructured(raw)
		if err != nil {
			return false
		}
		u.SetUnstructuredContent(content)
		return true
	}
	// h.decoder parses the object twice, first only to determine its kind. The kind is
	// nearly always T's, so parse the object once and check the kind afterwards.
	kinds, _, err := h.scheme.ObjectKinds(obj)
	return err == nil && utiljson.Unmarshal(raw, obj) == nil &&
		slices.Contains(kinds, obj.GetObjectKind().GroupVersionKind())
}

// decodeAnyKind is decode for a defaulter that takes an interface.
func (h *defaultingHandler[T]) decodeAnyKind(req admission.Request) (obj T, err error) {
	decoded, err := runtime.Decode(h.anyKindDecoder, req.Object.Raw)
	if err != nil {
		return obj, err
	}
	obj, ok := decoded.(T)
	if !ok {
		return obj, fmt.Errorf("the defaulter takes a %s, but the request contains a %T", reflect.TypeFor[T](), decoded)
	}
	return obj, nil
}

// newDeniedResponse returns the response for a defaulter's error, with the error's status if it has one.
func newDeniedResponse(err error) admission.Response {
	var apiStatus apierrors.APIStatus
	if !errors.As(err, &apiStatus) {
		return admission.Denied(err.Error())
	}
	status := apiStatus.Status()
	return admission.Response{Result: &status}
}
