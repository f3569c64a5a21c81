//go:build cluster

package pods

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

var (
	minTerminations = flag.Int("terminations", 50, "The minimum number of pods that the rollouts terminate.")
	minCalls        = flag.Int("calls", 10_000, "The minimum number of calls during the rollouts.")
)

const selfSignedIssuerPrefix = "hookcert-ca-"

// The subtests share one installation, so they run in order.
func TestInstallationLifecycle(t *testing.T) {
	c := newClusterClient(t)
	// This is deferred because the test's context is canceled by the time a cleanup runs.
	defer c.uninstall()
	if !t.Run("Install", func(t *testing.T) { clusterClient{t}.install() }) {
		return
	}
	for _, tc := range []struct {
		name string
		run  func(clusterClient)
	}{
		{"RolloutsAndScaling", clusterClient.testRollouts},
		{"RotatePruneRevoke", clusterClient.testRootCommands},
		{"CheckFixResolvesFinding", clusterClient.testCheckFix},
		{"CheckDetectsUnreachablePods", clusterClient.testUnreachablePods},
		{"SwitchSourceToSecretVolumeAndBack", clusterClient.testSourceChange},
		{"NegativeControlWithoutShutdownDelay", clusterClient.testRolloutWithoutDelay},
		{"Reinstall", func(c clusterClient) { c.uninstall(); c.install() }},
	} {
		t.Run(tc.name, func(t *testing.T) { tc.run(clusterClient{t}) })
	}
}

func (c clusterClient) install() {
	c.runCommand(c.buildManifests(), "kubectl-hookcert", "check", "--filename=-")
	commands := example.ReadKubectlCommands(c)
	c.runReadmeCommand(commands[0])
	if *image != defaultImage {
		c.runKubectl("set", "image", deploymentRef, "manager="+*image)
	}
	for _, args := range commands[1:] {
		c.runReadmeCommand(args)
	}
	c.runKubectl("delete", "workspaces", "--all", "--namespace=default")
	c.waitForRollout()
	// kube-proxy observes the endpoints shortly after the pods are ready.
	b := c.newBurstLoad()
	wait.Until(c, "calls succeed", func() error {
		return errors.Join(b.createWorkspace(c.Context(), false), b.createWorkspace(c.Context(), true))
	})
	c.waitForHealthy(selfSignedIssuerPrefix)
	c.expectRootCount(1)
	c.runPlugin("check", "--all-namespaces", "--pod-timeout=20s")
	if warnings := c.runKubectl(
		"get", "events", "--field-selector=source=hookcert,type=Warning", "--output=jsonpath={..message}",
	); warnings != "" {
		c.Errorf("a healthy install emitted Warning events: %s", warnings)
	}
}

func (c clusterClient) uninstall() {
	c.runCommand(c.buildManifests(), "kubectl", "delete", "--ignore-not-found", "--timeout=5m", "--filename=-")
	if remaining := c.runKubectl(
		"get", "mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles",
		"--selector=app.kubernetes.io/name="+example.Name, "--output=name",
	); remaining != "" {
		c.Errorf("objects remain after the uninstall: %s", remaining)
	}
}

func (c clusterClient) testRollouts() {
	// These are the settings of a kubebuilder project.
	c.runKubectl("patch", deploymentRef, `--patch={"spec":{"minReadySeconds":0}}`)
	c.patchPods(`{"terminationGracePeriodSeconds":10}`)
	terminations := 0
	applyChange := func(args ...string) {
		before := c.listPods()
		c.runKubectl(args...)
		c.waitForRollout()
		after := c.listPods()
		terminations += len(slices.DeleteFunc(before, func(pod string) bool { return slices.Contains(after, pod) }))
	}
	c.runUnderLoad(func(b *burstLoad) {
		for _, replicas := range []string{"4", "1", "3", "2"} {
			applyChange("scale", deploymentRef, "--replicas="+replicas)
		}
		for start := time.Now(); terminations < *minTerminations || b.currentResult().Calls < *minCalls; {
			if time.Since(start) > 25*time.Minute {
				c.Fatalf("only %d pods have terminated, with %s", terminations, b.currentResult())
			}
			applyChange("rollout", "restart", deploymentRef)
		}
	})
	c.Logf("%d pods have terminated", terminations)
}

// testRolloutWithoutDelay is a negative control: it verifies that the load detects a pod that exits too early.
func (c clusterClient) testRolloutWithoutDelay() {
	c.runKubectl("set", "env", deploymentRef, "WEBHOOK_SHUTDOWN_DELAY=0s")
	c.waitForRollout()
	b := c.startBurstLoad()
	for i := 0; i < 30 && b.currentResult().Failures == 0; i++ {
		c.runKubectl("rollout", "restart", deploymentRef)
		c.waitForRollout()
	}
	result := b.stopAndWait()
	c.Log(result, result.Errors)
	if result.Failures == 0 {
		c.Error("no call failed with WEBHOOK_SHUTDOWN_DELAY=0s, so the load in the other subtests cannot detect failures")
	}
}

