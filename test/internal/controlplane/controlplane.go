// Package controlplane runs a real control plane on loopback: etcd, and kube-apiserver with RBAC and an
// audit log. It runs no kubelet, and only the controllers that a test starts.
//
// The parallel tests of a package share one Cluster. A test that stops an API
// server, adds one or starts the garbage collector should start its own.
package controlplane

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// Cluster is a running control plane.
type Cluster struct {
	// API is the first API server.
	API *APIServer
	// Client is an administrator's client of API, with no cache and no rate
	// limit. Its scheme has the built-in types and CustomResourceDefinitions.
	Client client.WithWatch

	dir        string
	etcdAddr   string
	caPEM      []byte
	adminToken string
	flags      []string

	mu      sync.Mutex
	servers []*APIServer
}

// Start returns a cluster that is ready, and runs until t ends. apiServerFlags are appended to the
// default flags of its API servers.
func Start(t scope.T, apiServerFlags ...string) *Cluster {
	t.Helper()
	log.SetLogger(logr.Discard()) // Without a logger, controller-runtime prints a stack trace.

	c := &Cluster{
		dir:        t.TempDir(),
		etcdAddr:   process.LoopbackAddr(process.ReservePort(t)),
		adminToken: rand.Text(),
		flags:      apiServerFlags,
	}
	c.writeCredentials(t)

	peerURL := "http://" + process.LoopbackAddr(process.ReservePort(t))
	process.Start(t, process.FindBinary(t, "etcd"), []string{
		"--data-dir=" + filepath.Join(c.dir, "etcd"),
		"--listen-client-urls=http://" + c.etcdAddr,
		"--advertise-client-urls=http://" + c.etcdAddr,
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=default=" + peerURL,
		"--unsafe-no-fsync",
		"--log-level=error",
	}, nil)
	c.API = c.addAPIServer(t, c.etcdAddr)

	scheme := runtime.NewScheme()
	scope.Must(t, clientgoscheme.AddToScheme(scheme))
	scope.Must(t, apiextensionsv1.AddToScheme(scheme))
	var err error
	c.Client, err = client.NewWithWatch(c.API.Config(), client.Options{Scheme: scheme})
	scope.Must(t, err)
	return c
}

func (c *Cluster) writeCredentials(t scope.T) {
	t.Helper()
	ca := testpki.NewCA(t, testpki.Spec{})
	serving := ca.IssueLeaf(t, testpki.Spec{Names: []string{"127.0.0.1"}})
	c.caPEM = ca.PEM()
	for name, content := range map[string][]byte{
		"serving.crt":  serving.ChainPEM(),
		"serving.key":  serving.KeyPEM(),
		"accounts.crt": ca.PEM(),
		"accounts.key": ca.KeyPEM(),
		"tokens.csv":   []byte(c.adminToken + ",admin,admin,system:masters\n"),
		"audit.yaml":   []byte(auditPolicy),
	} {
		scope.Must(t, os.WriteFile(filepath.Join(c.dir, name), content, 0o600))
	}
}

// APIServers returns every API server, in the order in which they were added.
func (c *Cluster) APIServers() []*APIServer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.servers)
}

// StartGarbageCollector runs kube-controller-manager, with that controller
// only, until t ends.
func (c *Cluster) StartGarbageCollector(t scope.T) {
	t.Helper()
	c.StartControllers(t, "garbagecollector")
}

// StartControllers runs kube-controller-manager, with the named controllers only, until t ends.
// Every version accepts the short names, and only newer ones accept those that end in -controller.
func (c *Cluster) StartControllers(t scope.T, names ...string) {
	t.Helper()
	process.Start(t, process.FindBinary(t, "kube-controller-manager"), []string{
		"--kubeconfig=" + WriteKubeconfig(t, c.API.Config()),
		"--controllers=" + strings.Join(names, ","),
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=500",
		"--kube-api-burst=500",
	}, nil)
}

func (c *Cluster) newConfig(addr, token string) *rest.Config {
	return &rest.Config{
		Host:        "https://" + addr,
		BearerToken: token,
		CAData:      c.caPEM,
		QPS:         -1,
	}
}

// PutInEtcd writes object directly to etcd under key, without version conversion.
func (c *Cluster) PutInEtcd(t scope.T, key, object string) {
	t.Helper()
	body, err := json.Marshal(map[string][]byte{"key": []byte(key), "value": []byte(object)})
	scope.Must(t, err)
	resp, err := http.Post("http://"+c.etcdAddr+"/v3/kv/put", "application/json", bytes.NewReader(body))
	scope.Must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("writing key %s to etcd: %s", key, resp.Status)
	}
}
