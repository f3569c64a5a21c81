package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/hookcert/hookcert/test/bench/internal/operator"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

const (
	// concurrentCalls is the number of admission calls in a burst.
	concurrentCalls = 200
	// callTimeout is the largest timeoutSeconds that the API server allows for a webhook.
	callTimeout = 30 * time.Second
	// maxAdmissionRatio limits hookcert's CPU time for a call, relative to the stock server's.
	maxAdmissionRatio = 1.05
)

// admissionLoad describes the calls of one measurement.
type admissionLoad struct {
	sizeName string
	// size is the approximate size in bytes of an AdmissionReview.
	size int
	// burstCount is the number of bursts in a sample, and runCount the number of samples.
	burstCount, runCount int
}

// measureAdmission compares the CPU time that hookcert's server and the stock server use for concurrent calls.
func (b *benchmark) measureAdmission(t scope.T) {
	installations := newNamespace(t).installAll(t, b.contendersExcept(certController, knative))
	for _, load := range []admissionLoad{
		{sizeName: "1 KB", size: 1_000, burstCount: 3, runCount: 3 * b.runCount},
		{sizeName: "1 MB", size: 1_000_000, burstCount: 1, runCount: b.reducedRunCount(2)},
	} {
		for _, protocol := range []string{"HTTP/1.1", "HTTP/2"} {
			b.measureLoad(t, installations, load, protocol)
		}
	}
}

// measureLoad uses new pods, so that no measurement inherits the heap or the connections of another.
func (b *benchmark) measureLoad(t scope.T, installations []*installation, load admissionLoad, protocol string) {
	body := newAdmissionReview(t, load.size)
	var clients []*admissionClient
	for _, s := range installations {
		p := s.startPod()
		defer p.stop()
		p.waitUntilReady()
		client := newAdmissionClient(p, protocol, body)
		defer client.transport.CloseIdleConnections()
		// The first call opens the one HTTP/2 connection. The first burst opens
		// the HTTP/1.1 connections, and grows the server's heap.
		client.sendBurst(t.Context(), 1)
		client.sendBurst(t.Context(), concurrentCalls)
		clients = append(clients, client)
	}

	title := fmt.Sprintf("%s, %d at once, %s", load.sizeName, concurrentCalls, protocol)
	cpuTime := b.table.add("Server CPU time for an admission call of "+title+", µs", 0)
	interleave(load.runCount, clients, func(client *admissionClient) {
		start := client.pod.readCPUTime()
		for range load.burstCount {
			client.sendBurst(t.Context(), concurrentCalls)
		}
		used := client.pod.readCPUTime() - start
		callCount := load.burstCount * concurrentCalls
		cpuTime.record(client.pod.installation.contender, float64(used.Microseconds())/float64(callCount))
	})
	cpuTime.compareRatio(cpuTime.samples[floor], "stock", maxAdmissionRatio)

	failures := b.table.add(fmt.Sprintf("Failures in %d calls of %s", clients[0].callCount, title), 0)
	for _, client := range clients {
		c := client.pod.installation.contender
		failures.record(c, float64(len(client.errs)))
		if len(client.errs) > 0 {
			t.Logf("First failure of %s with %s: %v", c.name, title, client.errs[0])
		}
	}
	failures.compareMaximum(0)
}

// admissionClient calls one pod directly, and reuses its connections as the API server does.
type admissionClient struct {
	pod       *pod
	transport *http.Transport
	body      []byte
	callCount int

	mu sync.Mutex
	// errs has one element for each failed call.
	errs []error
}

// newAdmissionClient returns a client that supports only protocol, which is "HTTP/1.1" or "HTTP/2".
func newAdmissionClient(p *pod, protocol string, body []byte) *admissionClient {
	var protocols http.Protocols
	protocols.SetHTTP1(protocol == "HTTP/1.1")
	protocols.SetHTTP2(protocol == "HTTP/2")
	return &admissionClient{pod: p, body: body, transport: &http.Transport{
		Protocols:           &protocols,
		MaxIdleConnsPerHost: concurrentCalls,
		TLSClientConfig:     &tls.Config{ServerName: p.installation.host(), InsecureSkipVerify: true},
	}}
}

// sendBurst makes callCount concurrent calls, and returns when all have ended.
func (c *admissionClient) sendBurst(ctx context.Context, callCount int) {
	c.callCount += callCount
	var calls sync.WaitGroup
	for range callCount {
		calls.Go(func() {
			if err := c.call(ctx); err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.errs = append(c.errs, err)
			}
		})
	}
	calls.Wait()
}

// call returns an error unless the server allows the request.
func (c *admissionClient) call(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	url := "https://" + c.pod.addr + operator.AllowPath
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(c.body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if c.transport.Protocols.HTTP2() != (resp.ProtoMajor == 2) {
		return fmt.Errorf("response uses %s, expected %s", resp.Proto, c.transport.Protocols)
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return fmt.Errorf("read the response body: %w", err)
	}
	var review admissionv1.AdmissionReview
	if json.Unmarshal(body, &review) != nil || review.Response == nil || !review.Response.Allowed {
		return fmt.Errorf("request was not allowed: %s: %s", resp.Status, body)
	}
	return nil
}

// newAdmissionReview returns an AdmissionReview of about size bytes. Its object is mostly one string,
// which is cheap to decode, so that the handler's CPU time does not hide the server's.
func newAdmissionReview(t scope.T, size int) []byte {
	const envelopeSize = 350
	configMap := &corev1.ConfigMap{
		APIVersion: "v1", Kind: "ConfigMap", Name: "settings",
		Data: map[string]string{"data": strings.Repeat("x", size-envelopeSize)},
	}
	body, err := json.Marshal(admissionv1.AdmissionReview{
		APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview",
		Request: &admissionv1.AdmissionRequest{
			UID: "1", Operation: admissionv1.Create, Object: runtime.RawExtension{Object: configMap},
		},
	})
	scope.Must(t, err)
	return body
}
