package library

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func startRegisteringReplica(in *fixture.Installation, objects ...client.Object) *operator.InProcess {
	in.T.Helper()
	r := operator.StartInProcess(in, in.NewRegistrationOptions(objects...), operator.Options{})
	r.WaitReady()
	return r
}

func TestRegistration_CreatesRecreatesAndRetainsAtShutdown(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.CreateFrom(fixture.CRD, in.NewBundleCRD())
	in.AddKinds(fixture.AllKinds...)
	created := []fixture.Kind{fixture.Validating, fixture.Mutating, fixture.APIService}

	validating := in.NewValidatingManifest()
	service := validating.Webhooks[0].ClientConfig.Service
	service.Namespace = "system"
	service.Name = "webhook-service"
	opts := in.NewRegistrationOptions(validating, in.Manifest(fixture.Mutating), in.NewBundleCRD(),
		in.Manifest(fixture.APIService))
	replicas := []*operator.InProcess{
		operator.StartInProcess(in, opts, operator.Options{}), operator.StartInProcess(in, opts, operator.Options{}),
	}
	for _, r := range replicas {
		r.WaitReady()
		chain, err := r.Chain()
		scope.Must(t, err)
		scope.Must(t, in.VerifyChain(chain))
	}
	in.WaitServing()

	for _, kind := range created {
		in.Delete(kind)
		wait.Until(t, in.Target(kind)+" is recreated", func() error {
			_, err := in.Lookup(kind)
			return err
		})
		if len(in.Roots(kind)) == 0 {
			t.Errorf("%s was recreated without a caBundle", in.Target(kind))
		}
	}
	in.WaitServing()

	for _, r := range replicas {
		scope.Must(t, r.Stop())
	}
	for _, kind := range fixture.AllKinds {
		if len(in.Roots(kind)) == 0 {
			t.Errorf("the caBundle of %s was removed at shutdown", in.Target(kind))
		}
	}
	in.Account.CheckNothingForbidden()
}

func TestRegistration_UpdatesInPlaceWithoutConflict(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	oldDeclaration := in.NewValidatingManifest()
	obsolete := oldDeclaration.Webhooks[0].DeepCopy()
	obsolete.Name = "retired.hookcert.test"
	oldDeclaration.Webhooks = append(oldDeclaration.Webhooks, *obsolete)
	oldReplica := startRegisteringReplica(in, oldDeclaration)
	in.WaitServing()
	uid := in.GetValidatingConfiguration().UID
	// Two other field managers acquire fields of the obsolete webhook: an administrator, and the caBundle repair.
	in.Patch(
		fixture.Validating,
		`[{"op":"replace","path":"/webhooks/1/timeoutSeconds","value":20},{"op":"remove","path":"/webhooks/1/clientConfig/caBundle"}]`,
	)
	wait.Until(t, "the bundle is repaired", func() error {
		if len(in.GetValidatingConfiguration().Webhooks[1].ClientConfig.CABundle) == 0 {
			return errors.New("caBundle is empty")
		}
		return in.Call()
	})
	traffic := in.StartLoad()

	newDeclaration := in.NewValidatingManifest()
	newDeclaration.Webhooks[0].TimeoutSeconds = new(int32(29))
	startRegisteringReplica(in, newDeclaration)
	checkUpgraded := func() error {
		live := in.GetValidatingConfiguration()
		if live.UID != uid || len(live.Webhooks) != 1 || *live.Webhooks[0].TimeoutSeconds != 29 {
			return fmt.Errorf("the configuration is %v", live)
		}
		return nil
	}
	wait.Until(t, "the new declaration is applied", checkUpgraded)
	wait.CheckInvariant(t, 2*time.Second, "the old replica does not revert the new declaration", checkUpgraded)
	if oldReplica.Exited() {
		t.Error("the old replica stopped")
	}
	scope.Must(t, oldReplica.CheckProblem("Waiting", "declared by another version"))
	traffic.StopAndCheck()
}

func TestRegistration_PreservesEditsAcrossRestartAndRotation(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	declared := in.NewValidatingManifest()
	declared.Webhooks[0].Rules[0].Resources = []string{"configmaps", "podtemplates"}
	first := startRegisteringReplica(in, declared)
	in.WaitServing()

	in.Patch(fixture.Validating, `[{"op":"remove","path":"/webhooks/0/rules/0/resources/1"}]`)
	in.Patch(
		fixture.Validating,
		`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions","value":[{"key":"control-plane","operator":"DoesNotExist"}]}]`,
	)
	scope.Must(t, first.Stop())

	since := time.Now()
	second := startRegisteringReplica(in, declared)
	if writes := in.Account.Requests(since).Writes().ForResources(fixture.Validating.Resource()); len(writes) > 0 {
		t.Errorf("expected no writes after the restart, got:%s", writes)
	}
	issuer := second.Leaf().Issuer.String()
	in.AnnotateSecret("hookcert.io/rotate", "1")
	wait.Until(t, "the CA has been replaced", func() error {
		if second.Leaf().Issuer.String() == issuer || len(in.Roots(fixture.Validating)) < 2 {
			return errors.New("the issuer or the bundle is unchanged")
		}
		return in.Call()
	})

	live := in.GetValidatingConfiguration().Webhooks[0]
	if got := live.Rules[0].Resources; !slices.Equal(got, []string{"configmaps"}) {
		t.Errorf("the rule's resources are %v, expected the administrator's value [configmaps]", got)
	}
	if got := live.NamespaceSelector; len(got.MatchExpressions) != 1 {
		t.Errorf("namespaceSelector is %v, expected the platform's one match expression", got)
	}
}

