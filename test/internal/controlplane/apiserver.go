package controlplane

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// APIServer is one kube-apiserver.
type APIServer struct {
	t        scope.T
	cluster  *Cluster
	port     int
	etcdAddr string
	admin    *http.Client
	audit    auditLog
	process  *process.Process
	running  atomic.Bool
}

func (c *Cluster) addAPIServer(t scope.T, etcdAddr string) *APIServer {
	t.Helper()
	s := &APIServer{t: t, cluster: c, port: process.ReservePort(t), etcdAddr: etcdAddr}
	s.audit.path = filepath.Join(t.TempDir(), "audit.log")
	var err error
	s.admin, err = rest.HTTPClientFor(s.Config())
	scope.Must(t, err)
	s.Start()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.servers = append(c.servers, s)
	t.Cleanup(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.servers = slices.DeleteFunc(c.servers, func(other *APIServer) bool { return other == s })
	})
	return s
}

// Config returns an administrator's configuration, with no rate limit.
func (s *APIServer) Config() *rest.Config {
	return s.cluster.newConfig(process.LoopbackAddr(s.port), s.cluster.adminToken)
}

// Stop kills the API server.
func (s *APIServer) Stop() {
	s.running.Store(false)
	s.process.Kill()
}

// Start restarts a stopped API server on the same port, and waits until it is ready.
func (s *APIServer) Start() {
	t := s.t
	t.Helper()
	file := func(name string) string { return filepath.Join(s.cluster.dir, name) }
	s.process = process.Start(t, process.FindBinary(t, "kube-apiserver"), append([]string{
		"--etcd-servers=http://" + s.etcdAddr,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--secure-port=" + strconv.Itoa(s.port),
		"--tls-cert-file=" + file("serving.crt"),
		"--tls-private-key-file=" + file("serving.key"),
		"--token-auth-file=" + file("tokens.csv"),
		"--authorization-mode=RBAC",
		// OpenShift enables this plugin, which requires additional permissions to set an owner reference.
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + file("accounts.crt"),
		"--service-account-signing-key-file=" + file("accounts.key"),
		"--service-cluster-ip-range=10.0.0.0/16",
		"--audit-policy-file=" + file("audit.yaml"),
		"--audit-log-path=" + s.audit.path,
		"--audit-log-maxsize=10000",
		"--enable-priority-and-fairness=false",
		"--profiling=false",
	}, s.cluster.flags...), []string{"GOGC=200"})

	wait.UntilWithTimeout(t, 3*wait.DefaultTimeout, "kube-apiserver is ready", func() error {
		if s.process.Exited() {
			t.Fatalf("kube-apiserver exited: %v", s.process.Wait())
		}
		_, _, err := s.Do(t.Context(), http.MethodGet, "/readyz", nil)
		return err
	})
	s.running.Store(true)
}

// Do sends one request as the administrator, with an optional JSON body; a PATCH is a server-side
// apply. Unlike client-go it never retries, so it hides no failure. A status other than 2xx is an
// error.
func (s *APIServer) Do(ctx context.Context, method, path string, body []byte) ([]byte, http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, 40*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "https://"+process.LoopbackAddr(s.port)+path,
		bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	resp, err := s.admin.Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	response, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, bytes.TrimSpace(response))
	}
	return response, resp.Header, err
}
