package kubelet

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

const nodeName = "fake-node"

// register starts the kubelet's server, and creates the Node by which the API server finds it.
func (n *Node) register() {
	n.t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{name}", n.portForward)
	server := httptest.NewTLSServer(mux) // The API server verifies a kubelet only if it is given a CA.
	n.t.Cleanup(server.Close)
	n.endpoint.Pin(server.Listener.Addr().String())

	scope.Must(n.t, n.Cluster.Client.Create(n.t.Context(), &corev1.Node{
		Name: nodeName,
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: n.endpoint.Port()}},
		},
	}))
}

// portForward serves SPDY, which the API server uses with a kubelet even if its own client uses a WebSocket.
func (n *Node) portForward(w http.ResponseWriter, r *http.Request) {
	pods := n.listPods()
	i := slices.IndexFunc(pods, func(p *Pod) bool {
		return p.template.Namespace == r.PathValue("namespace") && p.Name == r.PathValue("name")
	})
	if i < 0 {
		http.Error(w, "pod does not exist", http.StatusNotFound)
		return
	}
	pod := pods[i]
	if pod.portForwardHangs.Load() {
		select {
		case <-r.Context().Done():
		case <-pod.t.Context().Done():
		}
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return // Handshake has written the response.
	}

	streams := make(chan httpstream.Stream)
	done := make(chan struct{})
	defer close(done)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r,
		func(stream httpstream.Stream, replySent <-chan struct{}) error {
			go func() {
				<-replySent
				select {
				case streams <- stream:
				case <-done:
				}
			}()
			return nil
		})
	if conn == nil {
		return
	}
	defer conn.Close()

	// A forwarded connection is two streams with one request ID: one for data and one for an error.
	unpaired := map[string]httpstream.Stream{}
	for {
		select {
		case <-conn.CloseChan():
			return
		case <-pod.t.Context().Done():
			return
		case stream := <-streams:
			id := stream.Headers().Get(corev1.PortForwardRequestIDHeader)
			switch other := unpaired[id]; {
			case other == nil:
				unpaired[id] = stream
			case stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData:
				go pod.forward(stream, other)
			default:
				go pod.forward(other, stream)
			}
		}
	}
}

// forward connects a stream to the pod's port. Its connection error resembles containerd's.
func (p *Pod) forward(data, errorStream httpstream.Stream) {
	defer data.Close()
	defer errorStream.Close()
	port := data.Headers().Get(corev1.PortHeader)
	var server net.Conn
	if port == strconv.Itoa(webhook.DefaultPort) {
		server, _ = net.Dial("tcp", p.server.Addr)
	}
	if server == nil {
		fmt.Fprintf(errorStream,
			"error forwarding port %s to pod %s, uid : failed to connect to localhost:%[1]s inside namespace: "+
				"dial tcp4 127.0.0.1:%[1]s: connect: connection refused", port, p.Name)
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, data)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(data, server)
}
