package plugin

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// checkScenario is one configuration of a webhook server that does not use hookcert. The initial state is a
// Deployment with no pod, and CA bundles that contain pluginFixture.ca.
type checkScenario struct {
	arrange func(*pluginFixture)
	// codes lists the expected finding codes, separated by spaces. The cause of the first must contain cause.
	codes, cause string
	// fixResolves is true if the finding's command resolves the fault. Otherwise the command only displays the
	// fault, or opens an editor.
	fixResolves bool
}

func addHealthyPod(s *pluginFixture) { s.addPodSignedBy(s.ca) }

func applyAll(options ...func(*pluginFixture)) func(*pluginFixture) {
	return func(s *pluginFixture) {
		for _, option := range options {
			option(s)
		}
	}
}

// withCertificate starts a ready pod that serves a valid certificate after edit has modified it.
func withCertificate(edit func(*x509.Certificate)) func(*pluginFixture) {
	return func(s *pluginFixture) {
		s.ServeStatic(s.ca.IssueLeaf(s.T, testpki.Spec{Names: []string{s.DNSName()}, Edit: edit}), service.AlwaysReady)
	}
}

func withServer(start func(*httptest.Server)) func(*pluginFixture) {
	return func(s *pluginFixture) {
		s.ServeStaticWith(s.IssueLeaf(s.ca), service.AlwaysReady, start)
	}
}

func withBundle(bundle func(*pluginFixture) []byte) func(*pluginFixture) {
	return func(s *pluginFixture) { s.SetBundle(fixture.Validating, bundle(s)) }
}

func withWebhook(path, value string) func(*pluginFixture) {
	return func(s *pluginFixture) {
		s.Patch(fixture.Validating, `[{"op":"add","path":"/webhooks/0/`+path+`","value":`+value+`}]`)
	}
}

func withPod(edit func(*corev1.PodSpec)) func(*pluginFixture) {
	return func(s *pluginFixture) {
		template := s.Template()
		edit(&template.Spec)
		s.Deploy(template)
	}
}

// withService recreates the Service with the spec that edit has modified.
func withService(edit func(*corev1.ServiceSpec)) func(*pluginFixture) {
	return func(s *pluginFixture) {
		var service corev1.Service
		api := s.Cluster.Client
		ctx := s.T.Context()
		scope.Must(s.T, api.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: fixture.ServiceName}, &service))
		scope.Must(s.T, api.Delete(ctx, &service))
		service.ResourceVersion = ""
		service.Spec.ClusterIP = ""
		service.Spec.ClusterIPs = nil
		edit(&service.Spec)
		scope.Must(s.T, api.Create(ctx, &service))
	}
}

// withOwnNamespaceRule makes the mutating webhook, which the tests do not call, match resource in the operator's
// namespace.
func withOwnNamespaceRule(resource string) func(*pluginFixture) {
	return func(s *pluginFixture) {
		s.Patch(
			fixture.Mutating,
			`[{"op":"replace","path":"/webhooks/0/rules/0/resources","value":["`+resource+`"]},{"op":"remove","path":"/webhooks/0/objectSelector"}]`,
		)
	}
}

func failReadiness() error { return errors.New("starting") }

