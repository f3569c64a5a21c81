package library

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/certmanager"
	"github.com/hookcert/hookcert/test/internal/fake/serviceca"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// rbacCase is one way to configure a bootstrapper.
type rbacCase struct {
	name  string
	kinds []fixture.Kind
	// setUp sets the options in certs, and creates the source's input.
	setUp func(in *fixture.Installation, certs *bootstrap.Options)
	// verbFilter, if not nil, limits the omitted verbs to those that match by verb or resource. Another case covers
	// the rest.
	verbFilter []string
}

// corruptExternalKeyPair corrupts tls.key, because a source that only watches an external key pair emits Events only
// for failures.
func corruptExternalKeyPair(in *fixture.Installation, certs bootstrap.Options) {
	switch certs.Source {
	case "files":
		if !certs.Fallback {
			scope.Must(in.T, fixture.WriteVolume(certs.CertDir, fixture.Files{"tls.key": []byte("malformed")}))
		}
	case "secret", "cert-manager", "service-ca":
		secret := &corev1.Secret{Namespace: in.Namespace, Name: certs.SourceSecret}
		scope.Must(
			in.T,
			in.Cluster.Client.Patch(
				in.T.Context(), secret,
				client.RawPatch(types.MergePatchType, []byte(`{"stringData":{"tls.key":"malformed"}}`)),
			),
		)
	}
}

func setUpOwner(in *fixture.Installation, certs *bootstrap.Options) {
	scope.Must(in.T, sharedCluster.Client.Create(in.T.Context(), &rbacv1.ClusterRole{Name: in.Namespace}))
	certs.Owner = "clusterrole/" + in.Namespace
	certs.Targets = nil
	certs.Register = []client.Object{in.Manifest(fixture.Validating)}
}

var rbacCases = []rbacCase{
	{name: "self-signed", kinds: []fixture.Kind{fixture.Validating}, setUp: func(
		_ *fixture.Installation, certs *bootstrap.Options,
	) {
		certs.Source = "self-signed"
	}},
	{name: "auto-other-kinds", kinds: []fixture.Kind{fixture.Mutating, fixture.CRD, fixture.APIService},
		verbFilter: []string{"mutatingwebhookconfigurations", "customresourcedefinitions", "apiservices"},
		setUp:      func(*fixture.Installation, *bootstrap.Options) {}},
	{name: "ca", kinds: []fixture.Kind{fixture.Validating}, setUp: func(
		in *fixture.Installation, certs *bootstrap.Options,
	) {
		ca := testpki.NewCA(in.T, testpki.Spec{})
		in.WriteSecret("supplied", map[string][]byte{"tls.crt": ca.PEM(), "tls.key": ca.KeyPEM()})
		certs.Source = "ca"
		certs.SourceSecret = "supplied"
	}},
	{name: "secret", kinds: []fixture.Kind{fixture.Validating}, setUp: func(
		in *fixture.Installation, certs *bootstrap.Options,
	) {
		in.WriteSecret("supplied", newKeyPairFiles(in, testpki.Spec{}))
		certs.Source = "secret"
		certs.SourceSecret = "supplied"
	}},
	{name: "files", kinds: []fixture.Kind{fixture.Validating}, setUp: func(
		in *fixture.Installation, certs *bootstrap.Options,
	) {
		scope.Must(in.T, fixture.WriteVolume(certs.CertDir, newKeyPairFiles(in, testpki.Spec{})))
		certs.Source = "files"
	}},
	{name: "fallback", kinds: []fixture.Kind{fixture.Validating}, verbFilter: []string{"secrets"}, setUp: func(
		_ *fixture.Installation, certs *bootstrap.Options,
	) {
		certs.Source = "files"
		certs.Fallback = true
	}},
	{name: "registration", verbFilter: []string{"validatingwebhookconfigurations"}, setUp: func(
		in *fixture.Installation, certs *bootstrap.Options,
	) {
		in.AddKinds(fixture.Validating)
		certs.Owner = "none"
		certs.Targets = nil
		certs.Register = []client.Object{in.Manifest(fixture.Validating)}
	}},
	// The verb delete is required only to set an owner on an existing object, and that does not require create.
	{
		name: "owner", verbFilter: []string{"clusterroles", "delete"}, kinds: []fixture.Kind{fixture.Validating},
		setUp: setUpOwner,
	},
	{name: "cert-manager", kinds: []fixture.Kind{fixture.Validating}, setUp: func(
		in *fixture.Installation, certs *bootstrap.Options,
	) {
		certmanager.SetIssuer(in, "issuer", testpki.NewCA(in.T, testpki.Spec{}))
		certmanager.StartController(in)
		certs.Source = "cert-manager"
		certs.SourceSecret = "issued"
		certs.Issuer = "Issuer/issuer"
	}},
	{name: "service-ca", kinds: []fixture.Kind{fixture.Validating}, setUp: func(
		in *fixture.Installation, certs *bootstrap.Options,
	) {
		serviceca.Start(in)
		certs.Source = "service-ca"
		certs.SourceSecret = "issued"
	}},
}

