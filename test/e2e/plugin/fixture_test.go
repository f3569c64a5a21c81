package plugin

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/webhookserver"
)

// This file contains the helpers for the tests that run the kubectl plugin against a cluster.

// pluginFixture is an installation with pods, and a plugin that runs as an administrator in its namespace.
type pluginFixture struct {
	*operator.Workload
	admin    *plugin.Plugin
	replicas []*operator.WorkloadReplica
	// ca is the root CA of an installation that does not use hookcert.
	ca *testpki.Cert
	// extraNames are the names, other than the Service's, that a target calls.
	extraNames []string
}

func newPluginFixture(t *testing.T, kinds ...fixture.Kind) *pluginFixture {
	t.Helper()
	return newPluginFixtureOnNode(t, getSharedNode(), kinds...)
}

func newPluginFixtureOnNode(t *testing.T, node *kubelet.Node, kinds ...fixture.Kind) *pluginFixture {
	t.Helper()
	plugin.BuildBinary(t)
	w := operator.NewWorkload(t, node, kinds...)
	return &pluginFixture{Workload: w, admin: plugin.NewForConfig(t, w.Cluster.API.Config(), "--namespace="+w.Namespace)}
}

// runHookcert deploys two replicas, and waits until calls succeed. Their pods have no arguments, as if they were
// configured in Go.
func (s *pluginFixture) runHookcert(options webhookserver.Options) {
	s.T.Helper()
	s.Deploy(s.Template())
	s.replicas = []*operator.WorkloadReplica{s.RunReplica(options), s.RunReplica(options)}
	for _, r := range s.replicas {
		r.WaitReady()
	}
	s.WaitServing()
	s.Sync()
}

// deployWithoutHookcert sets each CA bundle to a new s.ca, and creates a Deployment with no pod.
func (s *pluginFixture) deployWithoutHookcert() {
	s.T.Helper()
	s.ca = testpki.NewCA(s.T, testpki.Spec{CommonName: "Corporate CA"})
	for _, kind := range s.Kinds() {
		s.SetBundle(kind, s.ca.PEM())
	}
	s.Deploy(s.Template())
}

// addPodSignedBy adds a ready pod that does not use hookcert, and serves a certificate signed by ca.
func (s *pluginFixture) addPodSignedBy(ca *testpki.Cert) {
	s.T.Helper()
	s.ServeStatic(s.IssueLeaf(ca), service.AlwaysReady)
}

// createAccount returns an account with every permission that the plugin uses, except on excludedResources.
func (s *pluginFixture) createAccount(name string, excludedResources ...string) *controlplane.Account {
	s.T.Helper()
	resources := []string{
		"validatingwebhookconfigurations", "mutatingwebhookconfigurations", "customresourcedefinitions", "apiservices",
		"namespaces", "services", "services/proxy", "endpointslices", "deployments", "statefulsets", "daemonsets",
		"pods", "pods/portforward", "secrets",
		"roles", "rolebindings", "clusterroles", "clusterrolebindings",
	}
	resources = slices.DeleteFunc(resources, func(r string) bool { return slices.Contains(excludedResources, r) })
	account := s.Cluster.EnsureAccount(s.T, s.Namespace, name)
	account.Grant(controlplane.Rules{Cluster: []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: resources, Verbs: []string{"get", "list", "create", "patch"}},
	}})
	return account
}

func (s *pluginFixture) newPluginForAccount(account *controlplane.Account) *plugin.Plugin {
	s.T.Helper()
	return plugin.NewForConfig(s.T, account.Config(), "--namespace="+s.Namespace)
}
