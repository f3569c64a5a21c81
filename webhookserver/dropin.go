package webhookserver

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/internal/config"
)

// An operator can retain the *webhook.DefaultServer that it passes to NewManager, and use it to
// register handlers, change options or obtain a StartedChecker. A drop-in Server therefore wraps
// that instance, and not a copy of its options.

// newDropInServer returns a Server that replaces defaultServer.
func newDropInServer(cfg *rest.Config, defaultServer *webhook.DefaultServer, opts Options) (*Server, error) {
	opts.applyOverrides()
	setDefaultServerOptions(defaultServer, opts)
	s, err := New(cfg, defaultServer.Options, opts)
	if err != nil {
		return nil, err
	}
	s.defaultServer = defaultServer
	s.isDropIn = true
	return s, nil
}

// setDefaultServerOptions fills in the unset options of defaultServer, including the mux
// that it shares with a Server.
func setDefaultServerOptions(defaultServer *webhook.DefaultServer, opts Options) {
	base := defaultServer.Options
	// DefaultServer.Register may already have filled in the defaults.
	if base.CertDir == config.DefaultMount().Dir && base.CertName == defaultCertName && base.KeyName == defaultKeyName {
		base.CertDir = ""
		base.CertName = ""
		base.KeyName = ""
	}
	// Some kubebuilder scaffolds pass the mounted certificate's location only to a certwatcher in TLSOpts.
	// Without that location, the source "auto" would replace the admin's certificate with a self-signed
	// one. ClientCAName is relative to CertDir, so CertDir must not change if that is set.
	certDir := lookupCommandLineFlag("webhook-cert-path")
	if opts.Certs.Enabled && certDir != "" && cmp.Or(base.CertDir, opts.Certs.CertDir, base.ClientCAName) == "" {
		base.CertDir = certDir
		base.CertName = cmp.Or(base.CertName, lookupCommandLineFlag("webhook-cert-name"))
		base.KeyName = cmp.Or(base.KeyName, lookupCommandLineFlag("webhook-cert-key"))
	}
	defaultServer.Options = withDefaults(base, opts.Certs)
}

// lookupCommandLineFlag returns the value of a flag in flag.CommandLine, or "" if it is not defined.
func lookupCommandLineFlag(name string) string {
	if f := flag.Lookup(name); f != nil {
		return f.Value.String()
	}
	return ""
}

// replaceDefaultServer makes s wrap defaultServer. s must have no handlers, and must not be in use.
func (s *Server) replaceDefaultServer(defaultServer *webhook.DefaultServer) {
	setDefaultServerOptions(defaultServer, s.options)
	s.defaultServer = defaultServer
}

// syncDefaultServer applies what the operator has changed in s.defaultServer since NewManager.
// It must be called once, before Start.
func (s *Server) syncDefaultServer() error {
	base := withDefaults(s.defaultServer.Options, s.options.Certs)
	bootstrapChanged := base.CertDir != s.base.CertDir || base.CertName != s.base.CertName ||
		base.KeyName != s.base.KeyName || (base.Port < 0) != (s.base.Port < 0)
	// Assign WebhookMux only if it has changed, because another goroutine may be registering handlers.
	if base.WebhookMux != s.base.WebhookMux {
		s.base.WebhookMux = cmp.Or(s.defaultServer.WebhookMux(), base.WebhookMux)
		s.defaultServer.Options.WebhookMux = s.base.WebhookMux
	}
	s.base.Host = base.Host
	s.base.Port = base.Port
	s.base.CertDir = base.CertDir
	s.base.CertName = base.CertName
	s.base.KeyName = base.KeyName
	s.base.ClientCAName = base.ClientCAName
	s.base.TLSOpts = append(slices.Clone(base.TLSOpts), s.policy.Configure)
	if err := s.validateClientAuth(); err != nil {
		return err
	}
	if bootstrapChanged && s.options.Certs.Enabled {
		if s.certsExposed.Load() {
			return errors.New("the webhook server's CertDir, CertName, KeyName or Port changed after a call of " +
				"Server.Certs; set them before NewManager")
		}
		if err := s.createBootstrapper(); err != nil {
			return err
		}
	}
	if s.usesDefaultServer() {
		s.defaultServer.Options.TLSOpts = s.base.TLSOpts
	}
	return nil
}

// takeOverDefaultServer records the handlers that were registered directly on s.defaultServer, and marks
// that server as started, although s serves in its place. Its StartedChecker then connects to s, and
// would otherwise fail forever. DefaultServer exports neither field.
func (s *Server) takeOverDefaultServer() error {
	mu := getUnexportedField[sync.Mutex](s.defaultServer, "mu")
	started := getUnexportedField[bool](s.defaultServer, "started")
	handlers := getUnexportedField[map[string]http.Handler](s.defaultServer, "webhooks")
	if mu == nil || started == nil || handlers == nil {
		return fmt.Errorf("%T has unknown fields in this version of controller-runtime; upgrade hookcert, "+
			"or set Options.WebhookServer to the result of webhookserver.New", s.defaultServer)
	}
	mu.Lock()
	defer mu.Unlock()
	*started = true
	for path, handler := range *handlers {
		s.recordHandler(path, handler)
	}
	return nil
}

// getUnexportedField returns a pointer to the field name of server, or nil if it has no such field of type T.
func getUnexportedField[T any](server *webhook.DefaultServer, name string) *T {
	field := reflect.ValueOf(server).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}
