package simulation

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// ListAndWatch simulates a Reflector. If opts.AllowStale is set, the list is sometimes one change behind.
func (a fakeAPI) ListAndWatch(ctx context.Context, opts kube.ListWatchOptions) error {
	sim := a.sim
	c := sim.cluster
	object := c.getObject(opts.Ref)
	revision := 0
	listed, err := a.roundTrip(ctx, opts.Ref, false, func() ([]byte, error) {
		revision = c.revision
		last := len(object.changes) - 1
		if opts.AllowStale && last > 0 && sim.now.Sub(object.changes[last].at) < maxCacheLag && sim.randomBool(0.5) {
			revision = object.changes[last].revision - 1
			return object.changes[last-1].objectJSON(), nil
		}
		return object.json, nil
	})
	if err != nil {
		return err
	}
	list := kube.WatchEvent{Type: kube.Listed, ResourceVersion: strconv.Itoa(revision)}
	if listed != nil {
		list.Objects = append(list.Objects, must(opts.Decode(listed)))
	}
	opts.Notify(list)

	for err == nil {
		revision, err = a.watchChanges(ctx, opts, revision)
	}
	return err
}

// maxCacheLag is the maximum lag of the API server's watch cache behind etcd.
const maxCacheLag = time.Second

// watchChanges sends the changes after revision to opts.Notify. If the error is nil, the watch can be resumed
// from the returned revision.
func (a fakeAPI) watchChanges(ctx context.Context, opts kube.ListWatchOptions, revision int) (int, error) {
	s := &watchStream{pod: a.pod, object: a.sim.cluster.getObject(opts.Ref)}
	defer s.close()
	_, err := a.roundTrip(ctx, opts.Ref, false, func() ([]byte, error) {
		s.object.streams = append(s.object.streams, s)
		a.streams = append(a.streams, s)
		if a.sim.now.Before(a.dropEventsUntil) {
			s.dropEvents(watchIdleTimeout)
		}
		for _, change := range s.object.changes {
			if change.revision > revision {
				s.send(change)
			}
		}
		return nil, nil
	})
	if err != nil {
		return 0, err
	}
	opts.Notify(kube.WatchEvent{Type: kube.Opened})
	for {
		change, err := s.receive(ctx)
		if errors.Is(err, io.EOF) {
			opts.Notify(kube.WatchEvent{Type: kube.Bookmark})
			return revision, nil
		} else if err != nil {
			return 0, err
		}
		revision = change.revision
		opts.Notify(kube.WatchEvent{
			Type:            change.kind,
			Objects:         []kube.Object{must(opts.Decode(change.json))},
			ResourceVersion: strconv.Itoa(revision),
		})
	}
}

// watchStream is one watch request.
type watchStream struct {
	pod    *pod
	object *storedObject

	received []change
	// lastDelivery is the delivery time of the latest event. Events are delivered in order.
	lastDelivery time.Time
	// dropsEvents indicates that the connection drops every event.
	dropsEvents bool
	err         error
	resume      func()
}

// receive pauses the task until a change arrives or the watch terminates.
func (s *watchStream) receive(ctx context.Context) (change, error) {
	for len(s.received) == 0 {
		if s.err != nil {
			return change{}, s.err
		}
		if !pauseTask(ctx, func(resume func()) { s.resume = resume }) {
			return change{}, errUnreachable
		}
	}
	first := s.received[0]
	s.received = s.received[1:]
	return first, nil
}

func (s *watchStream) close() {
	isSelf := func(other *watchStream) bool { return other == s }
	s.object.streams = slices.DeleteFunc(s.object.streams, isSelf)
	s.pod.streams = slices.DeleteFunc(s.pod.streams, isSelf)
}

func (s *watchStream) send(c change) {
	if !s.dropsEvents {
		s.deliver(func() { s.received = append(s.received, c) })
	}
}

// watchIdleTimeout is how long a watch may receive no event before the replica relists.
const watchIdleTimeout = 65 * time.Second

// dropEvents drops all further events of s, and terminates s with kube.ErrWatchIdle after timeout.
func (s *watchStream) dropEvents(timeout time.Duration) {
	s.dropsEvents = true
	s.pod.sim.scheduleAfter(timeout, func() { s.terminate(kube.ErrWatchIdle) })
}

// terminate ends the watch with err.
func (s *watchStream) terminate(err error) {
	s.dropsEvents = true
	s.deliver(func() { s.err = err })
}

func (s *watchStream) deliver(onDelivery func()) {
	sim := s.pod.sim
	s.lastDelivery = pki.MaxTime(s.lastDelivery, sim.now.Add(sim.randomDuration(s.pod.watchLag)))
	sim.scheduleAt(s.lastDelivery, func() {
		onDelivery()
		if resume := s.resume; resume != nil {
			s.resume = nil
			resume()
		}
	})
}

// expireWatches ends each watch as the API server does at the watch's timeout. The simulation calls it only
// where that matters, because periodic timeouts over simulated years would dominate the run time.
func (sim *simulator) expireWatches() {
	for _, p := range sim.pods {
		for _, s := range p.streams {
			sim.scheduleAfter(sim.randomDuration(75*time.Second), func() {
				if !s.dropsEvents {
					s.terminate(io.EOF)
				}
			})
		}
	}
}

// dropWatchEvents drops the events of p's watches of refs. After restore is called, p relists them.
func (p *pod) dropWatchEvents(refs ...resource.Ref) (restore func()) {
	var affected []*watchStream
	for _, s := range p.streams {
		if slices.ContainsFunc(refs, func(ref resource.Ref) bool { return p.sim.cluster.getObject(ref) == s.object }) {
			s.dropsEvents = true
			affected = append(affected, s)
		}
	}
	return func() {
		for _, s := range affected {
			s.terminate(apierrors.NewResourceExpired("too old"))
		}
	}
}
