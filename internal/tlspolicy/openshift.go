package tlspolicy

import (
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// apiServer is the subset of OpenShift's apiservers.config.openshift.io that contains the TLS profile.
type apiServer struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Adherence string `json:"tlsAdherence"`
		Profile   struct {
			Type   string  `json:"type"`
			Custom profile `json:"custom"`
		} `json:"tlsSecurityProfile"`
	} `json:"spec"`
}

// profile is a TLS profile in OpenShift's format.
type profile struct {
	MinVersion string   `json:"minTLSVersion"`
	Ciphers    []string `json:"ciphers"`
	Groups     []string `json:"groups"`
}

// suiteIDs maps the OpenSSL names of the TLS 1.2 suites that Go considers secure to their IDs.
var suiteIDs = map[string]uint16{
	"ECDHE-ECDSA-AES128-GCM-SHA256": tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-RSA-AES128-GCM-SHA256":   tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-ECDSA-AES256-GCM-SHA384": tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-RSA-AES256-GCM-SHA384":   tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-ECDSA-CHACHA20-POLY1305": tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-RSA-CHACHA20-POLY1305":   tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-ECDSA-AES128-SHA":        tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA,
	"ECDHE-RSA-AES128-SHA":          tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,
	"ECDHE-ECDSA-AES256-SHA":        tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA,
	"ECDHE-RSA-AES256-SHA":          tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA,
}

// The cluster stores only the name of a predefined profile, so these values duplicate OpenShift's table.
var (
	predefinedGroups    = []string{"X25519MLKEM768", "X25519", "secp256r1", "secp384r1"}
	intermediateCiphers = []string{
		"ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-GCM-SHA256",
		"ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-RSA-AES256-GCM-SHA384",
		"ECDHE-ECDSA-CHACHA20-POLY1305", "ECDHE-RSA-CHACHA20-POLY1305",
	}
	oldCiphers = slices.Concat(intermediateCiphers, []string{
		"ECDHE-ECDSA-AES128-SHA", "ECDHE-RSA-AES128-SHA", "ECDHE-ECDSA-AES256-SHA", "ECDHE-RSA-AES256-SHA",
	})
)

// requiresAdherence reports whether every component must apply the profile. An unknown value counts as true.
func (s *apiServer) requiresAdherence() bool {
	return s.Spec.Adherence != "" && s.Spec.Adherence != "LegacyAdheringComponentsOnly"
}

// resolveProfile returns the cluster's profile and its name.
func (s *apiServer) resolveProfile() (string, profile) {
	switch name := s.Spec.Profile.Type; name {
	case "Custom":
		return name, s.Spec.Profile.Custom
	case "Modern":
		return name, profile{MinVersion: "VersionTLS13", Groups: predefinedGroups}
	case "Old":
		return name, profile{Ciphers: oldCiphers, Groups: predefinedGroups}
	}
	return "Intermediate", profile{Ciphers: intermediateCiphers, Groups: predefinedGroups}
}

// buildPolicy returns explicit, with each unset field taken from the settings of p that Go supports. The minimum
// version is at least TLS 1.2. key is the public key of the served certificate, or nil if unknown.
func (p profile) buildPolicy(explicit Policy, key crypto.PublicKey) (Policy, error) {
	policy := Policy{minVersion: tls.VersionTLS12}
	if p.MinVersion == "VersionTLS13" {
		policy.minVersion = tls.VersionTLS13
	}
	for _, name := range p.Ciphers {
		if id, ok := suiteIDs[name]; ok {
			policy.suites = append(policy.suites, id)
		} else if suite, err := findSuite(name); err == nil &&
			slices.Contains(suite.SupportedVersions, tls.VersionTLS12) {
			policy.suites = append(policy.suites, suite.ID)
		}
	}
	for _, name := range p.Groups {
		if id, ok := findGroup(name); ok {
			policy.groups = append(policy.groups, id)
		}
	}
	allowsTLS12 := policy.minVersion == tls.VersionTLS12
	policy = explicit.withDefaults(policy)
	if len(p.Groups) > 0 && len(policy.groups) == 0 {
		return policy, fmt.Errorf("has none of the groups that this build supports, only %s; add another",
			strings.Join(p.Groups, ", "))
	}
	supportsKey := func(id uint16) bool { return suiteSupportsKey(id, key) }
	if allowsTLS12 && policy.minVersion == tls.VersionTLS12 && !slices.ContainsFunc(policy.suites, supportsKey) {
		return policy, errors.New("has no secure TLS 1.2 cipher suite for the certificate's key type; " +
			"add one, or change --webhook-cert-key-algorithm")
	}
	return policy, nil
}

func suiteSupportsKey(suite uint16, key crypto.PublicKey) bool {
	_, isRSA := key.(*rsa.PublicKey)
	return key == nil || isRSA == strings.Contains(tls.CipherSuiteName(suite), "_RSA_")
}
