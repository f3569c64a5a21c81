package registration

import (
	"bytes"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/reconcile/reconciletest"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// fakeAPI is a kube.API with one object. An apply replaces it, and any other patch only increments its resourceVersion.
type fakeAPI struct {
	kube.API
	// object is nil if it does not exist.
	object   *body
	requests []kube.Request
}

func (a *fakeAPI) ListAndWatch(_ context.Context, options kube.ListWatchOptions) error {
	list := kube.WatchEvent{Type: kube.Listed, ResourceVersion: "1"}
	if a.object != nil {
		raw, err := a.encodeObject()
		if err != nil {
			return err
		}
		object, err := options.Decode(raw)
		if err != nil {
			return err
		}
		list.Objects = []kube.Object{object}
	}
	options.Notify(list)
	return kube.ErrWatchIdle
}

func (a *fakeAPI) Send(_ context.Context, request kube.Request) ([]byte, error) {
	a.requests = append(a.requests, request)
	if request.PatchType == types.ApplyYAMLPatchType {
		a.object = &body{}
		if err := json.Unmarshal(request.Body, a.object); err != nil {
			return nil, err
		}
	}
	return a.encodeObject()
}

func (a *fakeAPI) encodeObject() ([]byte, error) {
	a.object.Metadata.ResourceVersion = strconv.Itoa(len(a.requests) + 1)
	return json.Marshal(a.object)
}

func TestRegistrar_ReloadWrite(t *testing.T) {
	declaration := mustParseDeclaration(t, webhookConfigYAML)
	previous := mustParseDeclaration(t,
		strings.Replace(webhookConfigYAML, "name: a,", "name: a, timeoutSeconds: 3,", 1))
	roots := pkitest.ListRoots(pkitest.NewCA(t, pkitest.Start, pkitest.Day))
	newStored := func(d Declaration) *body {
		return new(d.buildApplyConfiguration(nil, pki.EncodeCertificates(roots), nil))
	}
	for name, c := range map[string]struct {
		stored   *body
		expected []string
	}{
		"DeclarationChanged": {
			newStored(previous), []string{"apply at 0s", "reload at " + target.ReloadWriteDelay.String()},
		},
		"DeclarationUnchanged": {newStored(declaration), nil},
		"Created":              {nil, []string{"apply at 0s"}},
	} {
		t.Run(name, func(t *testing.T) {
			api := &fakeAPI{object: c.stored}
			loop := &reconciletest.FakeLoop{Time: pkitest.Start, RunTasks: true}
			client := kube.Client{API: api, Loop: loop, Timing: config.Timing{Settle: config.DefaultSettle}}
			server := target.Server{Hosts: []string{pkitest.Host}, Declared: []resource.Ref{declaration.Ref}}
			object := kube.NewResource(client, declaration.Ref, server.Decoder(declaration.Ref.Type))
			object.Refresh(reconcile.NewResult(loop))
			loop.RunCallbacks()
			registrar := NewRegistrar(client, config.Registration{}, declaration, object.Share())

			// Time advances only to a requested requeue, as it does for a target's cached result.
			var actual []string
			var result *reconcile.Result
			for range 10 {
				result = reconcile.NewResult(loop)
				registrar.Reconcile(Input{Roots: roots}, result)
				loop.RunCallbacks()
				if len(api.requests) > len(actual) {
					actual = append(actual, describeRequest(api.requests[len(actual)], loop.Time.Sub(pkitest.Start)))
				} else if !result.RequeueTime().IsZero() {
					loop.Time = result.RequeueTime()
				}
			}
			if !slices.Equal(actual, c.expected) {
				t.Errorf("got writes %q, expected %q", actual, c.expected)
			}
			if len(result.Problems)+len(result.Blockers) > 0 || !result.RequeueTime().IsZero() {
				t.Errorf("got the final result %+v, expected no problem, blocker or requeue", result)
			}
		})
	}
}

func describeRequest(request kube.Request, elapsed time.Duration) string {
	kind := "patch"
	if request.PatchType == types.ApplyYAMLPatchType {
		kind = "apply"
	} else if bytes.Contains(request.Body, []byte(path.Base(target.EnforcedAnnotation))) {
		kind = "reload"
	}
	return kind + " at " + elapsed.String()
}