func (c clusterClient) testRootCommands() {
	c.runUnderLoad(func(*burstLoad) {
		issuer := c.waitForHealthy(selfSignedIssuerPrefix).Pods[0].Issuer
		for _, tc := range []struct {
			command string
			newCA   bool
			roots   int
		}{{"rotate", true, 2}, {"prune", false, 1}, {"revoke", true, 1}} {
			c.runPlugin(tc.command, serviceName, "--dry-run")
			c.runPlugin(tc.command, serviceName)
			before := issuer
			if issuer = c.waitForHealthy(selfSignedIssuerPrefix).Pods[0].Issuer; (issuer != before) != tc.newCA {
				c.Errorf(
					"after %s the issuer %s became %s, expected a new CA: %t", tc.command, before, issuer, tc.newCA,
				)
			}
			c.expectRootCount(tc.roots)
		}

		c.runKubectl("delete", "secret", example.SecretName)
		c.runKubectl("wait", "--for=create", "secret/"+example.SecretName)
		c.runKubectl("rollout", "restart", deploymentRef)
		c.waitForRollout()
		c.waitForHealthy(issuer)
	})
}

func (c clusterClient) testCheckFix() {
	c.runKubectl(
		"annotate", "validatingwebhookconfiguration", example.Name, "cert-manager.io/inject-ca-from=gone/certificate",
	)
	r, exitErr := c.runCheck()
	if exitErr == nil || len(r.Findings) != 1 || r.Findings[0].Code != "LeftoverInjector" {
		c.Fatalf("check reported %+v with error %v, expected only the finding LeftoverInjector", r, exitErr)
	}
	fix := exec.CommandContext(c.Context(), "sh", "-c", r.Findings[0].Fix)
	fix.Env = append(os.Environ(), "PATH="+filepath.Dir(process.FindBinary(c, "kubectl")))
	if out, err := fix.CombinedOutput(); err != nil {
		c.Fatalf("%s: %v\n%s", r.Findings[0].Fix, err, out)
	}
	c.waitForHealthy(selfSignedIssuerPrefix)
}

func (c clusterClient) testSourceChange() {
	// writeKeyPair writes a key pair from a new CA to the Secret.
	writeKeyPair := func(name string) (fingerprint string) {
		ca := testpki.NewCA(c, testpki.Spec{CommonName: name})
		leaf := ca.IssueLeaf(c, testpki.Spec{Names: []string{serviceName + "." + example.Namespace + ".svc"}})
		c.applyManifests(
			fmt.Sprintf(
				`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"supplied"},"stringData":{"tls.crt":%q,"tls.key":%q,"ca.crt":%q}}`,
				leaf.PEM(), leaf.KeyPEM(), ca.PEM(),
			),
		)
		return testpki.ComputeFingerprint(ca.Certificate)
	}
	inject := func(flags ...string) {
		c.applyManifests(c.runCommand(c.buildManifests(), "kubectl-hookcert", append([]string{"inject"}, flags...)...))
		c.waitForRollout()
	}
	c.runUnderLoad(func(*burstLoad) {
		leaked := writeKeyPair("First CA")
		inject("--webhook-cert-source=secret", "--webhook-cert-source-secret=supplied")
		c.waitForHealthy("First CA")

		c.patchPods(`{"volumes":[{"name":"certs","secret":{"secretName":"supplied"}}],"containers":[{"name":"manager",
			"env":[{"name":"WEBHOOK_CERT_SOURCE","value":"files"},{"name":"WEBHOOK_CERT_SOURCE_SECRET","value":""}],
			"volumeMounts":[{"name":"certs","mountPath":"/tmp/k8s-webhook-server/serving-certs"}]}]}`)
		pods := c.listPods()
		writeKeyPair("Second CA")
		// An update to a pod makes the kubelet refresh its volumes early, so the pods load the new key pair at
		// different times.
		c.runKubectl("annotate", pods[0], "refresh=now")
		if r := c.waitForHealthy("Second CA"); !strings.HasSuffix(r.Source, "files") ||
			!slices.Equal(pods, c.listPods()) {
			c.Errorf(
				"the source is %q and the pods changed from %q to %q, expected files and the same pods", r.Source,
				pods, c.listPods(),
			)
		}
		c.runPlugin("revoke", serviceName, "--root="+leaked)
		c.expectRootCount(1)
		c.expectSameRevokedKeys()

		// The self-signed CA was only removed, so it can be used again.
		c.runKubectl("set", "env", deploymentRef, "WEBHOOK_CERT_SOURCE=self-signed")
		c.waitForRollout()
		c.waitForHealthy(selfSignedIssuerPrefix)
		c.runPlugin("prune", serviceName)
		c.expectRootCount(1)
	})
	// inject has added these, so the example's manifests would not remove them.
	c.runKubectl(
		"delete", "clusterrole/"+example.Name+"-hookcert."+example.Namespace,
		"clusterrolebinding/"+example.Name+"-hookcert-binding."+example.Namespace,
	)
}
