package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// clockSyncInterval is how often the API server's time is requested while the clocks differ.
const clockSyncInterval = time.Minute

// clockSync requests the API server's time at start-up, and again while the clocks differ.
// A replica with no permissions may receive no other response to read a Date header from.
type clockSync struct {
	client kube.Client
	// nextTime is the earliest monotonic time for the next request. It is zero before the first.
	nextTime time.Time
	// hasCompleted indicates that the first request has succeeded or failed.
	hasCompleted bool
}

// Reconcile reports whether the first request has completed.
func (c *clockSync) Reconcile(result *reconcile.Result) bool {
	if c.nextTime.IsZero() || !result.Now.InSync() && !result.Monotonic.Before(c.nextTime) {
		c.nextTime = result.Monotonic.Add(clockSyncInterval)
		c.client.Loop.StartTask(func(ctx context.Context) {
			c.client.API.SyncClock(ctx)
			c.client.Loop.Enqueue(func() { c.hasCompleted = true })
		})
	}
	if !result.Now.InSync() {
		result.RequeueAtMonotonic(c.nextTime)
	}
	return c.hasCompleted
}

func checkClockSkew(result *reconcile.Result) {
	if result.Now.InSync() {
		return
	}
	skew := result.Now.API.Sub(result.Now.Node)
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	result.AddProblem(reconcile.Problem{
		Reason: reconcile.ClockSkew,
		Object: "clock",
		Message: fmt.Sprintf("the API server's clock is %s %s this node's; "+
			"check time synchronization on both, and on any proxy between them",
			skew.Abs().Round(time.Minute), direction),
	})
}
