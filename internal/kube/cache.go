package kube

import "strconv"

// cache is the newest known state of one object. States arrive from the watch and from responses, in any order.
type cache[T any] struct {
	// object is nil if the object does not exist.
	object          *T
	resourceVersion string
	// generation counts the accepted states.
	generation int
	// onChange, if set, is called with each accepted state.
	onChange func(*T)
}

// observe accepts object as the state at resourceVersion, unless a newer state is known.
func (c *cache[T]) observe(object *T, resourceVersion string) {
	if !isNotNewer(resourceVersion, c.resourceVersion) {
		c.replace(object, resourceVersion)
	}
}

// replace accepts the state from a list, even an older one: the watch continues from that list,
// and etcd may have been restored from a backup.
func (c *cache[T]) replace(object *T, resourceVersion string) {
	c.object = object
	c.resourceVersion = resourceVersion
	c.generation++
	if c.onChange != nil {
		c.onChange(object)
	}
}

// observeRead accepts the result of a consistent read that started at startGeneration. object is
// nil if it was not found. Unless another state has arrived meanwhile, the read is the newest.
func (c *cache[T]) observeRead(object *T, startGeneration int) {
	isNewest := c.generation == startGeneration
	if object == nil {
		if isNewest && c.object != nil {
			c.replace(nil, c.resourceVersion) // "Not found" has no resourceVersion.
		}
		return
	}
	if resourceVersion := getResourceVersion(object); isNewest && resourceVersion != c.resourceVersion {
		c.replace(object, resourceVersion)
	} else {
		c.observe(object, resourceVersion)
	}
}

func getResourceVersion[T any](object *T) string { return any(object).(Object).GetResourceVersion() }

// isNotNewer reports whether the resourceVersion a is known to be at most b.
func isNotNewer(a, b string) bool {
	first, errA := strconv.ParseUint(a, 10, 64)
	second, errB := strconv.ParseUint(b, 10, 64)
	return errA == nil && errB == nil && first <= second
}
