package library

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// failureCase injects a fault into an installation and returns a function that gets the resulting error.
type failureCase func(in *fixture.Installation) (getError func() error)

// newCallFailure makes the API server call an httptest server whose root is in the target's caBundle.
// edit injects the fault before that server starts.
func newCallFailure(kind fixture.Kind, edit func(*fixture.Installation, *httptest.Server, *testpki.Spec)) failureCase {
	return func(in *fixture.Installation) func() error {
		ca := testpki.NewCA(in.T, testpki.Spec{})
		spec := testpki.Spec{Names: []string{in.DNSName()}}
		in.Create(kind)
		in.SetBundle(kind, ca.PEM())
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.TLS = &tls.Config{}
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		edit(in, server, &spec)
		server.TLS.Certificates = []tls.Certificate{ca.IssueLeaf(in.T, spec).TLSCertificate()}
		server.StartTLS()
		in.T.Cleanup(server.Close)
		in.Service.Add(server.Listener.Addr().String(), service.AlwaysReady)
		return func() error { return in.Call(kind) }
	}
}

// newReplicaFailure starts a replica after calling setup. The error contains its readiness error and problems.
func newReplicaFailure(setup func(*fixture.Installation, *bootstrap.Options)) failureCase {
	return func(in *fixture.Installation) func() error {
		in.Create(fixture.Validating)
		opts := newShortSettleOptions(in)
		setup(in, &opts.Certs)
		pod := operator.StartInProcess(in, opts, operator.Options{})
		return func() error { return fmt.Errorf("%w %+v", pod.CheckReady(), pod.Status().Problems) }
	}
}

// newSourceFailure is newReplicaFailure for the source "secret", with a key pair that edit corrupts.
func newSourceFailure(spec testpki.Spec, edit func(keyPair, otherKeyPair map[string][]byte)) failureCase {
	return newReplicaFailure(func(in *fixture.Installation, certs *bootstrap.Options) {
		keyPair := newKeyPairFiles(in, spec)
		if edit != nil {
			edit(keyPair, newKeyPairFiles(in, testpki.Spec{}))
		}
		in.WriteSecret("supplied", keyPair)
		certs.Source = "secret"
		certs.SourceSecret = "supplied"
	})
}

func newStartupFailure(base webhook.Options, certs bootstrap.Options) failureCase {
	return func(in *fixture.Installation) func() error {
		base.Host = "127.0.0.1"
		base.Port = process.ReservePort(in.T)
		base.CertDir = in.T.TempDir()
		certs.Namespace = in.Namespace
		server, err := webhookserver.New(in.Account.Config(), base, webhookserver.Options{Certs: certs})
		if err == nil {
			err = server.Start(in.T.Context())
		}
		return func() error { return err }
	}
}

func newBundleFailure(kind fixture.Kind, buildBundle func(scope.T) []byte) failureCase {
	return newCallFailure(kind, func(in *fixture.Installation, _ *httptest.Server, _ *testpki.Spec) {
		in.SetBundle(kind, buildBundle(in.T))
	})
}

