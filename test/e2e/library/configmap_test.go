package library

import (
	"crypto/x509"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// waitForConfigMapRoots waits until ca.crt of the named ConfigMap contains exactly the expected roots, and returns the
// ConfigMap.
func waitForConfigMapRoots(
	in *fixture.Installation, name string, expected ...*x509.Certificate,
) (stored *corev1.ConfigMap) {
	in.T.Helper()
	wait.Until(in.T, "ConfigMap "+name+" contains the expected roots", func() error {
		stored = &corev1.ConfigMap{}
		err := in.Cluster.Client.Get(in.T.Context(), client.ObjectKey{Namespace: in.Namespace, Name: name}, stored)
		if err != nil {
			return err
		}
		roots := testpki.DecodePEM([]byte(stored.Data["ca.crt"]))
		if !slices.EqualFunc(roots, expected, (*x509.Certificate).Equal) {
			return fmt.Errorf("ca.crt contains %d roots, expected %d", len(roots), len(expected))
		}
		return nil
	})
	return stored
}

func TestConfigMapTarget_InjectsAndRevokesRoots(t *testing.T) {
	t.Parallel()
	w := operator.NewWorkload(t, kubelet.Start(t), fixture.Validating)
	in := w.Installation
	externalRoot := testpki.NewCA(t, testpki.Spec{})
	for name, data := range map[string]map[string]string{
		"empty": nil, "used": {"other": "preserved", "ca.crt": string(externalRoot.PEM())},
	} {
		scope.Must(
			t,
			in.Cluster.Client.Create(t.Context(), &corev1.ConfigMap{Namespace: in.Namespace, Name: name, Data: data}),
		)
	}
	opts := in.Options()
	opts.Certs.Targets = append(opts.Certs.Targets, "configmap/missing", "configmap/empty", "configmap/used")
	w.Deploy(w.Template())
	r := w.RunReplica(opts)
	r.WaitReady()
	initialRoot := in.CA()
	waitForConfigMapRoots(in, "empty", initialRoot)
	waitForConfigMapRoots(in, "used", initialRoot, externalRoot.Certificate)
	scope.Must(t, in.Cluster.Client.Delete(t.Context(), waitForConfigMapRoots(in, "missing", initialRoot)))
	waitForConfigMapRoots(in, "missing", initialRoot)

	w.Sync()
	p := plugin.NewForConfig(t, in.Cluster.API.Config(), "--namespace="+in.Namespace)
	report := p.Check(fixture.ServiceName).ExpectCodes(0)
	if report.Services[0].Pods[0].TLS.MinVersion != "VersionTLS12" ||
		report.Services[0].Pods[0].Callers != bootstrap.CallersAny {
		t.Errorf("check does not report the TLS and caller policies:\n%s", report.Output)
	}
	p.Run("revoke", fixture.ServiceName).Expect(0)
	for _, name := range []string{"missing", "empty", "used"} {
		if stored := waitForConfigMapRoots(in, name, in.CA()); stored.Annotations["hookcert.io/revoked-keys"] == "" ||
			(stored.Data["other"] == "preserved") != (name == "used") {
			t.Errorf(
				"expected the revoked-keys annotation and unchanged unrelated keys after the revocation, got %+v",
				stored,
			)
		}
	}
	in.Account.CheckNothingForbidden()
}

func TestConfigMapTarget_DoesNotSuppressNotCalled(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.Certs.Service = "misspelled"
	opts.Certs.Targets = append(opts.Certs.Targets, "configmap/roots")
	r := operator.StartInProcess(in, opts, operator.Options{})
	r.WaitProblem(bootstrap.ReasonNotCalled)
	r.WaitUnready("and not this server")
}

func TestConfigureTLS_SecondServerServesBeforeAndAfterIssuance(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	r := operator.StartInProcess(in, in.NewSourceOptions("secret"), operator.Options{})
	secondAddr := serveTLS(t, r.Server.ConfigureTLS)
	_, err := operator.FetchChain(secondAddr)
	scope.Must(t, err)

	in.WriteSecret(fixture.SourceSecretName, newKeyPairFiles(in, testpki.Spec{}))
	r.WaitReady()
	if chain, err := operator.FetchChain(secondAddr); err != nil || !chain[0].Equal(r.Leaf()) {
		t.Errorf("the second server does not serve the webhook server's leaf (handshake error: %v)", err)
	}
}
