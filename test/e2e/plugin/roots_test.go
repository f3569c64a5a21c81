package plugin

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// runWithTwoRoots runs hookcert, replaces its CA, and returns both roots, which every bundle then contains.
func (s *pluginFixture) runWithTwoRoots(source string) (old, current *x509.Certificate) {
	s.T.Helper()
	options := s.NewSourceOptions(source)
	if source == "self-signed" {
		s.runHookcert(options)
		old = s.CA()
		s.admin.Run("rotate", fixture.ServiceName).Expect(0)
		return old, s.CA()
	}
	first := testpki.NewCA(s.T, testpki.Spec{})
	second := testpki.NewCA(s.T, testpki.Spec{})
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(s.IssueLeaf(first)))
	s.runHookcert(options)
	s.WriteSourceFiles(options, fixture.EncodeKeyPair(s.IssueLeaf(second)))
	for _, r := range s.replicas {
		r.WaitSignedBy(second.Certificate)
	}
	return first.Certificate, second.Certificate
}

// runReadOnly runs the plugin with args as a dedicated account, and fails the test if that account makes a write
// request.
func (s *pluginFixture) runReadOnly(args ...string) plugin.Output {
	s.T.Helper()
	account := s.createAccount("watched")
	start := time.Now()
	out := s.newPluginForAccount(account).Run(args...)
	requests := account.Requests(start)
	writes := requests.Writes().Filter(func(r controlplane.Request) bool { return r.Resource != "pods/portforward" })
	if len(writes) > 0 || len(requests) == 0 {
		s.T.Errorf("expected at least 1 request and no write; the writes are:%s\n%s", writes, out)
	}
	return out
}

// newMetadataOnlyPlugin returns a plugin that fails the test if the API server sends it a Secret's data. The audit
// log cannot verify that, because it does not record which representation of an object was requested.
func (s *pluginFixture) newMetadataOnlyPlugin() *plugin.Plugin {
	t := s.T
	t.Helper()
	config := s.Cluster.API.Config()
	upstream, err := url.Parse(config.Host)
	scope.Must(t, err)
	tlsConfig, err := rest.TLSConfigFor(config)
	scope.Must(t, err)
	var responseCount atomic.Int32
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.Transport = &http.Transport{TLSClientConfig: tlsConfig}
	proxy.ModifyResponse = func(resp *http.Response) error {
		if !strings.Contains(resp.Request.URL.Path, "/secrets") {
			return nil
		}
		responseCount.Add(1)
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(body))
		if !bytes.Contains(body, []byte("PartialObjectMetadata")) {
			t.Errorf(
				"%s %s returned a response other than PartialObjectMetadata", resp.Request.Method,
				resp.Request.URL.Path,
			)
		}
		return err
	}
	server := httptest.NewTLSServer(proxy)
	t.Cleanup(func() {
		server.Close()
		if responseCount.Load() == 0 {
			t.Errorf("no request for a Secret went through the proxy")
		}
	})
	config.Host = server.URL
	config.CAData = testpki.EncodePEM(server.Certificate())
	return plugin.NewForConfig(t, config, "--namespace="+s.Namespace)
}

func TestRotateAndRevoke_SelfSignedCAUnderLoad(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.AllKinds...)
	s.runHookcert(s.Options())
	first := s.CA()
	p := s.newMetadataOnlyPlugin()
	traffic := s.StartLoad()
	replaceCA := func(command string, substrings ...string) *x509.Certificate {
		t.Helper()
		old := s.CA()
		s.runReadOnly(command, fixture.ServiceName, "--dry-run").Expect(0, "Would replace the CA")
		out := p.Run(command, fixture.ServiceName).Expect(0, substrings...)
		ca := s.CA()
		if ca.Equal(old) || !strings.Contains(out.Stdout, ca.Subject.CommonName) ||
			!strings.Contains(out.Stderr, "Asked for a new CA") {
			t.Fatalf("expected a new CA, named on standard output, and progress on standard error:\n%s", out)
		}
		for _, r := range s.replicas {
			if err := r.Leaf().CheckSignatureFrom(ca); err != nil {
				t.Errorf("%s exited before replica %s served a certificate from the new CA: %v", command, r.Addr, err)
			}
		}
		return ca
	}
	second := replaceCA("rotate")
	third := replaceCA("revoke", "is revoked")
	s.ExpectRoots(third)
	traffic.WaitForCalls(20)
	traffic.StopAndCheck()

	s.SetBundle(fixture.CRD, testpki.EncodePEM(third, second, first))
	s.WaitForRootRemoval(first)
	s.WaitForRootRemoval(second)
}

func TestRevoke_ExternalRootUnderLoad(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.AllKinds...)
	old, current := s.runWithTwoRoots("secret")
	traffic := s.StartLoad()
	s.runReadOnly("rotate", fixture.ServiceName).Expect(2, "is not self-signed")
	s.runReadOnly(
		"revoke", fixture.ServiceName, "--root", testpki.ComputeFingerprint(old), "--dry-run",
	).Expect(0, "removed and barred", old.Subject.CommonName)
	s.ExpectRoots(old, current)

	account := s.createAccount("revoker")
	s.newPluginForAccount(account).Run(
		"revoke", fixture.ServiceName, "--root", testpki.ComputeFingerprint(old),
	).Expect(0, "removed and barred", old.Subject.CommonName)
	s.ExpectRoots(current)
	if reads := account.Requests(time.Time{}).ForResources("secrets"); len(reads) > 0 {
		t.Errorf("revoke requested a Secret:%s", reads)
	}
	traffic.WaitForCalls(20)
	traffic.StopAndCheck()

	for _, kind := range s.Kinds() {
		s.SetBundle(kind, testpki.EncodePEM(current, old))
	}
	s.WaitForRootRemoval(old)
}

