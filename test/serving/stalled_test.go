package serving

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

const (
	mebibyte = 1 << 20
	// gracePeriod is what the manual requires in addition to the shutdown delay, which is 0 here.
	gracePeriod = 5 * time.Second
)

// echoHandler reads each request body and writes it back, as a conversion webhook does.
type echoHandler struct{ startedCount atomic.Int32 }

func (e *echoHandler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	e.startedCount.Add(1)
	if body, err := io.ReadAll(req.Body); err == nil {
		_, _ = w.Write(body) // The client checks the response.
	}
}

func (e *echoHandler) waitForRequests(t *testing.T, expected int32) {
	t.Helper()
	wait.Until(t, "the requests arrive", func() error {
		if startedCount := e.startedCount.Load(); startedCount < expected {
			return fmt.Errorf("%d of %d have arrived", startedCount, expected)
		}
		return nil
	})
}

// serveHandlers runs a server with handlers, and returns the function that stops it.
func (env *testEnvironment) startWithHandlers(handlers map[string]http.Handler) (stop func() error) {
	server := env.newServer(newBootstrapOptions())
	for path, handler := range handlers {
		server.Register(path, handler)
	}
	stop = env.startServer(server)
	env.waitForCall(&tls.Config{})
	return stop
}

// send opens a connection for protocol, sends text, and then neither sends nor reads.
func (env *testEnvironment) sendRaw(protocol, text string) *tls.Conn {
	env.t.Helper()
	cfg := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}}
	conn, err := tls.Dial("tcp", env.addr(), cfg)
	scope.Must(env.t, err)
	env.t.Cleanup(func() { conn.NetConn().Close() })
	_, err = io.WriteString(conn, text)
	scope.Must(env.t, err)
	return conn
}

// formatPartialPost returns a request with a Content-Length of size, and the first sent bytes of its body.
func formatPartialPost(path string, size, sent int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: webhook\r\nContent-Length: %d\r\n\r\n%s",
		path, size, strings.Repeat(" ", sent))
}

func newTransport(http2 bool) *http.Transport {
	return &http.Transport{
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2: http2,
		DisableKeepAlives: true,
	}
}

