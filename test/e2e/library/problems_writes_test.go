package library

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fake"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// In these tests a required write does not take effect, although no request is denied.

func startReplicaBehindProxy(in *fixture.Installation) (*operator.InProcess, *controlplane.Proxy) {
	in.T.Helper()
	proxy := controlplane.StartProxy(in.T, in.Account.Config())
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{API: proxy.Config()})
	pod.WaitReady()
	return pod, proxy
}

func TestProblems_PersistentWriteConflicts(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod, proxy := startReplicaBehindProxy(in)
	revokedRoot := in.CA()
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == "secrets" {
			time.Sleep(500 * time.Millisecond)
		}
	})
	stopWriter := fake.RunController(t, func(ctx context.Context) error {
		patch := `{"apiVersion":"v1","kind":"Secret","metadata":{"labels":{"seen":"` + time.Now().Format("150405.000") + `"}}}`
		_, _, err := sharedCluster.API.Do(
			ctx, http.MethodPatch,
			"/api/v1/namespaces/"+in.Namespace+"/secrets/"+fixture.SecretName+"?fieldManager=busy", []byte(patch),
		)
		return err
	})
	in.AnnotateSecret("hookcert.io/revoke", "1")
	pod.WaitProblem("APIError", fixture.SecretName, "faster than hookcert can write it")

	stopWriter()
	in.WaitForRootRemoval(revokedRoot)
	pod.WaitNoProblem()
}

func TestProblems_WriteTimeout(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod, proxy := startReplicaBehindProxy(in)
	var intercepted atomic.Bool
	proxy.Intercept(func(call *controlplane.ProxyRequest) {
		if call.IsWrite() && call.Resource == "secrets" && !intercepted.Swap(true) {
			call.Hang()
		}
	})
	in.AnnotateSecret("hookcert.io/revoke", "1")
	pod.WaitProblem("APIError", fixture.SecretName, "no response from the API server")
}

func TestProblems_MissingNamespaceDoesNotFlap(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	opts := newShortSettleOptions(in)
	opts.Certs.Namespace += "-absent"
	pod := operator.StartInProcess(in, opts, operator.Options{API: sharedCluster.API.Config(), SkipGrant: true})
	checkProblem := func() error { return pod.CheckProblem("APIError", opts.Certs.Namespace, "not found") }
	wait.Until(t, "the problem is reported", checkProblem)
	wait.CheckInvariant(t, 5*time.Second, "the problem remains reported", checkProblem)
	if log := pod.Logs(); strings.Contains(log, "resolved") {
		t.Errorf("the log reports the problem as resolved:\n%s", log)
	}
}

func TestProblems_NamesIntermittentConflictingFieldManager(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod := operator.StartInProcess(in, in.NewSourceOptions("self-signed"), operator.Options{})
	pod.WaitReady()
	for range 3 {
		in.SetBundle(fixture.Validating, []byte("\n"))
		waitForTargetState(t, pod.Pod, in.Name(fixture.Validating), "Trusted")
		in.WaitForReloadWrites()
		in.WaitServing()
	}
	pod.WaitProblem("Rival", `field manager "admin"`)
	if message := in.WaitForEvents("Repaired", 1)[0].Message; !strings.Contains(message, `"admin"`) {
		t.Errorf("the Event does not name the field manager admin: %s", message)
	}
}
