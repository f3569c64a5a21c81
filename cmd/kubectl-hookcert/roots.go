package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/cluster"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/roots"
)

func newRootsCommands(kube *kubeFlags) []*cobra.Command {
	c := &roots.Command{}
	list := newRootsCommand(kube, c, c.List, "roots", "List the roots in a Service's bundles, and the pods that need each")
	rotate := newRootsCommand(kube, c, c.Rotate, "rotate", "Replace the self-signed CA, and wait until every pod serves under the new one")
	revoke := newRootsCommand(kube, c, c.Revoke, "revoke", "Bar a leaked CA for good, and wait until no bundle accepts it")
	prune := newRootsCommand(kube, c, c.Prune, "prune", "Remove the roots that no pod needs, without barring them")

	list.Flags().StringVarP(&c.Output, "output", "o", "text", "The format of the result: text or json")
	revoke.Flags().StringVar(&c.Root, "root", "", "The fingerprint of the root that has leaked, as the command roots lists it; required unless the source is self-signed")
	revoke.Flags().StringVar(&c.IssuersFile, "issuers", "", "A PEM file with every issuer of a leaked intermediate CA, up to the self-signed root")
	for _, cmd := range []*cobra.Command{rotate, revoke, prune} {
		cmd.Flags().BoolVar(&c.DryRun, "dry-run", false, "Say what would be done, and change nothing")
		cmd.Flags().BoolVar(&c.Force, "force", false, "Leave out a pod that does not describe itself, although its calls may then fail")
	}
	return []*cobra.Command{list, rotate, revoke, prune}
}

func newRootsCommand(kube *kubeFlags, c *roots.Command, run func(context.Context) error, name, short string) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:               name + " SERVICE",
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: kube.completeService,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, namespace, err := kube.connect()
			if err != nil {
				return err
			}
			c.Client, c.Scope = client, cluster.Scope{Namespace: namespace, Service: args[0]}
			c.Out, c.Progress = cmd.OutOrStdout(), cmd.ErrOrStderr()
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			err = run(ctx)
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return c.TimedOut()
			}
			return err
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "How long to wait for the result")
	return cmd
}
