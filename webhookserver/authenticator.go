package webhookserver

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// The values of Options.CallerPolicy.
const (
	callerPolicyRequire = "require"
	callerPolicyAudit   = "audit"
)

const (
	// maxCachedClients bounds clientAuthenticator.verifiedUntil. A cluster has one client
	// certificate for each API server.
	maxCachedClients = 64
	// caReloadInterval is how often the file Options.CallerCA is read.
	caReloadInterval = time.Second
)

// clientAuthenticator authenticates the API server by its client certificate.
//
// The TLS handshake only requests a certificate, and authenticate verifies it for each request.
// So a conversion webhook needs none, and removing a CA from caFile also affects open connections.
type clientAuthenticator struct {
	caFile       string
	allowedNames []string
	// auditOnly admits unauthenticated requests after counting them.
	auditOnly bool

	unauthenticatedCount atomic.Uint64
	logLimiter           rate.Sometimes

	mu    sync.RWMutex
	roots []*x509.Certificate
	// loadErr is the result of the last loadRoots.
	loadErr error
	// verifiedUntil maps the DER of each leaf that has verified against roots to its chain's expiry.
	verifiedUntil map[string]time.Time
}

// newClientAuthenticator validates the Caller fields of opts. It returns nil if none is set.
func newClientAuthenticator(opts Options) (*clientAuthenticator, error) {
	switch {
	case !slices.Contains([]string{"", callerPolicyRequire, callerPolicyAudit}, opts.CallerPolicy):
		return nil, fmt.Errorf("%s: invalid value %q: must be require or audit",
			envflag.Label(callerPolicyFlag), opts.CallerPolicy)
	case opts.CallerCA == "" && len(opts.CallerNames) == 0 && opts.CallerPolicy == "":
		return nil, nil
	case opts.CallerCA == "":
		return nil, fmt.Errorf("%s: required with the other --webhook-caller flags; "+
			"set it to the file of the CA that signs the API server's client certificate", envflag.Label(callerCAFlag))
	case len(opts.CallerNames) == 0:
		return nil, fmt.Errorf("%s: required with --%s, whose CA may also sign for other clients; "+
			"set it to the common name of the API server's client certificate",
			envflag.Label(callerNamesFlag), callerCAFlag)
	}
	return &clientAuthenticator{
		caFile:       opts.CallerCA,
		allowedNames: slices.Clone(opts.CallerNames),
		auditOnly:    opts.CallerPolicy == callerPolicyAudit,
		logLimiter:   rate.Sometimes{Interval: time.Minute},
	}, nil
}

// loadRoots reads caFile. If that fails, the previous roots remain in use.
func (a *clientAuthenticator) loadRoots() error {
	roots, err := readCertificates(a.caFile)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loadErr = err
	if err == nil && !slices.EqualFunc(roots, a.roots, (*x509.Certificate).Equal) {
		a.roots = roots
		a.verifiedUntil = map[string]time.Time{}
	}
	return err
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, pki.MaxInputBytes+1))
	if err != nil {
		return nil, err
	}
	certs, err := pki.ParseCertificates(data)
	if err == nil && len(certs) == 0 {
		err = errors.New("file contains no PEM certificate")
	}
	return certs, err
}

// pollRoots calls loadRoots every caReloadInterval until ctx is canceled.
func (a *clientAuthenticator) pollRoots(ctx context.Context) error {
	ticker := time.NewTicker(caReloadInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			_ = a.loadRoots() // reportLoadError reports the error.
		}
	}
}

func (a *clientAuthenticator) reportLoadError(result *reconcile.Result) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if a.loadErr != nil {
		result.AddProblem(reconcile.Problem{
			Reason:  reconcile.InvalidCallerCA,
			Object:  "file " + a.caFile,
			Message: fmt.Sprintf("%v; the previously loaded CAs remain in use until the file is corrected", a.loadErr),
		})
	}
}

// authenticate returns an error if req must be rejected.
func (a *clientAuthenticator) authenticate(req *http.Request) error {
	var chain []*x509.Certificate
	if req.TLS != nil {
		chain = req.TLS.PeerCertificates
	}
	err := a.verifyChain(chain)
	if err == nil {
		return nil
	}
	total := a.unauthenticatedCount.Add(1)
	a.logLimiter.Do(func() {
		logf.FromContext(req.Context()).WithName("webhook").Info("Received a request from an unknown caller",
			"remoteAddr", req.RemoteAddr, "reason", err.Error(), "rejected", !a.auditOnly, "total", total)
	})
	if a.auditOnly {
		return nil
	}
	return fmt.Errorf("%s that matches --%s and --%s: %w",
		clientCertificateRequired, callerCAFlag, callerNamesFlag, err)
}

// verifyChain checks a client's chain against allowedNames and roots, and caches a success.
func (a *clientAuthenticator) verifyChain(chain []*x509.Certificate) error {
	if len(chain) == 0 {
		return errors.New("client presented no certificate")
	}
	leaf := chain[0]
	a.mu.RLock()
	roots := a.roots
	cache := a.verifiedUntil
	expiry := cache[string(leaf.Raw)]
	a.mu.RUnlock()
	if time.Now().Before(expiry) {
		return nil
	}
	if !slices.Contains(a.allowedNames, leaf.Subject.CommonName) {
		return fmt.Errorf("client certificate common name %.80q is not in --%s",
			leaf.Subject.CommonName, callerNamesFlag)
	}
	verifiedChains, err := leaf.Verify(x509.VerifyOptions{
		Roots:         newCertPool(roots),
		Intermediates: newCertPool(chain[1:]),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return fmt.Errorf("verify client certificate: %w", err)
	}
	firstToExpire := slices.MinFunc(verifiedChains[0], func(x, y *x509.Certificate) int {
		return x.NotAfter.Compare(y.NotAfter)
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(cache) >= maxCachedClients {
		clear(cache)
	}
	// If loadRoots has replaced the roots in the meantime, this writes to a discarded map.
	cache[string(leaf.Raw)] = firstToExpire.NotAfter
	return nil
}

// hasVerifiedClient reports whether a client has authenticated with a certificate that is still valid.
func (a *clientAuthenticator) hasVerifiedClient() bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, expiry := range a.verifiedUntil {
		if time.Now().Before(expiry) {
			return true
		}
	}
	return false
}

func newCertPool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
