package library

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestRootPruning_AfterSourceChangeOnceUnused(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	companyCA := testpki.NewCA(t, testpki.Spec{})
	externalRoot := testpki.NewCA(t, testpki.Spec{})
	for _, kind := range in.Kinds() {
		in.SetBundle(kind, externalRoot.PEM())
	}
	d := operator.StartUnderLoad(in, in.NewSourceOptions("self-signed"))
	generatedRoot := in.CA()

	// With this Lifetime, an unused root is pruned after 16s.
	opts := in.NewSourceOptions("ca")
	opts.Certs.Lifetime = 12 * time.Second
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(companyCA))
	d.StartReplica(opts).WaitReady()
	wait.CheckInvariant(t, 18*time.Second, "the generated root is retained for the old replica", func() error {
		if !slices.ContainsFunc(in.Roots(fixture.Validating), generatedRoot.Equal) {
			return errors.New("the generated root was pruned")
		}
		return nil
	})

	d.StopOldest()
	in.WaitForRootRemoval(generatedRoot)
	d.StopLoadAndCheck()
	in.ExpectRoots(companyCA.Certificate, externalRoot.Certificate)
	d.Pods[0].WaitForMetric(1, "hookcert_foreign_root_info")
}
