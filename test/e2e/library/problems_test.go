package library

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// waitForProblemReportedOnce waits for a problem with the given reason whose message contains substring. The problem
// must appear exactly once in each of the status, the metric, the Events and the log, set the Degraded condition, and
// not also be reported as APIError. No other replica of in may have a problem with that reason.
func waitForProblemReportedOnce(in *fixture.Installation, pod *operator.Pod, reason, substring string) {
	in.T.Helper()
	pod.WaitProblem(reason, substring)
	wait.Until(in.T, reason+" is reported once in the status, metrics, Events and log", func() error {
		status := pod.Status()
		if !meta.IsStatusConditionTrue(status.Conditions, bootstrap.ConditionDegraded) {
			return fmt.Errorf("the conditions are %+v", status.Conditions)
		}
		problems := slices.DeleteFunc(status.Problems, func(p bootstrap.Problem) bool { return p.Reason != reason })
		gauge, _ := pod.Metric("hookcert_problems", fmt.Sprintf("reason=%q", reason))
		events := in.ListEvents(reason)
		logged := slices.DeleteFunc(strings.Split(pod.Logs(), "\n"), func(line string) bool {
			return !strings.Contains(line, `"error"=`) || !strings.Contains(line, fmt.Sprintf(`"reason"=%q`, reason))
		})
		if len(problems) != 1 || gauge != 1 || len(events) != 1 || len(logged) != 1 {
			return fmt.Errorf(
				"got %d problems, gauge value %v, %d Events and %d logged errors, expected 1 of each", len(problems),
				gauge, len(events), len(logged),
			)
		}
		if events[0].Type != corev1.EventTypeWarning {
			return fmt.Errorf("Event type is %s, expected Warning", events[0].Type)
		}
		return nil
	})
	if pod.CheckProblem("APIError") == nil {
		in.T.Errorf("APIError is also reported: %+v", pod.Status().Problems)
	}
}

// checkErrorCount returns an error unless the replica has logged and counted the expected number of errors.
func checkErrorCount(pod *operator.Pod, expected int) error {
	counted, _ := pod.Metric("hookcert_errors_total")
	if logged := strings.Count(pod.Logs(), `"error"=`); logged != expected || int(counted) != expected {
		return fmt.Errorf("%d errors are logged, and hookcert_errors_total is %v", logged, counted)
	}
	return nil
}

func TestProblems_OwnerMissingIsNotAPIError(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	opts := in.NewRegistrationOptions(in.Manifest(fixture.Validating))
	opts.Certs.Owner = "clusterrole/" + in.Namespace + "-absent"
	pod := operator.StartInProcess(in, opts, operator.Options{})
	waitForProblemReportedOnce(in, pod.Pod, "OwnerMissing", "--webhook-cert-owner")
}

func TestProblems_IssueFailedIsNotAPIError(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ca := testpki.NewCA(t, testpki.Spec{
		Edit: func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.example"} },
	})
	in.CreateManagedSecret(&corev1.Secret{Data: map[string][]byte{"ca.crt": ca.PEM(), "ca.key": ca.KeyPEM()}})
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})
	waitForProblemReportedOnce(in, pod.Pod, "IssueFailed", in.DNSName())
}

// The error message contains the current time, so it differs on each attempt.
func TestProblems_ExpiredIntermediateReportedOnce(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.NewSourceOptions("files")
	ca := testpki.NewCA(t, testpki.Spec{})
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(ca)))
	pod := operator.StartInProcess(in, opts, operator.Options{})
	pod.WaitReady()

	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(ca.IssueIntermediate(t, testpki.ExpiredSpec))))
	waitForConditions(t, pod, "Ready=True/Serving", "Trusted=True/Trusted", "Degraded=True/InvalidSource")
	pod.WaitForMetric(1, "hookcert_problems", `reason="InvalidSource"`)
	in.WaitForEvents("InvalidSource", 1)
	wait.CheckInvariant(t, 4*time.Second, "exactly one error is reported", func() error {
		return checkErrorCount(pod.Pod, 1)
	})
	if got, expected := in.SummarizeEvents(), "Warning/InvalidSource"; got != expected {
		t.Errorf("Events are %s, expected %s", got, expected)
	}
}

func TestProblems_HeldBackByExternalInjector(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	oldCA := testpki.NewCA(t, testpki.Spec{})
	newCA := testpki.NewCA(t, testpki.Spec{})
	annotateForInjector(in, fixture.Mutating)
	in.SetBundle(fixture.Mutating, oldCA.PEM())
	opts := in.NewSourceOptions("secret")
	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(oldCA)))
	d := operator.StartUnderLoad(in, opts)
	pod := d.Pods[0]

	in.WriteSourceFiles(opts, fixture.EncodeKeyPair(in.IssueLeaf(newCA)))
	waitForProblemReportedOnce(in, pod.Pod, "HeldBack", "MutatingWebhookConfiguration "+in.Name(fixture.Mutating))
	scope.Must(t, errors.Join(pod.CheckReady(), pod.Leaf().CheckSignatureFrom(oldCA.Certificate)))

	in.SetBundle(fixture.Mutating, slices.Concat(oldCA.PEM(), newCA.PEM()))
	d.WaitSignedBy(newCA.Certificate)
	pod.WaitNoProblem()
	d.StopLoadAndCheck()
}