// If the owner reference had the UID of a deleted owner, the garbage collector would delete each recreated object.
func TestRegistration_RecreatesWithCurrentOwnerUID(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	createOwner := func() *rbacv1.ClusterRole {
		role := &rbacv1.ClusterRole{Name: in.Namespace + "-owner"}
		scope.Must(t, sharedCluster.Client.Create(t.Context(), role))
		return role
	}
	waitForOwner := func(role *rbacv1.ClusterRole) {
		t.Helper()
		wait.Until(t, "the role owns the configuration", func() error {
			live, err := in.Lookup(fixture.Validating)
			if owners := live.GetOwnerReferences(); err == nil && (len(owners) != 1 || owners[0].UID != role.UID) {
				return fmt.Errorf("ownerReferences is %v", owners)
			}
			return err
		})
	}
	owner := createOwner()
	opts := in.NewRegistrationOptions(in.Manifest(fixture.Validating))
	opts.Certs.Owner = "clusterrole/" + owner.Name
	r := operator.StartInProcess(in, opts, operator.Options{})
	waitForOwner(owner)

	// Simulate an uninstall while the pod is still running.
	scope.Must(t, sharedCluster.Client.Delete(t.Context(), owner))
	in.Delete(fixture.Validating)
	wait.Until(t, "the missing owner is reported", func() error {
		if _, err := in.Lookup(fixture.Validating); err == nil {
			t.Fatal("the configuration was recreated although its owner does not exist")
		}
		return r.CheckProblem("OwnerMissing", "--webhook-cert-owner")
	})

	waitForOwner(createOwner())
}

func TestRegistration_RestoresConversionAfterCRDReplacement(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.CreateFrom(fixture.CRD, in.NewBundleCRD())
	startRegisteringReplica(in, in.NewBundleCRD())
	in.WaitServing()

	withoutConversion := in.NewBundleCRD()
	withoutConversion.Spec.Conversion = nil
	for _, replacement := range []*apiextensionsv1.CustomResourceDefinition{in.NewBundleCRD(), withoutConversion} {
		scope.Must(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
			replacement.ResourceVersion = in.Get(fixture.CRD).GetResourceVersion()
			return sharedCluster.Client.Update(t.Context(), replacement)
		}))
		wait.Until(t, "the CRD has a bundle again", func() error {
			if len(in.Roots(fixture.CRD)) == 0 {
				return errors.New("caBundle is empty")
			}
			return nil
		})
		in.WaitServing()
	}
}

// This test sets an environment variable, so it cannot run in parallel.
func TestRegistration_ConversionOnlyUnderOLMRequiresNoOwner(t *testing.T) {
	t.Setenv("OPERATOR_CONDITION_NAME", "operator.v1")
	in := fixture.New(t, sharedCluster)
	in.CreateFrom(fixture.CRD, in.NewBundleCRD())
	opts := in.NewRegistrationOptions(in.NewBundleCRD())
	opts.Certs.Owner = ""
	operator.StartInProcess(in, opts, operator.Options{}).WaitReady()
	in.WaitServing()
	in.Account.CheckNothingForbidden()
}

func TestRegistration_UpdatesConversionOnExistingCRD(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.CreateFrom(fixture.CRD, in.NewBundleCRD())
	oldDeclaration := in.NewBundleCRD()
	oldDeclaration.Spec.Conversion.Webhook.ClientConfig.Service.Path = new("/retired")
	scope.Must(t, startRegisteringReplica(in, oldDeclaration).Stop())
	startRegisteringReplica(in, in.NewBundleCRD())
	in.WaitServing()
}

func TestRegistration_DoesNotRecreateWhileDraining(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	in.AddKinds(fixture.Validating)
	opts := in.NewRegistrationOptions(in.NewValidatingManifest())
	opts.ShutdownDelay = new(3 * time.Second)
	r := operator.StartInProcess(in, opts, operator.Options{})
	r.WaitReady()
	r.Terminate()
	in.Delete(fixture.Validating)
	scope.Must(t, r.Stop())
	if _, err := in.Lookup(fixture.Validating); err == nil {
		t.Error("the draining replica recreated a fail-closed webhook that has no server")
	}
}

