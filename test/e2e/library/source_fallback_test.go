package library

import (
	"errors"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestFallback_SwitchesToSourceUnderLoad(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"ca", "files", "secret"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
			opts := in.NewSourceOptions(source)
			opts.Certs.Fallback = true
			d := operator.StartUnderLoad(in, opts, opts)
			d.WaitSignedBy(in.CA())
			if status := d.Pods[0].Status(); !status.Fallback || status.Source != source || len(status.Problems) == 0 {
				t.Errorf("expected an active fallback and a problem while the source is empty, got %+v", status)
			}

			ca := testpki.NewCA(t, testpki.Spec{})
			if source == "ca" {
				in.WriteSourceFiles(opts, fixture.EncodeKeyPair(ca))
			} else {
				in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(ca)))
			}
			d.WaitSignedBy(ca.Certificate)
			d.StopLoadAndCheck()
			if status := d.Pods[0].Status(); status.Fallback || len(status.Problems) > 0 {
				t.Errorf("expected no fallback and no problems after the switch to the source, got %+v", status)
			}
		})
	}
}

func TestFallback_InactiveUntilSourceCertificateExpires(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.NewSourceOptions("secret")
	// The fallback starts three settle periods before expiry, which must suffice on a loaded machine.
	opts.Certs.Fallback = true
	opts.Certs.Settle = 3 * time.Second
	ca := testpki.NewCA(t, testpki.Spec{})
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(ca)))
	d := operator.StartUnderLoad(in, opts)
	d.WaitForCalls()
	checkNoSecretWritten(in)

	expiringLeaf := ca.IssueLeaf(t, testpki.Spec{
		Names:    []string{in.DNSName()},
		NotAfter: time.Now().Add(12 * time.Second),
	})
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(expiringLeaf))
	wait.Sleep(t, time.Until(expiringLeaf.NotAfter)+time.Second)
	wait.Until(t, "the fallback is active", func() error {
		if !d.Pods[0].Status().Fallback {
			return errors.New("Status.Fallback is false")
		}
		return nil
	})
	d.StopLoadAndCheck()
}

// The bundles contain only the fallback's root, and a key pair without ca.crt provides no root to inject.
func TestFallback_ActiveWhileSourceCertificateIsUntrusted(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.NewSourceOptions("secret")
	opts.Certs.Fallback = true
	d := operator.StartUnderLoad(in, opts)
	ca := testpki.NewCA(t, testpki.Spec{})
	files := fixture.EncodeKeyPair(in.IssueLeaf(ca))
	delete(files, "ca.crt")
	in.WriteSourceFiles(opts, files)

	d.StartReplica(opts).WaitReady()
	d.WaitForCalls()
	for _, pod := range d.Pods {
		pod.WaitProblem("Waiting", "add ca.crt")
	}
	in.SetBundle(fixture.Validating, append(in.Bundle(fixture.Validating), ca.PEM()...))
	d.WaitSignedBy(ca.Certificate)
	d.StopLoadAndCheck()
}
