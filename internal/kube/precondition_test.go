package kube

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// writeIfUnchanged runs a write to another object with the precondition that secret is unchanged.
// It returns the fixture of that object.
func writeIfUnchanged(secret *resourceFixture) *resourceFixture {
	other := newResourceFixture()
	other.Ref = resource.Secrets.Named("ns", "other")
	desired := newDesiredWrite("a")
	desired.Write.Precondition = secret.RequireUnchanged(func(a, b *corev1.Secret) bool {
		return a.ResourceVersion == b.ResourceVersion
	})
	other.runSync(desired)
	secret.loop.RunCallbacks()
	return other
}

func TestRequireUnchanged(t *testing.T) {
	errNotFound := apierrors.NewNotFound(schema.GroupResource{}, "cert")
	for name, test := range map[string]struct {
		setUp            func(secret *resourceFixture)
		expectedRequests string
		// expectedVersion is that of the cached Secret after the read. It is empty if there is none.
		expectedVersion string
		expectsProblem  bool
	}{
		"Unchanged":  {func(*resourceFixture) {}, "patch", "1", false},
		"Updated":    {func(f *resourceFixture) { f.api.resourceVersion++ }, "", "2", false},
		"Deleted":    {func(f *resourceFixture) { f.api.errByVerb["get"] = errNotFound }, "", "", false},
		"ReadFailed": {func(f *resourceFixture) { f.api.errByVerb["get"] = errNetwork }, "", "1", true},
		"StillAbsent": {func(f *resourceFixture) {
			f.HandleEvent(WatchEvent{Type: Listed, ResourceVersion: "2"})
			f.api.errByVerb["get"] = errNotFound
		}, "patch", "", false},
		"Created": {func(f *resourceFixture) {
			f.HandleEvent(WatchEvent{Type: Listed, ResourceVersion: "2"})
			f.api.resourceVersion = 3
		}, "", "3", false},
	} {
		t.Run(name, func(t *testing.T) {
			secret := newResourceFixture()
			test.setUp(secret)
			other := writeIfUnchanged(secret)
			secret.expectRequests(t, "get")
			other.expectRequests(t, test.expectedRequests)
			if actual := zeroIfNil(secret.Object()).ResourceVersion; actual != test.expectedVersion {
				t.Errorf("cached resourceVersion = %q, expected %q", actual, test.expectedVersion)
			}
			problems := other.listProblems()
			if (len(problems) > 0) != test.expectsProblem ||
				test.expectsProblem && problems[0].Object != "Secret ns/other" {
				t.Errorf("problems = %v, expected one for Secret ns/other: %t", problems, test.expectsProblem)
			}
		})
	}
}

// A denied read does not prevent the write. It is reported, and retried until RBAC allows it.
func TestRequireUnchanged_DeniedRead(t *testing.T) {
	secret := newResourceFixture()
	secret.api.errByVerb["get"] = newRBACError("get")
	writeIfUnchanged(secret).expectRequests(t, "patch")

	secret.runSync(Desired{})
	secret.runSync(Desired{})
	secret.expectRequests(t, "get get")
	problems := secret.result.Problems
	if len(problems) != 1 || problems[0].Reason != reconcile.Forbidden ||
		!strings.Contains(problems[0].Rule, `["get"]`) {
		t.Fatalf("problems = %#v, expected Forbidden for the verb get", problems)
	}

	clear(secret.api.errByVerb)
	secret.advanceTime(secret.getRequeueDelay())
	secret.runSync(Desired{})
	secret.advanceTime(time.Hour)
	secret.runSync(Desired{})
	secret.expectRequests(t, "get get get")
	if len(secret.result.Problems) > 0 {
		t.Errorf("after the permission was granted, problems = %v, expected none", secret.result.Problems)
	}
}
