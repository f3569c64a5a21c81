package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/chart"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/kubebuilder"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
)

func newInitCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Set a kubebuilder or operator-sdk project, or a Helm chart, up for hookcert",
		Long: `Changes a project's sources once, so that no build needs this plugin. It changes all of its files or
none. Run it again after you add a kind of webhook.

The exit status is 0 if the project is set up, 1 if it lists work that is left for you, and 2 if nothing was changed.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			tree, err := files.Open(cmp.Or(append(args, ".")...))
			if err != nil {
				return err
			}
			var left []string
			switch {
			case tree.Has("Chart.yaml"):
				left = chart.SetUp(tree)
			case tree.Has(kubebuilder.DefaultKustomization):
				left = kubebuilder.SetUp(command.Context(), tree, moduleVersion())
			default:
				tree.Failf("%s has neither %s nor Chart.yaml; name the root of a project or a chart, or use inject on rendered manifests", tree.Dir, kubebuilder.DefaultKustomization)
			}
			if err := finish(command, tree, dryRun); err != nil || len(left) == 0 {
				return err
			}
			command.PrintErrln("\nThis is left for you to do:")
			for i, step := range left {
				command.PrintErr(fmt.Sprintf("\n%d. ", i+1), printableLines(step), "\n")
			}
			return errWorkLeft
		},
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "Print the diff, and change nothing")
	return command
}

// finish makes the changes in tree and lists them, or prints them as a diff.
func finish(command *cobra.Command, tree *files.Tree, dryRun bool) error {
	if err := tree.Err(); err != nil {
		return err
	}
	changes := tree.Changes()
	switch {
	case len(changes) == 0:
		command.PrintErrln("Nothing to change.")
		return nil
	case dryRun:
		_, err := fmt.Fprint(command.OutOrStdout(), printableLines(tree.Diff()))
		return err
	}
	if err := tree.Commit(); err != nil {
		return err
	}
	command.PrintErrln(printableLines(strings.Join(changes, "\n")))
	return nil
}

// printableLines is text.Printable for text that has lines and tabs.
func printableLines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = text.Printable(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}
