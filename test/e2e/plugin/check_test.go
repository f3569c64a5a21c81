package plugin

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// check succeeds, makes no write request, and reads no Secret.
func TestCheck_HealthyInstallation(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.AllKinds...)
	s.runHookcert(s.Options())
	account := s.createAccount("auditor")
	p := s.newPluginForAccount(account)

	report := p.Check().ExpectCodes(0)
	got := report.Services[0]
	leaf := s.replicas[0].Leaf()
	if got.Source != "hookcert, self-signed" ||
		len(got.Pods) != 2 || got.CountState("Trusted") != 2*len(fixture.AllKinds) ||
		report.SkippedChecks() != "" {
		t.Errorf("expected a self-signed source, 2 pods that 4 targets trust, and no skipped check:\n%s", report)
	}
	for _, pod := range got.Pods {
		if !pod.Ready || pod.Issuer != leaf.Issuer.CommonName || !pod.NotAfter.Equal(leaf.NotAfter) {
			t.Errorf(
				"got %+v, expected a ready pod with the issuer %s and the expiry %s", pod, leaf.Issuer.CommonName,
				leaf.NotAfter,
			)
		}
	}
	p.Run("check", "--pod-timeout=30s").Expect(
		0, leaf.Issuer.CommonName, leaf.NotAfter.Format(time.DateOnly), "2 of 2 pods",
		"1 Service: 0 errors, 0 warnings.",
	)

	requests := account.Requests(time.Time{})
	if len(requests.ForResources("pods/portforward")) == 0 {
		t.Errorf("the audit log has no port-forward:%s", requests)
	}
	// A port-forward over SPDY has the verb create.
	writes := requests.Writes().Filter(func(r controlplane.Request) bool { return r.Resource != "pods/portforward" })
	if len(writes) > 0 {
		t.Errorf("check made write requests:%s", writes)
	}
	if reads := requests.ForResources("secrets"); len(reads) > 0 {
		t.Errorf("check requested a Secret:%s", reads)
	}
}

func TestCheck_EvaluatesEachPodWithoutHookcert(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.CRD)
	s.deployWithoutHookcert()
	s.addPodSignedBy(s.ca)
	report := s.admin.Check().ExpectCodes(0)
	if got := report.Services[0]; got.Source != "unknown" || got.Pods[0].Issuer != "Corporate CA" ||
		got.CountState("Trusted") != 2 {
		t.Errorf("expected an unknown source, and a pod that both targets trust:\n%s", report)
	}

	s.addPodSignedBy(testpki.NewCA(t, testpki.Spec{CommonName: "Stale CA"}))
	report = s.admin.Check().ExpectCodes(1, "Untrusted")
	for _, target := range report.Services[0].Targets {
		if target.Pods["operator-1"] != "Trusted" || target.Pods["operator-2"] != "Untrusted" {
			t.Errorf("%s has the states %v, expected it to reject only operator-2", target.Kind, target.Pods)
		}
	}
	s.admin.Run("check", "--pod-timeout=30s").Expect(
		1, "Stale CA", "1 of 2 pods", "rejects the certificate of pod operator-2",
	)
	if fix := report.Findings("Untrusted")[0].Fix; !strings.HasSuffix(fix, "delete pod/operator-2") {
		t.Errorf("fix = %q, expected it to delete pod/operator-2", fix)
	}
}

// The pods are configured in Go, so their arguments do not reveal the options.
func TestCheck_ReportsPodStatus(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.SetBundle(fixture.Validating, testpki.NewCA(t, testpki.Spec{CommonName: "Forgotten CA"}).PEM())
	s.runHookcert(s.Options())
	if got := s.admin.Check().ExpectCodes(0).Services[0]; got.Source != "hookcert, self-signed" ||
		len(got.ForeignRoots) != 1 || got.ForeignRoots[0].Subject != "CN=Forgotten CA" {
		t.Errorf("expected a self-signed source and the foreign root CN=Forgotten CA, got %+v", got)
	}

	for range 5 {
		s.ClearBundle(fixture.Validating)
		s.WaitForReloadWrites()
		s.WaitServing()
	}
	s.waitForFinding("PodProblem").ExpectCause("PodProblem", `Rival`)
}

