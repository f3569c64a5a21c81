package controlplane

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// Proxy injects faults into individual requests between a replica and the API server. It serves
// plain HTTP on loopback, and adds the credentials itself.
//
//	proxy := controlplane.StartProxy(t, in.Account.Config())
//	proxy.Intercept(func(call *controlplane.ProxyRequest) {
//		if call.IsWrite() && call.Resource == "secrets" {
//			call.Fail(http.StatusConflict)
//		}
//	})
//	operator.StartInProcess(in, in.Options(), operator.Options{API: proxy.Config()})
type Proxy struct {
	server   *httptest.Server
	upstream *httputil.ReverseProxy

	mu          sync.Mutex
	interceptor func(*ProxyRequest)
	dateShift   time.Duration
	watches     map[*ProxyRequest]context.CancelFunc
}

// StartProxy returns a proxy that forwards everything with cfg's identity, until t ends.
func StartProxy(t scope.T, cfg *rest.Config) *Proxy {
	t.Helper()
	target, err := url.Parse(cfg.Host)
	scope.Must(t, err)
	transport, err := rest.TransportFor(cfg)
	scope.Must(t, err)

	p := &Proxy{watches: map[*ProxyRequest]context.CancelFunc{}}
	p.upstream = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		// An API server that is down closes the connection; it does not respond with 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(resp *http.Response) error {
			if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
				resp.Header.Set("Date", p.formatShiftedDate(date))
			}
			return nil
		},
	}
	p.server = httptest.NewServer(http.HandlerFunc(p.serve))
	t.Cleanup(func() {
		// Not Close, which would wait for the watches of a replica that is still stopping.
		p.server.Config.Close()
	})
	return p
}

// Config returns a client configuration that connects through the proxy.
func (p *Proxy) Config() *rest.Config { return &rest.Config{Host: p.server.URL, QPS: -1} }

// Intercept calls f, concurrently, for every later request. If f returns without having handled the
// request, the proxy forwards it, so sleeping in f delays it. A nil f removes the interceptor.
func (p *Proxy) Intercept(f func(*ProxyRequest)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interceptor = f
}

// ShiftDate adds d to the Date header of every response, which simulates clock skew.
func (p *Proxy) ShiftDate(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dateShift = d
}

// CloseWatches closes the connection of every open watch, and returns their count.
func (p *Proxy) CloseWatches() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cancel := range p.watches {
		cancel()
	}
	return len(p.watches)
}

func (p *Proxy) formatShiftedDate(date time.Time) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return date.Add(p.dateShift).UTC().Format(http.TimeFormat)
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	call := newProxyRequest(p, w, r.WithContext(ctx))

	p.mu.Lock()
	interceptor := p.interceptor
	if call.Verb == "watch" {
		p.watches[call] = cancel
	}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, call)
	}()

	if interceptor != nil {
		interceptor(call)
	}
	if !call.handled {
		call.Forward()
	}
	if call.dropped {
		panic(http.ErrAbortHandler)
	}
}
