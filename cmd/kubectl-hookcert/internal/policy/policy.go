// Package policy makes the ValidatingAdmissionPolicy that confines an operator to its own caBundle.
package policy

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/internal/resource"
)

//go:embed policy.yaml
var text string

// The types of the two objects.
var (
	Policies = resource.Type{Group: "admissionregistration.k8s.io", Plural: "validatingadmissionpolicies", Kind: "ValidatingAdmissionPolicy"}
	Bindings = resource.Type{Group: "admissionregistration.k8s.io", Plural: "validatingadmissionpolicybindings", Kind: "ValidatingAdmissionPolicyBinding"}
)

// Manifest is a policy and its binding. The fields are put into it as they are, so they may be a template's.
type Manifest struct {
	Policy, Binding string
	// Users and Hosts are CEL lists of the account's user names, and of the names that it serves.
	Users, Hosts string
	// Rules are the lines of the list resourceRules, indented by four spaces.
	Rules string
}

// YAML returns the two documents.
func (m Manifest) YAML() string {
	return strings.NewReplacer("$POLICY", m.Policy, "$BINDING", m.Binding, "$USERS", m.Users, "$HOSTS", m.Hosts, "$RULES", m.Rules).Replace(text)
}

// Literal returns a CEL expression for a string or a list of strings.
func Literal[T string | []string](value T) string {
	raw, _ := json.Marshal(value) // Strings always encode, and CEL reads JSON's.
	return string(raw)
}

// Rules returns the rules that match the operator's writes to its targets, and the creation of its Secrets.
func Rules(objects []resource.Ref) string {
	var kinds []resource.Type
	names := map[resource.Type][]string{}
	for _, ref := range objects {
		if names[ref.Type] == nil {
			kinds = append(kinds, ref.Type)
		}
		if !slices.Contains(names[ref.Type], ref.Name) {
			names[ref.Type] = append(names[ref.Type], ref.Name)
		}
	}
	var lines []string
	for _, kind := range kinds {
		operation := "UPDATE"
		if kind == resource.Secrets {
			operation = "CREATE" // A Secret's type cannot change.
		}
		lines = append(lines, fmt.Sprintf("    - {apiGroups: [%q], apiVersions: [\"*\"], resources: [%s], operations: [%s], resourceNames: %s}", kind.Group, kind.Plural, operation, Literal(names[kind])))
	}
	return strings.Join(lines, "\n")
}