func TestRegistration_RejectsSecondInstallation(t *testing.T) {
	t.Parallel()
	first := fixture.New(t, sharedCluster)
	first.CreateFrom(fixture.CRD, first.NewBundleCRD())
	kinds := []fixture.Kind{fixture.Validating, fixture.CRD, fixture.APIService}
	first.AddKinds(kinds...)
	startRegisteringReplica(
		first, first.Manifest(fixture.Validating), first.NewBundleCRD(), first.Manifest(fixture.APIService),
	)
	first.WaitServing()

	// The same declarations, for another namespace's Service.
	second := fixture.New(t, sharedCluster)
	validating := second.NewValidatingManifest()
	apiService := second.Manifest(fixture.APIService)
	validating.Name = first.Name(fixture.Validating)
	apiService.SetName(first.Name(fixture.APIService))
	r := operator.StartInProcess(second, second.NewRegistrationOptions(validating, first.NewBundleCRD(), apiService),
		operator.Options{})

	for _, kind := range kinds {
		r.WaitProblem("NotOurs", first.Name(kind), first.DNSName())
	}
	if r.CheckReady() == nil {
		t.Error("the second installation is ready")
	}
	for _, kind := range kinds {
		if writes := second.Account.Requests(time.Time{}).Writes().ForResources(kind.Resource()); len(writes) > 0 {
			t.Errorf("the second installation wrote:%s", writes)
		}
	}
	scope.Must(t, first.Call())
}

func TestRegistration_WarnsOfBroadScope(t *testing.T) {
	t.Parallel()
	type rule = admissionregistrationv1.RuleWithOperations
	in := fixture.New(t, sharedCluster)
	newRules := func(group string, resources ...string) []rule {
		return []rule{{
			Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
			APIGroups:  []string{group}, APIVersions: []string{"v1"}, Resources: resources,
		}}
	}

	// A registered configuration, which fails closed on what the operator itself needs.
	validating := in.NewValidatingManifest()
	for name, rules := range map[string][]rule{
		"pods": newRules("", "pods"), "leases": newRules("coordination.k8s.io", "leases"), "open": newRules("", "pods"),
	} {
		w := validating.Webhooks[0].DeepCopy()
		w.Name = name + ".hookcert.test"
		w.Rules = rules
		w.ObjectSelector = nil
		if name == "open" {
			w.FailurePolicy = new(admissionregistrationv1.Ignore)
		}
		validating.Webhooks = append(validating.Webhooks, *w)
	}
	// A discovered configuration, which mutates every resource in an API group.
	mutating := in.Manifest(fixture.Mutating).(*admissionregistrationv1.MutatingWebhookConfiguration)
	mutating.Webhooks[0].Rules = newRules("apps", "*")
	in.CreateFrom(fixture.Mutating, mutating)

	opts := in.NewRegistrationOptions(validating)
	opts.Certs.Targets = []string{"mutating"}
	r := operator.StartInProcess(in, opts, operator.Options{})
	r.WaitReady()

	for _, webhook := range []string{"pods", "leases", "mutating"} {
		r.WaitProblem("BroadScope", webhook+".hookcert.test")
	}
	for _, webhook := range []string{"open", "validating"} {
		if r.CheckProblem("BroadScope", webhook+".hookcert.test") == nil {
			t.Errorf("unexpected BroadScope problem for webhook %q: %+v", webhook, r.Status().Problems)
		}
	}
}

func TestRegistration_RequiresOwnerOrNone(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	certs := in.NewRegistrationOptions(in.NewValidatingManifest()).Certs
	certs.Owner = ""
	if _, err := bootstrap.New(in.Account.Config(), certs); err == nil ||
		!strings.Contains(err.Error(), "--webhook-cert-owner") {
		t.Errorf("got %v, expected an error that names --webhook-cert-owner", err)
	}
}

func TestRegistration_DoesNotOverwriteConcurrentCreate(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	unmanaged := in.NewValidatingManifest()
	unmanaged.Webhooks[0].ClientConfig.Service.Namespace = "elsewhere"
	proxy := controlplane.StartProxy(t, in.Account.Config())
	createUnmanaged := sync.OnceValue(func() error { return sharedCluster.Client.Create(t.Context(), unmanaged) })
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == fixture.Validating.Resource() {
			_ = createUnmanaged() // The error is checked below.
		}
	})
	operator.StartInProcess(
		in, in.NewRegistrationOptions(in.NewValidatingManifest()), operator.Options{API: proxy.Config()},
	).WaitProblem("NotOurs", "elsewhere")
	scope.Must(t, createUnmanaged())
	if got := in.GetValidatingConfiguration().Webhooks[0].ClientConfig.Service.Namespace; got != "elsewhere" {
		t.Errorf("the unmanaged webhook's Service namespace was changed to %s", got)
	}
}
