package webhookserver

import (
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/hookcert/hookcert/internal/controller"
)

// Settings are the effective settings of a server, with all defaults applied.
type Settings struct {
	Bootstrap     *controller.Settings
	TLSMinVersion uint16
	ShutdownDelay time.Duration
}

// GetSettings returns the settings of s.
func GetSettings(t *testing.T, s *Server) Settings {
	t.Helper()
	settings := Settings{Bootstrap: controller.RunnerOf(s.certs).Settings, ShutdownDelay: s.shutdownDelay}
	if s.certs.Enabled() {
		cfg, _, err := s.buildTLSConfig(logr.Discard())
		if err != nil {
			t.Fatal(err)
		}
		settings.TLSMinVersion = cfg.MinVersion
	}
	return settings
}
