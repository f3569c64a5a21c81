//go:build cluster

// Package pods tests the example operator as real pods on a real node. It uses only
// what a user has: kubectl, the plugin and the documented commands. See make test-cluster.
package pods

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/wait"
)

var (
	kubeContext = flag.String(
		"context", "", "The kubeconfig context of the cluster to test on. The current context is never used.",
	)
	image = flag.String(
		"image", defaultImage, "The example operator's image, which the cluster must be able to run.",
	)
)

const (
	defaultImage  = "example-operator:v0.1.0"
	deploymentRef = "deployment/" + example.Name
	serviceName   = "workspace-webhook"
)

// clusterClient runs commands on the cluster, in the operator's namespace.
type clusterClient struct{ testing.TB }

// newClusterClient fails the test if -context is not set, or if the example is already installed in the cluster.
func newClusterClient(t testing.TB) clusterClient {
	if *kubeContext == "" {
		t.Fatal("-context must be set: this test installs and deletes cluster-wide objects")
	}
	c := clusterClient{t}
	if c.runKubectl(
		"get", "crd/"+example.CRDName, "namespace/"+example.Namespace, "--ignore-not-found", "--output=name",
	) != "" {
		t.Fatal("the example is already installed in the cluster, and this test would delete it")
	}
	return c
}

// tryCommand runs the installed binary name with input on standard input, and returns its standard output.
func (c clusterClient) tryCommand(input, name string, args ...string) (string, error) {
	c.Helper()
	cmd := exec.CommandContext(
		c.Context(), process.FindBinary(c, name),
		append([]string{"--context=" + *kubeContext, "--namespace=" + example.Namespace}, args...)...,
	)
	var stderr strings.Builder
	cmd.Stdin = strings.NewReader(input)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", name, strings.Join(args, " "), err, out, stderr.String())
	}
	return string(out), err
}

func (c clusterClient) runCommand(input, name string, args ...string) string {
	c.Helper()
	out, err := c.tryCommand(input, name, args...)
	scope.Must(c, err)
	return out
}

func (c clusterClient) runKubectl(args ...string) string {
	c.Helper()
	return c.runCommand("", "kubectl", args...)
}

func (c clusterClient) runPlugin(args ...string) string {
	c.Helper()
	out := c.runCommand("", "kubectl-hookcert", args...)
	c.Logf("kubectl hookcert %s\n%s", strings.Join(args, " "), out)
	return out
}

// buildManifests returns the example's default manifests, with the image under test.
func (c clusterClient) buildManifests() string {
	c.Helper()
	built, err := process.RunBinary(c, "kubectl", "kustomize", example.Path(c, "config/default"))
	scope.Must(c, err)
	return strings.ReplaceAll(built, defaultImage, *image)
}

// runReadmeCommand runs one of example.ReadKubectlCommands, and adds only the context.
func (c clusterClient) runReadmeCommand(args []string) {
	c.Helper()
	_, err := process.RunBinary(c, "kubectl", append([]string{"--context=" + *kubeContext}, args...)...)
	scope.Must(c, err)
}

func (c clusterClient) applyManifests(manifests string) {
	c.Helper()
	c.runCommand(manifests, "kubectl", "apply", "--server-side", "--force-conflicts", "--filename=-")
}

// patchPods merges spec into the operator's pods, and waits for the rollout.
func (c clusterClient) patchPods(spec string) {
	c.Helper()
	c.runKubectl("patch", deploymentRef, `--patch={"spec":{"template":{"spec":`+spec+`}}}`)
	c.waitForRollout()
}

// listPods returns the names of the operator's pods, including terminating pods.
func (c clusterClient) listPods() []string {
	c.Helper()
	return strings.Fields(
		c.runKubectl("get", "pods", "--selector=app.kubernetes.io/name="+example.Name, "--output=name"),
	)
}

// waitForRollout returns once the new pods are ready and the old ones are deleted.
func (c clusterClient) waitForRollout() {
	c.Helper()
	c.runKubectl("rollout", "status", deploymentRef, "--timeout=5m")
	expected := c.runKubectl("get", deploymentRef, "--output=jsonpath={.spec.replicas}")
	wait.Until(c, "the old pods are deleted", func() error {
		if pods := c.listPods(); fmt.Sprint(len(pods)) != expected {
			wait.Sleep(c, 400*time.Millisecond) // each kubectl process competes with the node for CPU
			return fmt.Errorf("the pods are %q, expected %s replicas", pods, expected)
		}
		return nil
	})
}

// checkReport is the output of kubectl hookcert check for the webhook Service.
type checkReport struct {
	Source   string
	Pods     []struct{ Issuer string }
	Targets  []struct{ Roots int }
	Findings []struct{ Code, Fix string }
}

// runCheck returns the report of check, and an error if its exit status is not 0.
func (c clusterClient) runCheck() (checkReport, error) {
	c.Helper()
	out, exitErr := c.tryCommand("", "kubectl-hookcert", "check", serviceName, "--output=json", "--pod-timeout=20s")
	var all struct{ Services []checkReport }
	if err := json.Unmarshal([]byte(out), &all); err != nil || len(all.Services) != 1 {
		c.Fatalf("check returned no report for the Service: %v", errors.Join(exitErr, err))
	}
	return all.Services[0], exitErr
}

// waitForHealthy waits until check reports no finding, and all pods have the same issuer, whose name starts with
// issuerPrefix.
func (c clusterClient) waitForHealthy(issuerPrefix string) (r checkReport) {
	c.Helper()
	// The kubelet can take 90 seconds to refresh a volume.
	wait.UntilWithTimeout(c, 3*time.Minute, "all pods serve a certificate from "+issuerPrefix, func() (err error) {
		r, err = c.runCheck()
		for _, pod := range r.Pods {
			if len(r.Findings) > 0 || !strings.HasPrefix(pod.Issuer, issuerPrefix) || pod.Issuer != r.Pods[0].Issuer {
				wait.Sleep(c, time.Second)
				return fmt.Errorf("check reported %+v", r)
			}
		}
		return err
	})
	return r
}

// expectRootCount verifies that each of the three targets contains expected roots.
func (c clusterClient) expectRootCount(expected int) {
	c.Helper()
	r, err := c.runCheck()
	scope.Must(c, err)
	if len(r.Targets) != 3 ||
		slices.ContainsFunc(r.Targets, func(t struct{ Roots int }) bool { return t.Roots != expected }) {
		c.Errorf("the targets are %+v, expected three with %d roots", r.Targets, expected)
	}
}

// expectSameRevokedKeys checks that a revocation is recorded on each of the three targets.
func (c clusterClient) expectSameRevokedKeys() {
	c.Helper()
	annotations := c.runKubectl("get", "validatingwebhookconfiguration/"+example.Name,
		"mutatingwebhookconfiguration/"+example.Name, "crd/"+example.CRDName,
		`--output=jsonpath={.items[*].metadata.annotations.hookcert\.io/revoked-keys}`)
	// The timestamps may differ, because each replica writes the time that it observed. Every listed key is
	// revoked.
	lists := strings.Fields(regexp.MustCompile(`=[^, ]+`).ReplaceAllString(annotations, ""))
	if len(lists) != 3 || lists[0] != lists[1] || lists[0] != lists[2] {
		c.Errorf("the targets list the revoked keys %q, expected three identical lists", lists)
	}
}
