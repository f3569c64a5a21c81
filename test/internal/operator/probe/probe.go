// Package probe provides handlers for the four kinds of call that an API server makes. Each adds a
// marker to its response, which proves that it ran and identifies the server. It then closes the
// connection, because a reused one would hide a bad certificate. The package does not depend on the
// library, so any server can host it.
package probe

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// The paths of the handlers. ConvertPath is not the usual one, at which a server would expect a CRD among its targets.
const (
	ValidatePath   = "/validate"
	MutatePath     = "/mutate"
	ConvertPath    = "/versions"
	AggregatedPath = "/apis/"
)

// Register passes the handlers to a webhook.Server's Register or a ServeMux's Handle. Their marker
// contains name, which consists of letters, digits, dots, colons and dashes.
func Register(register func(path string, handler http.Handler), name string) {
	s := marker("probe-handled-by=" + name)
	register(ValidatePath, handler(s.validate))
	register(MutatePath, handler(s.mutate))
	register(ConvertPath, handler(s.convert))
	register(AggregatedPath, handler(s.serveAggregated))
}

var markerPattern = regexp.MustCompile(`probe-handled-by=([\w.:-]+)`)

// ParseServerName returns the server name from the marker in a response or a warning.
func ParseServerName(text string) (name string, ok bool) {
	match := markerPattern.FindStringSubmatch(text)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// DisableHTTP2 disables HTTP/2, under which aggregated calls would share a handshake.
func DisableHTTP2(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }

type handler func(*http.Request) (response any, err error)

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "close")
	response, err := h(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(response) // The client reports a lost response.
}

type marker string

// validate allows every request, and returns the marker as a warning.
func (s marker) validate(r *http.Request) (any, error) {
	return admit(r, admissionv1.AdmissionResponse{Warnings: []string{string(s)}})
}

// mutate replaces the object's annotations with the marker.
func (s marker) mutate(r *http.Request) (any, error) {
	return admit(r, admissionv1.AdmissionResponse{
		PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch:     []byte(`[{"op":"add","path":"/metadata/annotations","value":{"probe":"` + s + `"}}]`),
	})
}

func admit(r *http.Request, response admissionv1.AdmissionResponse) (any, error) {
	review := admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{}}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		return nil, err
	}
	response.UID = review.Request.UID
	response.Allowed = true
	return admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response}, nil
}

// convert sets the desired apiVersion on each object, and adds the marker as an annotation.
func (s marker) convert(r *http.Request) (any, error) {
	review := apiextensionsv1.ConversionReview{Request: &apiextensionsv1.ConversionRequest{}}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		return nil, err
	}
	response := &apiextensionsv1.ConversionResponse{
		UID:    review.Request.UID,
		Result: metav1.Status{Status: metav1.StatusSuccess},
	}
	for _, raw := range review.Request.Objects {
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON(raw.Raw); err != nil {
			return nil, err
		}
		object.SetAPIVersion(review.Request.DesiredAPIVersion)
		object.SetAnnotations(map[string]string{"probe": string(s)})
		response.ConvertedObjects = append(response.ConvertedObjects, runtime.RawExtension{Object: object})
	}
	return apiextensionsv1.ConversionReview{TypeMeta: review.TypeMeta, Response: response}, nil
}

// serveAggregated serves discovery at /apis/GROUP/VERSION, and a Status with the marker below it.
func (s marker) serveAggregated(r *http.Request) (any, error) {
	if groupVersion := strings.TrimPrefix(r.URL.Path, AggregatedPath); strings.Count(groupVersion, "/") == 1 {
		return metav1.APIResourceList{
			APIVersion: "v1", Kind: "APIResourceList",
			GroupVersion: groupVersion,
			APIResources: []metav1.APIResource{{Name: "pings", Kind: "Ping", Verbs: []string{"get"}}},
		}, nil
	}
	return metav1.Status{APIVersion: "v1", Kind: "Status", Status: metav1.StatusSuccess, Message: string(s)}, nil
}
