package kubelet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// syncPeriod is roughly how far a Pod object lags behind its server.
const syncPeriod = 500 * time.Millisecond

// Server describes the server that runs in a pod.
type Server struct {
	// Addr is the loopback address that represents the pod's port 9443. Every other port is closed.
	Addr string
	// Ready is the readiness probe.
	Ready func() error
	// Exited, if set, reports whether the server has exited. Its Pod object is then deleted.
	Exited func() bool
	// Service receives the connections to a Service that selects the pod.
	Service *service.Proxy
}

// Pod is a Pod object whose status tracks a server.
type Pod struct {
	Name string

	t        scope.T
	node     *Node
	template corev1.PodTemplateSpec
	server   Server
	// ip is never dialed: the API server requests a tunnel to it, which the node routes to direct.
	ip               string
	direct           *service.Proxy
	portForwardHangs atomic.Bool

	mu      sync.Mutex
	ready   corev1.ConditionStatus
	deleted bool
}

// CreatePod creates a running Pod in the template's namespace, and keeps its Ready
// condition up to date until t ends. Its ServiceAccount must exist.
func (n *Node) CreatePod(t scope.T, name string, template corev1.PodTemplateSpec, server Server) *Pod {
	t.Helper()
	p := &Pod{Name: name, t: t, node: n, template: *template.DeepCopy(), server: server, direct: service.Start(t)}
	index := n.addressCount.Add(1)
	p.ip = fmt.Sprintf("10.244.%d.%d", index/250, 1+index%250)
	p.direct.Pin(server.Addr)
	object := p.newObject()
	object.Spec.NodeName = nodeName
	scope.Must(t, n.Cluster.Client.Create(t.Context(), object))
	scope.Must(t, p.sync(t.Context()))

	n.mu.Lock()
	n.pods = append(n.pods, p)
	n.mu.Unlock()
	t.Cleanup(p.unregister)
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(syncPeriod) {
			_ = p.sync(ctx) // The next iteration retries.
		}
	}()
	n.waitForEndpoints(t, template.Namespace)
	return p
}

// Sync updates the Pod objects in namespace, and waits for their Services' endpoints.
func (n *Node) Sync(t scope.T, namespace string) {
	t.Helper()
	for _, p := range n.listPods() {
		if p.template.Namespace == namespace {
			scope.Must(t, p.sync(t.Context()))
		}
	}
	n.waitForEndpoints(t, namespace)
}

// HangPortForward makes the kubelet never respond to a port-forward to the pod, as on a failed node.
func (p *Pod) HangPortForward() { p.portForwardHangs.Store(true) }

// BlockConnections rejects every connection to the pod and its Service, except a port-forward.
func (p *Pod) BlockConnections() {
	closed := process.LoopbackAddr(process.ReservePort(p.t))
	p.direct.Pin(closed)
	p.server.Service.Pin(closed)
}

// Delete deletes the Pod object with no grace period, and removes the server from its Service.
func (p *Pod) Delete() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server.Service.Remove(p.server.Addr)
	scope.Must(p.t, p.delete(p.t.Context()))
	p.node.waitForEndpoints(p.t, p.template.Namespace)
}

func (n *Node) listPods() []*Pod {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.pods)
}

func (p *Pod) unregister() {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	p.node.pods = slices.DeleteFunc(p.node.pods, func(other *Pod) bool { return other == p })
}

func (p *Pod) newObject() *corev1.Pod {
	template := p.template.DeepCopy()
	template.Name = p.Name
	return &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
}

func (p *Pod) delete(ctx context.Context) error {
	p.unregister()
	err := client.IgnoreNotFound(p.node.Cluster.Client.Delete(ctx, p.newObject(), client.GracePeriodSeconds(0)))
	p.deleted = err == nil
	return err
}

func (p *Pod) sync(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.deleted:
		return nil
	case p.server.Exited != nil && p.server.Exited():
		return p.delete(ctx)
	}
	ready := corev1.ConditionTrue
	if p.server.Ready() != nil {
		ready = corev1.ConditionFalse
	}
	if ready == p.ready {
		return nil
	}
	status := fmt.Appendf(nil,
		`{"status":{"phase":"Running","podIP":%q,"podIPs":[{"ip":%[1]q}],"conditions":[{"type":"Ready","status":%q}]}}`, p.ip, ready)
	err := p.node.Cluster.Client.Status().Patch(ctx, p.newObject(), client.RawPatch(types.MergePatchType, status))
	if err == nil {
		p.ready = ready
	}
	return err
}
