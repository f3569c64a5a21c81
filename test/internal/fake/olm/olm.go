// Package olm is a fake of OLM v0 and v1 in the AllNamespaces install mode. It gives a bundle's
// operator exactly what the bundle declares, with the names and labels that OLM uses.
package olm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// csv is the part of a ClusterServiceVersion that is installed.
type csv struct {
	Metadata struct{ Name string }
	Spec     struct {
		Install struct {
			Spec struct {
				Deployments []struct {
					Name string
					Spec appsv1.DeploymentSpec
				}
				Permissions, ClusterPermissions []struct {
					Rules []rbacv1.PolicyRule
				}
			}
		}
		WebhookDefinitions []webhookDefinition
	}
}

// Release is an installed CSV.
type Release struct {
	// Deployment is what OLM would create. It is not in the cluster; the caller
	// runs its pods, after any change that a Subscription would make.
	Deployment *appsv1.Deployment
	// Account is the Deployment's ServiceAccount.
	Account *controlplane.Account

	t       scope.T
	client  client.Client
	name    string
	created []client.Object
	// stopReverting is nil under v0, which does not watch.
	stopReverting func()
	revertCount   atomic.Int32
}

// Install installs the bundle in a directory as OLM v0 does, as the CSV of the given name.
// Installing it again under another name, and then removing the first, is an upgrade.
func Install(t scope.T, c *controlplane.Cluster, dir, namespace, name string) *Release {
	t.Helper()
	r, declared := newRelease(t, c, dir, namespace, name)
	container := &r.Deployment.Spec.Template.Spec.Containers[0]
	container.Env = append(container.Env, corev1.EnvVar{Name: "OPERATOR_CONDITION_NAME", Value: name})
	// A ConfigMap represents the CSV as an owner.
	owner := &corev1.ConfigMap{ObjectMeta: r.newObjectMeta(namespace, name)}
	r.create(owner)

	crd := loadObjects[apiextensionsv1.CustomResourceDefinition](t, dir, "CustomResourceDefinition")[0]
	scope.Must(t, ListCustomResources(t.Context(), c, crd.Name))
	if len(declared.Spec.WebhookDefinitions) > 0 {
		r.createWebhooks(declared.Spec.WebhookDefinitions, crd)
	}
	r.replaceCRD(crd)
	for _, object := range loadShippedObjects(t, dir, namespace) {
		// A Service belongs to the CSV. A Role or RoleBinding does only if it names the CSV as its owner.
		if object.GetKind() == "Service" ||
			slices.ContainsFunc(object.GetOwnerReferences(), func(o metav1.OwnerReference) bool {
				return o.Name == declared.Metadata.Name
			}) {
			object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: owner.UID}})
		}
		if object.GetKind() != "CustomResourceDefinition" {
			scope.Must(t, r.apply(t.Context(), object))
		}
	}
	r.grantAll(dir, declared)
	return r
}

// ListCustomResources does what OLM v0 does before it replaces a CRD: it lists the objects in each served version.
func ListCustomResources(ctx context.Context, c *controlplane.Cluster, name string) error {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := c.Client.Get(ctx, client.ObjectKey{Name: name}, &crd); err != nil {
		return client.IgnoreNotFound(err)
	}
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(schema.GroupVersionKind{
			Group:   crd.Spec.Group,
			Version: version.Name,
			Kind:    crd.Spec.Names.ListKind,
		})
		if err := c.Client.List(ctx, &list); err != nil {
			return fmt.Errorf("error validating existing CRs against new CRD's schema: %w", err)
		}
	}
	return nil
}

func newRelease(t scope.T, c *controlplane.Cluster, dir, namespace, name string) (*Release, *csv) {
	t.Helper()
	declared := loadObjects[csv](t, dir, "ClusterServiceVersion")[0]
	deployment := declared.Spec.Install.Spec.Deployments[0]
	return &Release{
		t:          t,
		client:     c.Client,
		name:       name,
		Account:    c.EnsureAccount(t, namespace, deployment.Spec.Template.Spec.ServiceAccountName),
		Deployment: &appsv1.Deployment{Namespace: namespace, Name: deployment.Name, Spec: deployment.Spec},
	}, declared
}

