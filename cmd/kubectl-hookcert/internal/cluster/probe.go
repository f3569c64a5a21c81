package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/target"
)

// Probe has the API server make a request to each path that the installations' targets call, and fills
// in their Probes. A port-forward goes around the cluster's network, and this request does not.
func (c *Client) Probe(ctx context.Context, timeout time.Duration, installations ...*model.Installation) {
	var all errgroup.Group
	all.SetLimit(maxRequests)
	for _, in := range installations {
		for _, t := range in.Targets {
			for _, call := range t.Calls {
				p := &model.Probe{Port: model.PortOf(call), Path: model.PathOf(call)}
				hasEndpoint := slices.ContainsFunc(in.Endpoints, func(e *model.Endpoint) bool { return e.Ready && e.Port == p.Port })
				if !hasEndpoint || slices.ContainsFunc(in.Probes, func(other *model.Probe) bool { return other.Port == p.Port && other.Path == p.Path }) {
					continue
				}
				in.Probes = append(in.Probes, p)
				all.Go(func() error {
					// Neither request has a body, so no handler can take it for a review. Some routers answer 404 to any method but POST.
					if p.Outcome, p.Detail = c.probe(ctx, timeout, http.MethodGet, in, p); p.Outcome == model.NotFound && t.Ref.Type != target.APIService {
						p.Outcome, p.Detail = c.probe(ctx, timeout, http.MethodPost, in, p)
					}
					return nil
				})
			}
		}
	}
	_ = all.Wait() // each probe has its own outcome
}

func (c *Client) probe(ctx context.Context, timeout time.Duration, method string, in *model.Installation, p *model.Probe) (model.Outcome, string) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	url := c.core.RESTClient().Get().Namespace(in.Ref.Namespace).Resource("services").Name(fmt.Sprintf("https:%s:%d", in.Ref.Name, p.Port)).SubResource("proxy").URL()
	url.Path, url.RawQuery = url.Path+p.Path, ""
	request, err := http.NewRequestWithContext(ctx, method, url.String(), nil)
	if err != nil {
		return model.NotProbed, err.Error()
	}
	// A round trip follows no redirect, which would take the user's credentials where the pod says.
	response, err := c.transport.RoundTrip(request)
	switch {
	case err != nil && ctx.Err() != nil:
		return model.Unreachable, fmt.Sprintf("no answer within %s", timeout)
	case err != nil:
		return model.NotProbed, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // The status code says enough without it.
	return outcomeOf(response.StatusCode, body)
}

var (
	wantsClientCertificate = regexp.MustCompile(`tls: (certificate required|bad certificate|unknown certificate authority)|a client certificate is required`)
	notTried               = regexp.MustCompile(`"services/proxy"|no endpoints available for service|no service port .* found|^(services|endpoints) ".*" not found`)
)

// outcomeOf tells the API server's own replies from those that it has passed on.
func outcomeOf(code int, body []byte) (model.Outcome, string) {
	message := strings.TrimSpace(string(body))
	if status := new(metav1.Status); json.Unmarshal(body, status) == nil && status.Message != "" {
		message = status.Message
	}
	switch {
	case code < http.StatusBadRequest:
		return model.Answered, ""
	case notTried.MatchString(message):
		return model.NotProbed, message
	case code == http.StatusNotFound:
		return model.NotFound, ""
	case wantsClientCertificate.MatchString(message):
		return model.NeedsClientCertificate, message
	case code < http.StatusBadGateway:
		return model.Answered, ""
	}
	return model.Unreachable, message
}
