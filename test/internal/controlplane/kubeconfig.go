package controlplane

import (
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// WriteKubeconfig writes cfg to a file that is removed when t ends, and returns its path.
func WriteKubeconfig(t scope.T, cfg *rest.Config) string {
	t.Helper()
	const name = "hookcert"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	scope.Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: cfg.Host, CertificateAuthorityData: cfg.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: cfg.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path))
	return path
}
