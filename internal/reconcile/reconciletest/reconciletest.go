// Package reconciletest provides a loop for tests of single reconciliations.
package reconciletest

import (
	"context"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// FakeLoop is a reconcile.Loop whose time the test sets. It never reconciles by itself.
type FakeLoop struct {
	// Time is the time of every clock.
	Time time.Time
	// TaskCount counts the started tasks. They run, synchronously, only if RunTasks is set.
	TaskCount int
	RunTasks  bool

	callbacks []func()
}

// Now implements reconcile.Loop.
func (l *FakeLoop) Now() pki.Clocks { return pki.NewClocks(l.Time) }

// Monotonic implements reconcile.Loop.
func (l *FakeLoop) Monotonic() time.Time { return l.Time }

// Jitter implements reconcile.Loop. It returns d.
func (l *FakeLoop) Jitter(d time.Duration) time.Duration { return d }

// StartTask implements reconcile.Loop.
func (l *FakeLoop) StartTask(task func(context.Context)) func() {
	l.TaskCount++
	if l.RunTasks {
		task(context.Background())
	}
	return func() {}
}

// Enqueue implements reconcile.Loop. The callback waits for RunCallbacks.
func (l *FakeLoop) Enqueue(callback func()) { l.callbacks = append(l.callbacks, callback) }

// RunCallbacks runs the callbacks that the tasks have enqueued.
func (l *FakeLoop) RunCallbacks() {
	for _, callback := range l.callbacks {
		callback()
	}
	l.callbacks = nil
}
