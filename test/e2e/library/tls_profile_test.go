package library

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	configv1 "github.com/openshift/api/config/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// openShiftCluster is a cluster with OpenShift's real CRD for the TLS profile.
type openShiftCluster struct{ *controlplane.Cluster }

func startOpenShift(t *testing.T) openShiftCluster {
	t.Helper()
	sharedCluster.RequireVersion(t, "1.31", "the CRD has validation rules that an older API server cannot compile")
	c := controlplane.Start(t)
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}",
		"github.com/openshift/api").Output()
	scope.Must(t, err)
	manifest, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)),
		"config/v1/zz_generated.crd-manifests/0000_10_config-operator_01_apiservers-TechPreviewNoUpgrade.crd.yaml"))
	scope.Must(t, err)
	crd := &apiextensionsv1.CustomResourceDefinition{}
	scope.Must(t, errors.Join(yaml.Unmarshal(manifest, crd), configv1.Install(c.Client.Scheme())))
	scope.Must(t, c.Client.Create(t.Context(), crd))
	return openShiftCluster{c}
}

func (o openShiftCluster) setProfile(
	t *testing.T, adherence configv1.TLSAdherencePolicy, profile *configv1.TLSSecurityProfile,
) {
	t.Helper()
	object := &configv1.APIServer{Name: "cluster"}
	wait.Until(t, "the profile is stored", func() error {
		_, err := controllerutil.CreateOrUpdate(t.Context(), o.Client, object, func() error {
			object.Spec.TLSAdherence = adherence
			object.Spec.TLSSecurityProfile = profile
			return nil
		})
		return err
	})
}

func (o openShiftCluster) newInstallation(t *testing.T) *fixture.Installation {
	in := fixture.New(t, o.Cluster, fixture.Validating)
	in.Account.Grant(controlplane.Rules{Cluster: []rbacv1.PolicyRule{fixture.TLSProfileReadRule}})
	return in
}

const (
	strictAdherence = configv1.TLSAdherencePolicyStrictAllComponents
	legacyAdherence = configv1.TLSAdherencePolicyLegacyAdheringComponentsOnly
)

var (
	modernProfile = &configv1.TLSSecurityProfile{
		Type:   configv1.TLSProfileModernType,
		Modern: &configv1.ModernTLSProfile{},
	}
	rsaOnlyProfile = newCustomProfile(configv1.TLSProfileSpec{
		MinTLSVersion: configv1.VersionTLS12,
		Ciphers:       []string{"ECDHE-RSA-AES128-GCM-SHA256"},
	})
)

func newCustomProfile(spec configv1.TLSProfileSpec) *configv1.TLSSecurityProfile {
	return &configv1.TLSSecurityProfile{
		Type:   configv1.TLSProfileCustomType,
		Custom: &configv1.CustomTLSProfile{TLSProfileSpec: spec},
	}
}

func waitForTLSProfile(t *testing.T, r *operator.InProcess, name string) (policy bootstrap.TLSStatus) {
	t.Helper()
	wait.Until(t, fmt.Sprintf("the profile %q is active", name), func() error {
		if policy = r.Status().TLS; policy.Profile != name {
			return fmt.Errorf("the policy is %+v", policy)
		}
		return nil
	})
	return policy
}

// expectHandshake checks whether the server at addr accepts a client with cfg.
func expectHandshake(t *testing.T, addr string, expectSuccess bool, cfg *tls.Config) {
	t.Helper()
	cfg.InsecureSkipVerify = true
	conn, err := tls.Dial("tcp", addr, cfg)
	if err == nil {
		scope.Must(t, conn.Close())
	}
	if (err == nil) != expectSuccess {
		t.Errorf("handshake with MaxVersion %s, CipherSuites %x and CurvePreferences %v: got error %v, expected success = %t",
			tls.VersionName(cfg.MaxVersion), cfg.CipherSuites, cfg.CurvePreferences, err, expectSuccess)
	}
}

func newTLS12ClientConfig(suites ...uint16) *tls.Config {
	return &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: suites}
}

// The subtests share the cluster's single profile, so they run sequentially.
func TestTLSProfile_OpenShift(t *testing.T) {
	t.Parallel()
	o := startOpenShift(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, openShiftCluster)
	}{
		{"DynamicUpdateUnderLoad", testProfileDynamicUpdate},
		{"PredefinedProfilesMatchUpstream", testProfilesMatchUpstream},
		{"FlagPrecedenceAndMode", testProfileFlagPrecedence},
		{"WebhookServerDisabled", testProfileWithoutWebhookServer},
		{"ForbiddenOrInvalidProfile", testProfileProblems},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, o) })
	}
}

