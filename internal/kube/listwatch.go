package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/hookcert/hookcert/internal/target"
)

const (
	// pageSize limits the number of CRDs that are in memory with their schemas.
	pageSize = 50
	// watchIdleTimeout is slightly longer than the API server's bookmark interval of one minute. A watch that
	// is idle for that long may have a dead connection, or a proxy that drops its events. It may also be
	// healthy, because an API server that has seen no change sends no bookmark.
	watchIdleTimeout = 65 * time.Second
	// watchTimeoutSeconds lets the API server end a watch whose client has disappeared.
	watchTimeoutSeconds = 10 * 60
	// acceptMetadataList requests a list without the objects' content, if the server supports that.
	acceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// listWatch is one call of ListAndWatch.
//
// client-go's Reflector is not used because it logs and retries the errors that must be reported, cannot
// detect a watch that misses events, and uses five goroutines for each of what can be a thousand watches.
type listWatch struct {
	ListWatchOptions
	api *RESTAPI
	// resourceVersion is where the watch resumes, and objectCount is the number of objects at that version.
	resourceVersion string
	objectCount     int
	// lastEventTime is that of the last list, change or bookmark. The idle timeout counts from it, and not from the
	// start of a watch, because a proxy that drops events may also close each watch before that timeout.
	lastEventTime time.Time
}

// ListAndWatch implements API.
func (a *RESTAPI) ListAndWatch(ctx context.Context, options ListWatchOptions) error {
	lw := &listWatch{ListWatchOptions: options, api: a}
	if err := lw.list(ctx); err != nil {
		return newRequestError("list", lw.Ref, err)
	}
	for {
		err := lw.watch(ctx)
		if errors.Is(err, ErrWatchIdle) {
			if err := lw.verifyUpToDate(ctx); err != nil {
				return newRequestError("list", lw.Ref, err)
			}
		} else if err != nil {
			return newRequestError("watch", lw.Ref, err)
		}
	}
}

func (lw *listWatch) list(ctx context.Context) error {
	options := metav1.ListOptions{}
	// The watch cache responds fastest, but may ignore the page size, and all CRDs can take 100 MB.
	if allCRDs := lw.Ref.Type == target.CRD && lw.Ref.Name == ""; lw.AllowStale && !allCRDs {
		options.ResourceVersion = "0"
	}
	var objects []Object
	resourceVersion, err := lw.listPages(ctx, options, "application/json", func(raw []byte) error {
		object, err := lw.Decode(raw)
		objects = append(objects, object)
		return err
	})
	if err != nil {
		return err
	}
	lw.objectCount = len(objects)
	lw.advance(WatchEvent{Type: Listed, Objects: objects, ResourceVersion: resourceVersion})
	return nil
}

// verifyUpToDate returns ErrWatchIdle if an object has changed since the last event. It lists
// only metadata, because a cluster that sends no bookmarks causes this request every watchIdleTimeout.
func (lw *listWatch) verifyUpToDate(ctx context.Context) error {
	objectCount := 0
	resourceVersion, err := lw.listPages(ctx, metav1.ListOptions{}, acceptMetadataList, func(raw []byte) error {
		object, err := Decode[metav1.PartialObjectMetadata](raw)
		if err == nil && !isNotNewer(object.ResourceVersion, lw.resourceVersion) {
			return ErrWatchIdle
		}
		objectCount++
		return err
	})
	if err != nil {
		return err
	}
	// A list that is older than the last event indicates that etcd was restored from a backup.
	if objectCount != lw.objectCount || !isNotNewer(lw.resourceVersion, resourceVersion) {
		return ErrWatchIdle
	}
	lw.advance(WatchEvent{Type: Bookmark, ResourceVersion: resourceVersion})
	return nil
}

// listPages calls visit with the JSON of each listed object, and returns the list's resourceVersion.
func (lw *listWatch) listPages(
	ctx context.Context, options metav1.ListOptions, accept string, visit func([]byte) error,
) (string, error) {
	defer lw.api.acquireReadSlot(ctx, lw.Ref)()
	options.Limit = pageSize
	for {
		body, err := lw.api.fetch(ctx, lw.api.newListRequest(lw.Ref, options).SetHeader("Accept", accept), readTimeout)
		if err != nil {
			return "", err
		}
		page, err := Decode[rawList](body)
		if err != nil {
			return "", err
		}
		for _, raw := range page.Items {
			if err := visit(raw); err != nil {
				return "", err
			}
		}
		if page.Metadata.Continue == "" {
			return page.Metadata.ResourceVersion, nil
		}
		options.Continue = page.Metadata.Continue
		options.ResourceVersion = ""
	}
}

// watch makes one watch request. It returns nil if the watch has ended and can be resumed.
func (lw *listWatch) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	requestTime := time.Now()
	stream, err := lw.open(ctx, cancel)
	if err != nil {
		return err
	}
	defer stream.Close()
	// No event can arrive until the watch is open, so that time does not count as idle.
	lw.lastEventTime = lw.lastEventTime.Add(time.Since(requestTime))
	lw.Notify(WatchEvent{Type: Opened})

	start := time.Now()
	idleTimer := time.AfterFunc(watchIdleTimeout-time.Since(lw.lastEventTime), func() { cancel(ErrWatchIdle) })
	defer idleTimer.Stop()
	decoder := json.NewDecoder(stream)
	for eventCount := 0; ; eventCount++ {
		var event metav1.WatchEvent
		switch err := decoder.Decode(&event); {
		case err == nil:
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.As(err, new(*json.SyntaxError)):
			return err
		case eventCount == 0 && time.Since(start) < minWatchDuration:
			return ErrWatchClosed
		default:
			return nil // The API server ends each watch eventually, and so may a GOAWAY or a proxy.
		}
		idleTimer.Reset(watchIdleTimeout)
		// A decoder retains a buffer that fits its largest event, which for a thousand watches is too much memory.
		if unread, _ := io.ReadAll(decoder.Buffered()); len(bytes.TrimSpace(unread)) == 0 {
			decoder = json.NewDecoder(stream)
		}
		if err := lw.handleEvent(event); err != nil {
			return err
		}
	}
}

