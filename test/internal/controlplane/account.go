package controlplane

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Rules are cluster-wide permissions, and permissions in an account's namespace. A bootstrap.Rules
// converts to it.
type Rules struct {
	Cluster, Namespaced []rbacv1.PolicyRule
}

// Account is a ServiceAccount. A method that changes its permissions returns
// once every running API server enforces the change.
type Account struct {
	Namespace, Name string
	// User is the account's username in RBAC and the audit log.
	User string

	t       scope.T
	cluster *Cluster
	token   string

	mu      sync.Mutex
	granted Rules
	denied  map[string][]string // resource → verbs
}

// CreateNamespace creates a namespace whose name is the prefix and a random suffix.
func (c *Cluster) CreateNamespace(t scope.T, prefix string) string {
	t.Helper()
	name := prefix + "-" + strings.ToLower(rand.Text()[:8])
	scope.Must(t, c.Client.Create(t.Context(), &corev1.Namespace{Name: name}))
	return name
}

// EnsureAccount returns a ServiceAccount, which it creates if necessary. It grants nothing.
func (c *Cluster) EnsureAccount(t scope.T, namespace, name string) *Account {
	t.Helper()
	account := &corev1.ServiceAccount{Namespace: namespace, Name: name}
	scope.Must(t, client.IgnoreAlreadyExists(c.Client.Create(t.Context(), account)))
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))},
	}
	scope.Must(t, c.Client.SubResource("token").Create(t.Context(), account, request))
	return &Account{
		Namespace: namespace, Name: name, User: "system:serviceaccount:" + namespace + ":" + name,
		t: t, cluster: c, token: request.Status.Token, denied: map[string][]string{},
	}
}

// Config returns the account's configuration for the first API server.
func (a *Account) Config() *rest.Config { return a.ConfigFor(a.cluster.API) }

// ConfigFor returns the account's configuration for the given API server.
func (a *Account) ConfigFor(s *APIServer) *rest.Config {
	return a.cluster.newConfig(process.LoopbackAddr(s.port), a.token)
}

// Requests returns the account's audit log entries; see [Cluster.Requests].
func (a *Account) Requests(since time.Time) Requests {
	a.t.Helper()
	return a.cluster.Requests(a.t, a.User, since)
}

// CheckNothingForbidden fails the test if any request of the account has received status 403.
func (a *Account) CheckNothingForbidden() {
	a.t.Helper()
	if forbidden := a.Requests(time.Time{}).Forbidden(); len(forbidden) > 0 {
		a.t.Errorf("RBAC denied requests of %s:%s", a.User, forbidden)
	}
}

// Grant adds permissions.
func (a *Account) Grant(rules Rules) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	granted := Rules{mergeRules(a.granted.Cluster, rules.Cluster), mergeRules(a.granted.Namespaced, rules.Namespaced)}
	if !reflect.DeepEqual(granted, a.granted) {
		a.granted = granted
		a.applyRoles()
	}
}

// Deny removes verbs on a resource, such as "secrets", from earlier and later grants.
func (a *Account) Deny(resource string, verbs ...string) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.denied[resource] = append(a.denied[resource], verbs...)
	a.applyRoles()
}

// DenyWrites calls Deny with every mutating verb.
func (a *Account) DenyWrites(resource string) {
	a.t.Helper()
	a.Deny(resource, "create", "update", "patch", "delete")
}

// Allow undoes Deny.
func (a *Account) Allow(resource string) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.denied, resource)
	a.applyRoles()
}

func mergeRules(rules, additional []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for _, rule := range additional {
		if !slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool { return reflect.DeepEqual(r, rule) }) {
			rules = append(rules, rule)
		}
	}
	return rules
}

func (a *Account) withoutDenied(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	var allowed []rbacv1.PolicyRule
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			r := *rule.DeepCopy()
			r.Resources = []string{resource}
			r.Verbs = slices.DeleteFunc(r.Verbs, func(verb string) bool { return slices.Contains(a.denied[resource], verb) })
			if len(r.Verbs) > 0 {
				allowed = append(allowed, r)
			}
		}
	}
	return allowed
}

// applyRoles writes the roles and waits until they take effect. Each has a new marker, a permission on a
// nonexistent resource, which shows when an authorizer has observed the update.
func (a *Account) applyRoles() {
	t := a.t
	c := a.cluster.Client
	t.Helper()
	clusterMarker := authorizationv1.ResourceAttributes{
		Verb:     "get",
		Group:    "hookcert.test",
		Resource: "markers",
		Name:     rand.Text(),
	}
	marker := clusterMarker
	marker.Namespace = a.Namespace
	marker.Name = rand.Text()
	rules := func(granted []rbacv1.PolicyRule, m authorizationv1.ResourceAttributes) []rbacv1.PolicyRule {
		return append(a.withoutDenied(granted), rbacv1.PolicyRule{
			Verbs:         []string{m.Verb},
			APIGroups:     []string{m.Group},
			Resources:     []string{m.Resource},
			ResourceNames: []string{m.Name},
		})
	}

	name := a.Namespace + "." + a.Name
	clusterRole := &rbacv1.ClusterRole{Name: name}
	role := &rbacv1.Role{Namespace: a.Namespace, Name: name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.Namespace, Name: a.Name}}
	for _, binding := range []client.Object{
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: clusterRole.ObjectMeta,
			Subjects:   subjects,
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		},
		&rbacv1.RoleBinding{
			ObjectMeta: role.ObjectMeta,
			Subjects:   subjects,
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: name},
		},
	} {
		scope.Must(t, client.IgnoreAlreadyExists(c.Create(t.Context(), binding)))
	}
	_, err := controllerutil.CreateOrUpdate(t.Context(), c, clusterRole, func() error {
		clusterRole.Rules = rules(a.granted.Cluster, clusterMarker)
		return nil
	})
	scope.Must(t, err)
	_, err = controllerutil.CreateOrUpdate(t.Context(), c, role, func() error {
		role.Rules = rules(a.granted.Namespaced, marker)
		return nil
	})
	scope.Must(t, err)

	a.WaitAllowed(clusterMarker)
	a.WaitAllowed(marker)
}

// WaitAllowed waits until every running API server authorizes the account for action.
func (a *Account) WaitAllowed(action authorizationv1.ResourceAttributes) {
	t := a.t
	t.Helper()
	body, err := json.Marshal(authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: a.User, ResourceAttributes: &action},
	})
	scope.Must(t, err)
	for _, s := range a.cluster.APIServers() {
		if !s.running.Load() {
			continue
		}
		wait.Until(t, a.User+" may "+action.Verb+" "+action.Resource, func() error {
			response, _, err := s.Do(t.Context(), http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", body)
			if err != nil {
				return err
			}
			var review authorizationv1.SubjectAccessReview
			if err := json.Unmarshal(response, &review); err != nil {
				return err
			}
			if !review.Status.Allowed {
				return errors.New("not allowed")
			}
			return nil
		})
	}
}