func TestProblems_ImmutableSecretServedAndReportedAtStartup(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	leaf := in.IssueLeaf(testpki.NewCA(t, testpki.Spec{}))
	in.CreateManagedSecret(&corev1.Secret{Immutable: new(true), Data: fixture.EncodeManagedSecretData(leaf)})
	pod := operator.StartInProcess(in, fixture.WithLongSettle(newShortSettleOptions(in)), operator.Options{}).Pod
	pod.WaitReady()
	waitForProblemReportedOnce(in, pod, "Immutable", fixture.SecretName)
	in.WaitServing()
	if !pod.Leaf().Equal(leaf.Certificate) {
		t.Error("the served leaf differs from the stored leaf")
	}
}

// misspellName removes the second letter of name, so that neither string contains the other.
func misspellName(name string) string { return name[:1] + name[2:] }

// grantForTargets grants the permissions that a chart written for targets would.
func grantForTargets(in *fixture.Installation, targets ...string) {
	in.T.Helper()
	certs := in.Options().Certs
	certs.Targets = targets
	in.GrantPermissions(certs)
}

// An installer may still create the objects during the grace period. The installations share one test, so that their
// grace periods elapse concurrently.
func TestProblems_MissingObjectsReportedAfterGracePeriod(t *testing.T) {
	t.Parallel()
	const gracePeriod = time.Minute
	startTime := time.Now()
	startReplica := func(
		configure func(*fixture.Installation, *bootstrap.Options),
	) (*fixture.Installation, *operator.InProcess) {
		in := fixture.New(t, sharedCluster, fixture.Validating)
		opts := in.NewSourceOptions("self-signed")
		configure(in, &opts.Certs)
		return in, operator.StartInProcess(in, opts, operator.Options{})
	}
	_, noTargets := startReplica(func(_ *fixture.Installation, certs *bootstrap.Options) {
		certs.Targets = []string{"none"}
	})
	wrongTargetInstallation, wrongTarget := startReplica(func(in *fixture.Installation, certs *bootstrap.Options) {
		grantForTargets(in, "validating")
		certs.Targets = []string{"validating/" + misspellName(in.Name(fixture.Validating))}
	})
	wrongServiceInstallation, wrongService := startReplica(func(_ *fixture.Installation, certs *bootstrap.Options) {
		certs.Service = misspellName(fixture.ServiceName)
		certs.Targets = nil
	})

	wait.UntilWithTimeout(t, gracePeriod+wait.DefaultTimeout, "both misconfigurations are reported", func() error {
		missing := wrongTarget.CheckProblem("TargetMissing")
		notCalled := wrongService.CheckProblem("NotCalled")
		if (missing == nil || notCalled == nil) && time.Since(startTime) < gracePeriod {
			t.Fatalf("a problem was reported after only %s", time.Since(startTime))
		}
		return errors.Join(missing, notCalled)
	})
	waitForProblemReportedOnce(
		wrongTargetInstallation, wrongTarget.Pod, "TargetMissing",
		misspellName(wrongTargetInstallation.Name(fixture.Validating)),
	)
	waitForProblemReportedOnce(
		wrongServiceInstallation, wrongService.Pod, "NotCalled", wrongServiceInstallation.DNSName(),
	)
	scope.Must(t, errors.Join(wrongTarget.CheckReady(), wrongService.CheckUnready("NotCalled")))
	if err := noTargets.CheckNoProblem(); err != nil {
		t.Errorf("expected no problem with Targets set to none: %v", err)
	}
}

func TestProblems_ServiceNameMismatchBlocksReadiness(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.Service = misspellName(fixture.ServiceName)
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	waitForProblemReportedOnce(in, pod, "NotCalled", in.DNSName())
	scope.Must(t, pod.CheckUnready("--webhook-cert-service"))

	in.Patch(
		fixture.Validating,
		fmt.Sprintf(`[{"op":"add","path":"/webhooks/0/clientConfig/service/name","value":%q}]`, opts.Certs.Service),
	)
	pod.WaitReady()
	pod.WaitNoProblem()
}

func TestProblems_ForbiddenTargetSuggestsCheckingName(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	grantForTargets(in, in.Targets()...)
	opts := in.NewSourceOptions("self-signed")
	opts.Certs.Targets = []string{"validating/" + misspellName(in.Name(fixture.Validating))}
	pod := operator.StartInProcess(in, opts, operator.Options{SkipGrant: true}).Pod
	if message := pod.WaitProblem("Forbidden").Message; !strings.Contains(message, "check") ||
		!strings.Contains(message, "name") {
		t.Errorf("the message does not suggest checking the name: %s", message)
	}
}

func TestProblems_ConversionHandlerWithoutCRDTarget(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	opts := in.NewSourceOptions("self-signed")
	conversionOpts := operator.Options{Handlers: map[string]http.Handler{"/convert": http.NotFoundHandler()}}
	withCRDTarget := operator.StartInProcess(in, opts, conversionOpts)
	withCRDTarget.WaitReady()
	withCRDTarget.WaitNoProblem()

	opts.Certs.Targets = in.Targets(fixture.Validating)
	waitForProblemReportedOnce(in, operator.StartInProcess(in, opts, conversionOpts).Pod, "TargetMissing", "crd/NAME")

	// Without a root the replica manages no bundle, but must still verify the CRD's caBundle before it switches
	// certificates.
	opts.Certs.Source = "files"
	in.WriteSourceFiles(opts, fixture.EncodeKeyPairWithoutRoot(in.IssueLeaf(testpki.NewCA(t, testpki.Spec{}))))
	operator.StartInProcess(in, opts, conversionOpts).WaitProblem("TargetMissing", "crd/NAME")
}