// post returns the response without reading its body.
func (env *testEnvironment) post(path string, http2 bool, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(env.t.Context(), http.MethodPost, env.buildURL(path), body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	return newTransport(http2).RoundTrip(req)
}

func (env *testEnvironment) postAndRead(path string, http2 bool, body io.Reader) ([]byte, error) {
	resp, err := env.post(path, http2, body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// blockingReader is an empty reader that blocks until the channel is closed.
type blockingReader <-chan struct{}

func (r blockingReader) Read([]byte) (int, error) {
	<-r
	return 0, io.EOF
}

func newSpaceReader(n int) io.Reader { return strings.NewReader(strings.Repeat(" ", n)) }

// stalledClients block the handler at /echo in a read or a write, after size bytes.
var stalledClients = map[string]func(env *testEnvironment, size int){
	"PartialBody": func(env *testEnvironment, size int) {
		env.sendRaw("http/1.1", formatPartialPost("/echo", 2*size, size))
	},
	"PartialBodyHTTP2": func(env *testEnvironment, size int) {
		body := io.MultiReader(newSpaceReader(size), blockingReader(env.t.Context().Done()))
		go env.postAndRead("/echo", true, body) //nolint:errcheck // It is expected to fail.
	},
	"UnreadResponse": func(env *testEnvironment, size int) {
		env.sendRaw("http/1.1", formatPartialPost("/echo", size, size))
	},
	"UnreadResponseHTTP2": func(env *testEnvironment, size int) {
		resp, err := env.post("/echo", true, newSpaceReader(size))
		scope.Must(env.t, err)
		env.t.Cleanup(func() { resp.Body.Close() })
	},
}

// largeBodySize exceeds the buffers between the server and a client.
const largeBodySize = 7 * mebibyte

func TestShutdown_StalledClient(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	handler := &echoHandler{}
	stop := env.startWithHandlers(map[string]http.Handler{"/echo": handler})
	env.sendRaw("h2", "")
	env.sendRaw("http/1.1", "POST /echo HTTP/1.1\r\nHost: web")
	env.sendRaw("http/1.1", formatPartialPost("/no-such-path", 1000, 500))
	stalledClients["PartialBody"](env, 1000)
	stalledClients["PartialBodyHTTP2"](env, 1000)
	stalledClients["UnreadResponse"](env, largeBodySize)
	stalledClients["UnreadResponseHTTP2"](env, largeBodySize)
	handler.waitForRequests(t, 4)

	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	select {
	case err := <-stopped:
		scope.Must(t, err)
	case <-time.After(gracePeriod):
		t.Fatal("the server still runs at the end of the grace period")
	}
}

func TestShutdown_WaitsForActiveHandler(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	arrived := make(chan struct{})
	slowHandler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		close(arrived)
		time.Sleep(gracePeriod)
		fmt.Fprint(w, "context: ", req.Context().Err())
	})
	stop := env.startWithHandlers(map[string]http.Handler{"/slow": slowHandler})
	env.sendRaw("http/1.1", formatPartialPost("/no-such-path", 1000, 500))
	response := make(chan string, 1)
	go func() {
		body, err := env.postAndRead("/slow", false, nil)
		response <- fmt.Sprint(string(body), ", error: ", err)
	}()
	<-arrived
	scope.Must(t, stop())
	if got := <-response; got != "context: <nil>, error: <nil>" {
		t.Errorf("in-flight request: %s", got)
	}
}

// No call of 1 MB fails, although the senders pause in the middle of the body.
func TestServer_ConcurrentLargeRequests(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		requestCount int
		http2        bool
		pause        time.Duration
	}{
		"PausedHTTP1": {requestCount: 50, pause: 2 * time.Second},
		"PausedHTTP2": {requestCount: 200, http2: true, pause: 2 * time.Second},
		"HTTP2":       {requestCount: 200, http2: true},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnvironment(t)
			env.startWithHandlers(map[string]http.Handler{
				"/count": http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					size, err := io.Copy(io.Discard, req.Body)
					fmt.Fprint(w, req.ProtoMajor, size, err)
				}),
			})
			transport := newTransport(testCase.http2)
			transport.DisableKeepAlives = false // HTTP/2 requests share connections.
			defer transport.CloseIdleConnections()
			expected := fmt.Sprint(1, mebibyte, nil)
			if testCase.http2 {
				expected = fmt.Sprint(2, mebibyte, nil)
			}

			payload := make([]byte, mebibyte)
			const pauseOffset = mebibyte * 9 / 10
			errs := make([]error, testCase.requestCount)
			var wg sync.WaitGroup
			for i := range errs {
				wg.Go(func() {
					body := io.MultiReader(
						bytes.NewReader(payload[:pauseOffset]),
						sleepingReader(testCase.pause),
						bytes.NewReader(payload[pauseOffset:]),
					)
					errs[i] = postAndCompare(transport, env.buildURL("/count"), body, expected)
				})
			}
			wg.Wait()
			if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > 0 {
				t.Errorf("%d of %d requests failed, the first with: %v", len(errs), testCase.requestCount, errs[0])
			}
		})
	}
}

// sleepingReader is an empty reader that sleeps for its duration.
type sleepingReader time.Duration

func (r sleepingReader) Read([]byte) (int, error) {
	time.Sleep(time.Duration(r))
	return 0, io.EOF
}

func postAndCompare(transport http.RoundTripper, url string, body io.Reader, expected string) error {
	resp, err := (&http.Client{Transport: transport}).Post(url, "application/json", body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	actual, err := io.ReadAll(resp.Body)
	if err != nil || string(actual) != expected {
		return errors.Join(fmt.Errorf("got response %q, expected %q", actual, expected), err)
	}
	return nil
}

func TestServer_LargestReviews(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	handler := &echoHandler{}
	env.startWithHandlers(map[string]http.Handler{"/echo": handler, "/validate": &admission.Webhook{
		Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
			return admission.Allowed("")
		}),
	}})

	// A conversion of a long list has no size limit. This one stalls for 3 seconds.
	resume, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	body := io.MultiReader(newSpaceReader(20*mebibyte), blockingReader(resume.Done()), newSpaceReader(mebibyte))
	response, err := env.postAndRead("/echo", false, body)
	if err != nil || len(response) != 21*mebibyte {
		t.Errorf("the conversion returned %d bytes, and the error %v", len(response), err)
	}

	// The API server accepts objects of 3 MiB, and the review of an update contains two.
	for range 3 {
		stalledClients["PartialBody"](env, largeBodySize)
	}
	var update admission.Request
	update.Object = runtime.RawExtension{Raw: fmt.Appendf(nil, `{"data":%q}`, strings.Repeat("a", 3*mebibyte))}
	update.OldObject = update.Object
	review, err := json.Marshal(map[string]any{"request": update})
	scope.Must(t, err)
	for _, http2 := range []bool{false, true} {
		response, err := env.postAndRead("/validate", http2, bytes.NewReader(review))
		if err != nil || !bytes.Contains(response, []byte(`"allowed":true`)) {
			t.Errorf("the admission returned %.200s, and the error %v", response, err)
		}
	}
}
