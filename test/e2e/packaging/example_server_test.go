package packaging

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func TestExampleServer_LogsMetricsAndReadiness(t *testing.T) {
	t.Parallel()
	binary := process.BuildBinary(t, "example-server")
	in := fixture.New(t, sharedCluster, fixture.Validating)
	in.Patch(
		fixture.Validating,
		`[{"op":"add","path":"/webhooks/0/objectSelector","value":{}},{"op":"add","path":"/webhooks/0/clientConfig/service/path","value":"/validate"}]`,
	)
	rules, err := bootstrap.Permissions(
		bootstrap.Options{Service: fixture.ServiceName, Targets: []string{in.Target(fixture.Validating)}},
	)
	scope.Must(t, err)

	webhookAddr := process.LoopbackAddr(process.ReservePort(t))
	healthAddr := process.LoopbackAddr(process.ReservePort(t))
	server := process.Start(t, binary, []string{
		"--webhook-address=" + webhookAddr, "--health-address=" + healthAddr, "--shutdown-delay=2s",
		"--webhook-cert-service=" + fixture.ServiceName, "--webhook-cert-targets=" + in.Target(fixture.Validating),
	}, []string{
		"KUBECONFIG=" + controlplane.WriteKubeconfig(t, in.Account.Config()), "POD_NAMESPACE=" + in.Namespace,
		"TMPDIR=" + t.TempDir(),
	})
	newResponseCheck := func(path string, status int, substring string) func() error {
		return func() error {
			resp, err := http.Get("http://" + healthAddr + path)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if body, err := io.ReadAll(resp.Body); resp.StatusCode != status ||
				!strings.Contains(string(body), substring) {
				return errors.Join(fmt.Errorf("%s: %s", resp.Status, body), err)
			}
			return nil
		}
	}
	wait.Until(
		t, "/readyz reports the missing permission", newResponseCheck(
			"/readyz", http.StatusServiceUnavailable, "Forbidden",
		),
	)
	scope.Must(t, newResponseCheck("/healthz", http.StatusOK, "")())
	in.Account.Grant(controlplane.Rules(rules))
	wait.Until(t, "the server is ready", newResponseCheck("/readyz", http.StatusOK, ""))
	in.Service.Add(webhookAddr, service.AlwaysReady)
	scope.Must(t, newResponseCheck("/metrics", http.StatusOK, "hookcert_certificate_expiration_timestamp_seconds")())

	createConfigMap := func(key string) error {
		object := &corev1.ConfigMap{Namespace: in.Namespace, Name: "settings", Data: map[string]string{key: "x"}}
		return in.Cluster.Client.Create(t.Context(), object, client.DryRunAll)
	}
	wait.Until(t, "webhook calls succeed", func() error { return createConfigMap("colour") })
	server.Terminate()
	wait.Until(
		t, "/readyz reports the shutdown", newResponseCheck("/readyz", http.StatusServiceUnavailable, "shutting down"),
	)
	if err := createConfigMap("password"); err == nil || !strings.Contains(err.Error(), "belongs in a Secret") {
		t.Errorf("create a ConfigMap with the key password: expected a denial, got %v", err)
	}
	scope.Must(t, server.Wait())
	if log := server.Log.String(); !strings.Contains(log, "Certificate is ready") {
		t.Errorf("the log does not report that the certificate is ready:\n%s", log)
	}
}
