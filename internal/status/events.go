package status

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/hookcert/hookcert/internal/resource"
)

const (
	// A problem that affects a thousand targets gets warningBurst Events, and then one per
	// warningInterval. The log and Status have all of them.
	warningBurst    = 5
	warningInterval = 2 * time.Minute
	maxMessageBytes = 1024
)

// EventEmitter emits Kubernetes Events on the Service, the one object that every source has.
type EventEmitter struct {
	recorder record.EventRecorder
	service  corev1.ObjectReference
}

// NewEventEmitter returns an emitter that sends to sink until ctx ends. It retries a failed request after retryDelay.
func NewEventEmitter(
	ctx context.Context, sink record.EventSink, service resource.Ref, retryDelay time.Duration,
) *EventEmitter {
	broadcaster := record.NewBroadcaster(
		// A failed request matters only if the failure persists, and then it is reported as a problem.
		record.WithContext(logr.NewContext(ctx, logr.Discard())),
		record.WithSleepDuration(retryDelay),
		record.WithCorrelatorOptions(record.CorrelatorOptions{
			BurstSize:   warningBurst,
			QPS:         float32(1 / warningInterval.Seconds()),
			SpamKeyFunc: computeRateLimitKey,
		}),
	)
	broadcaster.StartRecordingToSink(sink)
	podName, _ := os.Hostname()
	return &EventEmitter{
		// The recorder requires a scheme only to build a reference from an object.
		recorder: broadcaster.NewRecorder(nil, corev1.EventSource{Component: resource.FieldManager, Host: podName}),
		service: corev1.ObjectReference{
			APIVersion: service.APIVersion(),
			Kind:       service.Kind,
			Namespace:  service.Namespace,
			Name:       service.Name,
		},
	}
}

// computeRateLimitKey makes the Warnings of one reason share a limit.
// Other Events record writes, which are already limited.
func computeRateLimitKey(event *corev1.Event) string {
	if event.Type == corev1.EventTypeWarning {
		return event.Reason
	}
	return event.Message
}

func (e *EventEmitter) emit(eventType, reason, message string) {
	e.recorder.Event(&e.service, eventType, reason,
		strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], ""))
}
