package kube

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
)

// initialBackoff is a Retrier's delay after its first failure. FakeLoop adds no jitter.
const initialBackoff = 50 * time.Millisecond

var (
	errConflict = apierrors.NewConflict(schema.GroupResource{}, "cert", errors.New("the object has been modified"))
	errNetwork  = errors.New("connection reset")
)

func formatSecret(resourceVersion int) string {
	return fmt.Sprintf(`{"kind":"Secret","metadata":{"name":"cert","resourceVersion":"%d"}}`, resourceVersion)
}

func formatList(resourceVersion int, items ...string) string {
	return fmt.Sprintf(`{"metadata":{"resourceVersion":"%d"},"items":[%s]}`, resourceVersion, strings.Join(items, ","))
}

// fakeAPI implements API.Send for one Secret.
type fakeAPI struct {
	API
	resourceVersion int
	// ignoresPatches makes a patch succeed with no change, as if a mutating webhook had reverted it.
	ignoresPatches bool
	errByVerb      map[string]error
	// verbs has the verb of each request, and lastPatch is the body of the last patch.
	verbs     []string
	lastPatch string
}

func (a *fakeAPI) Send(_ context.Context, request Request) ([]byte, error) {
	a.verbs = append(a.verbs, request.Verb)
	if request.Verb == "patch" {
		a.lastPatch = string(request.Body)
	}
	switch err := a.errByVerb[request.Verb]; {
	case err != nil:
		return nil, err
	case request.Verb == "list":
		return []byte(formatList(a.resourceVersion, formatSecret(a.resourceVersion))), nil
	case request.Verb == "patch" && !a.ignoresPatches:
		a.resourceVersion++
	}
	return []byte(formatSecret(a.resourceVersion)), nil
}

// resourceFixture is a Resource whose requests complete synchronously.
type resourceFixture struct {
	*Resource[corev1.Secret]
	loop *reconciletest.FakeLoop
	api  *fakeAPI
	// result is that of the last call of runSync.
	result *reconcile.Result
}

func newResourceFixture() *resourceFixture {
	loop := &reconciletest.FakeLoop{Time: pkitest.Start, RunTasks: true}
	api := &fakeAPI{errByVerb: map[string]error{}}
	client := Client{API: api, Loop: loop, Timing: config.Timing{Settle: time.Second}}
	secret := NewResourceForWatch(client, secretRef, Decode[corev1.Secret], nil)
	f := &resourceFixture{Resource: secret, loop: loop, api: api}
	f.updateExternally()
	return f
}

// newDesiredWrite returns a desired state that requires a write for goal.
func newDesiredWrite(goal string) Desired {
	return Desired{Goal: goal, Write: &Write{BuildPatch: Patch{Body: "write"}.Build, LastFieldManager: "helm"}}
}

// updateExternally simulates another client's update, and delivers its watch event.
func (f *resourceFixture) updateExternally() {
	f.api.resourceVersion++
	resourceVersion := strconv.Itoa(f.api.resourceVersion)
	objects := []Object{newSecret(resourceVersion)}
	f.HandleEvent(WatchEvent{Type: Changed, Objects: objects, ResourceVersion: resourceVersion})
}

// runSync runs one reconciliation, and then the callbacks of the tasks that it started.
func (f *resourceFixture) runSync(desired Desired) Outcome {
	defer f.loop.RunCallbacks()
	f.result = f.newResult()
	f.Refresh(f.result)
	return f.Sync(desired, f.result)
}

// runWrite reports whether a write for goal has started. That write ends with err.
func (f *resourceFixture) runWrite(goal string, err error) bool {
	f.api.errByVerb["patch"] = err
	return f.runSync(newDesiredWrite(goal)) == WriteStarted
}

func (f *resourceFixture) newResult() *reconcile.Result { return reconcile.NewResult(f.loop) }

func (f *resourceFixture) advanceTime(d time.Duration) { f.loop.Time = f.loop.Time.Add(d) }

// getRequeueDelay returns the delay until the requeue that the last runSync requested, or 0 if there is none.
func (f *resourceFixture) getRequeueDelay() time.Duration {
	return max(f.result.RequeueTime().Sub(f.loop.Time), 0)
}

func (f *resourceFixture) listProblems() []reconcile.Problem {
	result := f.newResult()
	f.reportWrites(result)
	return result.Problems
}

func (f *resourceFixture) expectRequests(t *testing.T, expected string) {
	t.Helper()
	if actual := strings.Join(f.api.verbs, " "); actual != expected {
		t.Errorf("requests = %q, expected %q", actual, expected)
	}
}

// expectSync calls runSync, and ends the test unless it returns expected.
func (f *resourceFixture) expectSync(t *testing.T, desired Desired, expected Outcome) {
	t.Helper()
	if actual := f.runSync(desired); actual != expected {
		names := map[Outcome]string{NoWrite: "NoWrite", WriteStarted: "WriteStarted", WriteDeferred: "WriteDeferred"}
		t.Fatalf("Sync() = %s, expected %s", names[actual], names[expected])
	}
}