// failingScenarios are the recurring causes in bug reports of "failed calling webhook".
var failingScenarios = map[string]checkScenario{
	"NoPod": {applyAll(), "NoEndpoint", "has no pod", false},
	"NoReadyPod": {
		func(s *pluginFixture) { s.ServeStatic(s.IssueLeaf(s.ca), failReadiness) }, "NoEndpoint",
		"its only pod is not ready", false,
	},
	"SelectorMatchesNoPod": {
		applyAll(withService(func(s *corev1.ServiceSpec) {
			s.Selector = map[string]string{"app": "renamed"}
		}), addHealthyPod),
		"NoEndpoint", "matches no pod", false,
	},
	"HeadlessService": {
		applyAll(withService(func(s *corev1.ServiceSpec) { s.ClusterIP = corev1.ClusterIPNone }), addHealthyPod),
		"Headless", "no cluster IP", false,
	},
	"ServiceNameMismatch": {
		applyAll(addHealthyPod, withWebhook("clientConfig/service/name", `"webhook-service"`)), "MissingService",
		"does not exist", false,
	},
	"PortMissingFromService": {
		applyAll(addHealthyPod, withWebhook("clientConfig/service/port", "443")), "WrongPort", "calls port 443", true,
	},
	"PortMissingFromContainer": {
		applyAll(withPod(func(p *corev1.PodSpec) { p.Containers[0].Ports[0].Name = "https" }), addHealthyPod),
		"WrongPort", `"webhook", which no container has`, false,
	},
	"NoListenerOnTargetPort": {
		applyAll(withService(func(s *corev1.ServiceSpec) {
			s.Ports[0].TargetPort = intstr.FromInt32(8443)
		}), addHealthyPod),
		"NoHandshake", "nothing listens there", false,
	},
	"PodReadyBeforeListening": {
		func(s *pluginFixture) {
			s.CreatePod(process.LoopbackAddr(process.ReservePort(s.T)), service.AlwaysReady)
		}, "NoHandshake",
		"nothing listens there", false,
	},
	"PlainHTTPServer": {withServer((*httptest.Server).Start), "NoHandshake", "no TLS handshake", false},
	"UnregisteredPath": {
		applyAll(addHealthyPod, withWebhook("clientConfig/service/path", `"/validate-v2"`)), "WrongPath",
		"/validate-v2", false,
	},
	"Firewall": {
		func(s *pluginFixture) {
			s.ServeStatic(s.IssueLeaf(s.ca), service.AlwaysReady).BlockConnections()
		}, "Unreachable",
		"although they answer a port-forward", false,
	},

	"EmptyBundle": {
		applyAll(addHealthyPod, withBundle(func(*pluginFixture) []byte { return nil })), "Untrusted",
		"caBundle is empty", true,
	},
	"PlaceholderBundle": {
		applyAll(addHealthyPod, withBundle(func(*pluginFixture) []byte { return []byte("\n") })), "BadBundle Untrusted",
		"placeholder", true,
	},
	"DoubleEncodedBundle": {
		applyAll(addHealthyPod, withBundle(func(s *pluginFixture) []byte {
			return base64.StdEncoding.AppendEncode(nil, s.ca.PEM())
		})),
		"BadBundle Untrusted", "no certificate in it", true,
	},
	"BundleFromPreviousInstallation": {
		applyAll(addHealthyPod, withBundle(func(s *pluginFixture) []byte { return testpki.NewUnrelatedRoot(s.T) })),
		"Untrusted",
		"unknown authority", true,
	},
	"ExpiredBundle": {
		applyAll(addHealthyPod, withBundle(func(s *pluginFixture) []byte {
			return testpki.NewCA(s.T, testpki.ExpiredSpec).PEM()
		})),
		"BadBundle Untrusted", "no valid root", true,
	},
	"FailurePolicyIgnore": {
		applyAll(addHealthyPod, withBundle(func(s *pluginFixture) []byte {
			return testpki.NewUnrelatedRoot(s.T)
		}), withWebhook("failurePolicy", `"Ignore"`)),
		"Skipped Untrusted", "admitted without the webhook", true,
	},

	"ExpiredCertificate": {
		withCertificate(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }), "Expiring Untrusted",
		"expired at", false,
	},
	"CertificateNotYetValid": {
		withCertificate(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }), "Untrusted", "valid",
		false,
	},
	"CertificateForOtherService": {
		withCertificate(func(c *x509.Certificate) { c.DNSNames = []string{"other.svc"} }), "Untrusted", "other.svc",
		false,
	},
	"CertificateForFQDNOnly": {
		withCertificate(func(c *x509.Certificate) { c.DNSNames[0] += ".cluster.local" }), "Untrusted", "cluster.local",
		false,
	},
	"CommonNameWithoutSAN": {
		withCertificate(func(c *x509.Certificate) {
			c.Subject.CommonName = c.DNSNames[0]
			c.DNSNames = nil
		}),
		"Untrusted", "Common Name", false,
	},
	"ClientAuthCertificate": {
		withCertificate(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }),
		"Untrusted", "usage", false,
	},
	"ChainMissingIntermediate": {func(s *pluginFixture) {
		leaf := s.IssueLeaf(s.ca.IssueIntermediate(s.T, testpki.Spec{}))
		leaf.Parent = nil
		s.ServeStatic(leaf, service.AlwaysReady)
	}, "Untrusted", "unknown authority", false},
	"OnePodWithStaleCertificate": {
		applyAll(addHealthyPod, func(s *pluginFixture) { s.addPodSignedBy(testpki.NewCA(s.T, testpki.Spec{})) }), "Untrusted",
		"pod operator-2", false,
	},
}

