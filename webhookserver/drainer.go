package webhookserver

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// defaultGracefulShutdownTimeout is controller-runtime's default for manager.Options.GracefulShutdownTimeout.
const defaultGracefulShutdownTimeout = 30 * time.Second

// drainer drains a manager's webhook server before the manager stops its other runnables.
//
// controller-runtime stops the webhook server last. The shutdown delay would then start only after
// the slowest reconcile has returned, and the handlers would read from stopped caches.
type drainer struct {
	server *Server
	// configuredDelay is the shutdown delay before it was limited to half of shutdownTimeout.
	configuredDelay time.Duration
	// shutdownTimeout covers the drain and the other runnables. It is negative if there is no limit.
	shutdownTimeout time.Duration

	// drainCtx is canceled by startDrain.
	drainCtx   context.Context
	startDrain context.CancelFunc
	drainOnce  sync.Once

	serverStarted atomic.Bool
	serverStopped chan struct{}
}

// newDrainer returns a drainer for the manager that will be created from options. It wraps
// options.BaseContext, and limits the shutdown delay of server.
func newDrainer(server *Server, options *manager.Options) *drainer {
	d := &drainer{
		server:          server,
		configuredDelay: server.shutdownDelay,
		shutdownTimeout: server.shutdownDelay + defaultGracefulShutdownTimeout,
		serverStopped:   make(chan struct{}),
	}
	d.drainCtx, d.startDrain = context.WithCancel(context.Background())
	if options.GracefulShutdownTimeout == nil {
		options.GracefulShutdownTimeout = new(d.shutdownTimeout)
	} else if d.shutdownTimeout = *options.GracefulShutdownTimeout; d.shutdownTimeout >= 0 {
		server.shutdownDelay = min(server.shutdownDelay, d.shutdownTimeout/2)
	}
	// The runnables' contexts derive from BaseContext, which may be the operator's signal context.
	if getBaseContext := options.BaseContext; getBaseContext != nil {
		options.BaseContext = func() context.Context { return d.withDelayedCancel(getBaseContext()) }
	}
	return d
}

// runManager runs mgr, and cancels its context when ctx is canceled and the server has drained.
func (d *drainer) runManager(ctx context.Context, mgr manager.Manager) error {
	if d.server.shutdownDelay < d.configuredDelay {
		mgr.GetLogger().Info("Limiting the webhook shutdown delay to half of GracefulShutdownTimeout",
			"configuredDelay", d.configuredDelay.String(), "delay", d.server.shutdownDelay.String())
	}
	if err := mgr.Add(drainBarrier{d}); err != nil {
		return err
	}
	// After losing leader election, mgr.Start returns without stopping anything. The process must then
	// exit before another replica leads, so do not wait for the drain.
	defer d.startDrain()
	managerErr := make(chan error, 1)
	go func() { managerErr <- mgr.Start(d.withDelayedCancel(ctx)) }()
	select {
	case err := <-managerErr:
		return err
	case <-ctx.Done():
	}
	// mgr starts its own timeout only after the drain, so enforce the total here.
	var deadline <-chan time.Time
	if d.shutdownTimeout > 0 {
		deadline = time.After(d.shutdownTimeout)
	}
	select {
	case err := <-managerErr:
		return err
	case <-deadline:
		return fmt.Errorf("failed waiting for all runnables to end within grace period of %s: %w",
			d.shutdownTimeout, context.DeadlineExceeded)
	}
}

// runServer runs the server until ctx is canceled or the drain starts.
func (d *drainer) runServer(ctx context.Context) error {
	defer close(d.serverStopped)
	d.serverStarted.Store(true)
	select {
	case <-d.drainCtx.Done():
		return nil // drainServer may have returned already.
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(d.drainCtx, cancel)
	defer stop()
	return d.server.Start(ctx)
}

// drainServer starts the drain, and returns when the server has stopped. It waits for at most three quarters
// of shutdownTimeout, so that a blocked handler leaves the controllers time to stop.
func (d *drainer) drainServer() {
	d.drainOnce.Do(func() {
		d.startDrain()
		if !d.serverStarted.Load() {
			return
		}
		var deadline <-chan time.Time
		if d.shutdownTimeout >= 0 {
			deadline = time.After(max(d.shutdownTimeout/4*3, d.server.shutdownDelay))
		}
		select {
		case <-d.serverStopped:
		case <-deadline:
		}
	})
}

// withDelayedCancel returns a copy of parent that is canceled once parent is canceled and the server has drained.
func (d *drainer) withDelayedCancel(parent context.Context) context.Context {
	ctx := &delayedContext{Context: context.WithoutCancel(parent), parent: parent, done: make(chan struct{})}
	context.AfterFunc(parent, func() {
		d.drainServer()
		close(ctx.done)
	})
	return ctx
}

// delayedContext has the values of parent, and its error once done is closed. context.WithCancel would lose
// context.DeadlineExceeded, the only error for which a manager stops waiting for its caches to sync.
type delayedContext struct {
	context.Context
	parent context.Context
	done   chan struct{}
}

func (c *delayedContext) Done() <-chan struct{} { return c.done }

func (c *delayedContext) Err() error {
	select {
	case <-c.done:
		return c.parent.Err()
	default:
		return nil
	}
}

// drainBarrier drains the server when the manager stops because a runnable has failed. The manager waits
// for the runnables that need no leader election before it stops the other controllers and the caches.
type drainBarrier struct{ drainer *drainer }

func (b drainBarrier) NeedLeaderElection() bool { return false }

func (b drainBarrier) Start(ctx context.Context) error {
	<-ctx.Done()
	b.drainer.drainServer()
	return nil
}
