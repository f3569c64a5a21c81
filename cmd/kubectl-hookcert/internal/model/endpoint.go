package model

import (
	"cmp"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/target"
)

// Endpoint is what the Service's EndpointSlices list behind one called port, and what it has answered.
type Endpoint struct {
	// Name is the pod's name, or the address of an endpoint that is no pod.
	Name string
	// Pod is zero for an endpoint that is no pod.
	Pod resource.Ref
	// Port is the Service's port, which leads to the pod's TargetPort.
	Port, TargetPort int32
	// Ready says that the Service sends new connections to the endpoint.
	Ready, Terminating bool

	Answer
}

// Answer is the result of asking a pod through a port-forward.
type Answer struct {
	// Pair is nil unless the pod has presented a chain.
	Pair *pki.KeyPair
	// Description is nil unless hookcert manages the pod's certificate, and is new enough to say so.
	Description *status.PodInfo
	// Err is why the pod gave no HTTP response. It may have presented a chain first.
	Err error
	// Reached says that the port-forward worked, so the pod itself has caused Err.
	Reached bool
}

// Probe is a request that the API server has made to one path, through its proxy for the Service.
type Probe struct {
	Port    int32
	Path    string
	Outcome Outcome
	// Detail is what went wrong, in the API server's words.
	Detail string
}

// Outcome is how a probe ended.
type Outcome int

// The outcomes.
const (
	// NotProbed says that the API server did not try, for example because the user may not use its proxy.
	NotProbed Outcome = iota
	Answered
	// NotFound says that the server has nothing at the path.
	NotFound
	// NeedsClientCertificate says that the server has refused the handshake for want of one.
	NeedsClientCertificate
	Unreachable
)

// PathOf returns the path that call goes to. An APIService has none of its own.
func PathOf(call target.ClientConfigRef) string {
	return cmp.Or(ptr.Deref(call.Config.Service.Path, ""), "/")
}

// ServesAnotherService reports whether e says that it is set up for another Service. It is then no replica of this one, whatever the selector says.
// A certificate for this Service outweighs that, because OLM makes a Service of its own and mounts the certificate for it.
func (in *Installation) ServesAnotherService(e *Endpoint) bool {
	if e.Pair != nil && e.Pair.Leaf().VerifyHostname(in.Host()) == nil {
		return false
	}
	return e.Description != nil && !slices.Contains(e.Description.Hosts, in.Host())
}

// Replicas returns the endpoints but those that serve another Service, and those that have stopped.
func (in *Installation) Replicas() []*Endpoint {
	return slices.DeleteFunc(slices.Clone(in.Endpoints), func(e *Endpoint) bool {
		return in.ServesAnotherService(e) || e.Terminating && e.Pair == nil
	})
}

// setEndpoints takes the Endpoints from those of the slices that are the Service's.
func (in *Installation) setEndpoints(all []*discoveryv1.EndpointSlice) {
	for _, slice := range all {
		if slice.Namespace != in.Ref.Namespace || slice.Labels[discoveryv1.LabelServiceName] != in.Ref.Name {
			continue
		}
		for _, port := range in.Ports() {
			from := in.ServicePort(port)
			for _, to := range slice.Ports {
				if from != nil && ptr.Deref(to.Name, "") == from.Name && to.Port != nil {
					in.addEndpoints(slice, port, *to.Port)
				}
			}
		}
	}
	// A pod is in a slice for each address family, and briefly in two of one family.
	order := func(a, b *Endpoint) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Port, b.Port)) }
	slices.SortStableFunc(in.Endpoints, order)
	in.Endpoints = slices.CompactFunc(in.Endpoints, func(a, b *Endpoint) bool { return order(a, b) == 0 })
}

func (in *Installation) addEndpoints(slice *discoveryv1.EndpointSlice, port, targetPort int32) {
	for _, listed := range slice.Endpoints {
		e := &Endpoint{Port: port, TargetPort: targetPort, Ready: ptr.Deref(listed.Conditions.Ready, true), Terminating: ptr.Deref(listed.Conditions.Terminating, false)}
		if ref := listed.TargetRef; ref != nil && ref.Kind == Pods.Kind {
			e.Name, e.Pod = ref.Name, Pods.Named(cmp.Or(ref.Namespace, slice.Namespace), ref.Name)
		} else if len(listed.Addresses) > 0 {
			e.Name = listed.Addresses[0]
		}
		in.Endpoints = append(in.Endpoints, e)
	}
}
