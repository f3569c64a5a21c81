package webhookserver

import (
	"net/http"
	"reflect"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	// conversionPath is where controller-runtime's builder registers the conversion webhook.
	conversionPath = "/convert"
	// conversionPackage contains controller-runtime's conversion handler, whose type is not exported.
	conversionPackage = "sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

// isConversionWebhook reports whether hook is controller-runtime's conversion handler, or
// is registered at conversionPath and is not an admission webhook.
func isConversionWebhook(path string, hook http.Handler) bool {
	if _, isAdmission := hook.(*admission.Webhook); isAdmission {
		return false
	}
	if path == conversionPath {
		return true
	}
	hookType := reflect.TypeOf(hook)
	return hookType.Kind() == reflect.Pointer && hookType.Elem().PkgPath() == conversionPackage
}

// pathSet is a set of registered paths that is safe for concurrent use. The zero value is empty.
type pathSet struct {
	mu    sync.RWMutex
	paths map[string]bool
}

func (s *pathSet) add(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paths == nil {
		s.paths = map[string]bool{}
	}
	s.paths[path] = true
}

func (s *pathSet) has(path string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.paths[path]
}

func (s *pathSet) hasAny() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.paths) > 0
}
