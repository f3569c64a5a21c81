package faults

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// callInterval is the time between one worker's calls.
const callInterval = 300 * time.Millisecond

var errConditionNotMet = errors.New("condition not met")

// testDeployment is the subject of fault injection: three processes, each with its own proxy to an API server.
type testDeployment struct {
	*operator.Deployment
	// serverOptions configures the replicas that start after it is set.
	serverOptions webhookserver.Options
	// binary is the executable that those replicas run. It is empty for the work tree's probe-operator.
	binary string
	// requestCount is the number of rotations and revocations that have been requested.
	requestCount int
}

// newTestDeployment returns a deployment that is serving. edit may be nil.
func newTestDeployment(t *testing.T, c *controlplane.Cluster, edit func(*webhookserver.Options)) *testDeployment {
	t.Helper()
	return newTestDeploymentWithBinary(t, c, "", probe.ConvertPath, edit)
}

// newTestDeploymentWithBinary is newTestDeployment for a binary that serves conversion at convertPath.
func newTestDeploymentWithBinary(
	t *testing.T, c *controlplane.Cluster, binary, convertPath string, edit func(*webhookserver.Options),
) *testDeployment {
	t.Helper()
	d := &testDeployment{Deployment: operator.NewDeployment(fixture.New(t, c, fixture.AllKinds...)), binary: binary}
	d.Patch(
		fixture.CRD,
		`[{"op":"add","path":"/spec/conversion/webhook/clientConfig/service/path","value":"`+convertPath+`"}]`,
	)
	d.serverOptions = d.Options()
	d.serverOptions.Certs.Settle = settleDelay
	d.serverOptions.ShutdownDelay = new(settleDelay)
	if edit != nil {
		edit(&d.serverOptions)
	}
	for i := range 3 {
		d.Pods = append(d.Pods, d.startReplica(i))
	}
	d.waitForConvergence()
	d.WaitServing()
	return d
}

// newDeploymentUnderLoad returns a deployment on sharedCluster that is under load. The test fails at its end if
// any call has failed.
func newDeploymentUnderLoad(t *testing.T, edit func(*webhookserver.Options)) *testDeployment {
	t.Helper()
	d := newTestDeployment(t, sharedCluster, edit)
	d.WaitForReloadWrites()
	d.StartCalls(fixture.LoadOptions{Interval: callInterval}, d.Calls()...)
	return d
}

// stopLoadAndVerify verifies that the replicas have converged and that no call has failed.
func (d *testDeployment) stopLoadAndVerify() {
	d.T.Helper()
	d.waitForConvergence()
	d.Traffic.WaitForCalls(48)
	d.T.Logf("%s", d.Traffic.StopAndCheck())
}

// startReplica starts the replica for index i. The last index uses the last API server, which is the lagging one
// if there is one.
func (d *testDeployment) startReplica(i int) *operator.DeploymentPod {
	servers := d.Cluster.APIServers()
	api := controlplane.StartProxy(d.T, d.Account.ConfigFor(servers[i/2*(len(servers)-1)]))
	pod := operator.NewDeploymentPod(
		operator.StartProcess(
			d.Installation, d.serverOptions,
			operator.Options{API: api.Config(), SkipGrant: len(d.Pods) > 0, Binary: d.binary},
		),
	)
	pod.API = api
	return pod
}

// requestNewCA sets the annotation for request, "rotate" or "revoke", to a new value, and returns the resulting
// CA.
func (d *testDeployment) requestNewCA(request string) (ca *x509.Certificate) {
	d.T.Helper()
	d.requestCount++
	value := strconv.Itoa(d.requestCount)
	d.AnnotateSecret("hookcert.io/"+request, value)
	wait.Until(d.T, request+" is processed", func() (err error) {
		if d.Secret().Annotations["hookcert.io/last-"+request] != value {
			return errConditionNotMet
		}
		ca, err = d.LookupCA()
		return err
	})
	return ca
}

// checkServingStoredCA returns an error unless each of pods is ready and serves a certificate signed by the stored
// CA.
func (d *testDeployment) checkServingStoredCA(pods ...*operator.DeploymentPod) error {
	ca, err := d.LookupCA()
	if err != nil {
		return err
	}
	for _, p := range pods {
		chain, err := p.Chain()
		if err != nil {
			return err
		}
		if err := errors.Join(chain[0].CheckSignatureFrom(ca), p.CheckReady()); err != nil {
			return fmt.Errorf("%s: %w", p.Addr, err)
		}
	}
	return nil
}

// waitForConvergence waits until every replica serves a certificate signed by the stored CA, and every target
// contains that CA.
func (d *testDeployment) waitForConvergence() {
	d.T.Helper()
	wait.Until(d.T, "the replicas and the targets are in sync with the Secret", func() error {
		ca, err := d.LookupCA()
		if err != nil {
			return err
		}
		for _, kind := range fixture.AllKinds {
			if !slices.ContainsFunc(d.Roots(kind), ca.Equal) {
				return fmt.Errorf("%s does not contain the stored CA", kind)
			}
		}
		return d.checkServingStoredCA(d.Pods...)
	})
}

// overwriteSecret replaces the Secret's data and annotations, as `kubectl replace` does with a manifest or a
// backup.
func (d *testDeployment) overwriteSecret(replacement *corev1.Secret) {
	d.T.Helper()
	scope.Must(d.T, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret := d.Secret()
		secret.Data = replacement.Data
		secret.Annotations = replacement.Annotations
		return d.Cluster.Client.Update(d.T.Context(), secret)
	}))
}

// listWritesSince returns the replicas' write requests since start, except those for Events.
func (d *testDeployment) listWritesSince(start time.Time) controlplane.Requests {
	return d.Account.Requests(start).Writes().ExceptEvents()
}

// checkWrittenOnce returns an error unless the Secret and each target have had one write since start. A webhook
// configuration may also have had the second write that follows each bundle update.
func (d *testDeployment) checkWrittenOnce(start time.Time) error {
	written := d.listWritesSince(start).Succeeded()
	for resource, maxWrites := range map[string]int{
		"secrets": 1, fixture.CRD.Resource(): 1, fixture.APIService.Resource(): 1,
		fixture.Validating.Resource(): 2, fixture.Mutating.Resource(): 2,
	} {
		if n := len(written.ForResources(resource)); n == 0 || n > maxWrites {
			return fmt.Errorf("%d writes to %s, expected 1 to %d:%s", n, resource, maxWrites, written)
		}
	}
	return nil
}

// withLifetimes sets the lifetimes of the leaf and the CA. The renewal window is a third of each.
func withLifetimes(leaf, ca time.Duration) func(*webhookserver.Options) {
	return func(o *webhookserver.Options) {
		o.Certs.Lifetime = leaf
		o.Certs.CALifetime = ca
	}
}