// rbacVerb is one verb of one rule.
type rbacVerb struct {
	clusterWide bool
	rule        rbacv1.PolicyRule
}

func listRequiredVerbs(t scope.T, certs bootstrap.Options) (verbs []rbacVerb) {
	rules, err := bootstrap.Permissions(certs)
	scope.Must(t, err)
	for i, rule := range slices.Concat(rules.Cluster, rules.Namespaced) {
		for _, verb := range rule.Verbs {
			singleVerbRule := rule
			singleVerbRule.Verbs = []string{verb}
			verbs = append(verbs, rbacVerb{i < len(rules.Cluster), singleVerbRule})
		}
	}
	return verbs
}

func grantVerbs(in *fixture.Installation, verbs ...rbacVerb) {
	var rules controlplane.Rules
	for _, v := range verbs {
		if v.clusterWide {
			rules.Cluster = append(rules.Cluster, v.rule)
		} else {
			rules.Namespaced = append(rules.Namespaced, v.rule)
		}
	}
	in.Account.Grant(rules)
}

func TestPermissions_SufficientAndMinimal(t *testing.T) {
	t.Parallel()
	for _, c := range rbacCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.name == "cert-manager" {
				certmanager.InstallCRDs(t, sharedCluster)
			}
			in := fixture.New(t, sharedCluster, c.kinds...)
			opts := newShortSettleOptions(in)
			c.setUp(in, &opts.Certs)
			for i, v := range listRequiredVerbs(t, opts.Certs) {
				verb := v.rule.Verbs[0]
				resource := v.rule.Resources[0]
				if c.verbFilter == nil || slices.Contains(c.verbFilter, resource) ||
					slices.Contains(c.verbFilter, verb) {
					t.Run("without-"+verb+"-"+resource, func(t *testing.T) {
						t.Parallel()
						checkMissingVerb(t, c, i)
					})
				}
			}
			pod := operator.StartInProcess(in, opts, operator.Options{})
			pod.WaitReady()
			in.WaitServing()
			kind := in.Kinds()[0]
			in.Delete(kind)
			scope.Must(t, client.IgnoreAlreadyExists(sharedCluster.Client.Create(t.Context(), in.Manifest(kind))))
			wait.Until(t, "the bundle is injected into the recreated target", func() error {
				return in.VerifyChain([]*x509.Certificate{pod.Leaf()}, kind)
			})
			corruptExternalKeyPair(in, opts.Certs)
			in.WaitForEvents("", 1)
			in.Account.CheckNothingForbidden()
			scope.Must(t, pod.Stop())
		})
	}
}

var loggedRulePattern = regexp.MustCompile(`"msg"="Permission missing".*"rule"=("(?:[^"\\]|\\.)*")`)

