package bootstrap

import (
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// collector is the registered form of a bootstrapper's metrics.
type collector struct {
	prometheus.Collector
	owner *Bootstrapper
}

// registryLock makes the replacement of a collector atomic.
var registryLock sync.Mutex

// registerMetrics registers b's metrics. They replace those of a bootstrapper of the
// same name that has not started, because a failed setup may have abandoned that one.
// If that one starts later, it calls registerMetrics again.
func (b *Bootstrapper) registerMetrics() error {
	registryLock.Lock()
	defer registryLock.Unlock()
	err := b.registry.Register(collector{b.runner.Metrics, b})
	if duplicate, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		switch other, ok := duplicate.ExistingCollector.(collector); {
		case ok && other.owner == b:
			return nil
		case ok && !other.owner.started.Load():
			b.registry.Unregister(other)
			err = b.registry.Register(collector{b.runner.Metrics, b})
		}
	}
	if err != nil {
		return fmt.Errorf("register the metrics of bootstrapper %q, whose Options.Name must be unique: %w", b.name, err)
	}
	return nil
}
