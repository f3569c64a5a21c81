// Package kubelet is a fake node, on which an operator's manifests can be tested unchanged. It
// provides a pod template's environment and Secret volumes to a local process, and routes the cluster
// IP of any Service that selects the pod's webhook port. Each pod has a Pod object with a status and
// an address, and its webhook port can be forwarded. Kubernetes' own controllers manage the Endpoints
// and EndpointSlices.
//
// It runs no image, and does not enforce the security context or resource limits.
package kubelet

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// Node runs pods.
type Node struct {
	Cluster *controlplane.Cluster
	// Service is the default proxy for Server.Service, which routes to the pods that are ready.
	Service *service.Proxy

	t scope.T
	// endpoint forwards to the kubelet's own server.
	endpoint *service.Proxy

	mu   sync.Mutex
	pods []*Pod
	// addressCount counts the allocated pod IPs.
	addressCount atomic.Uint32
}

// Start starts a dedicated cluster, and a node with no pods.
func Start(t scope.T) *Node {
	t.Helper()
	n := &Node{t: t, Service: service.Start(t), endpoint: service.Start(t)}
	n.Cluster = controlplane.StartWithEgress(t, n.route)
	n.register()
	n.Cluster.StartControllers(t, "endpoint", "endpointslice", "endpointslicemirroring")
	return n
}

// PrepareEnvironment returns the environment of the pod's first container. Its TMPDIR has a copy of
// each Secret that is mounted below /tmp.
func (n *Node) PrepareEnvironment(pod corev1.PodTemplateSpec) []string {
	n.t.Helper()
	var env []string
	for _, v := range pod.Spec.Containers[0].Env {
		if from := v.ValueFrom; from != nil {
			if from.FieldRef == nil || from.FieldRef.FieldPath != "metadata.namespace" {
				n.t.Fatalf("the fake kubelet cannot resolve valueFrom of variable %s", v.Name)
			}
			v.Value = pod.Namespace
		}
		env = append(env, v.Name+"="+v.Value)
	}
	return append(env, "TMPDIR="+n.mountTmp(pod))
}

// mountTmp returns a directory that represents the pod's /tmp, with a copy of each Secret that is
// mounted below it. An unprivileged process cannot be given mounts elsewhere.
func (n *Node) mountTmp(pod corev1.PodTemplateSpec) string {
	t := n.t
	t.Helper()
	tmp := t.TempDir()
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		relativePath, ok := strings.CutPrefix(mount.MountPath, "/tmp/")
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.Secret != nil })
		if !ok || i < 0 {
			continue
		}
		source := pod.Spec.Volumes[i].Secret
		var secret corev1.Secret
		scope.Must(t, n.Cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: pod.Namespace, Name: source.SecretName},
			&secret))
		files := secret.Data
		if len(source.Items) > 0 {
			files = map[string][]byte{}
			for _, item := range source.Items {
				files[item.Path] = secret.Data[item.Key]
			}
		}
		scope.Must(t, os.MkdirAll(filepath.Join(tmp, relativePath), 0o755))
		for name, content := range files {
			scope.Must(t, os.WriteFile(filepath.Join(tmp, relativePath, name), content, 0o400))
		}
	}
	return tmp
}

// route serves a connection to the kubelet, to a pod's webhook port, or to a cluster IP and port that
// target it.
func (n *Node) route(conn net.Conn, addr string) {
	if addr == n.endpoint.Addr() {
		n.endpoint.Serve(conn)
		return
	}
	pods := n.listPods()
	for _, pod := range pods {
		if addr == net.JoinHostPort(pod.ip, strconv.Itoa(webhook.DefaultPort)) {
			pod.direct.Serve(conn)
			return
		}
	}
	var services corev1.ServiceList
	if len(pods) == 0 || n.Cluster.Client.List(n.t.Context(), &services) != nil {
		return
	}
	for _, s := range services.Items {
		for _, p := range s.Spec.Ports {
			i := slices.IndexFunc(pods, func(pod *Pod) bool {
				return selects(s, pod.template) && isWebhookPort(p.TargetPort, pod.template)
			})
			if i >= 0 && addr == net.JoinHostPort(s.Spec.ClusterIP, strconv.Itoa(int(p.Port))) {
				pods[i].server.Service.Serve(conn)
				return
			}
		}
	}
}

func selects(s corev1.Service, pod corev1.PodTemplateSpec) bool {
	return s.Namespace == pod.Namespace && len(s.Spec.Selector) > 0 &&
		labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(pod.Labels))
}

func isWebhookPort(target intstr.IntOrString, pod corev1.PodTemplateSpec) bool {
	if target.Type == intstr.Int {
		return target.IntValue() == webhook.DefaultPort
	}
	return slices.ContainsFunc(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return p.Name == target.StrVal && int(p.ContainerPort) == webhook.DefaultPort
		})
	})
}
