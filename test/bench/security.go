package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/hookcert/hookcert/test/bench/internal/operator"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// measureSecurity compares hookcert with and without the TLS profile, a CA ConfigMap and client authentication.
// It omits the admission policy, which runs in the API server, and only on a write to a target.
func (b *benchmark) measureSecurity(t scope.T) {
	n := newNamespace(t)
	c := b.hookcertContender()
	n.installTLSProfile(t)
	ca := testpki.NewCA(t, testpki.Spec{})
	clientCert := ca.IssueClientCert(t, "api-server")
	caFile := filepath.Join(t.TempDir(), "ca.crt")
	scope.Must(t, os.WriteFile(caFile, ca.PEM(), 0o600))
	evictFromPageCache(t, c.binary)

	memory := map[bool]*measurement{}
	calls := map[bool]*measurement{}
	for _, secured := range []bool{false, true} {
		features := map[bool]string{false: "without", true: "with"}[secured] +
			" the TLS profile, a CA ConfigMap and client authentication"
		memory[secured] = b.table.add("Resident memory "+features+", MiB", 1)
		calls[secured] = b.table.add("An admission call "+features+", µs", 0)
	}
	interleave(b.reducedRunCount(2), []bool{false, true}, func(secured bool) {
		runScoped(t, func(t scope.T) {
			s := n.install(t, c)
			metricsAddr := process.LoopbackAddr(process.ReservePort(t))
			s.args = append(s.args, "--metrics-bind-address="+metricsAddr, "--webhook-tls-profile=none")
			if secured {
				s.account.Grant(controlplane.Rules{
					Cluster: []rbacv1.PolicyRule{{
						APIGroups: []string{"config.openshift.io"}, Resources: []string{"apiservers"},
						Verbs: []string{"list", "watch"},
					}},
					Namespaced: []rbacv1.PolicyRule{{
						APIGroups: []string{""}, Resources: []string{"configmaps"},
						Verbs: []string{"create", "list", "patch", "watch"},
					}},
				})
				s.args = append(s.args, "--webhook-tls-profile=cluster",
					"--webhook-caller-ca="+caFile, "--webhook-caller-names=api-server",
					fmt.Sprintf("--webhook-cert-targets=validating/%s,configmap/%[1]s", s.name))
			}
			p := s.startPod()
			memory[secured].record(c, p.readIdleMemory(residentSetField))
			calls[secured].record(c, p.measureCallLatency(clientCert))
		})
	})
	memory[true].compareDifference(memory[false].samples[hookcert], "without them", noLimit)
	calls[true].compareRatio(calls[false].samples[hookcert], "without them", noLimit)
}

// installTLSProfile creates a minimal OpenShift APIServer CRD, and an object with the default profile.
func (n namespace) installTLSProfile(t scope.T) {
	create := func(path, body string) {
		wait.Until(t, "the API server accepts a POST to "+path, func() error {
			_, _, err := n.cluster.API.Do(t.Context(), http.MethodPost, path, []byte(body))
			return err
		})
	}
	create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{
		"metadata":{"name":"apiservers.config.openshift.io"},"spec":{"group":"config.openshift.io","scope":"Cluster",
		"names":{"kind":"APIServer","plural":"apiservers"},
		"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object"}}}]}}`)
	create("/apis/config.openshift.io/v1/apiservers",
		`{"apiVersion":"config.openshift.io/v1","kind":"APIServer","metadata":{"name":"cluster"}}`)
}

// measureCallLatency returns the median latency of a direct call to the pod, in µs.
// It reuses one connection, as the API server does.
func (p *pod) measureCallLatency(clientCert *testpki.Cert) float64 {
	t := p.installation.t
	client := &http.Client{Transport: &http.Transport{
		ForceAttemptHTTP2: true,
		TLSClientConfig: &tls.Config{
			InsecureSkipVerify: true, Certificates: []tls.Certificate{clientCert.TLSCertificate()},
		},
	}}
	defer client.CloseIdleConnections()
	var latencies []float64
	for range 2000 {
		startTime := time.Now()
		resp, err := client.Post("https://"+p.addr+operator.AllowPath, "application/json",
			strings.NewReader(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1"}}`))
		scope.Must(t, err)
		_, err = io.Copy(io.Discard, resp.Body)
		if resp.Body.Close(); err != nil || resp.StatusCode != http.StatusOK {
			t.Fatalf("admission call returned %s: %v", resp.Status, err)
		}
		latencies = append(latencies, float64(time.Since(startTime))/float64(time.Microsecond))
	}
	return median(latencies)
}
