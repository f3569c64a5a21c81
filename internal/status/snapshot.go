// Package status publishes a controller's state: as a [Snapshot] for other goroutines, and as
// log lines, metrics, Kubernetes Events and the pod's description.
package status

import (
	"crypto/tls"
	"crypto/x509"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// ActiveSource is the source in use and the reason for it. It is zero until the source "auto" has selected one.
type ActiveSource struct {
	Name   string
	Reason string
}

// Target is the status of one target.
type Target struct {
	Kind   string
	Name   string
	State  trust.State
	Reason string
}

// Snapshot is a controller's state after a reconciliation. It is immutable once it is published.
type Snapshot struct {
	// Time is by the API server's clock. It is zero before the first reconciliation.
	Time   time.Time
	Source ActiveSource
	// Serving is nil until there is a serving certificate.
	Serving *pki.KeyPair
	// RenewAt and CARenewAt are zero if an external issuer decides on renewal.
	RenewAt   time.Time
	CARenewAt time.Time

	// Roots are what a client of any replica should trust.
	Roots []*x509.Certificate
	// UsedRoots are those of Serving and of the candidates.
	UsedRoots []*x509.Certificate
	// PreviousRoots are the earlier CAs in the managed Secret.
	PreviousRoots []*x509.Certificate
	// ForeignRoots are in some caBundle, although hookcert did not generate them and the replica does not use them.
	ForeignRoots []*x509.Certificate

	// ManagesSecret indicates that the replica manages a self-signed CA in its Secret.
	ManagesSecret bool
	// MountDetected indicates that the source "auto" has found a mounted key pair, and UnderOLM that it is OLM's.
	MountDetected bool
	UnderOLM      bool
	// Fallback indicates that Serving is self-signed in place of the configured source's key pair.
	Fallback bool
	// ReadOnly indicates that the replica writes nothing, not even Events, because it may have no permissions.
	ReadOnly bool

	// Server is zero unless package webhookserver runs the controller.
	Server  ServerInfo
	Targets []Target
	// NotReady is why the replica is not ready, or nil.
	NotReady *reconcile.Problem
	Debounced

	// The Store sets the remaining fields.

	// Certificate is Serving in the form that crypto/tls takes.
	Certificate *tls.Certificate
	Conditions  []metav1.Condition
	// IsFinal indicates that no snapshot follows.
	IsFinal bool
	changed chan struct{}
}

// Changed returns a channel that is closed when a snapshot with a different public status is published.
func (s *Snapshot) Changed() <-chan struct{} { return s.changed }
