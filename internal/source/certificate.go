package source

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

// MinCertManagerLifetime is the shortest duration that cert-manager accepts.
const MinCertManagerLifetime = time.Hour

// certificate is the subset of cert-manager's Certificate that hookcert sets or reads, so that no cert-manager
// code is linked.
type certificate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              certificateSpec `json:"spec"`
	Status            struct {
		Conditions  []metav1.Condition `json:"conditions"`
		RenewalTime metav1.Time        `json:"renewalTime"`
	} `json:"status,omitzero"`
}

type certificateSpec struct {
	SecretName  string          `json:"secretName"`
	IssuerRef   config.Issuer   `json:"issuerRef"`
	DNSNames    []string        `json:"dnsNames"`
	IPAddresses []string        `json:"ipAddresses"`
	Duration    metav1.Duration `json:"duration"`
	Usages      []string        `json:"usages"`
	PrivateKey  struct {
		Algorithm      string `json:"algorithm,omitempty"`
		Size           int    `json:"size,omitempty"`
		RotationPolicy string `json:"rotationPolicy"`
	} `json:"privateKey"`
	SecretTemplate     resource.Metadata `json:"secretTemplate,omitzero"`
	certificateSubject `json:",inline"`
}

// certificateSubject is required by issuers such as Vault and Venafi. It is excluded from the declaration's
// digest, because a change to the subject alone does not justify a new certificate.
type certificateSubject struct {
	CommonName     string         `json:"commonName,omitempty"`
	Subject        map[string]any `json:"subject,omitempty"`
	LiteralSubject string         `json:"literalSubject,omitempty"`
}

func (s certificateSubject) isEmpty() bool {
	return s.CommonName == "" && s.LiteralSubject == "" && len(s.Subject) == 0
}

// newCertificateSubject returns a subject for a Service's DNS name.
func newCertificateSubject(name string) certificateSubject {
	if len(name) <= pki.MaxCommonName {
		return certificateSubject{CommonName: name}
	}
	service, _, _ := strings.Cut(name, ".")
	return certificateSubject{Subject: map[string]any{"organizationalUnits": []string{service}}}
}

func newCertificateSpec(secretName string, issuer config.Issuer, profile pki.Profile) certificateSpec {
	s := certificateSpec{
		SecretName: secretName,
		IssuerRef:  issuer,
		Duration:   metav1.Duration{Duration: profile.Lifetime},
		Usages:     []string{"digital signature", "server auth"},
	}
	dns, ips := profile.LeafSpec.Split()
	// An empty list is sent too, because server-side apply reverts an external edit only in a field that it
	// sets.
	s.DNSNames = dns
	s.IPAddresses = []string{}
	for _, ip := range ips {
		s.IPAddresses = append(s.IPAddresses, ip.String())
	}
	if profile.LeafSpec.ClientAuth {
		s.Usages = append(s.Usages, "client auth")
	}
	s.PrivateKey.Algorithm = profile.Algorithm.Family
	s.PrivateKey.Size = profile.Algorithm.Bits
	s.PrivateKey.RotationPolicy = "Always"
	return s
}
