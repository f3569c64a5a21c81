package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/hookcert/hookcert/internal/resource"
)

const (
	dialTimeout = 10 * time.Second
	readTimeout = 20 * time.Second
	// writeTimeout exceeds the maximum timeout of an admission webhook, whose error is more informative.
	writeTimeout = 35 * time.Second
	// maxTimeoutExtension lets every timeout exceed the API server's own request timeout of one minute.
	maxTimeoutExtension = 45 * time.Second
	// clockSyncTimeout is short because start-up waits for it.
	clockSyncTimeout = 2 * time.Second
	// maxConcurrentReads limits the lists, watch requests and access reviews that await a response, for each resource
	// type. Each named target has its own, and hundreds at once would open as many connections and
	// overflow the API server's queues. The limit is per type, so that a webhook configuration never waits behind CRDs.
	maxConcurrentReads = 16
)

// RESTAPI implements API with client-go's REST client.
type RESTAPI struct {
	client *rest.RESTClient
	dialer *connrotation.Dialer
	// readSlots maps a resource.Type to a semaphore, a channel with the capacity maxConcurrentReads.
	readSlots sync.Map
	// lastLatency is the duration of the last request that received a response or timed out.
	lastLatency atomic.Int64
	// responseCount counts the requests that received a response.
	responseCount atomic.Int64
}

// NewRESTAPI returns an API with its own connections, which passes the Date header of every
// response to clock. It makes no request.
func NewRESTAPI(cfg *rest.Config, clock *Clock) (*RESTAPI, error) {
	cfg = rest.CopyConfig(cfg)
	statusScheme := runtime.NewScheme()
	metav1.AddToGroupVersion(statusScheme, schema.GroupVersion{Version: "v1"})
	cfg.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(statusScheme).WithoutConversion(),
	}
	cfg.Timeout = 0 // It would end every watch.
	cfg.QPS = -1    // Resource limits the writes.
	cfg.RateLimiter = nil
	cfg.WarningHandler = rest.NoWarnings{}
	cfg.UserAgent = resource.FieldManager
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	dialer := connrotation.NewDialer(cfg.Dial)
	cfg.Dial = dialer.DialContext
	cfg.Wrap(clock.wrapTransport)

	client, err := rest.UnversionedRESTClientFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("build a client for the API server: %w", err)
	}
	return &RESTAPI{client: client, dialer: dialer}, nil
}

// Close closes all connections, which ends their goroutines.
func (a *RESTAPI) Close() { a.dialer.CloseAll() }

// SyncClock implements API. An error response has a Date header too. With no response the clock is unchanged.
func (a *RESTAPI) SyncClock(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, clockSyncTimeout)
	defer cancel()
	a.client.Get().AbsPath("/version").MaxRetries(0).Do(ctx)
}

// Send implements API.
func (a *RESTAPI) Send(ctx context.Context, r Request) ([]byte, error) {
	if r.Ref.Type == resource.AccessReviews {
		defer a.acquireReadSlot(ctx, r.Ref)()
	}
	var request *rest.Request
	switch r.Verb {
	case "get":
		request = a.client.Get().AbsPath(r.Ref.CollectionPath(), r.Ref.Name)
	case "discover":
		request = a.client.Get().AbsPath("/apis", r.Ref.APIVersion())
	case "list":
		request = a.newListRequest(r.Ref, metav1.ListOptions{LabelSelector: r.LabelSelector})
	case "create":
		request = a.client.Post().AbsPath(r.Ref.CollectionPath()).SetHeader("Content-Type", runtime.ContentTypeJSON)
	default:
		request = a.client.Patch(r.PatchType).AbsPath(r.Ref.CollectionPath(), r.Ref.Name)
	}
	timeout := readTimeout
	if r.Body != nil {
		// At high verbosity client-go logs a body that it holds as bytes, and a Secret contains private keys.
		request.Param("fieldManager", resource.FieldManager).Body(bytes.NewReader(r.Body))
		timeout = writeTimeout
	}
	if r.PatchType == types.ApplyYAMLPatchType {
		request.Param("force", "true")
	}
	return a.fetch(ctx, request, timeout)
}

func (a *RESTAPI) newListRequest(ref resource.Ref, options metav1.ListOptions) *rest.Request {
	if ref.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", ref.Name).String()
	}
	return a.client.Get().AbsPath(ref.CollectionPath()).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// acquireReadSlot waits until fewer than maxConcurrentReads requests for the type of ref await a response.
func (a *RESTAPI) acquireReadSlot(ctx context.Context, ref resource.Ref) (release func()) {
	stored, _ := a.readSlots.LoadOrStore(ref.Type, make(chan struct{}, maxConcurrentReads))
	slots := stored.(chan struct{})
	select {
	case slots <- struct{}{}:
		return func() { <-slots }
	case <-ctx.Done():
		return func() {} // The request fails with the context's error.
	}
}

// fetch sends request once and returns the response body. The loop retries, from a newer state.
// The body is read as a stream, so that client-go cannot log it.
func (a *RESTAPI) fetch(ctx context.Context, request *rest.Request, timeout time.Duration) (body []byte, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err = a.runWithTimeout(ctx, cancel, timeout, func() error {
		stream, err := request.MaxRetries(0).Stream(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		body, err = io.ReadAll(stream)
		return err
	})
	return body, err
}

// runWithTimeout calls request, and cancels ctx with ErrRequestTimeout if that takes longer than timeout.
// The timeout is extended by twice the last latency, so that requests to a slow API server succeed on retry.
func (a *RESTAPI) runWithTimeout(
	ctx context.Context, cancel context.CancelCauseFunc, timeout time.Duration, request func() error,
) error {
	start := time.Now()
	responseCount := a.responseCount.Load()
	extension := min(2*time.Duration(a.lastLatency.Load()), maxTimeoutExtension)
	timer := time.AfterFunc(timeout+extension, func() { cancel(ErrRequestTimeout) })
	err := request()
	timer.Stop()
	hasResponse := err == nil || errors.As(err, new(*apierrors.StatusError))
	if !hasResponse && !errors.Is(context.Cause(ctx), ErrRequestTimeout) {
		return err
	}
	a.lastLatency.Store(int64(time.Since(start)))
	if hasResponse {
		a.responseCount.Add(1)
		return err
	}
	// If no other request has received a response meanwhile, the pooled connections are probably dead too.
	// A write is no evidence of that, because it can wait for an admission webhook.
	if timeout == readTimeout && a.responseCount.CompareAndSwap(responseCount, responseCount+1) {
		a.Close()
	}
	return ErrRequestTimeout
}
