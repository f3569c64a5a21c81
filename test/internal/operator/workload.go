package operator

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// DeploymentName is the name of a Workload's Deployment. Its pods are operator-1, operator-2 and so on.
const DeploymentName = "operator"

// Workload is an installation on a node, with the objects that the kubectl plugin discovers: a Service
// with a selector, a Deployment, and a Pod for each server.
type Workload struct {
	*fixture.Installation
	Node *kubelet.Node

	template corev1.PodTemplateSpec
	podCount int
	// process is the pod that RollOut started last.
	process *Process
}

// NewWorkload is like fixture.New, with a Service that has a cluster IP. Nothing is deployed yet.
func NewWorkload(t scope.T, node *kubelet.Node, kinds ...fixture.Kind) *Workload {
	t.Helper()
	w := &Workload{Installation: fixture.New(t, node.Cluster), Node: node}
	w.template = w.Template()
	c := node.Cluster.Client

	service := &corev1.Service{Namespace: w.Namespace, Name: fixture.ServiceName}
	_, err := controllerutil.CreateOrUpdate(t.Context(), c, service, func() error {
		service.Spec = corev1.ServiceSpec{
			Selector: w.template.Labels,
			Ports:    []corev1.ServicePort{{Name: "https", Port: w.Service.Port(), TargetPort: intstr.FromString("webhook")}},
		}
		return nil
	})
	scope.Must(t, err)
	w.Create(kinds...)
	return w
}

// Template returns a valid pod template that the Service selects, and whose container has args.
func (w *Workload) Template(args ...string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		Namespace: w.Namespace, Labels: map[string]string{"app": DeploymentName},
		Spec: corev1.PodSpec{
			ServiceAccountName: w.Account.Name,
			Containers: []corev1.Container{{
				Name: "manager", Image: "operator", Args: args,
				Ports: []corev1.ContainerPort{
					{Name: "webhook", ContainerPort: int32(webhook.DefaultPort)}, {Name: "health", ContainerPort: 8081},
				},
				ReadinessProbe: &corev1.Probe{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromString("health")}},
			}},
		},
	}
}

// Deploy creates or replaces the Deployment. It starts no pod, but pods that are created later use template.
func (w *Workload) Deploy(template corev1.PodTemplateSpec) {
	w.T.Helper()
	w.template = template
	d := &appsv1.Deployment{Namespace: w.Namespace, Name: DeploymentName}
	_, err := controllerutil.CreateOrUpdate(w.T.Context(), w.Cluster.Client, d, func() error {
		d.Spec = appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template}
		return nil
	})
	scope.Must(w.T, err)
}

// CreatePod creates the next Pod, for the server at addr. It does not add addr to the Service's proxy.
func (w *Workload) CreatePod(addr string, ready func() error) *kubelet.Pod {
	w.T.Helper()
	return w.createPod(kubelet.Server{Addr: addr, Ready: ready})
}

func (w *Workload) createPod(server kubelet.Server) *kubelet.Pod {
	w.T.Helper()
	w.podCount++
	server.Service = w.Service
	return w.Node.CreatePod(w.T, fmt.Sprintf("%s-%d", DeploymentName, w.podCount), w.template, server)
}

// WorkloadReplica is a replica in this process, and its Pod.
type WorkloadReplica struct {
	*InProcess
	Object *kubelet.Pod
}

// RunReplica starts a replica as the next pod, and does not wait for it.
func (w *Workload) RunReplica(hooks webhookserver.Options) *WorkloadReplica {
	w.T.Helper()
	r := StartInProcess(w.Installation, hooks, Options{})
	return &WorkloadReplica{
		InProcess: r,
		Object:    w.createPod(kubelet.Server{Addr: r.Addr, Ready: r.CheckReady, Exited: r.Exited}),
	}
}

// RollOut kills the pod of the last rollout, and runs probe-operator with the Deployment's current
// template. It grants nothing, and waits only until the program is healthy.
func (w *Workload) RollOut() {
	t := w.T
	t.Helper()
	if w.process != nil {
		w.Service.Remove(w.process.Addr)
		w.process.Kill()
		w.Sync()
	}
	var d appsv1.Deployment
	scope.Must(t, w.Cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: w.Namespace, Name: DeploymentName}, &d))
	w.template = d.Spec.Template
	w.template.Namespace = w.Namespace
	container := w.template.Spec.Containers[0]
	command := Command{
		Path: process.BuildBinary(t, "test/cmd/probe-operator"),
		Args: container.Args,
		API:  w.Account.Config(),
	}
	for _, v := range container.Env {
		command.Env = append(command.Env, v.Name+"="+v.Value)
	}
	w.process = StartCommand(t, w.Service, command)
	wait.Until(t, "the program runs", w.process.CheckHealthy)
	w.createPod(kubelet.Server{Addr: w.process.Addr, Ready: w.process.CheckReady, Exited: w.process.Exited})
}

// ServeStatic starts a server that does not use hookcert as the next pod, behind the Service. ready may be
// service.AlwaysReady.
func (w *Workload) ServeStatic(cert *testpki.Cert, ready func() error) *kubelet.Pod {
	w.T.Helper()
	return w.ServeStaticWith(cert, ready, (*httptest.Server).StartTLS)
}

// ServeStaticWith is like ServeStatic, but start may modify the server before it starts it.
func (w *Workload) ServeStaticWith(cert *testpki.Cert, ready func() error, start func(*httptest.Server)) *kubelet.Pod {
	w.T.Helper()
	addr := w.ListenStatic(cert, start)
	w.Service.Add(addr, ready)
	return w.CreatePod(addr, ready)
}

// ListenStatic starts a server that does not use hookcert and has no Pod, and returns its address.
func (w *Workload) ListenStatic(cert *testpki.Cert, start func(*httptest.Server)) string {
	mux := http.NewServeMux()
	server := httptest.NewUnstartedServer(mux)
	addr := server.Listener.Addr().String()
	probe.Register(mux.Handle, addr)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert.TLSCertificate()}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // Tests make handshakes fail on purpose.
	start(server)
	w.T.Cleanup(server.Close)
	return addr
}

// Sync updates the installation's Pod objects.
func (w *Workload) Sync() {
	w.T.Helper()
	w.Node.Sync(w.T, w.Namespace)
}