// open sends the watch request. It calls cancel if the response headers do not arrive in time.
func (lw *listWatch) open(ctx context.Context, cancel context.CancelCauseFunc) (stream io.ReadCloser, err error) {
	defer lw.api.acquireReadSlot(ctx, lw.Ref)()
	request := lw.api.newListRequest(lw.Ref, metav1.ListOptions{
		Watch:               true,
		ResourceVersion:     lw.resourceVersion,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(watchTimeoutSeconds)),
	})
	err = lw.api.runWithTimeout(ctx, cancel, readTimeout, func() (err error) {
		stream, err = request.MaxRetries(0).Stream(ctx)
		return err
	})
	return stream, err
}

func (lw *listWatch) handleEvent(event metav1.WatchEvent) error {
	if watch.EventType(event.Type) == watch.Error {
		status, err := Decode[metav1.Status](event.Object.Raw)
		if err != nil {
			return err
		}
		return &apierrors.StatusError{ErrStatus: *status}
	}
	object, err := lw.Decode(event.Object.Raw)
	if err != nil {
		return err
	}
	decoded := WatchEvent{Type: Changed, Objects: []Object{object}, ResourceVersion: object.GetResourceVersion()}
	switch watch.EventType(event.Type) {
	case watch.Added:
		lw.objectCount++
	case watch.Modified:
	case watch.Deleted:
		lw.objectCount--
		decoded.Type = Deleted
	case watch.Bookmark:
		decoded.Type = Bookmark
	default:
		return fmt.Errorf("unknown watch event type %q", event.Type)
	}
	lw.advance(decoded)
	return nil
}

// advance delivers event, and makes the next watch resume after it.
func (lw *listWatch) advance(event WatchEvent) {
	lw.resourceVersion = event.ResourceVersion
	lw.lastEventTime = time.Now()
	lw.Notify(event)
}
