package controller

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

const (
	day         = pkitest.Day
	settle      = 5 * time.Second
	webhookName = "managed.example.com"
)

var (
	start   = pkitest.Start
	allCRDs = resource.Ref{Type: target.CRD}
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testLoop is a FakeLoop on which a task can remain in flight, and whose wall clocks can jump.
type testLoop struct {
	reconciletest.FakeLoop
	// apiOffset and nodeOffset are added to the wall clocks only.
	apiOffset  time.Duration
	nodeOffset time.Duration
}

func (l *testLoop) Now() pki.Clocks {
	return pki.Clocks{API: l.Time.Add(l.apiOffset), Node: l.Time.Add(l.nodeOffset)}
}

// StartTask waits for task in a separate goroutine, so that fakeAPI can call runtime.Goexit.
func (l *testLoop) StartTask(task func(context.Context)) func() {
	var group sync.WaitGroup
	group.Go(func() { l.FakeLoop.StartTask(task) })
	group.Wait()
	return func() {}
}

// fakeAPI is a kube.API whose watches stay open. It allows every access review, and stores only Secrets.
type fakeAPI struct {
	// targets are the objects that a list returns.
	targets []*target.Target
	// sendErr is the error of every other request. If it is nil, those requests remain in flight.
	sendErr    error
	patchCount int
	watches    map[resource.Ref]kube.ListWatchOptions
}

func (a *fakeAPI) SyncClock(context.Context) {}

func (a *fakeAPI) Send(_ context.Context, request kube.Request) ([]byte, error) {
	switch {
	case request.Ref.Type == resource.AccessReviews:
		return []byte(`{"status": {"allowed": true}}`), nil
	case request.Ref.Type == resource.Secrets && request.Verb == "patch":
		secret, err := kube.Decode[corev1.Secret](request.Body)
		if err != nil {
			return nil, err
		}
		secret.ResourceVersion = "2"
		return json.Marshal(secret)
	case request.Verb == "patch":
		a.patchCount++
	}
	if a.sendErr == nil {
		runtime.Goexit()
	}
	return nil, a.sendErr
}

func (a *fakeAPI) ListAndWatch(_ context.Context, options kube.ListWatchOptions) error {
	a.watches[options.Ref] = options
	list := kube.WatchEvent{Type: kube.Listed, ResourceVersion: "1"}
	for _, object := range a.targets {
		if options.Ref.Covers(object.Ref) {
			list.Objects = append(list.Objects, object)
		}
	}
	options.Notify(list)
	options.Notify(kube.WatchEvent{Type: kube.Opened})
	runtime.Goexit() // The task never completes.
	return nil
}

// fixture is the configuration and the dependencies of a controller that reads a mounted key pair.
type fixture struct {
	loop     *testLoop
	api      *fakeAPI
	settings *Settings
	deps     Dependencies
	// mounts has the function that sets the content of each watched mount.
	mounts map[config.Mount]func(source.MountContent)
}

func newFixture(targets ...*target.Target) *fixture {
	f := &fixture{
		loop: &testLoop{Time: start, RunTasks: true},
		api:  &fakeAPI{targets: targets, watches: map[resource.Ref]kube.ListWatchOptions{}},
		settings: &Settings{Config: config.Config{
			Source:  config.SourceFiles,
			Service: resource.Services.Named("ns", "webhook"),
			Secret:  resource.Secrets.Named("ns", "webhook-cert"),
			Mount:   config.Mount{Dir: "/certs"},
			Profile: pkitest.NewProfile(),
			Timing:  config.Timing{Settle: settle},
			Targets: []resource.Ref{allCRDs},
		}},
		mounts: map[config.Mount]func(source.MountContent){},
	}
	f.deps = Dependencies{
		Loop:     f.loop,
		API:      f.api,
		NewKey:   func(context.Context) (crypto.Signer, error) { return f.settings.Profile.Algorithm.NewKey() },
		OLMMount: config.OLMMount,
		WatchMount: func(_ reconcile.Loop, mount config.Mount, setContent func(source.MountContent)) {
			f.mounts[mount] = setContent
		},
	}
	return f
}

func (f *fixture) newClient() kube.Client {
	return kube.Client{API: f.api, Loop: f.loop, Timing: f.settings.Timing}
}

// runOnce runs the pending callbacks and then reconcileFunc, as one iteration of the loop does.
func (f *fixture) runOnce(reconcileFunc func(*reconcile.Result)) *reconcile.Result {
	f.loop.RunCallbacks()
	result := reconcile.NewResult(f.loop)
	reconcileFunc(result)
	return result
}

// runUntilIdle repeats runOnce until it neither starts a task nor requests an immediate requeue.
func (f *fixture) runUntilIdle(t *testing.T, reconcileFunc func(*reconcile.Result)) *reconcile.Result {
	t.Helper()
	const maxIterations = 20
	for range maxIterations {
		taskCount := f.loop.TaskCount
		result := f.runOnce(reconcileFunc)
		if f.loop.TaskCount == taskCount && !result.RequeueTime().Equal(result.Monotonic) {
			return result
		}
	}
	t.Fatalf("the loop is not idle after %d reconciliations", maxIterations)
	return nil
}

// newSyncedTargetSet returns a target set whose watches have listed the targets.
func (f *fixture) newSyncedTargetSet(t *testing.T) *targetSet {
	t.Helper()
	set := newTargetSet(f.newClient(), f.settings, Server{}.withDefaults(), &trust.Verifier{})
	f.runUntilIdle(t, bindInput(set, targetInput{}))
	return set
}

// bindInput returns a function that reconciles set with input, as the controller does.
func bindInput(set *targetSet, input targetInput) func(*reconcile.Result) {
	return func(result *reconcile.Result) {
		set.summarize(result)
		set.Reconcile(input, result)
	}
}

// startController runs a controller that serves keyPair until it is idle, and returns its last snapshot.
func (f *fixture) startController(t *testing.T, keyPair *pki.KeyPair) (*Controller, *status.Snapshot) {
	t.Helper()
	c := New(f.settings, f.deps)
	f.mounts[f.settings.Mount](newMountContent(t, keyPair, keyPair.Roots))
	var snapshot *status.Snapshot
	f.runUntilIdle(t, func(result *reconcile.Result) { snapshot = c.Reconcile(result) })
	return c, snapshot
}

// newCRDs returns count CRDs that reference the server, each with roots in its caBundle.
func newCRDs(count int, roots []*x509.Certificate) (targets []*target.Target) {
	bundle := target.NewBundle(pki.EncodeCertificates(roots))
	for i := range count {
		targets = append(targets, &target.Target{
			Ref:             target.CRD.Named("", fmt.Sprintf("crd-%04d", i)),
			ResourceVersion: "1",
			Entries:         []target.Entry{{Name: webhookName, Host: pkitest.Host, Bundle: bundle}},
		})
	}
	return targets
}

func newMountContent(t *testing.T, keyPair *pki.KeyPair, roots []*x509.Certificate) source.MountContent {
	t.Helper()
	key, err := pki.EncodeKey(keyPair.Key)
	requireNoError(t, err)
	return source.MountContent{Files: source.ReadSecretData(map[string][]byte{
		"tls.crt": pki.EncodeCertificates(keyPair.Chain),
		"tls.key": key,
		"ca.crt":  pki.EncodeCertificates(roots),
	})}
}

// joinReasons returns the reasons of result's problems, separated by spaces.
func joinReasons(result *reconcile.Result) string {
	var reasons []string
	for _, problem := range result.Problems {
		reasons = append(reasons, string(problem.Reason))
	}
	return strings.Join(reasons, " ")
}