// Uninstall deletes what OLM deletes with a CSV. Under v0 the CRD remains, and so does a shipped object
// that the CSV does not own.
func (r *Release) Uninstall() {
	r.t.Helper()
	if r.stopReverting != nil {
		r.stopReverting()
	}
	for _, object := range r.created {
		scope.Must(r.t, r.client.Delete(r.t.Context(), object))
	}
}

// loadObjects returns the bundle's objects of a kind, or all of them if kind is empty.
func loadObjects[T any](t scope.T, dir, kind string) (objects []*T) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "manifests", "*"))
	scope.Must(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		scope.Must(t, err)
		var meta metav1.TypeMeta
		if scope.Must(t, yaml.Unmarshal(content, &meta)); kind == "" || meta.Kind == kind {
			objects = append(objects, new(T))
			scope.Must(t, yaml.Unmarshal(content, objects[len(objects)-1]))
		}
	}
	return objects
}

// loadShippedObjects returns the bundle's objects except the CSV, in namespace. OLM does not change a binding's
// subjects.
func loadShippedObjects(t scope.T, dir, namespace string) (objects []*unstructured.Unstructured) {
	t.Helper()
	for _, object := range loadObjects[unstructured.Unstructured](t, dir, "") {
		delete(object.Object, "status")
		switch object.GetKind() {
		case "ClusterServiceVersion":
			continue
		case "ClusterRole", "CustomResourceDefinition":
		case "Service", "Role", "RoleBinding":
			object.SetNamespace(namespace)
		default:
			t.Fatalf("installing the bundle: kind %s is not supported by OLM or not served by the cluster", object.GetKind())
		}
		objects = append(objects, object)
	}
	return objects
}

func (r *Release) apply(ctx context.Context, object *unstructured.Unstructured) error {
	return r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("olm"),
		client.ForceOwnership)
}

// replaceCRD creates the CRD, or replaces it entirely.
func (r *Release) replaceCRD(crd *apiextensionsv1.CustomResourceDefinition) {
	r.t.Helper()
	scope.Must(r.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var live apiextensionsv1.CustomResourceDefinition
		if err := r.client.Get(r.t.Context(), client.ObjectKeyFromObject(crd), &live); err != nil {
			return r.client.Create(r.t.Context(), crd)
		}
		crd.ResourceVersion = live.ResourceVersion
		return r.client.Update(r.t.Context(), crd)
	}))
}

func (r *Release) newObjectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{
		"olm.managed":         "true",
		"olm.owner":           r.name,
		"olm.owner.kind":      "ClusterServiceVersion",
		"olm.owner.namespace": r.Deployment.Namespace,
	}}
}

func (r *Release) create(objects ...client.Object) {
	r.t.Helper()
	for _, object := range objects {
		scope.Must(r.t, r.client.Create(r.t.Context(), object))
		r.created = append(r.created, object)
	}
}

// grantAll grants the CSV's permissions, and waits until those and the bundle's Roles take effect.
func (r *Release) grantAll(dir string, declared *csv) {
	r.t.Helper()
	// OLM grants the CSV's namespaced permissions in every namespace too.
	install := declared.Spec.Install.Spec
	for i, permission := range slices.Concat(install.ClusterPermissions, install.Permissions) {
		r.grant(fmt.Sprintf("%s-%s-%d", r.name, r.Account.Namespace, i), permission.Rules)
	}
	for _, role := range loadObjects[rbacv1.Role](r.t, dir, "Role") {
		r.waitAllowed(role.Rules[0])
	}
}

// grant gives the account rules in every namespace.
func (r *Release) grant(name string, rules []rbacv1.PolicyRule) {
	r.t.Helper()
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: r.Account.Namespace, Name: r.Account.Name}}
	r.create(
		&rbacv1.ClusterRole{ObjectMeta: r.newObjectMeta("", name), Rules: rules},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: r.newObjectMeta("", name),
			Subjects:   subjects,
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		},
	)
	r.waitAllowed(rules[0])
}

func (r *Release) waitAllowed(rule rbacv1.PolicyRule) {
	r.t.Helper()
	r.Account.WaitAllowed(authorizationv1.ResourceAttributes{
		Namespace: r.Account.Namespace,
		Verb:      rule.Verbs[0],
		Group:     rule.APIGroups[0],
		Resource:  rule.Resources[0],
		Name:      append(rule.ResourceNames, "")[0],
	})
}
