package config

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hookcert/hookcert/internal/resource"
)

// Owner selects the ClusterRoles that own the registered objects. The garbage collector never deletes a
// cluster-scoped object with a namespaced owner, and a ClusterRole is the one cluster-scoped object
// that every uninstall deletes.
type Owner struct {
	// Ref has no name if the owners are the ClusterRoles that OLM generated for the CSV.
	Ref resource.Ref
	// LabelSelector selects those ClusterRoles.
	LabelSelector string
}

// ParseOwner parses "olm" or "clusterrole/name".
func ParseOwner(text string) (*Owner, error) {
	if text == "olm" {
		return &Owner{Ref: resource.Ref{Type: resource.ClusterRoles}}, nil
	}
	if name, ok := strings.CutPrefix(text, "clusterrole/"); ok && name != "" && !strings.ContainsAny(name, "/%") {
		return &Owner{Ref: resource.ClusterRoles.Named("", name)}, nil
	}
	return nil, fmt.Errorf("invalid value %q: must be olm, clusterrole/name or none", text)
}

// SetCSV sets the running ClusterServiceVersion. It has no effect on an owner with a name.
func (o *Owner) SetCSV(namespace, name string) error {
	if o.Ref.Name != "" {
		return nil
	}
	if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return errors.New("olm requires the CSV's name in OPERATOR_CONDITION_NAME, which OLM v0 sets; " +
			"elsewhere use clusterrole/name, as kubectl hookcert bundle --olm=v1 does")
	}
	o.LabelSelector = labels.Set{
		"olm.owner":           name,
		"olm.owner.namespace": namespace,
		"olm.owner.kind":      "ClusterServiceVersion",
	}.String()
	return nil
}
