package operator

import (
	"context"
	"crypto/x509"
	"fmt"
	"sync"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// Deployment is the running replicas of an installation, and the load on them.
type Deployment struct {
	*fixture.Installation
	// Pods are the replicas, oldest first.
	Pods []*DeploymentPod
	// Traffic is nil until the load has started.
	Traffic *fixture.Load

	inFlight sync.RWMutex
}

// DeploymentPod is one replica.
type DeploymentPod struct {
	*Pod
	// Stop shuts the replica down gracefully.
	Stop func() error
	// Process is nil for a replica that runs in this process.
	Process *process.Process
	// API is the replica's own proxy to an API server, if it has one.
	API *controlplane.Proxy
}

// NewDeployment returns a deployment with no replicas and no load.
func NewDeployment(in *fixture.Installation) *Deployment { return &Deployment{Installation: in} }

// StartUnderLoad starts a replica for each of the options, and then starts the load.
func StartUnderLoad(in *fixture.Installation, options ...webhookserver.Options) *Deployment {
	in.T.Helper()
	d := NewDeployment(in)
	for _, hooks := range options {
		d.StartReplica(hooks)
	}
	d.StartLoadWhenReady()
	return d
}

// StartReplica adds a replica that runs in this process, and does not wait for it.
func (d *Deployment) StartReplica(hooks webhookserver.Options) *DeploymentPod {
	d.T.Helper()
	r := StartInProcess(d.Installation, hooks, Options{})
	pod := &DeploymentPod{Pod: r.Pod, Stop: r.Stop}
	d.Pods = append(d.Pods, pod)
	return pod
}

// AddProcess adds a replica that runs as a child process.
func (d *Deployment) AddProcess(p *Process) *DeploymentPod {
	pod := NewDeploymentPod(p)
	d.Pods = append(d.Pods, pod)
	return pod
}

// NewDeploymentPod wraps p without adding it to a deployment.
func NewDeploymentPod(p *Process) *DeploymentPod {
	return &DeploymentPod{Pod: p.Pod, Stop: p.Stop, Process: p.Process}
}

// StartLoadWhenReady waits until every replica is ready and calls succeed, and then starts every kind of call
// at the default rate.
func (d *Deployment) StartLoadWhenReady() {
	d.T.Helper()
	for _, pod := range d.Pods {
		pod.WaitReady()
	}
	d.WaitServing()
	d.StartCalls(fixture.LoadOptions{}, d.Calls()...)
}

// StartCalls starts a load of the given calls without waiting for readiness.
func (d *Deployment) StartCalls(opts fixture.LoadOptions, calls ...func(context.Context) error) {
	var tracked []func(context.Context) error
	for _, call := range calls {
		tracked = append(tracked, func(ctx context.Context) error {
			d.inFlight.RLock()
			defer d.inFlight.RUnlock()
			return call(ctx)
		})
	}
	d.Traffic = fixture.StartLoad(d.T, opts, tracked...)
}

// WaitForCalls waits until four more calls per replica have completed.
func (d *Deployment) WaitForCalls() {
	d.T.Helper()
	d.Traffic.WaitForCalls(4 * len(d.Pods))
}

// RemoveEndpoint removes pod from the Service and waits for the calls in flight, which would fail with a
// killed process regardless of its certificate. Its connections may stay open: an API server leaves
// some idle whenever a CRD changes.
func (d *Deployment) RemoveEndpoint(pod *DeploymentPod) {
	d.Service.Remove(pod.Addr)
	d.inFlight.Lock()
	defer d.inFlight.Unlock()
}

// StopOldest stops the first replica after its calls have completed, so it needs no shutdown delay.
func (d *Deployment) StopOldest() {
	d.T.Helper()
	oldest := d.Pods[0]
	d.RemoveEndpoint(oldest)
	// A connection that stays open through this many calls belongs to a client that the API server has discarded.
	maxCallCount := d.Traffic.Result().Calls + 20*len(d.Kinds())
	wait.Until(d.T, "the oldest replica's calls have completed", func() error {
		connectionCount := d.Service.ConnectionCount(oldest.Addr)
		if connectionCount > 0 && d.Traffic.Result().Calls < maxCallCount {
			return fmt.Errorf("%d connections are open", connectionCount)
		}
		return nil
	})
	scope.Must(d.T, oldest.Stop())
	d.Pods = d.Pods[1:]
}

// RollOut replaces the replicas one by one, each once its successor is ready.
func (d *Deployment) RollOut(hooks webhookserver.Options) {
	d.T.Helper()
	for range len(d.Pods) {
		d.StartReplica(hooks).WaitReady()
		d.WaitForCalls()
		d.StopOldest()
	}
}

// WaitSignedBy waits until every replica serves a leaf from ca, and has been called since.
func (d *Deployment) WaitSignedBy(ca *x509.Certificate) {
	d.T.Helper()
	for _, pod := range d.Pods {
		pod.WaitSignedBy(ca)
	}
	d.WaitForCalls()
}

// StopLoadAndCheck stops the load, and checks that no call failed and that RBAC denied no request of the account.
func (d *Deployment) StopLoadAndCheck() {
	d.T.Helper()
	d.WaitForCalls()
	d.T.Logf("%s", d.Traffic.StopAndCheck())
	d.Account.CheckNothingForbidden()
}
