package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// Installation is a Service that targets call, and what is behind it.
type Installation struct {
	Ref resource.Ref
	// Service is nil if it does not exist.
	Service *corev1.Service
	// Targets have an entry for each of their calls to the Service.
	Targets []*Target
	// Workloads and Pods are those that the Service selects.
	Workloads []*Workload
	Pods      []*corev1.Pod
	// Endpoints are in order of name and port. They are known only in a live cluster, as are Probes.
	Endpoints []*Endpoint
	Probes    []*Probe
}

// Target is an object that calls an installation's Service.
type Target struct {
	*target.Target
	// Object is the whole target, which may call other Services too.
	Object *target.Object
	// Calls has one element for each of Entries.
	Calls []target.ClientConfigRef
}

// Installations returns one for each Service that a target calls, in order of namespace and name.
func (o *Objects) Installations() []*Installation {
	found := map[resource.Ref]*Installation{}
	for _, object := range o.Targets {
		calls := map[resource.Ref][]target.ClientConfigRef{}
		for _, call := range object.ClientConfigs {
			if service := call.Config.Service; service != nil {
				ref := resource.Services.Named(service.Namespace, service.Name)
				calls[ref] = append(calls[ref], call)
			}
		}
		for ref, calls := range calls {
			if found[ref] == nil {
				found[ref] = o.Installation(ref)
			}
			// An entry that names the same host by URL does not go through the Service.
			only := *object
			only.ClientConfigs = calls
			server := target.Server{Hosts: []string{found[ref].Host()}, Namespace: ref.Namespace}
			found[ref].Targets = append(found[ref].Targets, &Target{Target: server.NewTarget(&only), Object: object, Calls: calls})
		}
	}
	for _, in := range found {
		in.setEndpoints(o.Slices)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *Installation) int {
		return cmp.Or(cmp.Compare(a.Ref.Namespace, b.Ref.Namespace), cmp.Compare(a.Ref.Name, b.Ref.Name))
	})
}

// Installation returns the Service ref with its workloads and pods, and with no targets.
func (o *Objects) Installation(ref resource.Ref) *Installation {
	in := &Installation{Ref: ref}
	for _, service := range o.Services {
		if service.Namespace == ref.Namespace && service.Name == ref.Name {
			in.Service = service
		}
	}
	for _, workload := range o.Workloads {
		if in.Selects(workload.Ref.Namespace, workload.Pod.Labels) {
			in.Workloads = append(in.Workloads, workload)
		}
	}
	for _, pod := range o.Pods {
		if in.Selects(pod.Namespace, pod.Labels) {
			in.Pods = append(in.Pods, pod)
		}
	}
	// If the workload is of another kind, or may not be read, one of its pods is checked in its place.
	if len(in.Workloads) == 0 && len(in.Pods) > 0 {
		pod := in.Pods[0]
		in.Workloads = []*Workload{{Ref: Pods.Named(pod.Namespace, pod.Name), Pod: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}}}
	}
	return in
}

// IsRetired reports whether the Service is gone, and only CRDs that work without it name it.
func (in *Installation) IsRetired() bool {
	return in.Service == nil && !slices.ContainsFunc(in.Targets, func(t *Target) bool { return !t.WorksWithoutConversion() })
}

// Host is the name that the API server verifies.
func (in *Installation) Host() string { return target.ServiceHost(in.Ref.Namespace, in.Ref.Name) }

// HasSelector reports whether the Service exists and finds its pods by their labels.
func (in *Installation) HasSelector() bool {
	return in.Service != nil && in.Service.Spec.Type != corev1.ServiceTypeExternalName && len(in.Service.Spec.Selector) > 0
}

// Selects reports whether the Service selects a pod.
func (in *Installation) Selects(namespace string, podLabels labels.Set) bool {
	return in.HasSelector() && namespace == in.Ref.Namespace && labels.SelectorFromSet(in.Service.Spec.Selector).Matches(podLabels)
}

// PortOf returns the Service's port that call goes to.
func PortOf(call target.ClientConfigRef) int32 {
	if port := call.Config.Service.Port; port != nil {
		return *port
	}
	return 443
}

// Ports returns the Service's ports that are called, each once. With no target, that is its only port, or else 443.
func (in *Installation) Ports() (ports []int32) {
	if len(in.Targets) == 0 {
		if in.Service != nil && len(in.Service.Spec.Ports) == 1 {
			return []int32{in.Service.Spec.Ports[0].Port}
		}
		return []int32{443}
	}
	for _, t := range in.Targets {
		for _, call := range t.Calls {
			ports = append(ports, PortOf(call))
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// Listener is where a port of the Service leads in a pod's spec.
type Listener struct {
	Port int32
	// Container is the name of the container that listens there, or "" if the spec does not say.
	Container string
}

// Listener follows a port of the Service, which must exist, into pod.
func (in *Installation) Listener(port int32, pod *corev1.PodSpec) (Listener, error) {
	from := in.ServicePort(port)
	if from == nil {
		return Listener{}, fmt.Errorf("%s has no port %d", in.Ref, port)
	}
	to, containers := from.TargetPort, runningContainers(pod)
	number := cmp.Or(to.IntVal, port)
	for _, container := range containers {
		for _, p := range container.Ports {
			sameName := to.Type == intstr.String && p.Name == to.StrVal
			sameNumber := to.Type == intstr.Int && p.ContainerPort == number
			if sameName || sameNumber {
				return Listener{Port: p.ContainerPort, Container: container.Name}, nil
			}
		}
	}
	if to.Type == intstr.String {
		return Listener{}, fmt.Errorf("port %d of %s leads to the port %q, which no container has", port, in.Ref, to.StrVal)
	}
	// A container need not declare the ports that it listens on.
	if len(containers) > 1 {
		containers = slices.DeleteFunc(containers, func(c corev1.Container) bool { return !mentionsHookcert(c) })
	}
	if len(containers) == 1 {
		return Listener{Port: number, Container: containers[0].Name}, nil
	}
	return Listener{Port: number}, nil
}

// ServicePort returns the Service's TCP port with that number, or nil.
func (in *Installation) ServicePort(port int32) *corev1.ServicePort {
	if in.Service == nil {
		return nil
	}
	for i, p := range in.Service.Spec.Ports {
		if p.Port == port && cmp.Or(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			return &in.Service.Spec.Ports[i]
		}
	}
	return nil
}

// runningContainers returns pod's containers and its sidecars, which are the init containers that keep running.
func runningContainers(pod *corev1.PodSpec) []corev1.Container {
	sidecars := slices.DeleteFunc(slices.Clone(pod.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	return slices.Concat(pod.Containers, sidecars)
}

// Container returns pod's container or sidecar of that name, or nil.
func Container(pod *corev1.PodSpec, name string) *corev1.Container {
	for _, container := range runningContainers(pod) {
		if container.Name == name {
			return &container
		}
	}
	return nil
}
