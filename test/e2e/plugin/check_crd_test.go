package plugin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func (s *pluginFixture) deleteService() {
	s.T.Helper()
	scope.Must(s.T, s.Cluster.Client.Delete(s.T.Context(), service.NewExternalName(s.Namespace, fixture.ServiceName)))
}

// newWidget returns an object of the fixture's CRD, in the storage version.
func (s *pluginFixture) newWidget(namespace, name string) *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetAPIVersion(s.Group() + "/v1")
	widget.SetKind("Widget")
	widget.SetNamespace(namespace)
	widget.SetName(name)
	return widget
}

func (s *pluginFixture) getStoredWidget() error {
	_, _, err := s.Cluster.API.Do(
		s.T.Context(), http.MethodGet, "/apis/"+s.Group()+"/v1/namespaces/"+s.Namespace+"/widgets/stored", nil,
	)
	return err
}

// expectOrphanedCRD returns the finding for a CRD whose Service does not exist.
func (s *pluginFixture) expectOrphanedCRD(t *testing.T, cause string) plugin.Finding {
	t.Helper()
	return s.admin.Check().ExpectCodes(1, "MissingService").ExpectCause("MissingService", cause)[0]
}

func TestCheck_OrphanedCRDFixLosesNoObject(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := newPluginFixtureOnNode(t, kubelet.Start(t), fixture.CRD)
	c := s.Cluster.Client
	s.deployWithoutHookcert()
	s.addPodSignedBy(s.ca)
	s.WaitServing()
	owner := s.newWidget(s.Namespace, "stored")
	scope.Must(t, c.Get(ctx, client.ObjectKeyFromObject(owner), owner))
	tenant := &corev1.Namespace{Name: s.Cluster.CreateNamespace(t, "tenant")}
	tenantWidget := s.newWidget(tenant.Name, "private")
	scope.Must(t, c.Create(ctx, tenantWidget))
	createDependent := func(name string, reference metav1.OwnerReference) *corev1.ConfigMap {
		dependent := &corev1.ConfigMap{
			Namespace: s.Namespace, Name: name, OwnerReferences: []metav1.OwnerReference{reference},
		}
		scope.Must(t, c.Create(ctx, dependent))
		return dependent
	}
	waitForDeletion := func(object client.Object) {
		wait.Until(t, object.GetName()+" is deleted", func() error {
			if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
				return errors.Join(errors.New("the object still exists"), err)
			}
			return nil
		})
	}
	liveOwner := metav1.OwnerReference{
		APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID(),
	}
	deletedOwner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "deleted", UID: "deleted"}
	s.Cluster.StartControllers(t, "garbagecollector", "namespace")
	waitForDeletion(createDependent("gc-probe", deletedOwner))

	s.deleteService()
	s.admin.RunShell(s.expectOrphanedCRD(t, "does not exist").Fix)
	wait.Until(t, "the API server has applied the fix", func() error {
		if err := s.Call(fixture.CRD); err == nil || !strings.Contains(err.Error(), "404") {
			return fmt.Errorf("a request in v2 returned %w, expected status 404", err)
		}
		return nil
	})

	dependent := createDependent("dependent", liveOwner)
	waitForDeletion(createDependent("queued-later", deletedOwner))
	wait.CheckInvariant(t, 3*time.Second, "the dependent of a live owner exists", func() error {
		return c.Get(ctx, client.ObjectKeyFromObject(dependent), dependent)
	})
	scope.Must(t, s.getStoredWidget())

	scope.Must(t, c.Delete(ctx, tenant))
	waitForDeletion(tenantWidget)
}

func TestCheck_OrphanedCRDCautionPrecedesFix(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.CRD)
	s.deployWithoutHookcert()
	s.deleteService()
	out := s.admin.Run("check").Expect(1)
	beforeFix, _, _ := strings.Cut(out.Stdout, "fix: kubectl")
	if !strings.Contains(beforeFix, "caution: the fix hides the objects from clients of v2") {
		t.Errorf("expected a caution before the fix:\n%s", out)
	}

	// The fix command fails once the version for which it sets served to false has become the storage version.
	staleFix := s.expectOrphanedCRD(t, "serve only its storage version v1").Fix
	s.Patch(
		fixture.CRD,
		`[{"op":"add","path":"/spec/versions/0/storage","value":false},{"op":"add","path":"/spec/versions/1/storage","value":true}]`,
	)
	s.admin.RunShell("! " + staleFix)
	s.admin.RunShell(s.expectOrphanedCRD(t, "serve only its storage version v2").Fix)
	s.expectOrphanedCRD(t, "migrate to v2 any object that is stored in v1")
}

func TestCheck_OrphanedCRDServesNoVersion(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.CRD)
	s.deployWithoutHookcert()
	s.deleteService()
	s.Patch(
		fixture.CRD,
		`[{"op":"add","path":"/spec/versions/0/served","value":false},{"op":"add","path":"/spec/versions/1/served","value":false}]`,
	)

	s.admin.RunShell(s.expectOrphanedCRD(t, "serve only its storage version v1").Fix)
	wait.Until(t, "the storage version is served", s.getStoredWidget)
	s.admin.Run("check").Expect(2, "no webhook, conversion or APIService calls")
}
