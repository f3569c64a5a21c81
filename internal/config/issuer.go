package config

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hookcert/hookcert/internal/resource"
)

// Issuer is the issuerRef of a cert-manager Certificate. Its JSON is part of a stored digest.
type Issuer struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// ParseIssuer parses Kind[.group]/name.
func ParseIssuer(text string) (Issuer, error) {
	qualifiedKind, name, _ := strings.Cut(text, "/")
	kind, group, hasGroup := strings.Cut(qualifiedKind, ".")
	if !hasGroup {
		group = resource.Certificates.Group
	}
	isBuiltIn := kind == "Issuer" || kind == "ClusterIssuer"
	if kind == "" || group == resource.Certificates.Group && !isBuiltIn ||
		len(validation.IsDNS1123Subdomain(name)) > 0 || len(validation.IsDNS1123Subdomain(group)) > 0 {
		return Issuer{}, fmt.Errorf("invalid value %q: must be Issuer/name, ClusterIssuer/name or Kind.group/name",
			text)
	}
	return Issuer{Group: group, Kind: kind, Name: name}, nil
}
