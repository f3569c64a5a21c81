package cluster

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/status"
)

// maxReply bounds what is read from a pod. A description with a thousand targets and problems is well below it.
const maxReply = 4 << 20

// Ask connects to every endpoint of the installations, ready or not, and fills in its
// Answer. A pod gets timeout to answer, so a dead one holds up no other.
func (c *Client) Ask(ctx context.Context, timeout time.Duration, installations ...*model.Installation) {
	var all errgroup.Group
	all.SetLimit(maxRequests)
	for _, in := range installations {
		for _, e := range in.Endpoints {
			all.Go(func() error {
				ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer through a port-forward within %s", timeout))
				defer cancel()
				e.Answer = c.ask(ctx, e, in.Host())
				return nil
			})
		}
	}
	_ = all.Wait() // each answer has its own error
}

func (c *Client) ask(ctx context.Context, e *model.Endpoint, host string) model.Answer {
	if e.Pod.Name == "" {
		return model.Answer{Err: errors.New("it is no pod, so no port-forward leads to it")}
	}
	address, err := c.forward(ctx, e.Pod, e.TargetPort)
	if err != nil {
		return model.Answer{Err: err}
	}
	answer := describe(ctx, address, host)
	network, isNetworkError := errors.AsType[*net.OpError](answer.Err)
	if isNetworkError && network.Op == "remote error" && answer.Pair == nil {
		answer.Description = describe(ctx, address, status.DescriptionServerName).Description
	}
	switch err := answer.Err; {
	case answer.Pair == nil && answer.Description != nil:
		answer.Err = errors.New("no TLS handshake, because hookcert has no certificate to serve")
	case err == nil:
	case ctx.Err() != nil:
		answer.Err, answer.Reached = context.Cause(ctx), answer.Pair != nil
	case answer.Pair != nil:
	case errors.Is(err, io.EOF), isNetworkError && network.Op != "remote error":
		answer.Err = fmt.Errorf("no TLS handshake on port %d: the connection was closed, so probably nothing listens there", e.TargetPort)
	default:
		answer.Err = fmt.Errorf("no TLS handshake on port %d: %w", e.TargetPort, err)
	}
	return answer
}

// describe makes one handshake with the server at address, and asks it for its description.
func describe(ctx context.Context, address, serverName string) model.Answer {
	answer := model.Answer{Reached: true}
	// The chain is only collected here, and verified later against each bundle. It
	// arrives even from a server that then asks for a client certificate.
	dialer := tls.Dialer{Config: &tls.Config{ServerName: serverName, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		answer.Pair = pki.NewFromPeerChain(state.PeerCertificates)
		return nil
	}}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		answer.Err = err
		return answer
	}
	defer conn.Close()
	answer.Description, answer.Err = readDescription(ctx, conn, serverName)
	return answer
}

// readDescription returns neither a description nor an error for a server that answers with something else.
func readDescription(ctx context.Context, conn net.Conn, host string) (*status.PodInfo, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := &http.Request{URL: &url.URL{Host: host, Path: status.DescriptionPath}, Close: true}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxReply)), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	var pod status.PodInfo
	if err != nil || response.StatusCode != http.StatusOK || json.Unmarshal(body, &pod) != nil || !pod.Enabled {
		return nil, err
	}
	return &pod, nil
}
