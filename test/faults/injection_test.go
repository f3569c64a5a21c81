package faults

import (
	"net/http"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// The methods below inject faults. The tests inject each one once, and the soak test injects them at random. Each
// method returns after the deployment has converged.

func (d *testDeployment) rotate() {
	d.requestNewCA("rotate")
	d.waitForConvergence()
}

func (d *testDeployment) rotateTwice() {
	d.requestNewCA("rotate")
	d.rotate()
}

func (d *testDeployment) rotateWhileUnwritable(kind fixture.Kind) {
	d.DenyWrites(kind)
	d.requestNewCA("rotate")
	wait.Until(d.T, "the new CA is served although a target is not writable", func() error {
		return d.checkServingStoredCA(d.Pods...)
	})
	d.Traffic.WaitForCalls(24)
	d.AllowWrites(kind)
	d.waitForConvergence()
}

// rotateWhileSuspended suspends replica i and removes its endpoint, as a Service would. It adds the endpoint again
// when the replica resumes with the old certificate.
func (d *testDeployment) rotateWhileSuspended(i int) {
	suspended := d.Pods[i]
	d.RemoveEndpoint(suspended)
	suspended.Process.Suspend()
	d.requestNewCA("rotate")
	wait.Until(d.T, "the other replicas use the new CA", func() error {
		return d.checkServingStoredCA(d.Pods[(i+1)%3], d.Pods[(i+2)%3])
	})
	suspended.AddEndpoint()
	suspended.Process.Resume()
	d.waitForConvergence()
}

// rotateWhilePartitioned disconnects replica i from the API server, so it serves the old certificate throughout.
func (d *testDeployment) rotateWhilePartitioned(i int) {
	api := d.Pods[i].API
	api.Intercept((*controlplane.ProxyRequest).Drop)
	api.CloseWatches()
	d.requestNewCA("rotate")
	wait.Until(d.T, "the other replicas use the new CA", func() error {
		return d.checkServingStoredCA(d.Pods[(i+1)%3], d.Pods[(i+2)%3])
	})
	d.Traffic.WaitForCalls(24)
	api.Intercept(nil)
	d.waitForConvergence()
}

// rotateWithAPIErrors fails two of every three requests, with each kind of error, and fails each replica's first
// five watches with an expired resourceVersion.
func (d *testDeployment) rotateWithAPIErrors() {
	codes := []int{
		http.StatusConflict, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable,
	}
	for _, p := range d.Pods {
		var requestCount, watchCount atomic.Int64
		p.API.Intercept(func(call *controlplane.ProxyRequest) {
			switch n := int(requestCount.Add(1)); {
			case call.Verb == "watch" && watchCount.Add(1) <= 5:
				call.ExpireWatch()
			case call.Verb == "watch" || n%3 == 0:
			case call.IsWrite() && n%5 == 0:
				call.DropResponse()
			case call.IsWrite():
				call.Fail(codes[n%4])
			case n%3 == 1:
				call.Fail(codes[1+n%3])
			}
		})
		p.API.CloseWatches()
	}
	d.rotate()
	for _, p := range d.Pods {
		p.API.Intercept(nil)
	}
}

// rotateAndKillWriter kills the replica whose write to resource succeeds, before it receives the response, and
// starts a replacement.
func (d *testDeployment) rotateAndKillWriter(resource string) {
	writerIndex := make(chan int, len(d.Pods))
	killed := make(chan struct{})
	for i, p := range d.Pods {
		var killPending atomic.Bool
		p.API.Intercept(func(call *controlplane.ProxyRequest) {
			if killPending.Load() {
				call.Drop()
			} else if call.IsWrite() && call.Resource == resource && call.DropResponse() == http.StatusOK {
				killPending.Store(true)
				writerIndex <- i
				select {
				case <-killed:
				case <-d.T.Context().Done():
				}
			}
		})
	}
	d.requestNewCA("rotate")
	wait.Until(d.T, "a replica writes "+resource, func() error {
		if len(writerIndex) == 0 {
			return errConditionNotMet
		}
		return nil
	})
	i := <-writerIndex
	d.RemoveEndpoint(d.Pods[i])
	d.Pods[i].Process.Kill()
	close(killed)
	for _, p := range d.Pods {
		p.API.Intercept(nil)
	}
	d.Pods[i] = d.startReplica(i)
	d.waitForConvergence()
}

func (d *testDeployment) deleteSecret() {
	scope.Must(d.T, d.Cluster.Client.Delete(d.T.Context(), d.Secret()))
	d.waitForConvergence()
}

func (d *testDeployment) clearSecret() {
	d.overwriteSecret(&corev1.Secret{})
	d.waitForConvergence()
}

// restartAll replaces each replica with one that uses the current options.
func (d *testDeployment) restartAll() { d.restartReplicas(0, 1, 2) }

// restartReplicas replaces the replicas at indexes, one at a time.
func (d *testDeployment) restartReplicas(indexes ...int) {
	for _, i := range indexes {
		old := d.Pods[i]
		d.Pods[i] = d.startReplica(i)
		d.Pods[i].WaitReady()
		scope.Must(d.T, old.Stop())
	}
	d.waitForConvergence()
}