func TestCheck_WarnsOfUnreadyPodDuringRollout(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.runHookcert(s.Options())
	s.CreatePod(s.replicas[0].Addr, failReadiness)
	s.Sync()
	report := s.admin.Check().ExpectCodes(0, "NotReady")
	if fix := report.Findings("NotReady")[0].Fix; !strings.Contains(fix, "logs pod/operator-3") {
		t.Errorf("fix = %q, expected it to print the log of pod/operator-3", fix)
	}
}

func TestCheck_APIServiceUnreachableFromAPIServer(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.APIService)
	s.deployWithoutHookcert()
	// The pod is reachable by port-forward, but not through the Service.
	s.Service.Pin(process.LoopbackAddr(process.ReservePort(t)))
	s.addPodSignedBy(s.ca)
	s.waitForFinding("Unavailable")
	s.admin.Check().ExpectCodes(1, "Unavailable")

	s.Service.Pin("")
	s.WaitServing()
	s.admin.Check().ExpectCodes(0)
}

func TestCheck_ReportsForbiddenChecksAsSkipped(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.CRD)
	s.runHookcert(s.Options())
	for resource, expected := range map[string]struct {
		skippedCheck         string
		trustedCount, status int
	}{
		"services":                  {"the Service and its pods", 0, 2},
		"endpointslices":            {"the pods and their certificates", 0, 2},
		"pods/portforward":          {"the certificate of Pod " + s.Namespace + "/operator-1", 0, 2},
		"services/proxy":            {"the way from the API server", 4, 0},
		"customresourcedefinitions": {"customresourcedefinitions", 2, 0},
		"roles":                     {"the RBAC rules", 4, 0},
		"clusterrolebindings":       {"the RBAC rules", 4, 0},
		"deployments":               {"the workload", 4, 0},
	} {
		p := s.newPluginForAccount(s.createAccount("no-"+strings.ReplaceAll(resource, "/", "-"), resource))
		report := p.Check().ExpectCodes(expected.status)
		if skippedChecks := report.SkippedChecks(); !strings.Contains(skippedChecks, expected.skippedCheck) ||
			!strings.Contains(skippedChecks, "forbidden") {
			t.Errorf(
				"without %s, expected the check of %q to be skipped as forbidden:\n%s", resource, expected.skippedCheck,
				report,
			)
		}
		if got := report.Services[0].CountState("Trusted"); got != expected.trustedCount {
			t.Errorf(
				"without %s, %d pod-target pairs are Trusted, expected %d:\n%s", resource, got, expected.trustedCount,
				report,
			)
		}
		if resource == "pods/portforward" {
			p.Run("check").Expect(2, "not checked: the certificate of Pod", "could not verify Service")
		}
	}
	s.newPluginForAccount(s.Cluster.EnsureAccount(t, s.Namespace, "nobody")).Run("check").Expect(2, "forbidden")
}

// A WebSocket requires the verb get, so this role, like an older API server, permits only SPDY.
func TestCheck_FallsBackToSPDY(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.deployWithoutHookcert()
	s.addPodSignedBy(s.ca)
	account := s.createAccount("auditor", "pods/portforward")
	account.Grant(controlplane.Rules{Cluster: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods/portforward"}, Verbs: []string{"create"}},
	}})

	if report := s.newPluginForAccount(account).Check().ExpectCodes(0); report.Services[0].CountState("Trusted") != 1 {
		t.Errorf("expected the pod to be reachable and Trusted:\n%s", report)
	}
}

func TestCheck_TimesOutOnUnresponsivePod(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.deployWithoutHookcert()
	s.ServeStatic(s.IssueLeaf(s.ca), service.AlwaysReady).HangPortForward()
	s.addPodSignedBy(s.ca)

	report := s.admin.Check("--pod-timeout=10s").ExpectCodes(0)
	states := report.Services[0].Targets[0].Pods
	if states["operator-1"] != "Unknown" || states["operator-2"] != "Trusted" ||
		!strings.Contains(report.SkippedChecks(), "operator-1: no answer") {
		t.Errorf("expected operator-1 to be skipped, and operator-2 to be Trusted:\n%s", report)
	}
}

