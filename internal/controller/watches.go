package controller

import (
	"maps"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/target"
)

// accessRequirement is how much a replica depends on its access to the targets.
type accessRequirement int

const (
	// accessRequired applies to a replica that has roots to inject.
	accessRequired accessRequirement = iota
	// accessExpected applies if those roots were found in a mount.
	// A missing permission is reported, and blocks nothing.
	accessExpected
	// accessOptional applies if the key pair has no root, as OLM's has none. A missing permission is not reported.
	accessOptional
)

// deniedWatchRetryInterval is how often a replica with accessOptional retries a watch that RBAC denies.
const deniedWatchRetryInterval = 5 * time.Minute

func (c *Controller) computeAccessRequirement(output source.Output) accessRequirement {
	hasRoots := func(candidate *source.Candidate) bool { return candidate != nil && len(candidate.Roots) > 0 }
	sourceName := c.describeSource(output).Name
	issuesCertificates := c.cfg.Fallback || sourceName == config.SourceSelfSigned || sourceName == config.SourceCA
	switch {
	case !issuesCertificates && !c.registers(output) && !hasRoots(c.selector.serving) &&
		!slices.ContainsFunc(output.Candidates, hasRoots):
		return accessOptional
	case output.MountDetected:
		return accessExpected
	}
	return accessRequired
}

// isWatchOptional reports whether the replica continues without the targets of watch, which is down. A replica
// with accessOptional may have no route to the API server at all, so it waits only for a transient error.
func isWatchOptional(watch *kube.Watch, access accessRequirement, result *reconcile.Result) bool {
	return access != accessRequired && reconcile.IsForbidden(watch.Err()) ||
		access == accessOptional && watch.Err() != nil && watch.HasTimedOut(result)
}

// reconcileWatch runs watch, and reports its state as far as the access requirement calls for.
func (s *targetSet) reconcileWatch(watch *kube.Watch, result *reconcile.Result) {
	if s.input.access != accessOptional || !isWatchOptional(watch, s.input.access, result) {
		watch.Reconcile(result)
		return
	}
	isDenied := reconcile.IsForbidden(watch.Err())
	if isDenied && !result.HasReached(watch.StartTime().Add(deniedWatchRetryInterval)) {
		return
	}
	child := result.NewChild()
	watch.Reconcile(child)
	child.Blockers = nil
	if isDenied {
		child.Problems = nil
	}
	result.Merge(child)
}

// hasUnsyncedWatch reports whether a watch that has not synced satisfies matches.
func (s *targetSet) hasUnsyncedWatch(matches func(*kube.Watch) bool) bool {
	for len(s.unsynced) > 0 && s.unsynced[0].HasSynced() {
		s.unsynced = s.unsynced[1:]
	}
	return slices.ContainsFunc(s.unsynced, func(watch *kube.Watch) bool { return !watch.HasSynced() && matches(watch) })
}

// hasSyncedOrFailed reports whether the initial list of every watch has succeeded or failed.
func (s *targetSet) hasSyncedOrFailed() bool {
	return !s.hasUnsyncedWatch(func(watch *kube.Watch) bool { return watch.Err() == nil })
}

// hasRequiredUnsyncedWatch reports whether there may be targets that the replica must know and has not listed.
func (s *targetSet) hasRequiredUnsyncedWatch(access accessRequirement, result *reconcile.Result) bool {
	return s.hasUnsyncedWatch(func(watch *kube.Watch) bool { return !isWatchOptional(watch, access, result) })
}

// isComplete reports whether any targets are configured, and all have been listed.
func (s *targetSet) isComplete() bool {
	return len(s.kinds) > 0 && !s.hasUnsyncedWatch(func(*kube.Watch) bool { return true })
}

// handleKindEvent passes an event from the watch of a whole kind to the targets that it concerns.
// An object becomes a target when it first references this server.
func (s *targetSet) handleKindEvent(kind *kindState, event kube.WatchEvent) {
	if event.Type == kube.Listed {
		maps.DeleteFunc(s.misaddressed, func(ref resource.Ref, _ *target.Target) bool {
			return ref.Type == kind.resourceType
		})
		listed := make(map[resource.Ref]bool, len(event.Objects))
		for _, object := range event.Objects {
			listed[object.(*target.Target).Ref] = true
		}
		for _, t := range s.items {
			if t.kind == kind && !listed[t.object.Ref] {
				t.object.HandleEvent(kube.WatchEvent{Type: kube.Listed, ResourceVersion: event.ResourceVersion})
			}
		}
	}
	for i, item := range event.Objects {
		object := item.(*target.Target)
		t := s.find(object.Ref)
		switch {
		case t != nil:
		case event.Type == kube.Deleted:
			s.updateMisaddressed(object.Ref, nil)
			continue
		case !object.CallsServer():
			s.updateMisaddressed(object.Ref, object)
			continue
		default:
			t = s.add(object.Ref, kind)
		}
		t.object.HandleEvent(kube.WatchEvent{
			Type:            event.Type,
			Objects:         event.Objects[i : i+1],
			ResourceVersion: event.ResourceVersion,
		})
	}
}
