// Package tlspolicy computes the TLS versions, cipher suites and key exchange groups that a server allows,
// from its flags and from OpenShift's TLS profile.
package tlspolicy

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/internal/envflag"
)

// The flags that set a policy.
const (
	MinVersionFlag   = "webhook-tls-min-version"
	CipherSuitesFlag = "webhook-tls-cipher-suites"
	GroupsFlag       = "webhook-tls-groups"
	ProfileFlag      = "webhook-tls-profile"
)

// Policy is a set of TLS settings. A zero field leaves the matching field of a tls.Config unchanged.
type Policy struct {
	minVersion uint16
	suites     []uint16
	groups     []tls.CurveID
}

// groupIDs maps the IANA names of the key exchange groups to their IDs.
var groupIDs = map[string]tls.CurveID{
	"X25519":             tls.X25519,
	"secp256r1":          tls.CurveP256,
	"secp384r1":          tls.CurveP384,
	"secp521r1":          tls.CurveP521,
	"X25519MLKEM768":     tls.X25519MLKEM768,
	"SecP256r1MLKEM768":  tls.SecP256r1MLKEM768,
	"SecP384r1MLKEM1024": tls.SecP384r1MLKEM1024,
}

// findGroup returns the group whose IANA name or Go name is name, ignoring case.
func findGroup(name string) (tls.CurveID, bool) {
	for standardName, id := range groupIDs {
		if strings.EqualFold(name, standardName) || strings.EqualFold(name, id.String()) {
			return id, true
		}
	}
	return 0, false
}

// Parse returns the policy for the values of MinVersionFlag, CipherSuitesFlag and GroupsFlag.
func Parse(minVersion string, suites, groups []string) (Policy, error) {
	var p Policy
	switch minVersion {
	case "":
	case "VersionTLS12":
		p.minVersion = tls.VersionTLS12
	case "VersionTLS13":
		p.minVersion = tls.VersionTLS13
	default:
		return p, fmt.Errorf("%s: invalid value %q: must be VersionTLS12 or VersionTLS13; "+
			"earlier versions are insecure",
			envflag.Label(MinVersionFlag), minVersion)
	}
	for _, name := range suites {
		suite, err := findSuite(name)
		if err != nil {
			return p, fmt.Errorf("%s: %w", envflag.Label(CipherSuitesFlag), err)
		}
		// Published TLS profiles also list the cipher suites of TLS 1.3. Go always
		// enables those suites, so they are accepted and skipped.
		if slices.Contains(suite.SupportedVersions, tls.VersionTLS12) {
			p.suites = append(p.suites, suite.ID)
		}
	}
	for _, name := range groups {
		id, ok := findGroup(name)
		if !ok {
			known := slices.DeleteFunc(slices.Sorted(maps.Keys(groupIDs)), func(name string) bool {
				_, ok := findGroup(name)
				return !ok
			})
			return p, fmt.Errorf("%s: unknown group %q: must be one of %s",
				envflag.Label(GroupsFlag), name, strings.Join(known, ", "))
		}
		p.groups = append(p.groups, id)
	}
	switch {
	case len(p.suites) > 0 && p.minVersion == tls.VersionTLS13:
		return p, fmt.Errorf("%s: suites of TLS 1.2 have no effect with --%s=VersionTLS13; unset one of the two flags",
			envflag.Label(CipherSuitesFlag), MinVersionFlag)
	case len(p.suites) == 0 && len(suites) > 0 && p.minVersion != tls.VersionTLS13:
		return p, fmt.Errorf("%s: lists no suite of TLS 1.2; add one, or set --%s=VersionTLS13",
			envflag.Label(CipherSuitesFlag), MinVersionFlag)
	}
	return p, nil
}

func findSuite(name string) (*tls.CipherSuite, error) {
	// Kubernetes also accepts the names of the two ChaCha20 suites without the _SHA256 suffix.
	hasName := func(s *tls.CipherSuite) bool {
		return s.Name == name || (strings.HasSuffix(name, "_WITH_CHACHA20_POLY1305") && s.Name == name+"_SHA256")
	}
	secure := tls.CipherSuites()
	if i := slices.IndexFunc(secure, hasName); i >= 0 {
		return secure[i], nil
	}
	problem := "unknown"
	if slices.ContainsFunc(tls.InsecureCipherSuites(), hasName) {
		problem = "insecure"
	}
	names := make([]string, len(secure))
	for i, suite := range secure {
		names[i] = suite.Name
	}
	return nil, fmt.Errorf("%s cipher suite %q: must be one of %s", problem, name, strings.Join(names, ", "))
}

// withDefaults returns p with each unset field taken from defaults.
func (p Policy) withDefaults(defaults Policy) Policy {
	p.minVersion = cmp.Or(p.minVersion, defaults.minVersion)
	if p.suites == nil {
		p.suites = defaults.suites
	}
	if p.groups == nil {
		p.groups = defaults.groups
	}
	return p
}

func (p Policy) isZero() bool { return p.minVersion == 0 && p.suites == nil && p.groups == nil }

func (p Policy) applyTo(cfg *tls.Config) {
	if cfg.MaxVersion < p.minVersion {
		cfg.MaxVersion = 0
	}
	p = p.withDefaults(newPolicyFromConfig(cfg))
	cfg.MinVersion = p.minVersion
	cfg.CipherSuites = p.suites
	cfg.CurvePreferences = p.groups
}

func newPolicyFromConfig(cfg *tls.Config) Policy {
	return Policy{minVersion: cfg.MinVersion, suites: cfg.CipherSuites, groups: cfg.CurvePreferences}
}

// buildTLSInfo returns the names of p's settings. It omits the cipher suites if the minimum version is TLS 1.3.
func (p Policy) buildTLSInfo() Info {
	versionName := tls.VersionName(cmp.Or(p.minVersion, tls.VersionTLS12))
	info := Info{MinVersion: strings.NewReplacer("TLS 1.", "VersionTLS1").Replace(versionName)}
	for _, id := range p.suites {
		if p.minVersion < tls.VersionTLS13 {
			info.CipherSuites = append(info.CipherSuites, tls.CipherSuiteName(id))
		}
	}
	for _, id := range p.groups {
		for name := range groupIDs {
			if groupIDs[name] == id {
				info.Groups = append(info.Groups, name)
			}
		}
	}
	return info
}
