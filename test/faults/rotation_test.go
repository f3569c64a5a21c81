package faults

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// No call fails across four CAs. This test and the next are not parallel, because their renewal windows are only
// seconds long.
func TestRenewal_ShortLifetimesUnderLoad(t *testing.T) {
	d := newDeploymentUnderLoad(t, withLifetimes(12*time.Second, 18*time.Second))
	first := d.CA()
	issuers := map[string]bool{}
	serials := map[string]bool{}
	wait.Until(t, "a fourth CA is served", func() error {
		leaf := d.Pods[0].Leaf()
		issuers[leaf.Issuer.CommonName] = true
		serials[leaf.SerialNumber.String()] = true
		if len(issuers) < 4 {
			return fmt.Errorf("%d issuers observed, expected 4", len(issuers))
		}
		return nil
	})
	d.stopLoadAndVerify()
	if len(serials) <= len(issuers) {
		t.Errorf("%d leaves from %d CAs: no leaf was renewed without a CA rotation", len(serials), len(issuers))
	}
	for _, kind := range fixture.AllKinds {
		if slices.ContainsFunc(d.Roots(kind), first.Equal) {
			t.Errorf("%s still contains the expired first root", kind)
		}
	}
}

func TestRenewal_SecretUnwritablePastExpiry(t *testing.T) {
	d := newDeploymentUnderLoad(t, withLifetimes(12*time.Second, time.Hour))
	d.Account.DenyWrites("secrets")
	wait.Sleep(t, time.Until(d.Pods[0].Leaf().NotAfter.Add(time.Second)))
	d.Pods[0].WaitProblem("InMemory")
	d.Traffic.WaitForCalls(24)
	d.Account.Allow("secrets")
	d.Pods[0].WaitNoProblem()
	d.stopLoadAndVerify()
}

// No call fails, and a rotation writes each object once.
func TestRotation_ConsecutiveRequests(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, nil)
	start := time.Now()
	d.rotate()
	written := func() error { return d.checkWrittenOnce(start) }
	wait.Until(t, "the Secret and each target are written once", written)
	wait.CheckInvariant(t, time.Second, "no further write occurs", written)

	d.rotateTwice()
	d.rotateTwice()
	d.stopLoadAndVerify()
	if chain, _ := d.Pods[0].Chain(); len(chain) != 4 {
		t.Errorf(
			"after five rotations the chain has %d certificates, expected a leaf and three cross-certificates",
			len(chain),
		)
	}
}

func TestRotation_StaleTargetOrReplica(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, nil)
	d.rotateWhileUnwritable(fixture.CRD)
	d.rotateWhileSuspended(0)
	d.rotateWhilePartitioned(1)
	d.stopLoadAndVerify()
}

func TestRecovery_SecretRestoredFromMemory(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, nil)
	backup := d.Secret()
	d.rotateTwice()
	key := d.Secret().Data["ca.key"]
	for operation, destroySecret := range map[string]func(){"deleted": d.deleteSecret, "cleared": d.clearSecret} {
		destroySecret()
		if !bytes.Equal(d.Secret().Data["ca.key"], key) {
			t.Errorf("a %s Secret was restored with a different CA", operation)
		}
	}
	if !slices.ContainsFunc(d.Pods, func(p *operator.DeploymentPod) bool {
		return strings.Contains(p.Logs(), "restored from memory")
	}) {
		t.Error("no replica logged that it restored the Secret")
	}
	d.overwriteSecret(backup)
	d.waitForConvergence()
	d.rotate()
	d.stopLoadAndVerify()
}

func TestRotation_ReplicaKilledAtEachWrite(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, nil)
	d.rotateAndKillWriter("secrets")
	for _, kind := range fixture.AllKinds {
		d.rotateAndKillWriter(kind.Resource())
	}
	d.stopLoadAndVerify()
}

// No call fails, and the old and new replicas do not enter a write conflict loop.
func TestRollingRestart_ChangedOptions(t *testing.T) {
	t.Parallel()
	d := newDeploymentUnderLoad(t, func(o *webhookserver.Options) { o.Certs.ExtraNames = []string{"old.example.com"} })
	key := d.Secret().Data["ca.key"]
	start := time.Now()
	d.serverOptions.Certs.ExtraNames = []string{"new.example.com"}
	d.serverOptions.Certs.Lifetime = time.Hour
	d.serverOptions.Certs.CALifetime = 24 * time.Hour
	d.restartAll()
	d.stopLoadAndVerify()
	if !bytes.Equal(d.Secret().Data["ca.key"], key) {
		t.Error("the CA changed")
	}
	if writes := d.listWritesSince(start); len(writes) != 1 {
		t.Errorf("expected one write, for the new name, got:%s", writes)
	}
}

func TestRotation_KeyAlgorithmsInStrictFIPSMode(t *testing.T) {
	t.Parallel()
	for algorithm, expected := range map[string]string{
		"ecdsa-p256": "ECDSA 256", "ecdsa-p384": "ECDSA 384",
		"rsa-2048": "RSA 2048", "rsa-3072": "RSA 3072", "rsa-4096": "RSA 4096",
	} {
		t.Run(algorithm, func(t *testing.T) {
			d := &testDeployment{Deployment: operator.NewDeployment(fixture.New(t, sharedCluster, fixture.Validating))}
			options := d.Options()
			options.Certs.KeyAlgorithm = algorithm
			p := d.AddProcess(operator.StartProcess(d.Installation, options,
				operator.Options{Env: []string{"GODEBUG=fips140=only"}}))
			d.StartLoadWhenReady()
			d.requestNewCA("rotate")
			wait.Until(t, "the new CA is served", func() error { return d.checkServingStoredCA(p) })
			d.Traffic.WaitForCalls(4)
			d.Traffic.StopAndCheck()
			if got := describeKey(p.Leaf()); got != expected {
				t.Errorf("the key is %s, expected %s", got, expected)
			}
		})
	}
}

func describeKey(cert *x509.Certificate) string {
	switch key := cert.PublicKey.(type) {
	case *ecdsa.PublicKey:
		return fmt.Sprint("ECDSA ", key.Params().BitSize)
	case *rsa.PublicKey:
		return fmt.Sprint("RSA ", key.N.BitLen())
	}
	return cert.PublicKeyAlgorithm.String()
}