// failureCases is keyed by the error text in docs/troubleshooting.md, where … is a wildcard.
var failureCases = map[string]failureCase{
	"failed calling webhook …":        newBundleFailure(fixture.Mutating, testpki.NewUnrelatedRoot),
	"conversion webhook for … failed": newBundleFailure(fixture.CRD, testpki.NewUnrelatedRoot),
	"error trying to reach service: …": func(in *fixture.Installation) func() error {
		in.Create(fixture.APIService)
		operator.StartInProcess(in, newShortSettleOptions(in), operator.Options{}).WaitReady()
		in.WaitServing()
		in.DenyWrites(fixture.APIService)
		in.SetBundle(fixture.APIService, testpki.NewUnrelatedRoot(in.T))
		return func() error { return in.Call() }
	},
	"service unavailable": func(in *fixture.Installation) func() error {
		in.Create(fixture.APIService)
		return func() error { return in.Call() }
	},

	"x509: certificate signed by unknown authority": newBundleFailure(fixture.Validating,
		func(scope.T) []byte { return nil }),
	"unable to load root certificates: unable to parse bytes as PEM block": newBundleFailure(fixture.Validating,
		func(scope.T) []byte { return []byte("\n") }),
	"x509: certificate is valid for …, not …": newCallFailure(fixture.Validating,
		func(_ *fixture.Installation, _ *httptest.Server, spec *testpki.Spec) {
			spec.Names = []string{"other.system.svc"}
		}),
	"x509: certificate has expired or is not yet valid": newCallFailure(fixture.Validating,
		func(_ *fixture.Installation, _ *httptest.Server, spec *testpki.Spec) {
			spec.NotBefore = testpki.ExpiredSpec.NotBefore
			spec.NotAfter = testpki.ExpiredSpec.NotAfter
		}),
	"remote error: tls: internal error": func(in *fixture.Installation) func() error {
		in.Service.RouteUnready(true)
		newReplicaFailure(func(_ *fixture.Installation, certs *bootstrap.Options) { certs.Source = "files" })(in)
		return func() error { return in.Call() }
	},
	"remote error: tls: certificate required": newCallFailure(fixture.Validating,
		func(_ *fixture.Installation, server *httptest.Server, _ *testpki.Spec) {
			server.TLS.ClientAuth = tls.RequireAnyClientCert
		}),
	"connect: connection refused": newCallFailure(fixture.Validating,
		func(in *fixture.Installation, _ *httptest.Server, _ *testpki.Spec) {
			in.Patch(fixture.Validating,
				fmt.Sprintf(`[{"op":"add","path":"/webhooks/0/clientConfig/service/port","value":%d}]`,
					process.ReservePort(in.T)))
		}),
	`service "…" not found`: newCallFailure(fixture.Validating,
		func(in *fixture.Installation, _ *httptest.Server, _ *testpki.Spec) {
			in.Patch(fixture.Validating, `[{"op":"add","path":"/webhooks/0/clientConfig/service/name","value":"gone"}]`)
		}),
	"context deadline exceeded": newCallFailure(fixture.Validating,
		func(in *fixture.Installation, server *httptest.Server, _ *testpki.Spec) {
			in.Patch(fixture.Validating, `[{"op":"add","path":"/webhooks/0/timeoutSeconds","value":1}]`)
			server.Config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				<-in.T.Context().Done()
			})
		}),
	"the server could not find the requested resource": newCallFailure(fixture.Validating,
		func(*fixture.Installation, *httptest.Server, *testpki.Spec) {}),
	"InvalidCABundle": func(in *fixture.Installation) func() error {
		crd := in.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
		crd.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte("\n")
		in.AddKinds(fixture.CRD)
		scope.Must(in.T, sharedCluster.Client.Create(in.T.Context(), crd))
		return func() error { return fmt.Errorf("%v", in.Get(fixture.CRD).Object["status"]) }
	},

	"Forbidden: …: no permission to …": newReplicaFailure(func(in *fixture.Installation, _ *bootstrap.Options) {
		in.DenyWrites(fixture.Validating)
	}),
	"Refused: …: patch: …": newReplicaFailure(func(in *fixture.Installation, _ *bootstrap.Options) {
		in.Patch(fixture.Validating,
			fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}}}`, strings.Repeat("x", 256<<10-10)))
	}),
	"calls … and not this server": newReplicaFailure(func(_ *fixture.Installation, certs *bootstrap.Options) {
		certs.Service = "misspelt"
	}),
	"is immutable, so its certificate cannot be renewed": newReplicaFailure(
		func(in *fixture.Installation, _ *bootstrap.Options) {
			scope.Must(in.T, sharedCluster.Client.Create(in.T.Context(), &corev1.Secret{
				Namespace: in.Namespace, Name: fixture.SecretName, Immutable: new(true),
			}))
		}),
	"APIError: …": func(in *fixture.Installation) func() error {
		proxy := controlplane.StartProxy(in.T, in.Account.Config())
		proxy.Intercept(func(call *controlplane.ProxyRequest) { call.Fail(http.StatusServiceUnavailable) })
		return operator.StartInProcess(in, newShortSettleOptions(in), operator.Options{API: proxy.Config()}).CheckReady
	},
	"Waiting: …: does not exist, or has no tls.crt and tls.key": newSourceFailure(testpki.Spec{},
		func(keyPair, _ map[string][]byte) { clear(keyPair) }),
	"Waiting: directory …: has no tls.crt and tls.key": newReplicaFailure(
		func(_ *fixture.Installation, certs *bootstrap.Options) {
			certs.Source = "files"
		}),
	"InvalidSource: …: the key does not match the certificate": newSourceFailure(testpki.Spec{},
		func(keyPair, otherKeyPair map[string][]byte) { keyPair["tls.key"] = otherKeyPair["tls.key"] }),
	"InvalidSource: …: tls.crt does not verify against ca.crt": newSourceFailure(testpki.Spec{},
		func(keyPair, otherKeyPair map[string][]byte) { keyPair["ca.crt"] = otherKeyPair["ca.crt"] }),
	"InvalidSource: …; reissue it with the subject alternative name …": newSourceFailure(
		testpki.Spec{Names: []string{"other.system.svc"}}, nil),
	"InvalidSource: … expired at …; renew it": newSourceFailure(testpki.ExpiredSpec, nil),
	"Untrusted: …; its caBundle is managed by …": newReplicaFailure(func(in *fixture.Installation, _ *bootstrap.Options) {
		in.Patch(fixture.Validating,
			`{"metadata":{"annotations":{"cert-manager.io/inject-ca-from":"old/certificate"}}}`)
	}),
	"is managed by …, so it is never written": newReplicaFailure(func(in *fixture.Installation, _ *bootstrap.Options) {
		scope.Must(in.T, sharedCluster.Client.Create(in.T.Context(), &corev1.Secret{
			Namespace: in.Namespace, Name: fixture.SecretName,
			Annotations: map[string]string{"cert-manager.io/certificate-name": "old"},
		}))
	}),
	"contains a key pair without the key of its CA": newReplicaFailure(func(in *fixture.Installation, _ *bootstrap.Options) {
		in.WriteSecret(fixture.SecretName, newKeyPairFiles(in, testpki.Spec{}))
	}),

	"tls.crt: no such file or directory": newStartupFailure(webhook.Options{},
		bootstrap.Options{}),
	"--webhook-cert-service (WEBHOOK_CERT_SERVICE): required": newStartupFailure(webhook.Options{},
		bootstrap.Options{Enabled: true}),
	"--webhook-cert-owner (WEBHOOK_CERT_OWNER): required": newStartupFailure(webhook.Options{}, bootstrap.Options{
		Enabled: true, Service: "webhook",
		Register: []client.Object{&admissionregistrationv1.ValidatingWebhookConfiguration{Name: "declared"}},
	}),
	"the source self-signed reads no Secret": newStartupFailure(webhook.Options{},
		bootstrap.Options{Enabled: true, Source: "self-signed", Service: "webhook", SourceSecret: "supplied"}),
	"both TLSOpts and --webhook-cert-bootstrap supply a certificate": newStartupFailure(
		webhook.Options{TLSOpts: []func(*tls.Config){func(c *tls.Config) {
			c.Certificates = make([]tls.Certificate, 1)
		}}},
		bootstrap.Options{Enabled: true, Service: "webhook"}),
}

func TestTroubleshootingGuide_ErrorsAreReproducible(t *testing.T) {
	t.Parallel()
	// The last section lists reasons, not messages.
	messages, _, _ := strings.Cut(process.ReadRepositoryFile(t, "docs/troubleshooting.md"), "\n## Problems\n")
	rows := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(messages, -1)
	if len(rows) != len(failureCases) {
		t.Errorf("%d errors are documented, but failureCases has %d entries", len(rows), len(failureCases))
	}
	for _, row := range rows {
		text := row[1]
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			injectFailure := failureCases[text]
			if injectFailure == nil {
				t.Fatal("failureCases has no entry for this error")
			}
			if text == "InvalidCABundle" {
				sharedCluster.RequireVersion(t, "1.31", "an older API server establishes a CRD without validating its caBundle")
			}
			getError := injectFailure(fixture.New(t, sharedCluster))
			pattern := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(text), "…", ".+"))
			wait.Until(t, "the documented error occurs", func() error {
				// The API server's message is JSON-encoded.
				if err := getError(); err == nil || !pattern.MatchString(strings.ReplaceAll(err.Error(), `\"`, `"`)) {
					return errors.Join(errors.New("the error does not match the documented text"), err)
				}
				return nil
			})
		})
	}
}
