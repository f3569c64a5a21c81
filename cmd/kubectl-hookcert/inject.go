package main

import (
	"flag"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/inject"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
	"github.com/hookcert/hookcert/webhookserver"
)

func newInjectCommand(kube *kubeFlags) *cobra.Command {
	var path string
	var withPolicy bool
	settings := inject.Settings{Flags: map[string]string{}}
	command := &cobra.Command{
		Use:   "inject [-f FILE]",
		Short: "Set rendered manifests up for hookcert",
		Long: `Reads rendered manifests, and writes them to standard output with hookcert's variables, RBAC and policy
added, and with what served only the old webhook certificate removed. The changes are listed on
standard error. It contacts no cluster.

Each --webhook-* flag that is given becomes a variable of the container that serves the webhooks.`,
		Example: `  kustomize build config/default | kubectl hookcert inject | kubectl apply --server-side -f -
  kubectl hookcert inject -f operator.yaml --webhook-cert-source=ca --webhook-cert-source-secret=company-ca`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("inject takes no arguments; to read a file, pass %s", text.Command("-f", args[0]))
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			settings.Namespace, settings.NoPolicy = kube.manifestNamespace(), !withPolicy
			return runInject(command, path, settings)
		},
	}
	command.Flags().StringVarP(&path, "filename", "f", "-", "The file of rendered manifests; - is standard input")
	command.Flags().StringSliceVar(&settings.Services, "service", nil, "The Service of a server to set up, as name or namespace/name, if the input has several servers")
	command.Flags().StringSliceVar(&settings.Remove, "remove", nil, "An object to remove although something may need it, as Kind/name")
	command.Flags().BoolVar(&settings.RemoveBundles, "remove-ca-bundles", false, "Remove a fixed caBundle, although applying that over a running installation can fail calls")
	command.Flags().BoolVar(&settings.DefaultAccount, "allow-default-account", false, "Grant hookcert's permissions even to the ServiceAccount default")
	command.Flags().BoolVar(&settings.Metrics, "metrics", false, "Replace the metrics certificate too; the image must give Server.ConfigureTLS to its metrics server")
	command.Flags().BoolVar(&withPolicy, "policy", true, "Add the admission policy that confines the operator to its own caBundle; it needs Kubernetes 1.30")
	model.NewFlags(&webhookserver.Options{}).VisitAll(func(f *flag.Flag) {
		// The plugin does not read the variable that the library's help ends with.
		usage, _, _ := strings.Cut(f.Usage, " [$")
		defined := command.Flags().VarPF(&recordedFlag{Value: f.Value, name: f.Name, texts: settings.Flags}, f.Name, "", usage)
		if model.IsBoolFlag(f.Value) {
			defined.NoOptDefVal = "true"
		}
	})
	return command
}

func runInject(command *cobra.Command, path string, settings inject.Settings) error {
	file, err := manifest.Open(path, command.InOrStdin())
	if err != nil {
		return err
	}
	result, err := inject.Run(file, settings)
	if err != nil {
		return err
	}
	out, err := file.YAML()
	if err != nil {
		return err
	}
	if _, err := command.OutOrStdout().Write(out); err != nil {
		return err
	}
	for _, change := range result.Changes {
		command.PrintErrln(text.Printable(change))
	}
	if len(result.Changes) == 0 {
		command.PrintErrln("Nothing to change: the manifests are already set up for hookcert.")
	}
	for _, note := range result.Notes {
		command.PrintErrln("note:", text.Printable(note))
	}
	return nil
}

// recordedFlag is one of the library's flags. It keeps the text that it is given, which the library's own flag does not tell.
type recordedFlag struct {
	flag.Value
	name  string
	texts map[string]string
}

func (f *recordedFlag) Set(text string) error {
	if f.texts[f.name] = strings.TrimSpace(text); f.texts[f.name] == "" {
		return nil // An empty value removes the setting.
	}
	return f.Value.Set(text)
}

// Type is what pflag's help shows after the flag's name.
func (f *recordedFlag) Type() string {
	if model.IsBoolFlag(f.Value) {
		return "bool"
	}
	return "string"
}
