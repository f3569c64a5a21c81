package controlplane

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ProxyRequest is an intercepted request to the API server. An interceptor may call at most one of the methods
// that handle it, once.
type ProxyRequest struct {
	// Verb is get, list, watch, create, update, patch or delete.
	Verb string
	// Resource is the plural. Name is empty for a list, watch or create.
	Resource, Name string
	Request        *http.Request

	proxy   *Proxy
	w       http.ResponseWriter
	handled bool
	dropped bool
}

func newProxyRequest(p *Proxy, w http.ResponseWriter, r *http.Request) *ProxyRequest {
	c := &ProxyRequest{Request: r, proxy: p, w: w}

	// /api/VERSION or /apis/GROUP/VERSION, then [/namespaces/NAMESPACE]/RESOURCE[/NAME].
	path := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	prefix := 3
	if path[0] == "api" {
		prefix = 2
	}
	path = path[min(prefix, len(path)):]
	if len(path) > 2 && path[0] == "namespaces" {
		path = path[2:]
	}
	path = append(path, "", "")
	c.Resource = path[0]
	c.Name = path[1]

	switch {
	case r.Method == http.MethodPost:
		c.Verb = "create"
	case r.Method == http.MethodPut:
		c.Verb = "update"
	case r.Method != http.MethodGet:
		c.Verb = strings.ToLower(r.Method)
	case r.URL.Query().Get("watch") == "true":
		c.Verb = "watch"
	case c.Resource != "" && c.Name == "":
		c.Verb = "list"
	default:
		c.Verb = "get"
	}
	return c
}

// IsWrite reports whether the request is a mutation. An access review is not.
func (c *ProxyRequest) IsWrite() bool {
	return c.Request.Method != http.MethodGet && c.Resource != "selfsubjectaccessreviews"
}

// Forward sends the request to the API server, and returns when the response has been relayed.
func (c *ProxyRequest) Forward() {
	c.handled = true
	c.proxy.upstream.ServeHTTP(c.w, c.Request)
}

// Drop closes the connection without forwarding the request.
func (c *ProxyRequest) Drop() {
	c.handled = true
	c.dropped = true
}

// DropResponse forwards a request other than a watch, discards the response, and returns its status code.
// The connection is closed when the interceptor returns, so killing the client before then simulates a
// crash just after a write.
func (c *ProxyRequest) DropResponse() int {
	c.Drop()
	response := httptest.NewRecorder()
	c.proxy.upstream.ServeHTTP(response, c.Request.WithContext(context.WithoutCancel(c.Request.Context())))
	return response.Code
}

// Fail responds with the Status that the API server sends for code. It sets no Retry-After, so
// client-go returns the error instead of retrying.
func (c *ProxyRequest) Fail(code int) {
	err := apierrors.NewGenericServerResponse(code, c.Verb, schema.GroupResource{Resource: c.Resource}, c.Name,
		"injected", 0, false)
	c.respond(code, toStatus(err))
}

// ExpireWatch responds to a watch with the error that its resourceVersion is too old.
func (c *ProxyRequest) ExpireWatch() {
	c.respond(http.StatusOK, map[string]any{
		"type":   "ERROR",
		"object": toStatus(apierrors.NewResourceExpired("too old resource version")),
	})
}

func toStatus(err *apierrors.StatusError) metav1.Status {
	s := err.Status()
	s.APIVersion = "v1"
	s.Kind = "Status"
	return s
}

func (c *ProxyRequest) respond(code int, body any) {
	c.handled = true
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("Date", c.proxy.formatShiftedDate(time.Now()))
	c.w.WriteHeader(code)
	_ = json.NewEncoder(c.w).Encode(body) // The client may have disconnected.
}

// ForwardWithDate is like Forward, but sets the Date header of this response to date.
func (c *ProxyRequest) ForwardWithDate(date time.Time) {
	c.w = datedWriter{c.w, date}
	c.Forward()
}

type datedWriter struct {
	http.ResponseWriter
	date time.Time
}

func (w datedWriter) WriteHeader(code int) {
	w.Header().Set("Date", w.date.UTC().Format(http.TimeFormat))
	w.ResponseWriter.WriteHeader(code)
}

// Unwrap lets http.ResponseController flush watch events.
func (w datedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// FailWithStatus responds with the Status of err, and sets Retry-After if err suggests a delay.
func (c *ProxyRequest) FailWithStatus(err *apierrors.StatusError) {
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		c.w.Header().Set("Retry-After", strconv.Itoa(seconds))
	}
	c.respond(int(err.Status().Code), toStatus(err))
}

// Hang blocks until the client cancels the request, which is never forwarded.
func (c *ProxyRequest) Hang() {
	c.Drop()
	// A server detects that its client has disconnected only after the body has been read.
	_, _ = io.Copy(io.Discard, c.Request.Body)
	<-c.Request.Context().Done()
}

// DropWatchEvents accepts a watch and closes it after its timeoutSeconds, but delivers no event.
func (c *ProxyRequest) DropWatchEvents() {
	c.handled = true
	c.w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(c.w).Flush() // The client may have disconnected.
	seconds, _ := strconv.Atoi(c.Request.URL.Query().Get("timeoutSeconds"))
	select {
	case <-c.Request.Context().Done():
	case <-time.After(time.Duration(seconds) * time.Second):
	}
}