// A profile change fails no call, and also applies to a mounted key pair and to a second server.
func testProfileDynamicUpdate(t *testing.T, o openShiftCluster) {
	o.setProfile(t, legacyAdherence, modernProfile)
	in := o.newInstallation(t)
	ca := testpki.NewCA(t, testpki.Spec{})
	opts := newShortSettleOptions(in)
	in.SetBundle(fixture.Validating, ca.PEM())
	scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir,
		fixture.EncodeKeyPairWithoutRoot(ca.IssueLeaf(t, testpki.Spec{Names: []string{in.DNSName()}}))))
	r := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true})
	secondAddr := serveTLS(t, r.Server.ConfigureTLS)
	r.WaitReady()
	in.WaitServing()
	traffic := in.StartLoad()
	expectHandshakes := func(expectSuccess bool, cfg *tls.Config) {
		t.Helper()
		expectHandshake(t, r.Addr, expectSuccess, cfg)
		expectHandshake(t, secondAddr, expectSuccess, cfg)
	}
	expectHandshakes(true, newTLS12ClientConfig())

	o.setProfile(t, strictAdherence, modernProfile)
	waitForTLSProfile(t, r, "Modern")
	expectHandshakes(false, newTLS12ClientConfig())
	expectHandshakes(true, &tls.Config{CurvePreferences: []tls.CurveID{tls.X25519MLKEM768}})
	expectHandshakes(false, &tls.Config{CurvePreferences: []tls.CurveID{tls.CurveP521}})
	traffic.WaitForCalls(3)

	o.setProfile(t, strictAdherence, newCustomProfile(configv1.TLSProfileSpec{
		MinTLSVersion: configv1.VersionTLS10,
		Groups: []configv1.TLSGroup{
			configv1.TLSGroupSecP384r1,
			configv1.TLSGroupSecP256r1,
		},
		Ciphers: []string{"ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-ECDSA-AES128-SHA", "DHE-RSA-AES128-GCM-SHA256"},
	}))
	waitForTLSProfile(t, r, "Custom")
	expectHandshakes(true, newTLS12ClientConfig(tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384))
	expectHandshakes(false, newTLS12ClientConfig(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256))
	expectHandshakes(false, &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11})
	expectHandshakes(false, &tls.Config{CurvePreferences: []tls.CurveID{tls.X25519}})
	traffic.WaitForCalls(3)

	o.setProfile(t, legacyAdherence, modernProfile)
	waitForTLSProfile(t, r, "")
	expectHandshakes(true, newTLS12ClientConfig(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256))
	traffic.StopAndCheck()
	scope.Must(t, r.CheckNoProblem())
}

// A predefined profile must yield the same policy as a custom profile with its upstream definition.
func testProfilesMatchUpstream(t *testing.T, o openShiftCluster) {
	in := o.newInstallation(t)
	r := operator.StartInProcess(in, newShortSettleOptions(in), operator.Options{})
	for name, spec := range configv1.TLSProfiles {
		o.setProfile(t, strictAdherence, &configv1.TLSSecurityProfile{Type: name})
		predefined := waitForTLSProfile(t, r, string(name))
		o.setProfile(t, strictAdherence, newCustomProfile(*spec))
		upstream := waitForTLSProfile(t, r, "Custom")
		upstream.Profile = predefined.Profile
		if !reflect.DeepEqual(predefined, upstream) || len(predefined.Groups) != len(spec.Groups) {
			t.Errorf("the predefined profile yields %+v, but the upstream definition yields %+v", predefined, upstream)
		}
		// Three of spec.Ciphers are TLS 1.3 suites, which are not configurable.
		if name == configv1.TLSProfileIntermediateType && len(predefined.CipherSuites) != len(spec.Ciphers)-3 {
			t.Errorf("the profile lists the cipher suites %q, but the policy has %q",
				spec.Ciphers, predefined.CipherSuites)
		}
	}
	o.setProfile(t, strictAdherence, nil)
	waitForTLSProfile(t, r, "Intermediate")
}

func testProfileFlagPrecedence(t *testing.T, o openShiftCluster) {
	o.setProfile(t, strictAdherence, modernProfile)
	in := o.newInstallation(t)
	opts := newShortSettleOptions(in)
	opts.TLSMinVersion = "VersionTLS12"
	opts.TLSGroups = []string{"secp521r1", "secp256r1"}
	explicitPod := operator.StartInProcess(in, opts, operator.Options{})
	opts = newShortSettleOptions(in)
	opts.TLSProfile = "none"
	noProfilePod := operator.StartInProcess(in, opts, operator.Options{})
	explicitPod.WaitReady()
	noProfilePod.WaitReady()
	expectHandshake(t, explicitPod.Addr, true, newTLS12ClientConfig())
	expectHandshake(t, explicitPod.Addr, false, &tls.Config{CurvePreferences: []tls.CurveID{tls.X25519}})
	expectHandshake(t, noProfilePod.Addr, true, newTLS12ClientConfig())

	o.setProfile(t, legacyAdherence, modernProfile)
	for _, bootstrapEnabled := range []bool{true, false} {
		opts = newShortSettleOptions(in)
		opts.TLSProfile = "cluster"
		opts.Certs.Enabled = bootstrapEnabled
		if !bootstrapEnabled {
			scope.Must(t, fixture.WriteVolume(opts.Certs.CertDir, newKeyPairFiles(in, testpki.Spec{})))
		}
		pod := operator.StartInProcess(in, opts, operator.Options{})
		pod.WaitReady()
		expectHandshake(t, pod.Addr, false, newTLS12ClientConfig())
	}
}

