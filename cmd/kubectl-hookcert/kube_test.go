package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
)

func TestAKubeconfigWithTheOIDCProviderGivesAClient(t *testing.T) {
	const kubeconfig = `
current-context: work
contexts: [{name: work, context: {cluster: work, user: work, namespace: shop}}]
clusters: [{name: work, cluster: {server: "https://127.0.0.1"}}]
users: [{name: work, user: {auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1", client-id: kubectl}}}}]
`
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(kubeconfig), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	kube := bindKubeFlags(flags)
	if err := flags.Set("kubeconfig", path); err != nil {
		t.Fatal(err)
	}
	// Building a client makes no request.
	if _, namespace, err := kube.connect(); err != nil || namespace != "shop" {
		t.Errorf("got the namespace %q, and the error %v", namespace, err)
	}
}
