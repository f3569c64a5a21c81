// Command kubectl-hookcert is a kubectl plugin that sets projects and manifests up for hookcert,
// finds the faults of any webhook's certificate, and replaces or removes roots.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
)

// The exit statuses besides 0.
const (
	exitNeedsWork   = 1
	exitCouldNotRun = 2
)

// These end a command that has already printed what is wrong, or what is left to do.
var (
	errCallsFail = errors.New("calls fail, or soon will")
	errWorkLeft  = errors.New("work is left")
)

func main() {
	// client-go logs a broken port-forward, which the commands report in their own words.
	// This also silences the API server's warnings.
	klog.SetLogger(logr.Discard())
	command := newCommand()
	// kubectl completes a plugin's arguments by running a program of this name, which can be a link to the plugin.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		command.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	err := command.Execute()
	switch {
	case errors.Is(err, errCallsFail), errors.Is(err, errWorkLeft):
		os.Exit(exitNeedsWork)
	case err != nil:
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(os.Stderr, "error:", text.Printable(line))
		}
		os.Exit(exitCouldNotRun)
	}
}

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-hookcert",
		Short:         "Adopt hookcert, and find and fix faults in webhook certificates",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl hookcert"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	kube := bindKubeFlags(root.PersistentFlags())
	root.AddCommand(newCheckCommand(kube))
	root.AddCommand(newRootsCommands(kube)...)
	root.AddCommand(newInitCommand(), newInjectCommand(kube), newBundleCommand(kube), newVersionCommand())
	return root
}
