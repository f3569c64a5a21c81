package library

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Each format's fixture was written by the release that introduced it, with
// lifetimes of a century, after a revocation and then a rotation. The directory
// name is also the name of its namespace and its target. Fixtures are immutable.
func TestStoredFormat_BackwardCompatibility(t *testing.T) {
	t.Parallel()
	dirs, err := filepath.Glob("testdata/format-*")
	if err != nil || len(dirs) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { testStoredFormat(t, dir) })
	}
}

func testStoredFormat(t *testing.T, dir string) {
	ctx := t.Context()
	name := filepath.Base(dir)
	readFixture := func(file string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, file))
		scope.Must(t, err)
		return data
	}
	secret := &corev1.Secret{}
	target := &admissionregistrationv1.ValidatingWebhookConfiguration{}
	scope.Must(t,
		errors.Join(yaml.UnmarshalStrict(readFixture("secret.yaml"), secret),
			yaml.UnmarshalStrict(readFixture("target.yaml"), target)))
	for _, object := range []client.Object{&corev1.Namespace{Name: name}, secret, target} {
		scope.Must(t, sharedCluster.Client.Create(ctx, object))
	}
	storedBundle := target.Webhooks[0].ClientConfig.CABundle

	opts := bootstrap.Options{
		Enabled: true, Source: "self-signed", Service: "webhook", Namespace: name,
		Targets: []string{"validating/" + name}, Metrics: prometheus.NewRegistry(),
	}
	rules, err := bootstrap.Permissions(opts)
	scope.Must(t, err)
	account := sharedCluster.EnsureAccount(t, name, "operator")
	account.Grant(controlplane.Rules(rules))
	certs, err := bootstrap.New(account.Config(), opts)
	scope.Must(t, err)
	runUntilTestEnds(t, certs.Start)
	getServedChain := func() (chain []byte) {
		cert, err := certs.GetCertificate(nil)
		scope.Must(t, err)
		for _, der := range cert.Certificate {
			chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		}
		return chain
	}

	wait.Until(t, "the bootstrapper is ready", func() error { return certs.ReadyCheck(nil) })
	if !bytes.Equal(getServedChain(), secret.Data["tls.crt"]) {
		t.Error("the served chain differs from the stored tls.crt")
	}
	wait.CheckInvariant(t, time.Second, "nothing is written, so no request is processed twice", func() error {
		if writes := account.Requests(time.Time{}).Writes(); len(writes) > 0 {
			return errors.New(writes.String())
		}
		return nil
	})

	revokedRoot := readFixture("revoked-root.crt")
	target.Webhooks[0].ClientConfig.CABundle = slices.Concat(storedBundle, revokedRoot)
	scope.Must(t, sharedCluster.Client.Update(ctx, target))
	wait.Until(t, "the revoked root is removed from the bundle", func() error {
		scope.Must(t, sharedCluster.Client.Get(ctx, client.ObjectKeyFromObject(target), target))
		if bundle := target.Webhooks[0].ClientConfig.CABundle; !bytes.Equal(bundle, storedBundle) {
			return fmt.Errorf("the bundle has %d roots", len(testpki.DecodePEM(bundle)))
		}
		return nil
	})

	before := secret.Data["tls.crt"]
	rotatePatch := client.RawPatch(types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"hookcert.io/rotate":"again"}}}`))
	scope.Must(t, sharedCluster.Client.Patch(ctx, secret.DeepCopy(), rotatePatch))
	wait.Until(t, "the stored CA cross-signs the new CA", func() error {
		if bytes.Equal(getServedChain(), before) {
			return errors.New("not rotated yet")
		}
		return testpki.VerifyChain(testpki.DecodePEM(getServedChain()), storedBundle, "webhook."+name+".svc")
	})
}
