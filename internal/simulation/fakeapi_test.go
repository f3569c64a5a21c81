package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/resource"
)

var (
	errUnreachable = errors.New("connection refused")
	errConflict    = apierrors.NewConflict(schema.GroupResource{}, "", errors.New("changed"))
	errNotFound    = apierrors.NewNotFound(schema.GroupResource{}, "")
)

// writeTimeout is how long a replica waits for the response to a write.
const writeTimeout = 35 * time.Second

// fakeAPI implements kube.API for one pod.
type fakeAPI struct{ *pod }

// roundTrip calls serve, subject to the active faults. It pauses the calling task for the latency of the
// request and for that of the response.
func (a fakeAPI) roundTrip(
	ctx context.Context, ref resource.Ref, isWrite bool, serve func() ([]byte, error),
) (reply []byte, err error) {
	p := a.pod
	sim := a.sim
	c := sim.cluster
	sent := sim.now
	if isWrite {
		c.writeCount++
		sim.checkWriteRate(p, ref)
	}
	if !p.sleep(ctx, p.randomLatency()) || sim.now.Before(c.downUntil) || sim.now.Before(p.partitionedUntil) {
		return nil, errUnreachable
	}
	flaky := sim.now.Before(c.flakyUntil)
	hangs := isWrite && sim.now.Before(c.hangUntil) && sim.randomBool(0.5)
	switch {
	case hangs && sim.randomBool(0.5):
		// The request is dropped before it reaches the API server.
	case isWrite && sim.now.Before(c.conflictUntil[ref]):
		err = errConflict
	case isWrite && sim.now.Before(c.rejections[ref].until):
		err = c.rejections[ref].err
	case flaky && sim.randomBool(0.3):
		errs := []error{
			errConflict,
			apierrors.NewTooManyRequests("busy", 0),
			apierrors.NewInternalError(errors.New("etcd")),
		}
		err = errs[sim.rand.IntN(len(errs))]
	default:
		reply, err = serve()
	}
	if hangs {
		p.sleep(ctx, writeTimeout)
		return nil, errUnreachable
	}
	if isWrite && err == nil && p.crashAfterWrite {
		sim.scheduleAfter(0, func() { sim.replacePod(p) })
	}
	date := sim.now.Add(c.dateSkew).Truncate(time.Second)
	if !p.sleep(ctx, p.randomLatency()) || flaky && sim.randomBool(0.2) {
		return nil, errUnreachable // the response is dropped
	}
	p.ObserveDate(date, sim.now.Sub(sent))
	return reply, err
}

func (a fakeAPI) SyncClock(ctx context.Context) {
	_, _ = a.roundTrip(ctx, resource.Ref{}, false, func() ([]byte, error) { return nil, nil })
}

func (a fakeAPI) Send(ctx context.Context, r kube.Request) ([]byte, error) {
	c := a.sim.cluster
	if r.Ref.Type == resource.AccessReviews {
		return a.roundTrip(ctx, r.Ref, false, func() ([]byte, error) {
			return []byte(`{"status":{"allowed":true}}`), nil
		})
	}
	return a.roundTrip(ctx, r.Ref, r.Body != nil, func() ([]byte, error) {
		stored := c.getObject(r.Ref)
		before := stored.json
		switch {
		case r.Verb == "list":
			return fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"},"items":[%s]}`, c.revision, before), nil
		case before == nil && r.PatchType != types.ApplyYAMLPatchType:
			return nil, errNotFound
		case r.Verb == "get":
			return before, nil
		case before == nil:
			before = []byte("{}")
		}
		// Server-side apply is modelled as a merge patch, because no field here has a second field manager.
		after, err := jsonpatch.MergePatch(before, r.Body)
		if r.PatchType == types.JSONPatchType {
			after, err = must(jsonpatch.DecodePatch(r.Body)).Apply(before)
		}
		if err != nil ||
			stored.json != nil && decode[metav1.PartialObjectMetadata](after).ResourceVersion != stored.version {
			return nil, errConflict
		}
		if a.sim.now.Before(c.stripUntil[r.Ref]) {
			after = stripManagedAnnotations(after)
		}
		if stored.json == nil || !jsonpatch.Equal(before, after) {
			a.sim.commitWrite(a.pod, r.Ref, after)
		}
		return stored.json, nil
	})
}

// stripManagedAnnotations removes the annotations that hookcert sets, and retains those that an admin sets.
func stripManagedAnnotations(object []byte) []byte {
	return must(jsonpatch.MergePatch(object, []byte(`{"metadata":{"annotations":{
		"hookcert.io/format":null,"hookcert.io/last-rotate":null,"hookcert.io/last-revoke":null,
		"hookcert.io/revoked-keys":null,"hookcert.io/settled-at":null,"hookcert.io/unused-roots":null}}}`)))
}

// commitWrite stores the object that p wrote to ref, and checks the invariants on writes.
func (sim *simulator) commitWrite(p *pod, ref resource.Ref, object []byte) {
	c := sim.cluster
	if slices.Contains(targetRefs, ref) {
		before := c.getWebhook(ref)
		c.put(ref, object)
		after := c.getWebhook(ref)
		sim.logf("%s writes %s: %s", p.name, ref.Name, listCommonNames(after.roots()))
		sim.checkWrite(ref, before, after)
		return
	}
	before := c.getSecret()
	c.put(ref, object)
	sim.logf("%s writes %s", p.name, ref)
	if ref == certificateRef || ref == serviceRef {
		sim.scheduleAfter(sim.randomDuration(time.Second), sim.issuer.publishKeyPair)
	}
	if after := c.getSecret(); ref == secretRef && len(after.Data) > 0 {
		c.backups = append(c.backups, after)
		if before == nil || !bytes.Equal(before.Data["ca.key"], after.Data["ca.key"]) {
			sim.round.caChangeCount++
		}
		sim.checkSecret(after)
	}
}