// checkMissingVerb runs a replica without the verb at verbIndex, and then grants the rule that the replica logs.
func checkMissingVerb(t *testing.T, c rbacCase, verbIndex int) {
	in := fixture.New(t, sharedCluster, c.kinds...)
	opts := newShortSettleOptions(in)
	c.setUp(in, &opts.Certs)
	verbs := listRequiredVerbs(t, opts.Certs)
	omitted := verbs[verbIndex]
	verb := omitted.rule.Verbs[0]
	resource := omitted.rule.Resources[0]
	grantVerbs(in, slices.Delete(verbs, verbIndex, verbIndex+1)...)
	if resource != "events" {
		opts = fixture.WithLongSettle(opts)
	}
	// The Secret is read before the first write to a target, unless the replica has just written it.
	if verb == "get" {
		previous := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true, API: sharedCluster.API.Config()})
		previous.WaitReady()
		scope.Must(t, previous.Stop())
		in.Delete(c.kinds[0])
		in.Create(c.kinds[0])
	}
	pod := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true})
	if resource == "events" {
		pod.WaitReady()
		corruptExternalKeyPair(in, opts.Certs)
	}

	problem := pod.WaitProblem("Forbidden")
	object := resource
	role := "Role in namespace " + in.Namespace
	if names := omitted.rule.ResourceNames; len(names) > 0 {
		object = names[0]
	}
	if omitted.clusterWide {
		role = "ClusterRole"
	}
	if !strings.HasSuffix(problem.Object, object) || !strings.Contains(problem.Message, "no permission to "+verb+";") ||
		!strings.HasSuffix(problem.Message, "'s "+role) {
		t.Errorf("the problem does not name %s, %s and the %s: %+v", verb, object, role, problem)
	}
	if err := pod.CheckReady(); (err == nil) != (resource == "events") || err != nil &&
		!strings.Contains(err.Error(), "Forbidden: ") {
		t.Errorf("readiness error is %v, expected Forbidden unless the resource is events", err)
	}

	var match []string
	wait.Until(t, "the rule is logged", func() error {
		if match = loggedRulePattern.FindStringSubmatch(pod.Logs()); match == nil {
			return fmt.Errorf("the log contains no rule:\n%s", pod.Logs())
		}
		return nil
	})
	text, err := strconv.Unquote(match[1])
	scope.Must(t, err)
	var logged []rbacv1.PolicyRule
	scope.Must(t, yaml.UnmarshalStrict([]byte(text), &logged))
	if len(logged) != 1 || logged[0].String() != omitted.rule.String() {
		t.Fatalf("logged the rule\n%s\nexpected %v", text, omitted.rule)
	}

	grantVerbs(in, rbacVerb{omitted.clusterWide, logged[0]})
	pod.WaitReady()
	wait.Until(t, "no permission is reported missing", func() error {
		if pod.CheckProblem("Forbidden") == nil {
			return fmt.Errorf("the problems are %+v", pod.Status().Problems)
		}
		return nil
	})
}

// Up to Kubernetes 1.31, an apply without the create permission is denied with an error that names neither the user
// nor the verb.
func TestPermissions_ForbiddenApplyWithoutDetailsSuggestsCreate(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	proxy := controlplane.StartProxy(t, in.Account.Config())
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.Resource == "secrets" && call.Request.Header.Get("Content-Type") == string(types.ApplyYAMLPatchType) {
			call.FailWithStatus(apierrors.NewForbidden(corev1.Resource("secrets"), call.Name, errors.New("")))
		}
	})
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{API: proxy.Config()})
	pod.WaitProblem("Forbidden", "create")
	wait.Until(t, "the log contains the missing rule", func() error {
		if rule := loggedRulePattern.FindString(pod.Logs()); !strings.Contains(rule, `verbs: [\"create\"]`) {
			return fmt.Errorf("the logged rule is %q, expected the verb create", rule)
		}
		return nil
	})
}

// A controller creates only these RBAC objects for its webhook server.
func TestPermissions_GeneratedObjectsAreSufficient(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.Options()
	rules, err := bootstrap.Permissions(opts.Certs)
	scope.Must(t, err)
	for _, object := range rules.Objects(in.Namespace+"-certs", in.Namespace, "operator") {
		scope.Must(t, sharedCluster.Client.Create(t.Context(), object))
	}
	r := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true})
	r.WaitReady()
	in.WaitServing()
	if _, err := r.Server.Certs().GetClientCertificate(nil); err == nil ||
		!strings.Contains(err.Error(), "--webhook-cert-client-auth") {
		t.Errorf(
			"GetClientCertificate without client authentication: expected an error that names the flag, got %v", err,
		)
	}
}

func TestPermissions_MissingPatchBlocksReadinessWithoutPendingWrite(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{fixture.Validating.Resource(), "secrets"} {
		in := fixture.New(t, sharedCluster, fixture.Validating)
		opts := runPreviousReplica(in, newShortSettleOptions(in))
		in.Account.Deny(resource, "patch")
		pod := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true})
		pod.WaitProblem("Forbidden", "no permission to patch")
		scope.Must(t, pod.CheckUnready("Forbidden"))
		in.Account.Allow(resource)
		pod.WaitReady()
	}
}

func TestPermissions_PatchRequiresResourceNames(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.Certs.Targets = nil
	if rules, err := bootstrap.Permissions(opts.Certs); err == nil ||
		!strings.Contains(err.Error(), "--webhook-cert-targets") {
		t.Errorf("Permissions returned %v and %v, expected an error that names --webhook-cert-targets", rules, err)
	}
	in.GrantPermissions(opts.Certs)
	in.DenyWrites(fixture.Validating)
	rule := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true}).WaitProblem("Forbidden").Rule
	if !strings.Contains(rule, in.Name(fixture.Validating)) {
		t.Errorf("the suggested rule does not name the target:\n%s", rule)
	}
}
