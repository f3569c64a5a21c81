//go:build cluster

package pods

import (
	"errors"
	"flag"
	"os/exec"

	"github.com/hookcert/hookcert/test/internal/wait"
)

var insideNode = flag.Bool(
	"inside-node", false,
	"The test runs in the network namespace of a dedicated node, and may change that node's firewall.",
)

// testUnreachablePods makes pods unreachable from the API server while they are ready and reachable by
// port-forward.
func (c clusterClient) testUnreachablePods() {
	c.runKubectl(
		"patch", deploymentRef, "--type=json",
		`--patch=[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--webhook-host=127.0.0.1"}]`,
	)
	c.waitForRollout()
	c.expectUnreachable()
	c.runKubectl("rollout", "undo", deploymentRef)
	c.waitForRollout()
	c.waitForHealthy(selfSignedIssuerPrefix)

	if !*insideNode {
		return
	}
	// A cloud's firewall drops a packet, and some network plugins reject one that a NetworkPolicy forbids.
	for _, jumpTarget := range []string{"DROP", "REJECT"} {
		updateRule := func(action string) {
			out, err := exec.CommandContext(
				c.Context(), "iptables", action, "OUTPUT", "--protocol", "tcp", "--dport", "9443", "--jump", jumpTarget,
			).CombinedOutput()
			if err != nil {
				c.Fatalf("iptables: %v\n%s", err, out)
			}
		}
		updateRule("--insert")
		c.expectUnreachable()
		updateRule("--delete")
		c.waitForHealthy(selfSignedIssuerPrefix)
	}
}

func (c clusterClient) expectUnreachable() {
	c.Helper()
	b := c.newBurstLoad()
	wait.Until(c, "a webhook call fails", func() error {
		if b.createWorkspace(c.Context(), false) == nil {
			return errors.New("the call succeeded")
		}
		return nil
	})
	r, exitErr := c.runCheck()
	if exitErr == nil || len(r.Findings) != 1 || r.Findings[0].Code != "Unreachable" {
		c.Errorf("check reported %+v with error %v, expected only the finding Unreachable", r, exitErr)
	}
}
