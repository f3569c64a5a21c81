package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/bundle"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
)

func newBundleCommand(kube *kubeFlags) *cobra.Command {
	var settings bundle.Settings
	var rendered string
	var dryRun bool
	command := &cobra.Command{
		Use:   "bundle DIR",
		Short: "Make a generated OLM bundle self-contained",
		Long: `Changes the output of operator-sdk generate bundle, in place, so that the operator registers its own
webhooks and the bundle installs on a cluster that has OLM and nothing else. Run it after each generation.`,
		Example: `  kubectl hookcert bundle bundle
  kubectl hookcert bundle bundle --olm=v1 -n guestbook-system`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if settings.OLM != "v0" && settings.OLM != "v1" {
				return fmt.Errorf("--olm: invalid value %q: want v0 or v1", settings.OLM)
			}
			settings.Namespace = kube.manifestNamespace()
			tree, err := files.Open(args[0])
			if err == nil && rendered != "" {
				settings.Rendered, err = manifest.Open(rendered, command.InOrStdin())
			}
			if err != nil {
				return err
			}
			if err := bundle.Convert(tree, settings); err != nil {
				return err
			}
			return finish(command, tree, dryRun)
		},
	}
	flags := command.Flags()
	flags.StringVar(&settings.OLM, "olm", "v0", "The OLM that the bundle is for: v0, or v1, for which a conversion webhook needs -n")
	flags.StringVarP(&rendered, "filename", "f", "", "The rendered manifests, for the namespaceSelector and matchConditions that operator-sdk drops; - is standard input")
	flags.BoolVar(&settings.KeepDefinitions, "keep-webhook-definitions", false, "Leave the webhooks and their certificate to OLM")
	flags.BoolVar(&settings.KeepMonitoring, "keep-monitoring", false, "Keep monitors and rules, with which the install fails unless the cluster has the Prometheus Operator")
	flags.BoolVar(&dryRun, "dry-run", false, "Print the diff, and change nothing")
	return command
}