// The profile applies to a second server even if the webhook server is disabled.
func testProfileWithoutWebhookServer(t *testing.T, o openShiftCluster) {
	o.setProfile(t, legacyAdherence, modernProfile)
	server, err := webhookserver.New(o.newInstallation(t).Account.Config(), webhook.Options{Port: -1},
		webhookserver.Options{TLSProfile: "cluster"})
	scope.Must(t, err)
	checkReady := func() error { return server.StartedChecker()(nil) }
	if checkReady() == nil {
		t.Error("the pod is ready before it has read the profile")
	}
	leaf := testpki.NewSelfSigned(t, testpki.Spec{})
	keyPair, err := tls.X509KeyPair(leaf.PEM(), leaf.KeyPEM())
	scope.Must(t, err)
	secondAddr := serveTLS(t, func(cfg *tls.Config) {
		cfg.Certificates = []tls.Certificate{keyPair}
		server.ConfigureTLS(cfg)
	})
	stopped := make(chan error)
	go func() { stopped <- server.Start(t.Context()) }()
	t.Cleanup(func() { scope.Must(t, <-stopped) })

	wait.Until(t, "the pod is ready", checkReady)
	expectHandshake(t, secondAddr, true, &tls.Config{})
	expectHandshake(t, secondAddr, false, newTLS12ClientConfig())
}

func testProfileProblems(t *testing.T, o openShiftCluster) {
	o.setProfile(t, strictAdherence, modernProfile)
	in := o.newInstallation(t)
	in.Account.Deny("apiservers", "list", "watch")
	opts := newShortSettleOptions(in)
	autoPod := operator.StartInProcess(in, opts, operator.Options{})
	opts.TLSProfile = "cluster"
	requiredPod := operator.StartInProcess(in, opts, operator.Options{})
	autoPod.WaitReady()
	p := autoPod.WaitProblem(bootstrap.ReasonForbidden, "APIServer cluster")
	if !strings.Contains(p.Rule, "config.openshift.io") {
		t.Errorf("Problem.Rule is %s, expected a rule for config.openshift.io", p.Rule)
	}
	requiredPod.WaitUnready("Forbidden", "APIServer cluster")
	in.Account.Allow("apiservers")
	requiredPod.WaitReady()
	waitForTLSProfile(t, autoPod, "Modern")
	autoPod.WaitNoProblem()

	o.setProfile(t, strictAdherence, nil)
	waitForTLSProfile(t, autoPod, "Intermediate")
	o.setProfile(t, strictAdherence, rsaOnlyProfile)
	autoPod.WaitProblem(bootstrap.ReasonInvalidTLSProfile, "no secure TLS 1.2 cipher suite")
	waitForTLSProfile(t, autoPod, "Intermediate")
	expectHandshake(t, autoPod.Addr, true, newTLS12ClientConfig())
	latePod := operator.StartInProcess(in, opts, operator.Options{})
	latePod.WaitReady()
	latePod.WaitProblem(bootstrap.ReasonInvalidTLSProfile)
	expectHandshake(t, latePod.Addr, false, newTLS12ClientConfig())
	in.WaitServing()

	scope.Must(t, o.Client.Delete(t.Context(), &configv1.APIServer{Name: "cluster"}, client.GracePeriodSeconds(0)))
	autoPod.WaitProblem(bootstrap.ReasonInvalidTLSProfile, "does not exist")
	waitForTLSProfile(t, autoPod, "Intermediate")
}

func TestTLSProfile_OptionalOutsideOpenShift(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := fixture.WithLongSettle(newShortSettleOptions(in))
	r := operator.StartInProcess(in, opts, operator.Options{})
	r.WaitReady()
	scope.Must(t, r.CheckNoProblem())
	requests := in.Account.Requests(time.Time{}).ForResources("apiservers")
	if len(requests) > 0 || r.Status().TLS.MinVersion != "VersionTLS12" {
		t.Errorf("expected the default policy and no apiservers requests, got %+v and requests:%s",
			r.Status().TLS, requests)
	}
	opts.TLSProfile = "cluster"
	operator.StartInProcess(in, opts, operator.Options{}).WaitUnready(bootstrap.ReasonInvalidTLSProfile, "not OpenShift")
}
