package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func newSecret(resourceVersion string) *corev1.Secret {
	secret := &corev1.Secret{}
	secret.ResourceVersion = resourceVersion
	return secret
}

// The cache retains the newest state, in whichever order the states arrive.
func TestCache(t *testing.T) {
	type secretCache = cache[corev1.Secret]
	cached := newSecret("20")
	// The resourceVersion of incoming matters only to observeRead.
	incoming := newSecret("9")
	for name, test := range map[string]struct {
		update   func(*secretCache)
		expected *corev1.Secret
	}{
		"NumericallyNewerVersion":  {func(c *secretCache) { c.observe(incoming, "100") }, incoming},
		"SameVersion":              {func(c *secretCache) { c.observe(incoming, "20") }, cached},
		"OlderVersion":             {func(c *secretCache) { c.observe(incoming, "9") }, cached},
		"IncomparableVersion":      {func(c *secretCache) { c.observe(incoming, "x") }, incoming},
		"ListAfterEtcdRestore":     {func(c *secretCache) { c.replace(incoming, "9") }, incoming},
		"NotFound":                 {func(c *secretCache) { c.observeRead(nil, c.generation) }, nil},
		"ReadAfterEtcdRestore":     {func(c *secretCache) { c.observeRead(incoming, c.generation) }, incoming},
		"ReadBeforeWatchEvent":     {func(c *secretCache) { c.observeRead(incoming, c.generation-1) }, cached},
		"NotFoundBeforeWatchEvent": {func(c *secretCache) { c.observeRead(nil, c.generation-1) }, cached},
	} {
		t.Run(name, func(t *testing.T) {
			var c secretCache
			c.observe(cached, "20")
			test.update(&c)
			if c.object != test.expected {
				t.Errorf("object = %v, expected %v", c.object, test.expected)
			}
			if (c.generation == 1) != (test.expected == cached) {
				t.Errorf("generation = %d, expected an increment if and only if the object is replaced", c.generation)
			}
		})
	}
}
