package plugin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// waitForFinding runs check until it exits with status 1 and reports a finding with code.
func (s *pluginFixture) waitForFinding(code string) (report plugin.Report) {
	s.T.Helper()
	wait.Until(s.T, "check finds "+code, func() error {
		if report = s.admin.Check(); report.ExitCode != 1 || len(report.Findings(code)) == 0 {
			return fmt.Errorf("check reported:\n%s", report)
		}
		return nil
	})
	return report
}

func TestCheck_FixRemovesOnlyOrphanedWebhooks(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.AllKinds...)
	s.deployWithoutHookcert()
	s.deleteService()
	s.Patch(fixture.Mutating,
		`[{"op":"add","path":"/webhooks/-","value":{"name":"other.hookcert.test","sideEffects":"None",`+
			`"admissionReviewVersions":["v1"],"clientConfig":{"url":"https://127.0.0.1/never-called"}}}]`)

	report := s.admin.Check().ExpectCodes(1, "MissingService")
	for _, f := range report.ExpectCause("MissingService", "does not exist") {
		s.admin.RunShell(f.Fix)
	}
	s.admin.Run("check").Expect(2, "no webhook, conversion or APIService calls")
	if webhooks := s.Get(fixture.Mutating).Object["webhooks"].([]any); len(webhooks) != 1 ||
		s.Get(fixture.CRD).GetDeletionTimestamp() != nil {
		t.Errorf("expected the other server's webhook and the CRD to be retained; the webhooks are %v", webhooks)
	}
}

func TestCheck_CRDBlocksOLMReinstall(t *testing.T) {
	t.Parallel()
	s := newPluginFixture(t, fixture.Validating, fixture.CRD)
	s.deployWithoutHookcert()
	s.addPodSignedBy(s.ca)
	const label = `{"metadata":{"labels":{"olm.managed":"true"}}}`
	s.Patch(fixture.Validating, label)
	s.Patch(fixture.CRD, label)
	s.admin.Check().ExpectCodes(0)

	s.deleteService()
	findings := s.admin.Check().ExpectCodes(1, "BlocksReinstall", "MissingService").ExpectCause("BlocksReinstall",
		"subscribe again")
	if len(findings) != 1 || len(findings[0].Objects) != 1 {
		t.Fatalf("expected 1 finding whose only object is the CRD, got %+v", findings)
	}
	s.admin.RunShell(findings[0].Fix)
	s.admin.Check().ExpectCodes(1, "MissingService")
}

// Each case runs the operator binary with the Deployment's pod template, before and after the fix.
func TestCheck_FixResolvesMisconfiguration(t *testing.T) {
	t.Parallel()
	setArg := func(pod *corev1.PodSpec, flag, value string) {
		args := slices.DeleteFunc(pod.Containers[0].Args, func(arg string) bool {
			return strings.HasPrefix(arg, flag+"=")
		})
		pod.Containers[0].Args = args
		if value != "" {
			pod.Containers[0].Args = append(args, flag+"="+value)
		}
	}
	for name, c := range map[string]struct {
		arrange     func(*pluginFixture, *corev1.PodSpec)
		code, cause string
	}{
		"WrongServiceInArgument": {func(_ *pluginFixture, pod *corev1.PodSpec) {
			setArg(pod, "--webhook-cert-service", "webhok")
		}, "WrongService", "webhok"},
		"WrongTargetInEnvironment": {func(s *pluginFixture, pod *corev1.PodSpec) {
			setArg(pod, "--webhook-cert-targets", "")
			pod.Containers[0].Env = []corev1.EnvVar{
				{Name: "WEBHOOK_CERT_TARGETS", Value: "validating/misspelt," + s.Target(fixture.CRD)},
			}
		}, "WrongTarget", "validating/misspelt"},
		"CRDNotInTargets": {func(s *pluginFixture, pod *corev1.PodSpec) {
			setArg(pod, "--webhook-cert-targets", s.Target(fixture.Validating))
		}, "TargetLeftOut", "is not in --webhook-cert-targets"},
		"MissingRBAC": {func(s *pluginFixture, _ *corev1.PodSpec) {
			s.DenyWrites(fixture.CRD)
			s.Account.DenyWrites("secrets")
		}, "MissingRBAC", "customresourcedefinitions"},
		"BindingToMissingRole": {func(s *pluginFixture, pod *corev1.PodSpec) {
			s.Account = s.Cluster.EnsureAccount(s.T, s.Namespace, "unbound")
			pod.ServiceAccountName = s.Account.Name
			scope.Must(s.T, s.Cluster.Client.Create(s.T.Context(), &rbacv1.RoleBinding{
				Namespace: s.Namespace, Name: "dangling",
				RoleRef:  rbacv1.RoleRef{Kind: "Role", Name: "absent"},
				Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: s.Account.Name}},
			}))
		}, "MissingRBAC", "secrets"},
		"StaleInjectorAnnotation": {func(s *pluginFixture, _ *corev1.PodSpec) {
			s.Patch(
				fixture.Validating,
				`{"metadata":{"annotations":{"cert-manager.io/inject-ca-from":"gone/serving-cert"}}}`,
			)
		}, "LeftoverInjector", "cert-manager"},
		"ShortGracePeriod": {func(_ *pluginFixture, pod *corev1.PodSpec) {
			pod.TerminationGracePeriodSeconds = new(int64(1))
		}, "ShortGracePeriod", "1 second to stop"},
		"NoReadinessProbe": {func(_ *pluginFixture, pod *corev1.PodSpec) {
			pod.Containers[0].ReadinessProbe = nil
			pod.Containers[0].LivenessProbe = &corev1.Probe{
				HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(8081)},
			}
		}, "NoReadinessProbe", "container manager"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPluginFixture(t, fixture.Validating, fixture.CRD)
			options := s.Options()
			s.GrantPermissions(options.Certs)
			template := s.Template(operator.BuildArgs(options)...)
			c.arrange(s, &template.Spec)
			s.Deploy(template)
			s.RollOut()

			// The secondary effects of the fault depend on the pod's startup progress, so check may report
			// additional findings.
			s.admin.RunShell(s.waitForFinding(c.code).ExpectCause(c.code, c.cause)[0].Fix)
			s.RollOut()
			s.WaitServing()
			wait.Until(t, "check reports no finding", func() error {
				s.Sync()
				if report := s.admin.Check(); len(report.Codes()) > 0 || report.SkippedChecks() != "" ||
					report.Services[0].CountState("Trusted") != 2 {
					return fmt.Errorf("%s", report)
				}
				return nil
			})
		})
	}
}
