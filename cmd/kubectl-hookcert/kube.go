package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for a kubeconfig with "auth-provider: oidc", as in kubectl
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/cluster"
)

// kubeFlags are kubectl's usual flags. They are bound by clientcmd, because cli-runtime
// would add kustomize to the requirements of every operator that uses this module.
type kubeFlags struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

func bindKubeFlags(flags *pflag.FlagSet) *kubeFlags {
	k := &kubeFlags{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags.StringVar(&k.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "The kubeconfig file to use")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	// Credentials and servers come from the kubeconfig, so only these of kubectl's flags are offered.
	clientcmd.BindOverrideFlags(&k.overrides, flags, clientcmd.ConfigOverrideFlags{
		CurrentContext:       names.CurrentContext,
		ContextOverrideFlags: names.ContextOverrideFlags,
		AuthOverrideFlags:    clientcmd.AuthOverrideFlags{Impersonate: names.AuthOverrideFlags.Impersonate, ImpersonateGroups: names.AuthOverrideFlags.ImpersonateGroups},
		Timeout:              names.Timeout,
	})
	return k
}

// manifestNamespace is for the objects in a manifest that name none. It is empty
// unless -n is given: the result for a file must not depend on a kubeconfig.
func (k *kubeFlags) manifestNamespace() string { return k.overrides.Context.Namespace }

// connect returns a client for the chosen cluster, and the chosen namespace.
func (k *kubeFlags) connect() (*cluster.Client, string, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(k.rules, &k.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig, or check manifests with -f")
	}
	if err != nil {
		return nil, "", err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", err
	}
	client, err := cluster.New(config)
	if err != nil {
		return nil, "", fmt.Errorf("build a client for the API server: %w", err)
	}
	return client, namespace, nil
}

// kubectl returns the first words of a command that reaches the same cluster.
func (k *kubeFlags) kubectl() []string {
	words := []string{"kubectl"}
	for _, flag := range []struct{ name, value string }{
		{"kubeconfig", k.rules.ExplicitPath}, {"context", k.overrides.CurrentContext},
		{"cluster", k.overrides.Context.Cluster}, {"user", k.overrides.Context.AuthInfo},
	} {
		if flag.value != "" {
			words = append(words, "--"+flag.name+"="+flag.value)
		}
	}
	return words
}

// completeService offers the Services in the namespace that some target calls.
func (k *kubeFlags) completeService(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	client, namespace, err := k.connect()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	scope := cluster.Scope{Namespace: namespace}
	objects, err := client.LoadTargets(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	for _, in := range scope.Select(objects) {
		// A target may call a name that no Service can have, with characters that a terminal acts on.
		if len(validation.IsDNS1123Label(in.Ref.Name)) == 0 {
			names = append(names, in.Ref.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
