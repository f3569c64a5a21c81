package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// The contenders, by the names of their programs.
const (
	floor          = "floor"
	hookcert       = "hookcert"
	certController = "cert-controller"
	knative        = "knative"
)

// contender is one way to give the operator its certificate.
type contender struct {
	name, binary string
	// prepare creates the objects that the contender's manifests would, and sets the installation's args and env.
	prepare func(*installation)
	// rotationPatch returns the merge patch for the Secret that triggers a CA rotation.
	// It is nil for the floor.
	rotationPatch func() string
}

// newContenders returns the floor, hookcert, and each of peers that can run in this network namespace.
// Their binaries must be in the same directory as this program.
func newContenders(t scope.T, peers []string) []*contender {
	// A peer's patch removes only the Secret key whose absence triggers a rotation, so
	// that the peer has a key pair to serve throughout.
	remove := func(key string) func() string {
		return func() string { return fmt.Sprintf(`{"data":{%q:null}}`, key) }
	}
	annotate := func() string {
		return fmt.Sprintf(`{"metadata":{"annotations":{"hookcert.io/rotate":"%d"}}}`, time.Now().UnixNano())
	}
	contenders := []*contender{
		{name: floor, prepare: prepareFloor},
		{name: hookcert, prepare: prepareHookcert, rotationPatch: annotate},
	}
	for _, peer := range peers {
		switch {
		case peer == certController:
			contenders = append(contenders,
				&contender{name: peer, prepare: prepareCertController, rotationPatch: remove("ca.key")})
		case peer == knative && hasOnlyLoopback(t):
			contenders = append(contenders,
				&contender{name: peer, prepare: prepareKnative, rotationPatch: remove("ca-cert.pem")})
		case peer == knative:
			t.Logf("Skipping Knative: it listens on every address, and this network namespace has a non-loopback interface.")
		case peer != "":
			t.Fatalf("unknown peer %q: must be %s or %s", peer, certController, knative)
		}
	}
	executable, err := os.Executable()
	scope.Must(t, err)
	for _, c := range contenders {
		c.binary = filepath.Join(filepath.Dir(executable), c.name)
		if _, err := os.Stat(c.binary); err != nil {
			t.Fatalf("%v: run make bench", err)
		}
	}
	return contenders
}

func hasOnlyLoopback(t scope.T) bool {
	interfaces, err := net.Interfaces()
	scope.Must(t, err)
	return !slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
	})
}

func (b *benchmark) hookcertContender() *contender { return b.contenders[1] }

// contendersExcept returns the contenders without the named ones.
func (b *benchmark) contendersExcept(names ...string) []*contender {
	return slices.DeleteFunc(slices.Clone(b.contenders), func(c *contender) bool {
		return slices.Contains(names, c.name)
	})
}

// prepareFloor writes a P-256 key pair to certDir and its root to the caBundle.
func prepareFloor(s *installation) {
	ca := testpki.NewCA(s.t, testpki.Spec{})
	leaf := ca.IssueLeaf(s.t, testpki.Spec{Names: []string{s.host()}})
	scope.Must(s.t, writeKeyPair(s.certDir, map[string][]byte{"tls.crt": leaf.ChainPEM(), "tls.key": leaf.KeyPEM()}))
	s.setBundle(ca.PEM())
}

// prepareHookcert leaves every option at its default. It needs no Secret,
// but gets an empty one, like the peers.
func prepareHookcert(s *installation) {
	s.createEmptySecret()
	target := "validating/" + s.name
	rules, err := bootstrap.Permissions(bootstrap.Options{
		Service: serviceName, Secret: s.name, Targets: []string{target},
	})
	scope.Must(s.t, err)
	if len(s.crds) > 0 {
		target = "crd"
		rules.Cluster[0].APIGroups = []string{"apiextensions.k8s.io"}
		rules.Cluster[0].Resources = []string{"customresourcedefinitions"}
		rules.Cluster[0].ResourceNames = nil
	}
	s.account.Grant(controlplane.Rules(rules))
	s.args = []string{
		"--webhook-cert-bootstrap", "--webhook-cert-service=" + serviceName,
		"--webhook-cert-namespace=" + s.namespace.name, "--webhook-cert-secret=" + s.name,
		"--webhook-cert-targets=" + target,
	}
}

func prepareCertController(s *installation) {
	preparePeer(s)
	s.mountSecret()
	s.args = []string{"--namespace=" + s.namespace.name, "--secret=" + s.name}
	for _, crd := range s.crds {
		s.args = append(s.args, "--crd="+crd)
	}
	if len(s.crds) == 0 {
		s.args = append(s.args, "--validating="+s.name)
	}
}

func prepareKnative(s *installation) {
	preparePeer(s)
	s.args = []string{"--secret=" + s.name, "--validating=" + s.name}
	s.env = []string{"SYSTEM_NAMESPACE=" + s.namespace.name, "KUBERNETES_MIN_VERSION=v1.0.0"}
}

// preparePeer creates the empty Secret that both peers need, and grants access to every object of their kinds.
func preparePeer(s *installation) {
	s.createEmptySecret()
	verbs := []string{"get", "list", "watch", "update"}
	s.account.Grant(controlplane.Rules{
		Cluster: []rbacv1.PolicyRule{{
			APIGroups: []string{"admissionregistration.k8s.io", "apiextensions.k8s.io"},
			Resources: []string{"validatingwebhookconfigurations", "customresourcedefinitions"}, Verbs: verbs,
		}},
		Namespaced: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"secrets", "configmaps"}, Verbs: verbs,
		}},
	})
}
