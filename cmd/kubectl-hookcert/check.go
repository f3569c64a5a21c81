package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/check"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/cluster"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
)

type checkCommand struct {
	kube          *kubeFlags
	file, output  string
	allNamespaces bool
	podTimeout    time.Duration
}

func newCheckCommand(kube *kubeFlags) *cobra.Command {
	c := &checkCommand{kube: kube}
	cmd := &cobra.Command{
		Use:   "check [SERVICE]",
		Short: "Find what makes calls to a webhook fail, in a cluster or in manifests",
		Long: `Check every webhook, conversion and APIService that calls a Service, whoever issues its
certificate. It changes nothing and reads no private key.

The exit status is 0 if all is well or there are only warnings, 1 if calls fail or soon
will, and 2 if the check could not run or could not verify a Service.`,
		Example: `  kubectl hookcert check -A
  kubectl hookcert check -n operators webhook-service
  kustomize build config/default | kubectl hookcert check -f -`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: kube.completeService,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.file, "filename", "f", "", "Check these rendered manifests and no cluster; - is standard input")
	flags.BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "Check the Services of every namespace")
	flags.StringVarP(&c.output, "output", "o", "text", "The format of the result: text or json")
	flags.DurationVar(&c.podTimeout, "pod-timeout", 3*time.Second, "How long a pod gets to answer")
	cmd.MarkFlagsMutuallyExclusive("filename", "all-namespaces")
	return cmd
}

func (c *checkCommand) run(cmd *cobra.Command, args []string) (err error) {
	if c.output != "text" && c.output != "json" {
		return fmt.Errorf("--output: invalid value %q: want text or json", c.output)
	}
	var scope cluster.Scope
	if len(args) > 0 {
		scope.Service = args[0]
	}
	var input check.Input
	if cmd.Flags().Changed("filename") {
		input, err = c.fromManifests(scope, cmd.InOrStdin())
	} else {
		input, err = c.fromCluster(cmd.Context(), scope)
	}
	if err != nil {
		return err
	}
	report := check.Run(input)

	if c.output == "json" {
		err = text.WriteJSON(cmd.OutOrStdout(), report)
	} else {
		err = report.Print(cmd.OutOrStdout())
	}
	if err != nil {
		return err
	}
	if report.Count(check.Error) > 0 {
		return errCallsFail
	}
	return report.Unverified()
}

func (c *checkCommand) fromManifests(scope cluster.Scope, stdin io.Reader) (check.Input, error) {
	file, err := manifest.Open(c.file, stdin)
	if err != nil {
		return check.Input{}, err
	}
	input := check.Input{File: c.file, Kubectl: []string{"kubectl"}}
	namespace := c.kube.manifestNamespace()
	if namespace != "" {
		input.Kubectl = append(input.Kubectl, "--namespace="+namespace)
	}
	input.Objects, err = file.Model(namespace)
	if err != nil {
		return input, err
	}
	input.Installations = scope.Select(input.Objects)
	// An empty pipe must not pass in CI.
	if len(input.Installations) == 0 {
		return input, errors.New("the manifests have no webhook, conversion or APIService that calls " + cmp.Or(scope.Service, "a Service"))
	}
	return input, nil
}

func (c *checkCommand) fromCluster(ctx context.Context, scope cluster.Scope) (check.Input, error) {
	client, namespace, err := c.kube.connect()
	if err != nil {
		return check.Input{}, err
	}
	where := "any namespace"
	if !c.allNamespaces {
		scope.Namespace, where = namespace, "namespace "+namespace
	}
	input := check.Input{Kubectl: c.kube.kubectl()}
	input.Objects, err = client.Load(ctx, scope)
	if err != nil {
		return input, err
	}
	client.LoadWorkloads(ctx, input.Objects, scope)
	input.Installations = slices.DeleteFunc(scope.Select(input.Objects), (*model.Installation).IsRetired)
	if len(input.Installations) == 0 && scope != (cluster.Scope{}) {
		err := fmt.Errorf("no webhook, conversion or APIService calls %s in %s; -A checks every namespace", cmp.Or(scope.Service, "a Service"), where)
		return input, errors.Join(err, input.Objects.WhyUnread("", model.TargetTypes...))
	}
	client.Ask(ctx, c.podTimeout, input.Installations...)
	client.Probe(ctx, c.podTimeout, input.Installations...)
	client.LoadRBAC(ctx, input.Objects, input.Installations)
	return input, ctx.Err()
}