// workingScenarios are unusual configurations in which webhook calls succeed.
var workingScenarios = map[string]checkScenario{
	"ChainWithIntermediate": {
		arrange: func(s *pluginFixture) { s.addPodSignedBy(s.ca.IssueIntermediate(s.T, testpki.Spec{})) },
	},
	"BundleWithIntermediateOnly": {arrange: func(s *pluginFixture) {
		intermediate := s.ca.IssueIntermediate(s.T, testpki.Spec{})
		s.addPodSignedBy(intermediate)
		s.SetBundle(fixture.Validating, intermediate.PEM())
	}},
	"BundlePinsSelfSignedCertificate": {arrange: func(s *pluginFixture) {
		leaf := testpki.NewSelfSigned(s.T, testpki.Spec{Names: []string{s.DNSName()}})
		s.ServeStatic(leaf, service.AlwaysReady)
		s.SetBundle(fixture.Validating, leaf.PEM())
		s.SetBundle(fixture.Mutating, leaf.PEM())
	}},
	"BundleWithExpiredAndValidRoots": {
		arrange: applyAll(addHealthyPod, withBundle(func(s *pluginFixture) []byte {
			return slices.Concat(testpki.NewCA(s.T, testpki.ExpiredSpec).PEM(), s.ca.PEM())
		})),
	},
	"BundleWithCommentsAndCRLF": {arrange: applyAll(addHealthyPod, withBundle(func(s *pluginFixture) []byte {
		return []byte(strings.ReplaceAll("# Corporate CA\n"+string(s.ca.PEM()), "\n", "\r\n"))
	}))},
	"WildcardCertificate": {
		arrange: withCertificate(func(c *x509.Certificate) {
			c.DNSNames[0] = strings.Replace(c.DNSNames[0], fixture.ServiceName, "*", 1)
		}),
	},
	"UntrustedCertificateInUnreadyPod": {
		applyAll(addHealthyPod, func(s *pluginFixture) {
			s.ServeStatic(s.IssueLeaf(testpki.NewCA(s.T, testpki.Spec{})), failReadiness)
		}),
		"Untrusted", "operator-2", false,
	},
	"NativeSidecar": {arrange: applyAll(withPod(func(p *corev1.PodSpec) {
		p.InitContainers = p.Containers
		p.Containers = []corev1.Container{{Name: "app", Image: "app"}}
		p.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	}), addHealthyPod)},
	"UndeclaredContainerPort": {arrange: applyAll(
		withService(func(s *corev1.ServiceSpec) { s.Ports[0].TargetPort = intstr.FromInt32(9443) }),
		withPod(func(p *corev1.PodSpec) { p.Containers[0].Ports = p.Containers[0].Ports[1:] }), addHealthyPod)},
	"SelectedPodWithoutNamedPort": {arrange: applyAll(
		addHealthyPod,
		withPod(func(p *corev1.PodSpec) { p.Containers[0].Ports[0].Name = "other" }),
		func(s *pluginFixture) {
			s.CreatePod(process.LoopbackAddr(process.ReservePort(s.T)), service.AlwaysReady)
		},
		withPod(func(*corev1.PodSpec) {}),
	)},
	"POSTOnlyRouter": {arrange: withServer(func(server *httptest.Server) {
		routes := server.Config.Handler
		server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			cmp.Or(map[string]http.Handler{http.MethodPost: routes}[r.Method], http.NotFoundHandler()).ServeHTTP(w, r)
		})
		server.StartTLS()
	})},
	"WebhookMatchesOwnPods": {applyAll(addHealthyPod, withOwnNamespaceRule("pods")), "BlocksOwnPods", "own Pods", true},
	"WebhookMatchesOwnPodBindings": {
		applyAll(addHealthyPod, withOwnNamespaceRule("pods/binding")), "BlocksOwnPods", "own Pods", true,
	},
	"PodWebhookExcludesOwnNamespaceByLabel": {
		arrange: applyAll(addHealthyPod, withOwnNamespaceRule("pods"), func(s *pluginFixture) {
			s.Patch(
				fixture.Mutating,
				`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions","value":[{"key":"no-webhook","operator":"DoesNotExist"}]}]`,
			)
			namespace := &corev1.Namespace{}
			namespace.Name = s.Namespace
			patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"no-webhook":"true"}}}`))
			scope.Must(s.T, s.Cluster.Client.Patch(s.T.Context(), namespace, patch))
		}),
	},
}

// callEachPod makes enough webhook calls to reach each pod, and returns the joined errors.
func (s *pluginFixture) callEachPod() error {
	return errors.Join(s.Call(fixture.Validating), s.Call(fixture.Validating), s.Call(fixture.Validating))
}

func TestCheck_MatchesAPIServerBehavior(t *testing.T) {
	t.Parallel()
	for expectedStatus, scenarios := range []map[string]checkScenario{workingScenarios, failingScenarios} {
		for name, c := range scenarios {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := newPluginFixture(t, fixture.Validating, fixture.Mutating)
				s.deployWithoutHookcert()
				c.arrange(s)
				if expectedStatus == 0 {
					s.WaitServing(fixture.Validating)
				}
				codes := strings.Fields(c.codes)
				report := s.admin.Check()

				// The API server has observed every change by the time that check returns.
				if err := s.callEachPod(); (err != nil) != (expectedStatus == 1) {
					t.Fatalf(
						"webhook calls returned error %v, which contradicts the scenario; check reported:\n%s", err,
						report,
					)
				}
				report.ExpectCodes(expectedStatus, codes...)
				if len(codes) == 0 {
					return
				}
				finding := report.ExpectCause(codes[0], c.cause)[0]
				if finding.Fix == "" {
					t.Errorf("finding %+v has no fix command", finding)
				}
				if c.fixResolves {
					s.admin.RunShell(finding.Fix)
					s.admin.Check().ExpectCodes(0)
					s.WaitServing(fixture.Validating)
				}
			})
		}
	}
}

// check fails although webhook calls still succeed.
func TestCheck_ImminentExpiry(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.deployWithoutHookcert()
	spec := testpki.Spec{
		Names: []string{s.DNSName()}, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(time.Hour),
	}
	ca := testpki.NewCA(t, spec)
	s.SetBundle(fixture.Validating, ca.PEM())
	s.ServeStatic(ca.IssueLeaf(t, spec), service.AlwaysReady)
	s.WaitServing()
	s.admin.Check().ExpectCodes(1, "Expiring", "ExpiringBundle")
}

func TestCheck_UnusedConversionWebhookIsWarning(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.CRD)
	s.deployWithoutHookcert()
	addHealthyPod(s)
	s.WaitServing()
	s.Patch(fixture.CRD, `[{"op":"add","path":"/spec/conversion/webhook/clientConfig/service/path","value":"/absent"}]`)
	s.admin.Check().ExpectCodes(1, "WrongPath")

	s.Patch(fixture.CRD, `[{"op":"remove","path":"/spec/versions/1"}]`)
	s.admin.Check().ExpectCodes(0, "WrongPath").ExpectCause("WrongPath", "no call fails yet")
}

func TestCheck_FailsIfClientCertificateRequired(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.deployWithoutHookcert()
	withServer(func(server *httptest.Server) {
		server.TLS.ClientAuth = tls.RequireAnyClientCert
		server.StartTLS()
	})(s)
	// With TLS 1.3 the API server may observe the rejection as a closed connection.
	report := s.admin.Check()
	if report.ExitCode == 0 || s.callEachPod() == nil {
		t.Errorf("expected both the webhook calls and check to fail:\n%s", report)
	}
}

// The fix must not add a certificate to caBundle only because a pod presents it.
func TestCheck_FixDoesNotTrustPodCertificate(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating)
	s.deployWithoutHookcert()
	s.ServeStatic(testpki.NewSelfSigned(t, testpki.Spec{Names: []string{s.DNSName()}}), service.AlwaysReady)
	fix := s.admin.Check().ExpectCodes(1, "Untrusted").Findings("Untrusted")[0].Fix
	if strings.Contains(fix, "caBundle") {
		t.Errorf("fix = %q, expected a command that does not set caBundle", fix)
	}
}
