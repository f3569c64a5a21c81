// Package cluster fills the model from a live cluster, connects to its pods, and
// makes the few writes that the commands need. It never reads a Secret's data.
package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// Client talks to one cluster.
type Client struct {
	config  *rest.Config
	objects dynamic.Interface
	// metadata gets and patches. Its replies have only an object's metadata, so no Secret's data reaches the plugin.
	metadata  metadata.Interface
	core      corev1client.CoreV1Interface
	transport http.RoundTripper
}

// New returns a client. It makes no request.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // maxRequests limits the load instead
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	onlyMetadata, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{config: config, objects: objects, metadata: onlyMetadata, core: core, transport: transport}, nil
}

func resourceOf(ref resource.Ref) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: ref.Group, Version: "v1", Resource: ref.Plural}
}

// list returns the JSON of each object that q selects.
func (c *Client) list(ctx context.Context, q query) (items [][]byte, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.objects.Resource(resourceOf(q.ref)).Namespace(q.ref.Namespace).List(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{LabelSelector: q.labels}, func(item runtime.Object) error {
		raw, err := json.Marshal(item.(runtime.Unstructured).UnstructuredContent())
		if err != nil {
			return err
		}
		items = append(items, raw)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", q.ref, err)
	}
	return items, nil
}

// ConfigMap returns a ConfigMap as a target, or nil if it does not exist.
func (c *Client) ConfigMap(ctx context.Context, ref resource.Ref) (*target.Target, error) {
	stored, err := c.core.ConfigMaps(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return target.FromConfigMap(&stored.ObjectMeta, stored.Data), nil
}

// Annotations returns an object's annotations.
func (c *Client) Annotations(ctx context.Context, ref resource.Ref) (map[string]string, error) {
	object, err := c.metadata.Resource(resourceOf(ref)).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return object.Annotations, nil
}

// Annotate sets one annotation. If version is not empty, it fails unless the object still has that resourceVersion.
func (c *Client) Annotate(ctx context.Context, ref resource.Ref, version, key, value string) error {
	metadata := map[string]any{"annotations": map[string]string{key: value}}
	if version != "" {
		metadata["resourceVersion"] = version
	}
	patch := map[string]any{"metadata": metadata}
	body, err := json.Marshal(patch)
	if err != nil {
		return fmt.Errorf("encode the patch for %s: %w", ref, err)
	}
	// The plugin writes under the library's name, because Flux drops the fields of a manager whose name starts with kubectl.
	options := metav1.PatchOptions{FieldManager: resource.FieldManager}
	_, err = c.metadata.Resource(resourceOf(ref)).Namespace(ref.Namespace).Patch(ctx, ref.Name, types.MergePatchType, body, options)
	if err != nil {
		return fmt.Errorf("patch %s: %w", ref, err)
	}
	return nil
}
