// Package kube is hookcert's access to the API server. [Resource] caches one object and applies
// its desired state; it makes every write except Events.
//
// The package uses client-go's REST client, and not a manager's client or a shared informer, because
// start-up can afford neither discovery nor a cache sync, because a CRD's schema must not be retained,
// and because a denied list must affect readiness and not only be logged.
package kube

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// API is the API server. [RESTAPI] implements it, and so does the simulation.
// Every method blocks, so only tasks call them.
type API interface {
	// Send makes one request and returns the response body as JSON.
	Send(ctx context.Context, request Request) ([]byte, error)
	// ListAndWatch lists objects and then watches them, until ctx ends or a new list is required.
	// It always returns an error.
	ListAndWatch(ctx context.Context, options ListWatchOptions) error
	// SyncClock makes a request in order to read the Date header. It requires no permission.
	SyncClock(ctx context.Context)
}

// Client is an API together with the loop that runs its requests as tasks.
type Client struct {
	API    API
	Loop   reconcile.Loop
	Timing config.Timing
}

// NewRetrier returns a Retrier on the client's loop.
func (c Client) NewRetrier() *reconcile.Retrier {
	return reconcile.NewRetrier(c.Loop, c.Timing.MaxRetryDelay())
}

// Request is one API request.
type Request struct {
	// Verb is "get", "list", "create", "patch", or "discover" for the resources in the API group of Ref.
	Verb string
	// Ref is the object. For a list, its name becomes a field selector, as RBAC's resourceNames requires.
	Ref resource.Ref
	// LabelSelector applies to a list.
	LabelSelector string
	PatchType     types.PatchType
	Body          []byte
}

// Object is a decoded API object.
type Object interface{ GetResourceVersion() string }

// Decoder decodes an object from JSON, and may drop the fields that are not used.
type Decoder[T any] func(raw []byte) (*T, error)

// Decode is the Decoder for a type with JSON tags.
func Decode[T any](raw []byte) (*T, error) {
	object := new(T)
	return object, json.Unmarshal(raw, object)
}

// rawList is a list whose items are not decoded yet.
type rawList struct {
	Metadata metav1.ListMeta   `json:"metadata"`
	Items    []json.RawMessage `json:"items"`
}

// List makes a consistent read of a few objects.
func List[T any](
	ctx context.Context, api API, ref resource.Ref, labelSelector string, decode Decoder[T],
) ([]*T, error) {
	list, err := send(ctx, api, Request{Verb: "list", Ref: ref, LabelSelector: labelSelector}, Decode[rawList])
	if err != nil {
		return nil, err
	}
	items := make([]*T, len(list.Items))
	for i, raw := range list.Items {
		if items[i], err = decode(raw); err != nil {
			return nil, newRequestError("list", ref, err)
		}
	}
	return items, nil
}

// IsServed reports whether API discovery lists resourceType. It requires no permission.
func IsServed(ctx context.Context, api API, resourceType resource.Type) (bool, error) {
	request := Request{Verb: "discover", Ref: resource.Ref{Type: resourceType}}
	list, err := send(ctx, api, request, Decode[metav1.APIResourceList])
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Name == resourceType.Plural
	}), nil
}

func send[T any](ctx context.Context, api API, request Request, decode Decoder[T]) (*T, error) {
	body, err := api.Send(ctx, request)
	if err != nil {
		return nil, newRequestError(request.Verb, request.Ref, err)
	}
	object, err := decode(body)
	if err != nil {
		return nil, newRequestError(request.Verb, request.Ref, err)
	}
	return object, nil
}

// Digest returns a hash of the JSON of declaration, which must be plain data. The result is stored in annotations.
func Digest(declaration any) string {
	raw, _ := json.Marshal(declaration)
	sum := sha256.Sum256(raw)
	return hex.EncodeToString(sum[:16])
}
