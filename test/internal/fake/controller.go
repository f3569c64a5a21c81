// Package fake has what the fakes of other projects' controllers share, and the smallest fakes.
// Each larger one is a subpackage.
package fake

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

const reconcilePeriod = 100 * time.Millisecond

// RunController calls reconcile periodically, until stop is called or t ends. An error other than NotFound or
// Conflict fails t.
func RunController(t scope.T, reconcile func(context.Context) error) (stop func()) {
	done := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ctx := t.Context(); ; {
			err := reconcile(ctx)
			if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				t.Errorf("fake controller: %v", err)
				return
			}
			select {
			case <-done:
				return
			case <-time.After(reconcilePeriod):
			}
		}
	}()
	// stop waits for a write in flight, so that none takes effect after it returns.
	stop = sync.OnceFunc(func() {
		close(done)
		<-stopped
	})
	t.Cleanup(stop)
	return stop
}