func TestCheck_EscapesControlCharacters(t *testing.T) {
	t.Parallel()
	const controlCharacters = "\x1b[2J\r\n\a\x7f\u009b\u202e"
	s := newPluginFixture(t, fixture.Validating)
	s.deployWithoutHookcert()
	s.Patch(fixture.Validating, `{"metadata":{"annotations":{"cert-manager.io/inject-ca-from":"a\u001b[2J\u009b/b"}}}`)
	s.Patch(fixture.Validating,
		`[{"op":"add","path":"/webhooks/-","value":{"name":"odd.hookcert.test","sideEffects":"None","admissionReviewVersions":["v1"],
		"clientConfig":{"service":{"namespace":"`+s.Namespace+`","name":"odd\u001b[2J"}}}}]`)
	s.addPodSignedBy(testpki.NewCA(t, testpki.Spec{CommonName: "odd" + controlCharacters}))

	text := s.admin.Run("check", "--pod-timeout=30s").Expect(1, `odd\x1b[2J\r\n`)
	report := s.admin.Check().ExpectCodes(1, "MissingService", "NoBundle", "Untrusted")
	if issuer := report.Services[1].Pods[0].Issuer; issuer != "odd"+controlCharacters {
		t.Errorf("issuer in the JSON output = %q, expected %q", issuer, "odd"+controlCharacters)
	}
	completion := plugin.New(t).Run(
		slices.Concat([]string{"__complete", "check"}, s.admin.Flags, []string{""})...,
	).Expect(0, fixture.ServiceName+"\n")
	for _, out := range []plugin.Output{
		text, report.Output, completion, s.admin.Run("check", "odd"+controlCharacters).Expect(2),
	} {
		all := out.Stdout + out.Stderr
		if strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("a control character was printed: %q", all)
		}
	}
}

func TestCheck_SelectsServicesLikeKubectl(t *testing.T) {
	t.Parallel()
	healthy := newPluginFixture(t, fixture.Validating)
	broken := newPluginFixture(t, fixture.Validating)
	healthy.deployWithoutHookcert()
	healthy.addPodSignedBy(healthy.ca)
	broken.deployWithoutHookcert()

	// The current context points to a port that this test has reserved, and that has no listener.
	config := healthy.Cluster.API.Config()
	path := filepath.Join(t.TempDir(), "kube config")
	scope.Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"up":   {Server: config.Host, CertificateAuthorityData: config.CAData},
			"down": {Server: "https://" + process.LoopbackAddr(process.ReservePort(t))},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"admin": {Token: config.BearerToken}},
		Contexts: map[string]*clientcmdapi.Context{
			"up":   {Cluster: "up", AuthInfo: "admin", Namespace: healthy.Namespace},
			"down": {Cluster: "down", AuthInfo: "admin"},
		},
		CurrentContext: "down",
	}, path))
	plugin.New(t, "--kubeconfig="+path).Run("check").Expect(2, "connection refused")

	p := plugin.New(t, "--kubeconfig="+path, "--context=up")
	for _, args := range [][]string{{}, {fixture.ServiceName}} {
		if got := p.Check(args...).ExpectCodes(0).Services; len(got) != 1 || got[0].Namespace != healthy.Namespace {
			t.Errorf("check %v returned %+v, expected only the context's namespace", args, got)
		}
	}
	p.Run("check", "other").Expect(2, "calls other in namespace "+healthy.Namespace)
	p.Run("check", "-n", "kube-public").Expect(2, "-A checks every namespace")
	p.Run("check", "-o", "yaml").Expect(2, "want text or json")
	// The suggested command works only if it includes the kubeconfig and the context.
	p.RunShell(p.Check("-n", broken.Namespace).ExpectCodes(1, "NoEndpoint").Findings("NoEndpoint")[0].Fix)

	all := p.Check("-A", "--pod-timeout=1s")
	all.Expect(1)
	for _, namespace := range []string{healthy.Namespace, broken.Namespace} {
		if !slices.ContainsFunc(all.Services, func(s plugin.Service) bool { return s.Namespace == namespace }) {
			t.Errorf("check -A omits namespace %s:\n%s", namespace, all)
		}
	}
}
