package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// eventRepeatInterval is how often a recurring Event is created again.
const eventRepeatInterval = 10 * time.Minute

// EventSink implements record.EventSink for client-go's event broadcaster. Unlike client-go's own
// sink it requires only the verb create, and it reports when RBAC denies that.
type EventSink struct {
	ctx        context.Context
	api        API
	retryDelay time.Duration
	denial     atomic.Pointer[reconcile.Problem]
}

// NewEventSink returns a sink that works until ctx ends. It waits retryDelay after a denial by RBAC.
func NewEventSink(ctx context.Context, api API, retryDelay time.Duration) *EventSink {
	return &EventSink{ctx: ctx, api: api, retryDelay: retryDelay}
}

// Create implements record.EventSink. It retries while RBAC denies the request: the next Event
// may be months away, and the problem would otherwise outlast its cause until then.
func (s *EventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	body, err := json.Marshal(event)
	if err != nil {
		return nil, err
	}
	ref := resource.Events.Named(event.Namespace, "")
	return event, wait.PollUntilContextCancel(s.ctx, s.retryDelay, true, func(ctx context.Context) (bool, error) {
		_, err := s.api.Send(ctx, Request{Verb: "create", Ref: ref, Body: body})
		if newRequestError("create", ref, err).Reason == reconcile.Forbidden {
			s.denial.Store(new(reconcile.NewForbiddenProblem(ref, "create")))
			return false, nil
		}
		s.denial.Store(nil)
		return true, err
	})
}

// Patch implements record.EventSink. The broadcaster calls it to increment the count of a recurring
// Event. That would require the verb patch, so the sink creates one more Event per eventRepeatInterval.
func (s *EventSink) Patch(event *corev1.Event, _ []byte) (*corev1.Event, error) {
	intervalIndex := event.LastTimestamp.Sub(event.FirstTimestamp.Time) / eventRepeatInterval
	if intervalIndex == 0 {
		return event, nil
	}
	// The API server rejects a second Event with this name, and the broadcaster then drops it.
	repeated := event.DeepCopy()
	repeated.Name = fmt.Sprintf("%s.%d", event.Name, intervalIndex)
	_, err := s.Create(repeated)
	return event, err
}

// Update implements record.EventSink. The broadcaster never calls it.
func (s *EventSink) Update(event *corev1.Event) (*corev1.Event, error) { return s.Patch(event, nil) }

// Problems reports an Event that RBAC denies.
func (s *EventSink) Problems() []reconcile.Problem {
	if problem := s.denial.Load(); problem != nil {
		return []reconcile.Problem{*problem}
	}
	return nil
}
