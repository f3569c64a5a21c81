package library

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// rotateAndWaitForNewCA requests a CA rotation and waits until each of addrs serves a leaf signed by the new CA.
func rotateAndWaitForNewCA(in *fixture.Installation, request string, addrs ...string) {
	in.T.Helper()
	oldCA := in.CA()
	in.AnnotateSecret("hookcert.io/rotate", request)
	for _, addr := range addrs {
		wait.Until(in.T, addr+" serves a leaf signed by the new CA", func() error {
			chain, err := operator.FetchChain(addr)
			if err != nil {
				return err
			}
			ca := in.CA()
			if ca.Equal(oldCA) {
				return errors.New("the stored CA is unchanged")
			}
			return chain[0].CheckSignatureFrom(ca)
		})
	}
}

// waitForStoredCAInUse waits until pod serves a leaf signed by the Secret's CA, the
// validating configuration contains that root, and pod reports no problems.
func waitForStoredCAInUse(t *testing.T, in *fixture.Installation, pod *operator.InProcess, operation string) {
	t.Helper()
	wait.Until(t, "the new root is published after "+operation, func() error {
		// The status is checked first because it is much cheaper to read.
		if problems := pod.Status().Problems; len(problems) > 0 || pod.CheckReady() != nil {
			return fmt.Errorf("the problems are %+v", problems)
		}
		if roots := in.Roots(fixture.Validating); !slices.ContainsFunc(roots, in.CA().Equal) {
			return fmt.Errorf("the stored CA is not among the bundle's %d roots", len(roots))
		}
		return nil
	})
	pod.WaitSignedBy(in.CA())
	waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=False/AsExpected")
}

// waitForSingleRotation waits until pod has rotated its CA, and checks that no second rotation follows.
func waitForSingleRotation(t *testing.T, pod *operator.Pod) {
	t.Helper()
	wait.Until(t, "the CA is replaced", func() error {
		if n, _ := pod.Metric("hookcert_rotations_total"); n == 0 {
			return errors.New("hookcert_rotations_total is 0")
		}
		return nil
	})
	wait.CheckInvariant(t, 3*time.Second, "there is one new CA", func() error {
		if n, _ := pod.Metric("hookcert_rotations_total"); n != 1 {
			return fmt.Errorf("hookcert_rotations_total is %v, expected 1", n)
		}
		return nil
	})
}

// checkRestartRetainsCA replaces pod with a replica that has no in-memory state, and checks that ca is not rotated.
func checkRestartRetainsCA(in *fixture.Installation, pod *operator.InProcess, ca *x509.Certificate) {
	in.T.Helper()
	scope.Must(in.T, pod.Stop())
	operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{}).WaitReady()
	wait.CheckInvariant(in.T, 2*time.Second, "the request is not processed again", func() error {
		if !in.CA().Equal(ca) {
			return errors.New("the stored CA changed")
		}
		return nil
	})
	in.WaitServing()
}

func TestRotation_RequestProcessedOnceIfAnnotationsAreReset(t *testing.T) {
	t.Parallel()
	for _, request := range []string{"revoke", "rotate"} {
		t.Run(request, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})
			pod.WaitReady()
			oldCA := in.CA()

			desiredAnnotations := map[string]string{"hookcert.io/" + request: "X"}
			fake.RunController(t, func(ctx context.Context) error {
				secret, err := in.LookupSecret()
				if err != nil || maps.Equal(secret.Annotations, desiredAnnotations) {
					return err
				}
				secret.Annotations = maps.Clone(desiredAnnotations)
				return sharedCluster.Client.Update(ctx, secret, client.FieldOwner("parent-controller"))
			})
			waitForSingleRotation(t, pod.Pod)
			ca := in.CA()
			if request == "revoke" {
				in.WaitForRootRemoval(oldCA)
			}
			pod.WaitProblem("Rival", "parent-controller")

			checkRestartRetainsCA(in, pod, ca)
			if request == "revoke" {
				scope.Must(t, in.CheckRootRemoved(oldCA))
			}
		})
	}
}

func TestRotation_AdoptedCAWithZeroPathLength(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	ca := testpki.NewCA(t, testpki.Spec{Edit: func(c *x509.Certificate) { c.MaxPathLen, c.MaxPathLenZero = 0, true }})
	leaf := ca.IssueLeaf(t, testpki.Spec{Names: []string{in.DNSName()}})
	in.CreateManagedSecret(&corev1.Secret{Data: fixture.EncodeManagedSecretData(leaf)})
	pod := operator.StartInProcess(in, in.Options(), operator.Options{})
	pod.WaitReady()
	in.WaitServing()
	traffic := in.StartLoad()

	in.DenyWrites(fixture.CRD)
	in.AnnotateSecret("hookcert.io/rotate", "1")
	wait.Until(t, "the writable target has the new root", func() error {
		if roots := in.Roots(fixture.Validating); len(roots) != 2 {
			return fmt.Errorf("the bundle has %d roots, expected 2", len(roots))
		}
		return nil
	})
	checkOldLeafServed := func() error {
		if !pod.Leaf().Equal(leaf.Certificate) {
			return errors.New("the new leaf is served")
		}
		return nil
	}
	wait.CheckInvariant(t, 2*time.Second, "the old leaf is served while the CRD is unwritable", checkOldLeafServed)
	in.AllowWrites(fixture.CRD)
	wait.Until(t, "the new leaf is served", func() error {
		if checkOldLeafServed() == nil {
			return errors.New("the old leaf is served")
		}
		return nil
	})
	traffic.WaitForCalls(10)
	traffic.StopAndCheck()
}
