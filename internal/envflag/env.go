package envflag

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// kubeletEscaper prevents the kubelet from expanding $(NAME) and from reducing $$ to $.
var kubeletEscaper = strings.NewReplacer("$$", "$$$$", "$(", "$$(")

// EnvVar returns the container environment variable that sets the flag name to exactly text.
func EnvVar(name, text string) corev1.EnvVar {
	return corev1.EnvVar{Name: Variable(name), Value: kubeletEscaper.Replace(text)}
}

// Env returns an environment variable for each setting that had a value when it was bound, sorted
// by name.
func (s *Set) Env() []corev1.EnvVar {
	var env []corev1.EnvVar
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		if text := s.values[name].defaultText; text != "" {
			env = append(env, EnvVar(name, text))
		}
	}
	return env
}
