package webhookserver

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// requestTracker counts the active handlers: those that are running and not blocked on client I/O.
// A shutdown waits for an active handler, but not for a stalled client.
//
// It limits neither the size nor the duration of a request. controller-runtime's server does not, and
// a ConversionReview can contain every object of a kind. The zero value is ready for use.
type requestTracker struct {
	activeHandlers atomic.Int64
}

// trackedRequest is the state of one request, in a single allocation.
type trackedRequest struct {
	tracker *requestTracker
	// suspendCount is the number of reads and writes in flight, plus 1 once the handler has
	// returned. The handler is active while it is 0.
	suspendCount atomic.Int32

	request http.Request
	body    trackedBody
	writer  trackedWriter
}

// wrapHandler returns a handler that calls next and tracks its requests.
func (t *requestTracker) wrapHandler(next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// Copy req, because net/http continues to use its Body.
		tracked := &trackedRequest{tracker: t, request: *req}
		tracked.body = trackedBody{req.Body, tracked}
		tracked.writer = trackedWriter{w, tracked}
		if req.Body != http.NoBody {
			tracked.request.Body = &tracked.body
		}
		t.activeHandlers.Add(1)
		defer tracked.suspend()
		next(&tracked.writer, &tracked.request)
	})
}

// hasActiveHandler reports whether any handler is running and not blocked on client I/O.
func (t *requestTracker) hasActiveHandler() bool { return t.activeHandlers.Load() > 0 }

// suspend stops counting the handler as active, until the matching resume.
func (r *trackedRequest) suspend() {
	if r.suspendCount.Add(1) == 1 {
		r.tracker.activeHandlers.Add(-1)
	}
}

func (r *trackedRequest) resume() {
	if r.suspendCount.Add(-1) == 0 {
		r.tracker.activeHandlers.Add(1)
	}
}

// trackedBody is a request body that suspends its request during each call.
type trackedBody struct {
	body    io.ReadCloser
	request *trackedRequest
}

func (b *trackedBody) Read(p []byte) (int, error) {
	b.request.suspend()
	defer b.request.resume()
	return b.body.Read(p)
}

// Close can block too, because net/http reads the remainder of the body.
func (b *trackedBody) Close() error {
	b.request.suspend()
	defer b.request.resume()
	return b.body.Close()
}

// trackedWriter is a ResponseWriter that suspends its request during each write. It has the
// optional interfaces that a handler can assert under controller-runtime's server.
type trackedWriter struct {
	http.ResponseWriter
	request *trackedRequest
}

func (w *trackedWriter) Write(p []byte) (int, error) {
	w.request.suspend()
	defer w.request.resume()
	return w.ResponseWriter.Write(p)
}

func (w *trackedWriter) Flush() {
	_ = w.FlushError() // If the flush fails, so does the next write.
}

// FlushError is for http.ResponseController.
func (w *trackedWriter) FlushError() error {
	w.request.suspend()
	defer w.request.resume()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *trackedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// CloseNotify implements the deprecated http.CloseNotifier, which k8s.io/apiserver's filters require.
func (w *trackedWriter) CloseNotify() <-chan bool {
	return w.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// Unwrap is for http.ResponseController.
func (w *trackedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