func TestPrune_RemovesRootUnderLoadWithoutRevoking(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"self-signed", "secret"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			s := newPluginFixture(t, fixture.AllKinds...)
			old, current := s.runWithTwoRoots(source)
			traffic := s.StartLoad()
			s.runReadOnly("prune", fixture.ServiceName, "--dry-run").Expect(0, "removed", old.Subject.CommonName)
			s.admin.Run("prune", fixture.ServiceName).Expect(0, "removed", old.Subject.CommonName)
			s.ExpectRoots(current)
			s.runReadOnly("prune", fixture.ServiceName).Expect(0, "no root but what the pods need")
			traffic.WaitForCalls(20)
			traffic.StopAndCheck()

			s.SetBundle(fixture.CRD, testpki.EncodePEM(current, old))
			wait.CheckInvariant(t, 3*time.Second, "the pruned root can be added again", func() error {
				if !slices.ContainsFunc(s.Roots(fixture.CRD), old.Equal) {
					return errors.New("a replica has removed the root")
				}
				return nil
			})
		})
	}
}

func TestRoots_ListsDependentPods(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	old, current := s.runWithTwoRoots("secret")
	s.runReadOnly("roots", fixture.ServiceName).Expect(
		0, testpki.ComputeFingerprint(old)[:16], old.Subject.CommonName, old.NotAfter.Format(time.DateOnly),
		"operator-1, operator-2",
	)
	var list struct {
		Roots []struct {
			Fingerprint string
			NeededBy    []string
		}
	}
	scope.Must(
		t, json.Unmarshal([]byte(s.admin.Run("roots", fixture.ServiceName, "-o", "json").Expect(0).Stdout), &list),
	)
	podCounts := map[string]int{}
	for _, root := range list.Roots {
		podCounts[root.Fingerprint] = len(root.NeededBy)
	}
	expected := map[string]int{testpki.ComputeFingerprint(old): 0, testpki.ComputeFingerprint(current): 2}
	if !maps.Equal(podCounts, expected) {
		t.Errorf("the roots are needed by %v pods, expected %v", podCounts, expected)
	}
}

func TestPlugin_SkipsOtherOperatorSelectedByService(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	scope.Must(t, s.Cluster.Client.Create(t.Context(), service.NewExternalName(s.Namespace, "other")))
	otherOptions := s.Options()
	otherOptions.Certs.Service = "other"
	otherOptions.Certs.Targets = []string{"none"}
	other := s.RunReplica(otherOptions)
	other.WaitReady()
	s.Service.Remove(other.Addr)
	s.runHookcert(s.Options())

	for _, f := range s.waitForFinding("ForeignPod").Services[0].Findings {
		if !strings.HasSuffix(f.Fix, "edit service/"+fixture.ServiceName) {
			t.Errorf("fix for %s = %q, expected it to edit the Service", f.Code, f.Fix)
		}
	}
	originalCA := s.CA()
	leaf := other.Leaf()
	s.admin.Run("rotate", fixture.ServiceName).Expect(0)
	if s.CA().Equal(originalCA) || !other.Leaf().Equal(leaf) {
		t.Error("expected a new CA for the Service, and none for the other operator")
	}
}

func TestPruneAndRevoke_UnreachablePodRequiresForce(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{{"prune", "secret"}, {"revoke", "secret"}, {"revoke", "self-signed"}} {
		command := c[0]
		source := c[1]
		t.Run(command+" "+source, func(t *testing.T) {
			t.Parallel()
			s := newPluginFixture(t, fixture.Validating, fixture.CRD)
			old, _ := s.runWithTwoRoots(source)
			s.CreatePod(process.LoopbackAddr(process.ReservePort(t)), service.AlwaysReady)
			args := []string{command, fixture.ServiceName}
			if command == "revoke" {
				args = append(args, "--root", testpki.ComputeFingerprint(old))
			}
			s.runReadOnly(args...).Expect(2, "pod operator-3 does not describe itself", "--force")
			s.admin.Run(append(args, "--force")...).Expect(0, "because of --force")
			scope.Must(t, s.CheckRootRemoved(old))
		})
	}
}

func TestPlugin_TimeoutErrorNamesCondition(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.runHookcert(s.Options())
	s.Account.DenyWrites("secrets")
	// rotate needs no list of CRDs.
	account := s.createAccount("rotator", "customresourcedefinitions")
	out := s.newPluginForAccount(account).Run("rotate", fixture.ServiceName, "--timeout=10s")
	out.Expect(2, "timed out waiting for a replica to make the CA", "still stands")
	for _, command := range []string{"rotate", "revoke", "prune"} {
		out := s.admin.Run(command, fixture.ServiceName, "--timeout=1ns").Expect(2, "timed out")
		if strings.Contains(out.Stderr, "still stands") {
			t.Errorf("%s reports a pending request, but timed out before making one:\n%s", command, out)
		}
	}
}
