package bootstrap

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
)

// The types of [Status.Conditions].
const (
	// ConditionReady is the result of [Bootstrapper.ReadyCheck].
	ConditionReady = "Ready"
	// ConditionTrusted indicates that every verified target currently trusts the serving
	// certificate. It is Unknown if there is no such target, or if a watch is failing.
	ConditionTrusted = "Trusted"
	// ConditionDegraded indicates a problem that requires an admin to act, even if calls still succeed.
	ConditionDegraded = "Degraded"
)

// Status is one replica's state. It contains no private key.
type Status struct {
	// Conditions can be aggregated into an operator's own conditions. Before Start there is only Ready.
	Conditions []metav1.Condition `json:"conditions"`
	// Source is the active source, never "auto". SourceReason explains why it was selected.
	Source       string `json:"source,omitempty"`
	SourceReason string `json:"sourceReason,omitempty"`
	// Fallback indicates that a self-signed certificate is served instead of Source's.
	Fallback bool `json:"fallback"`
	// Chain is the serving certificate chain, leaf first.
	Chain []CertificateStatus `json:"chain,omitempty"`
	// NextRenewal is when the serving certificate will be replaced. It is zero if
	// an external issuer renews it and has not reported a time.
	NextRenewal time.Time      `json:"nextRenewal,omitzero"`
	Targets     []TargetStatus `json:"targets,omitempty"`
	// ForeignRoots are in some target's caBundle, though hookcert did not generate them
	// and this replica does not use them. Only a revocation or an admin removes them.
	ForeignRoots []CertificateStatus `json:"foreignRoots,omitempty"`
	// TLS and Callers are set if package webhookserver runs the bootstrapper. Callers
	// is one of the constants such as [CallersAuthenticated].
	TLS      TLSStatus `json:"tls,omitzero"`
	Callers  string    `json:"callers,omitempty"`
	Problems []Problem `json:"problems,omitempty"`
}

// TLSStatus is the TLS policy for new handshakes.
type TLSStatus struct {
	// Profile is the name of OpenShift's TLS profile, if that is applied.
	Profile string `json:"profile,omitempty"`
	// MinVersion is "VersionTLS12" or "VersionTLS13".
	MinVersion string `json:"minVersion"`
	// CipherSuites are those of TLS 1.2, and Groups are the key exchange groups.
	// An empty list means Go's defaults.
	CipherSuites []string `json:"cipherSuites,omitempty"`
	Groups       []string `json:"groups,omitempty"`
}

// CertificateStatus describes a certificate.
type CertificateStatus struct {
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	// Serial is in hexadecimal.
	Serial string `json:"serial"`
	// Fingerprint is the certificate's SHA-256, in hexadecimal.
	Fingerprint string `json:"fingerprint"`
	// Names are the DNS names and IP addresses.
	Names     []string  `json:"names,omitempty"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
}

// TargetStatus reports whether a target trusts the serving certificate.
type TargetStatus struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// State is one of the constants such as [StateTrusted].
	State string `json:"state"`
	// Reason is a human-readable explanation of State.
	Reason string `json:"reason,omitempty"`
}

// Problem is a current deviation from the desired state.
type Problem struct {
	// Reason is one of the constants such as [ReasonForbidden].
	Reason string `json:"reason"`
	// Object names the affected object. Message gives the cause and the fix.
	Object  string `json:"object"`
	Message string `json:"message"`
	// Rule is the missing RBAC rule as YAML, if Reason is [ReasonForbidden].
	Rule string `json:"rule,omitempty"`
}

// Status returns the replica's state. It makes no request.
func (b *Bootstrapper) Status() Status {
	snapshot := b.store.Load()
	status := Status{
		Conditions:   slices.Clone(snapshot.Conditions),
		Source:       snapshot.Source.Name,
		SourceReason: snapshot.Source.Reason,
		Fallback:     snapshot.Fallback,
		NextRenewal:  snapshot.RenewAt,
		ForeignRoots: describeCertificates(snapshot.ForeignRoots),
		TLS:          TLSStatus(snapshot.Server.TLS),
		Callers:      snapshot.Server.Callers,
	}
	status.TLS.CipherSuites = slices.Clone(status.TLS.CipherSuites)
	status.TLS.Groups = slices.Clone(status.TLS.Groups)
	if snapshot.Serving != nil {
		status.Chain = describeCertificates(snapshot.Serving.Chain)
	}
	for _, t := range snapshot.Targets {
		status.Targets = append(status.Targets, TargetStatus{
			Kind: t.Kind, Name: t.Name, State: string(t.State), Reason: t.Reason,
		})
	}
	for _, p := range snapshot.Problems {
		status.Problems = append(status.Problems, Problem{
			Reason: string(p.Reason), Object: p.Object, Message: p.Message, Rule: p.Rule,
		})
	}
	return status
}

func describeCertificates(certs []*x509.Certificate) (statuses []CertificateStatus) {
	for _, cert := range certs {
		statuses = append(statuses, CertificateStatus{
			Subject:     cert.Subject.String(),
			Issuer:      cert.Issuer.String(),
			Serial:      fmt.Sprintf("%X", cert.SerialNumber),
			Fingerprint: pki.Fingerprint(cert),
			Names:       pki.NewLeafSpec(cert).Names,
			NotBefore:   cert.NotBefore,
			NotAfter:    cert.NotAfter,
		})
	}
	return statuses
}

// StatusHandler serves [Bootstrapper.Status] as JSON, for a metrics server's ExtraHandlers.
func (b *Bootstrapper) StatusHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, b.Status()) })
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // It fails only if the client has disconnected.
}
