package library

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

func TestSANs_IncludeConfiguredAndPreviousNames(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	in.Patch(
		fixture.Mutating,
		fmt.Sprintf(
			`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"https://%s/mutate"}}]`,
			in.Service.Addr(),
		),
	)
	oldOpts := in.Options()
	oldOpts.Certs.ExtraNames = []string{"earlier.example.com"}
	oldPod := operator.StartInProcess(in, oldOpts, operator.Options{})
	oldPod.WaitReady()

	opts := in.Options()
	opts.Certs.URL = "https://" + in.Service.Addr()
	opts.Certs.ExtraNames = []string{"::1", strings.ToUpper(in.DNSName()) + ".corp.example."}
	pod := operator.StartInProcess(in, opts, operator.Options{})
	pod.WaitReady()
	scope.Must(t, oldPod.Stop())
	in.WaitServing()
	chain, err := pod.Chain()
	scope.Must(t, err)
	for _, name := range []string{
		in.DNSName(), in.DNSName() + ".corp.example", "127.0.0.1", "::1", "earlier.example.com",
	} {
		if err := testpki.VerifyChain(chain, in.Bundle(fixture.Mutating), name); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSANs_UnusedNamePrunedAtRenewal(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	addresses := []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"}
	var replicaOpts []webhookserver.Options
	for _, address := range addresses {
		opts := in.NewSourceOptions("self-signed")
		opts.Certs.ExtraNames = []string{address}
		opts.Certs.Lifetime = 12 * time.Second
		replicaOpts = append(replicaOpts, opts)
	}
	d := operator.StartUnderLoad(in, replicaOpts...)
	d.StopOldest()
	stoppedAddress := addresses[0]
	runningAddresses := addresses[1:]

	// Each call of checkAddressPruned also verifies that every running replica's leaf still contains its address.
	checkAddressPruned := func() (err error) {
		for i, pod := range d.Pods {
			leaf := pod.Leaf()
			if err := leaf.VerifyHostname(runningAddresses[i]); err != nil {
				t.Fatalf("a replica serves a leaf without its own address: %v", err)
			}
			if leaf.VerifyHostname(stoppedAddress) == nil {
				err = fmt.Errorf("the leaf's IP SANs are %v", leaf.IPAddresses)
			}
		}
		return err
	}
	wait.Until(t, "the address of the stopped replica is pruned", checkAddressPruned)

	previousLeaf := d.Pods[0].Leaf()
	wait.Until(t, "the address is still absent after the next renewal", func() error {
		for _, pod := range d.Pods {
			if pod.Leaf().NotBefore.Sub(previousLeaf.NotBefore) < 4*time.Second {
				return errors.Join(errors.New("the leaf has not been renewed"), checkAddressPruned())
			}
		}
		return checkAddressPruned()
	})
	d.StopLoadAndCheck()
}

func TestSANs_CoverMultipleServices(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	scope.Must(t, sharedCluster.Client.Create(t.Context(), service.NewExternalName(in.Namespace, "second")))
	mutating := in.Manifest(fixture.Mutating).(*admissionregistrationv1.MutatingWebhookConfiguration)
	mutating.Webhooks[0].ClientConfig.Service.Name = "second"
	in.CreateFrom(fixture.Mutating, mutating)
	ca := testpki.NewCA(t, testpki.Spec{})
	in.WriteSecret(fixture.SourceSecretName, fixture.EncodeKeyPair(ca))
	opts := in.NewSourceOptions("ca")
	opts.Certs.ExtraNames = []string{fmt.Sprintf("second.%s.svc", in.Namespace)}
	operator.StartUnderLoad(in, opts).StopLoadAndCheck()
	in.ExpectRoots(ca.Certificate)
}

func TestSANs_ServiceNameOptionalForURLTargets(t *testing.T) {
	t.Parallel()
	names := []string{"localhost"}
	for source, issueCertificate := range map[string]func(*testing.T) *testpki.Cert{
		"secret": func(t *testing.T) *testpki.Cert {
			return testpki.NewCA(t, testpki.Spec{}).IssueLeaf(t, testpki.Spec{Names: names})
		},
		"ca": func(t *testing.T) *testpki.Cert {
			return testpki.NewCA(t, testpki.Spec{Edit: func(c *x509.Certificate) {
				c.PermittedDNSDomains = names
				c.PermittedDNSDomainsCritical = true
			}})
		},
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			in.Patch(
				fixture.Validating,
				fmt.Sprintf(
					`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"https://localhost:%d/validate"}}]`,
					in.Service.Port(),
				),
			)
			opts := in.NewSourceOptions(source)
			opts.Certs.URL = fmt.Sprintf("https://localhost:%d", in.Service.Port())
			in.WriteSourceFiles(opts, fixture.EncodeKeyPair(issueCertificate(t)))
			operator.StartUnderLoad(in, opts).StopLoadAndCheck()
		})
	}
}

// A managed control plane may run a webhook of its own on loopback.
func TestTargets_SkipsUnrelatedWebhookOnSameHost(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	externalRoot := testpki.NewUnrelatedRoot(t)
	in.Patch(
		fixture.Mutating,
		fmt.Sprintf(
			`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"url":"https://%s/mutate"}}]`,
			process.LoopbackAddr(process.ReservePort(t)),
		),
	)
	in.SetBundle(fixture.Mutating, externalRoot)
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.ExtraNames = []string{"127.0.0.1"}
	operator.StartInProcess(in, opts, operator.Options{}).WaitReady()
	revokedRoot := in.CA()
	in.AnnotateSecret("hookcert.io/revoke", "1")
	in.WaitForRootRemoval(revokedRoot)
	if writes := in.Account.Requests(time.Time{}).Writes().ForResources(fixture.Mutating.Resource()); len(writes) > 0 ||
		!bytes.Equal(in.Bundle(fixture.Mutating), externalRoot) {
		t.Errorf("the unrelated webhook configuration was modified:%s", writes)
	}
}
