package main

import (
	"errors"
	"strings"

	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// diagnoseFault causes a fault that the library cannot repair, and uses the plugin to diagnose it.
func (d *demo) diagnoseFault() {
	t := d.t
	d.printStep("Break a webhook as an old chart would: annotate it for cert-manager, which is not installed, and empty its caBundle.")
	d.operator.RunKubectl("patch", "validatingwebhookconfiguration", example.Name, "--type=json", `--patch=[
		{"op":"add","path":"/metadata/annotations/cert-manager.io~1inject-ca-from","value":"workspace-system/serving-cert"},
		{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]`)
	wait.Until(t, "requests fail", func() error {
		if d.operator.CallWebhooks(t.Context()) == nil {
			return errors.New("a request succeeded")
		}
		return nil
	})
	d.printLine("ok  requests fail")

	d.printStep("Find the fault with the kubectl plugin.")
	p := plugin.New(t, "--kubeconfig="+d.operator.Kubeconfig, "--namespace="+example.Namespace)
	_, diagnoseFault, _ := strings.Cut(d.showCheck(p, 1, "LeftoverInjector"), "fix: ")
	diagnoseFault, _, _ = strings.Cut(diagnoseFault, "\n")

	d.printStep("Run the command that it suggests, and check again.")
	d.printLine("    $ %s", diagnoseFault)
	d.printOutput(p.RunShell(diagnoseFault).Stdout)
	d.operator.WaitServing()
	wait.Until(t, "both replicas are ready", func() error {
		return errors.Join(d.pods[0].CheckReady(), d.pods[1].CheckReady())
	})
	d.operator.Sync(t, example.Namespace)
	d.showCheck(p, 0, "0 errors, 0 warnings")
	d.printLine("ok  requests pass again")
}

// showCheck runs the plugin's check, which must exit with status and print substring. It prints and
// returns the output.
func (d *demo) showCheck(p *plugin.Plugin, status int, substring string) string {
	d.printLine("    $ kubectl hookcert check -n %s", example.Namespace)
	out := p.Run("check").Expect(status, substring).Stdout
	d.printOutput(out)
	return out
}

func (d *demo) printOutput(output string) {
	for line := range strings.Lines(output) {
		d.printLine("    %s", strings.TrimSuffix(line, "\n"))
	}
}
