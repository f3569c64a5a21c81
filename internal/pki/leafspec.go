package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
)

// LeafSpec contains the names and usages for which a leaf certificate must be valid.
type LeafSpec struct {
	// Names contains DNS names and IP addresses. The Service's DNS name is first.
	Names      []string
	ClientAuth bool
}

// NewLeafSpec returns the names and usages for which leaf is valid.
func NewLeafSpec(leaf *x509.Certificate) LeafSpec {
	s := LeafSpec{
		Names:      slices.Clone(leaf.DNSNames),
		ClientAuth: slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth),
	}
	for _, ip := range leaf.IPAddresses {
		s.Names = append(s.Names, ip.String())
	}
	return s
}

// Union returns a LeafSpec that satisfies both s and other.
func (s LeafSpec) Union(other LeafSpec) LeafSpec {
	names := slices.Clone(s.Names)
	for _, name := range other.Names {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return LeafSpec{Names: names, ClientAuth: s.ClientAuth || other.ClientAuth}
}

// Includes reports whether s satisfies other.
func (s LeafSpec) Includes(other LeafSpec) bool {
	union := s.Union(other)
	return len(union.Names) == len(s.Names) && union.ClientAuth == s.ClientAuth
}

// Split partitions Names into DNS names and IP addresses.
func (s LeafSpec) Split() (dnsNames []string, ips []net.IP) {
	for _, name := range s.Names {
		if ip := net.ParseIP(name); ip != nil {
			ips = append(ips, ip)
		} else {
			dnsNames = append(dnsNames, name)
		}
	}
	return dnsNames, ips
}

// Check returns an error that describes the first name or usage of s that leaf is missing.
func (s LeafSpec) Check(leaf *x509.Certificate) error {
	for _, name := range s.Names {
		if err := leaf.VerifyHostname(name); err != nil {
			return fmt.Errorf("%w; reissue it with the subject alternative name %s", err, name)
		}
	}
	if !allowsUsage(leaf, x509.ExtKeyUsageServerAuth) {
		return errors.New("the certificate is not valid for server authentication; " +
			"reissue it with the extended key usage serverAuth")
	}
	if s.ClientAuth && !allowsUsage(leaf, x509.ExtKeyUsageClientAuth) {
		return errors.New("the certificate is not valid for client authentication; " +
			"reissue it with the extended key usage clientAuth, or turn off --webhook-cert-client-auth")
	}
	return nil
}

func allowsUsage(leaf *x509.Certificate, usage x509.ExtKeyUsage) bool {
	unrestricted := len(leaf.ExtKeyUsage) == 0 && len(leaf.UnknownExtKeyUsage) == 0
	return unrestricted ||
		slices.Contains(leaf.ExtKeyUsage, usage) ||
		slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
}
