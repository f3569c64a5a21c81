package status

import (
	"crypto/x509"
	"net/netip"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

// DescriptionPath is where a webhook server serves its PodInfo to a client at 127.0.0.1 or ::1.
const DescriptionPath = "/.well-known/hookcert"

// DescriptionServerName is the SNI name that the plugin sends to a pod with no certificate. The pod
// then presents an untrusted one, so that it can report why it has none.
const DescriptionServerName = "description.hookcert.invalid"

// IsLocalhost reports whether the host in a peer's host:port is 127.0.0.1 or ::1. It is false for other
// loopback addresses, because a service mesh's sidecar forwards remote requests from those.
func IsLocalhost(address string) bool {
	peer, err := netip.ParseAddrPort(address)
	ip := peer.Addr().Unmap()
	return err == nil && (ip == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || ip == netip.IPv6Loopback())
}

// PodInfo is the description of one replica for the kubectl plugin. It contains no private key.
// The plugin and the pod may be from different releases, so JSON fields are only ever added.
type PodInfo struct {
	// Enabled indicates that bootstrap is on. Otherwise the other fields are empty.
	Enabled bool `json:"enabled"`
	// Now is the time by the API server's clock.
	Now time.Time `json:"now,omitzero"`

	// Namespace and Service name the Service that the pod is configured for.
	Namespace string `json:"namespace,omitempty"`
	Service   string `json:"service,omitempty"`
	// Hosts are all names of the server, the Service's first.
	Hosts []string `json:"hosts,omitempty"`
	// Ports are those at which a URL with one of Hosts reaches the pod.
	Ports []string `json:"ports,omitempty"`
	// Targets are the objects whose caBundle the pod manages, each as kind[/name]. They include the registered objects.
	Targets []string `json:"targets,omitempty"`
	// Settle and ShutdownDelay are the options of those names.
	Settle        time.Duration `json:"settle,omitempty"`
	ShutdownDelay time.Duration `json:"shutdownDelay,omitempty"`

	// Source is the source in use. It is never "auto", and is empty until "auto" has selected one.
	Source string `json:"source,omitempty"`
	// SourceSecret is the Secret that the source reads, if any.
	SourceSecret string `json:"sourceSecret,omitempty"`
	// Secret is the Secret for a self-signed CA. ManagesSecret indicates that the pod
	// currently stores its CA there, and so handles rotation and revocation requests on it.
	Secret        string `json:"secret,omitempty"`
	ManagesSecret bool   `json:"keepsSecret,omitempty"`
	// MountDetected indicates that the source "auto" has found a mounted key pair, so the pod may have no permissions.
	MountDetected bool `json:"foundMount,omitempty"`
	// Fallback indicates that the pod serves a self-signed certificate in place of Source's.
	Fallback bool `json:"fallback,omitempty"`
	// UnderOLM indicates that OLM has mounted the certificate, and manages the webhooks and their caBundles.
	UnderOLM bool `json:"underOLM,omitempty"`

	// Chain is the served chain, leaf first, as DER.
	Chain [][]byte `json:"chain,omitempty"`
	// Roots are the roots that the pod requires in every caBundle, as DER.
	Roots [][]byte `json:"roots,omitempty"`
	// EarlierRoots are the Secret's earlier CAs, which a revocation includes, as DER.
	EarlierRoots [][]byte `json:"earlierRoots,omitempty"`

	// Server is zero for a server that is not package webhookserver's.
	Server ServerInfo `json:"server,omitzero"`

	// Unready is why the pod's certificate is not ready, or nil.
	Unready  *ProblemInfo  `json:"unready,omitempty"`
	Problems []ProblemInfo `json:"problems,omitempty"`
}

// ServerInfo describes a webhook server's TLS policy and client authentication.
type ServerInfo struct {
	TLS tlspolicy.Info `json:"tls"`
	// Callers is one of the values of bootstrap's Status.Callers.
	Callers string `json:"callers"`
	// UnknownCalls counts the requests without a known client certificate.
	UnknownCalls uint64 `json:"unknownCalls,omitempty"`
	// HasKnownCaller indicates that a request has had a client certificate that is still accepted.
	HasKnownCaller bool `json:"hasKnownCaller,omitempty"`
}

// ProblemInfo is a problem in a PodInfo.
type ProblemInfo struct {
	reconcile.Problem
	// Degraded is Reason.IsError in the pod's release, which may have reasons that the plugin does not know.
	Degraded bool `json:"degraded,omitempty"`
}

// NewPodInfo describes the replica with cfg and the state s. listenPort is 0 if it is unknown.
func NewPodInfo(cfg *config.Config, listenPort int, shutdownDelay time.Duration, s *Snapshot) PodInfo {
	info := PodInfo{
		Enabled:       true,
		Now:           s.Time,
		Namespace:     cfg.Service.Namespace,
		Service:       cfg.Service.Name,
		Hosts:         cfg.Profile.LeafSpec.Names,
		Ports:         cfg.Server(listenPort).Ports,
		Settle:        cfg.Timing.Settle,
		ShutdownDelay: shutdownDelay,
		Source:        s.Source.Name,
		SourceSecret:  cfg.SourceSecret.Name,
		Secret:        cfg.Secret.Name,
		ManagesSecret: s.ManagesSecret,
		MountDetected: s.MountDetected,
		Fallback:      s.Fallback,
		UnderOLM:      s.UnderOLM,
		Roots:         encodeDER(s.UsedRoots),
		EarlierRoots:  encodeDER(s.PreviousRoots),
		Server:        s.Server,
	}
	for _, ref := range cfg.AllTargets() {
		info.Targets = append(info.Targets, target.Name(ref))
	}
	if s.Serving != nil {
		info.Chain = encodeDER(s.Serving.Chain)
	}
	if s.NotReady != nil {
		info.Unready = new(newProblemInfo(*s.NotReady))
	}
	for _, problem := range s.Problems {
		info.Problems = append(info.Problems, newProblemInfo(problem))
	}
	return info
}

func newProblemInfo(problem reconcile.Problem) ProblemInfo {
	return ProblemInfo{Problem: problem, Degraded: problem.Reason.IsError()}
}

func encodeDER(certs []*x509.Certificate) (raw [][]byte) {
	for _, cert := range certs {
		raw = append(raw, cert.Raw)
	}
	return raw
}
