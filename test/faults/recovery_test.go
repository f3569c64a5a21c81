package faults

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestRecovery_APIServerOutageSpansRenewal(t *testing.T) {
	t.Parallel()
	c := controlplane.Start(t)
	d := newTestDeployment(t, c, withLifetimes(12*time.Second, time.Hour))
	d.WaitForReloadWrites()
	c.API.Stop()
	wait.Sleep(t, time.Until(d.Pods[0].Leaf().NotAfter.Add(time.Second)))
	c.API.Start()
	start := time.Now()
	wait.Until(t, "every replica serves the stored leaf", func() error {
		stored := testpki.DecodePEM(d.Secret().Data["tls.crt"])[0]
		if slices.ContainsFunc(d.Pods, func(p *operator.DeploymentPod) bool { return !p.Leaf().Equal(stored) }) {
			return errConditionNotMet
		}
		return d.checkServingStoredCA(d.Pods...)
	})
	d.WaitServing()
	// The leaf is still renewed every eight seconds.
	written := d.listWritesSince(start).Succeeded()
	if len(written) > 2+int(time.Since(start)/(7*time.Second)) {
		t.Errorf("expected at most 2 writes and 1 per renewal, got:%s", written)
	}
}

// The rotation completes, and the replicas then stop making requests.
func TestRotation_APIErrorsAndExpiredWatches(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, nil)
	start := time.Now()
	d.rotateWithAPIErrors()
	d.stopLoadAndVerify()
	scope.Must(t, d.checkWrittenOnce(start))
	wait.Until(t, "no request is made for longer than any back-off", func() error {
		if recent := d.Account.Requests(time.Now().Add(-3 * settleDelay)); len(recent) > 0 {
			return errors.New(recent.String())
		}
		return nil
	})
}

func TestWriteConflictLoop_RateLimitedAndReported(t *testing.T) {
	t.Parallel()
	for resource, revert := range map[string]func(*testDeployment, []byte){
		fixture.Validating.Resource(): func(d *testDeployment, staticBundle []byte) {
			d.SetBundle(fixture.Validating, staticBundle)
		},
		fixture.CRD.Resource(): func(d *testDeployment, _ []byte) { d.ClearBundle(fixture.CRD) },
		"secrets": func(d *testDeployment, _ []byte) {
			d.overwriteSecret(&corev1.Secret{Data: map[string][]byte{"tls.crt": []byte("placeholder")}})
		},
	} {
		t.Run(resource, func(t *testing.T) {
			t.Parallel()
			d := &testDeployment{Deployment: operator.NewDeployment(fixture.New(t, sharedCluster, fixture.AllKinds...))}
			p := d.AddProcess(operator.StartProcess(d.Installation, d.Options(), operator.Options{}))
			d.waitForConvergence()
			staticBundle := testpki.NewCA(t, testpki.Spec{}).PEM()
			start := time.Now()
			wait.Until(t, "the conflicting field manager is reported", func() error {
				revert(d, staticBundle)
				return p.CheckProblem("Rival")
			})
			wait.CheckInvariant(t, 5*time.Second, "the replica stays ready", func() error {
				revert(d, staticBundle)
				return p.CheckReady()
			})
			written := d.listWritesSince(start).ForResources(resource).Succeeded()
			if len(written) > 13 {
				t.Errorf("%d writes, expected a burst of 10 and then back-off:%s", len(written), written)
			}
			if resource == fixture.Validating.Resource() {
				scope.Must(t, p.CheckProblem("Rival", `field manager "admin"`))
			}
			d.waitForConvergence()
			d.WaitServing(fixture.Validating, fixture.CRD)
		})
	}
}
