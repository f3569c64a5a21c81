package controller

import (
	"cmp"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/registration"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// targetSet is the targets of one replica: the objects whose caBundle it manages.
//
// Each target has its own cached result. It is reconciled again only after a callback of its own,
// at its own requeue time, or when the input of all targets changes. An event for one target
// therefore costs work for that target only.
type targetSet struct {
	client   kube.Client
	cfg      *config.Config
	server   target.Server
	state    ServerState
	verifier *trust.Verifier

	kinds []*kindState
	// items is sorted by kind and name, for lookup and for a deterministic order.
	items []*targetState
	// unsynced contains every watch that has not synced, and may contain others.
	unsynced []*kube.Watch
	// misaddressed are the objects that do not reference this server, but another Service in its namespace or
	// another port of its host. If no target references the server, they indicate which name was meant.
	misaddressed map[resource.Ref]*target.Target
	index        bundleIndex
	// reportedRevocations are the revocations for which this replica has recorded an event.
	reportedRevocations pki.KeyTimes

	// queue holds the targets by the monotonic time of their next reconciliation.
	queue reconcile.Queue[*targetState]
	// input is that of the last reconciliation, and lastResync is the last one that included all targets.
	input      targetInput
	lastResync *reconcile.Result
	// needsResync indicates that something has changed that any target may depend on.
	needsResync bool
	// pruneTime is the monotonic time at which the verifier's cache was last pruned.
	pruneTime time.Time
}

// kindState is the state that the targets of one kind share.
type kindState struct {
	resourceType resource.Type
	// watch and access are nil unless all objects of the kind are watched.
	// Named targets then have no watch of their own.
	watch  *kube.Watch
	access *kube.AccessReview
	// watchState and result are from the last reconciliation of watch.
	watchState watchState
	result     *reconcile.Result

	// writeCount is the number of targets with holdsWriteSlot. waiting are those that wait for a slot.
	writeCount int
	waiting    reconcile.Queue[*targetState]
}

// watchState is the part of a shared watch's state that its targets depend on.
type watchState struct{ hasSynced, isDown, isOptional bool }

// targetState is one target.
type targetState struct {
	object *kube.Resource[target.Target]
	kind   *kindState
	// isNamed indicates that the target is configured by name, so it is reported even if it does not exist.
	isNamed bool
	access  *kube.AccessReview
	// registrar is nil unless the operator declares the target.
	registrar *registration.Registrar

	history trust.History
	unused  trust.UnusedRootTracker
	// indexed is what the target has contributed to the bundleIndex.
	indexed indexEntry

	holdsWriteSlot bool
	// writeOrder is random, so that replicas with many targets to write seldom start with the same ones.
	writeOrder time.Duration

	// result and status are from the last reconciliation. status is nil if the target is not listed in Status.
	result *reconcile.Result
	status *status.Target
}

func newTargetSet(client kube.Client, settings *Settings, server Server, verifier *trust.Verifier) *targetSet {
	s := &targetSet{
		client:       client,
		cfg:          &settings.Config,
		server:       settings.Server(server.Port),
		state:        server.State,
		verifier:     verifier,
		misaddressed: map[resource.Ref]*target.Target{},
	}
	refs := settings.AllTargets()
	for _, ref := range refs {
		kind := s.findKind(ref.Type)
		if kind == nil {
			kind = s.addKind(ref.Type, slices.Contains(refs, resource.Ref{Type: ref.Type}))
		}
		if ref.Name != "" {
			s.add(ref, kind).isNamed = true
		}
	}
	for _, declaration := range settings.Declarations {
		t := s.find(declaration.Ref)
		t.registrar = registration.NewRegistrar(client, settings.Registration, declaration, t.object.Share())
	}
	return s
}

func (s *targetSet) findKind(resourceType resource.Type) *kindState {
	if i := slices.IndexFunc(s.kinds, func(kind *kindState) bool { return kind.resourceType == resourceType }); i >= 0 {
		return s.kinds[i]
	}
	return nil
}

func (s *targetSet) addKind(resourceType resource.Type, watchAll bool) *kindState {
	kind := &kindState{resourceType: resourceType}
	s.kinds = append(s.kinds, kind)
	if watchAll {
		ref := resource.Ref{Type: resourceType}
		kind.watch = kube.NewWatch(s.client, ref, s.server.Decoder(resourceType),
			func(event kube.WatchEvent) { s.handleKindEvent(kind, event) })
		s.unsynced = append(s.unsynced, kind.watch)
		client := s.client
		client.Loop = reconcile.WithListener(client.Loop, func() { s.needsResync = true })
		kind.access = kube.NewAccessReview(client, ref)
	}
	return kind
}

// add adds the target ref, which must not be in the set.
func (s *targetSet) add(ref resource.Ref, kind *kindState) *targetState {
	t := &targetState{kind: kind, writeOrder: s.client.Loop.Jitter(maxWriteOrder)}
	client := s.client
	client.Loop = reconcile.WithListener(client.Loop, func() { s.enqueue(t) })
	decode := s.server.Decoder(ref.Type)
	watch := kind.watch
	if watch == nil {
		watch = kube.NewWatch(client, ref, decode, func(event kube.WatchEvent) { t.object.HandleEvent(event) })
		s.unsynced = append(s.unsynced, watch)
	}
	t.object = kube.NewResourceForWatch(client, ref, decode, watch)
	t.object.OnChange(func(object *target.Target) { s.observe(t, object) })
	t.access = kube.NewAccessReview(client, ref)

	i, _ := s.search(ref)
	s.items = slices.Insert(s.items, i, t)
	s.enqueue(t)
	return t
}

func (s *targetSet) remove(t *targetState) {
	s.queue.Remove(t)
	if i, ok := s.search(t.object.Ref); ok && s.items[i] == t {
		s.items = slices.Delete(s.items, i, i+1)
	}
}

func (s *targetSet) find(ref resource.Ref) *targetState {
	if i, ok := s.search(ref); ok {
		return s.items[i]
	}
	return nil
}

func (s *targetSet) search(ref resource.Ref) (int, bool) {
	return slices.BinarySearchFunc(s.items, ref, func(t *targetState, ref resource.Ref) int {
		return cmp.Or(cmp.Compare(t.object.Ref.Kind, ref.Kind), cmp.Compare(t.object.Ref.Name, ref.Name))
	})
}

// enqueue makes the next reconciliation include t.
func (s *targetSet) enqueue(t *targetState) { s.queue.Set(t, time.Time{}) }

// observe records a new state of t. It runs for every state, because an API server may be
// using a caBundle that existed only between two reconciliations.
func (s *targetSet) observe(t *targetState, object *target.Target) {
	now := s.client.Loop.Now()
	t.history.Observe(object, s.verifier, s.client.Timing, now, s.client.Loop.Monotonic())
	if object.CallsServer() {
		s.index.revoked = s.index.revoked.Merge(trust.ListRevocations(object, s.client.Timing, now.API))
	}
	s.index.update(t)
	s.updateMisaddressed(t.object.Ref, object)
	s.enqueue(t)
}
