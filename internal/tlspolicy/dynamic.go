package tlspolicy

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hookcert/hookcert/internal/envflag"
)

// The values of --webhook-tls-profile.
const (
	Auto    = "auto"
	Cluster = "cluster"
	None    = "none"
)

// DynamicPolicy is the policy for new handshakes: the flags, combined with the cluster's profile
// that a [ProfileWatcher] sets. It is safe for concurrent use.
type DynamicPolicy struct {
	explicit Policy
	mode     string
	// profile is nil while no cluster profile applies.
	profile atomic.Pointer[activeProfile]
}

type activeProfile struct {
	name string
	Policy
}

// Info describes the settings in effect. The JSON form is part of the pod's description.
type Info struct {
	Profile      string   `json:"profile,omitempty"`
	MinVersion   string   `json:"minVersion"`
	CipherSuites []string `json:"cipherSuites,omitempty"`
	Groups       []string `json:"groups,omitempty"`
}

// NewDynamicPolicy returns a policy that starts with only the explicit settings. mode is the value of ProfileFlag.
func NewDynamicPolicy(explicit Policy, mode string) (*DynamicPolicy, error) {
	mode = cmp.Or(mode, Auto)
	if !slices.Contains([]string{Auto, Cluster, None}, mode) {
		return nil, fmt.Errorf("%s: invalid value %q: must be auto, cluster or none", envflag.Label(ProfileFlag), mode)
	}
	return &DynamicPolicy{explicit: explicit, mode: mode}, nil
}

// Required reports whether the server must not become ready without the cluster's profile.
func (p *DynamicPolicy) Required() bool { return p.mode == Cluster }

func (p *DynamicPolicy) loadCurrent() activeProfile {
	if profile := p.profile.Load(); profile != nil {
		return *profile
	}
	return activeProfile{Policy: p.explicit}
}

// Configure makes each handshake with cfg use the policy that is in effect at that time. That also
// applies to the configurations that an existing cfg.GetConfigForClient returns.
func (p *DynamicPolicy) Configure(cfg *tls.Config) {
	p.explicit.applyTo(cfg)
	getConfig := cfg.GetConfigForClient
	cfg.GetConfigForClient = func(hello *tls.ClientHelloInfo) (selected *tls.Config, err error) {
		if getConfig != nil {
			selected, err = getConfig(hello)
		}
		policy := p.loadCurrent()
		if err != nil || policy.isZero() {
			return selected, err
		}
		selected = cmp.Or(selected, cfg).Clone()
		policy.applyTo(selected)
		return selected, nil
	}
}

// Describe returns the settings in effect for a server with cfg.
func (p *DynamicPolicy) Describe(cfg *tls.Config) Info {
	policy := p.loadCurrent()
	info := policy.withDefaults(newPolicyFromConfig(cfg)).buildTLSInfo()
	info.Profile = policy.name
	return info
}
