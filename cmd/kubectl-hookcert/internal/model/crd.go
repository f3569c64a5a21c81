package model

import (
	"slices"

	"github.com/hookcert/hookcert/internal/target"
)

// StorageVersion returns the version in which a CRD stores new objects. It is zero for any other target.
func (t *Target) StorageVersion() target.CRDVersion {
	for _, version := range t.Object.Versions {
		if version.Storage {
			return version
		}
	}
	return target.CRDVersion{}
}

// OtherServedVersions returns the names of the versions that a CRD serves, except its storage version.
func (t *Target) OtherServedVersions() []string {
	var names []string
	for _, version := range t.Object.Versions {
		if version.Served && !version.Storage {
			names = append(names, version.Name)
		}
	}
	return names
}

// OtherStoredVersions returns a CRD's status.storedVersions, except its storage version.
func (t *Target) OtherStoredVersions() []string {
	storage := t.StorageVersion().Name
	return slices.DeleteFunc(slices.Clone(t.Object.StoredVersions), func(name string) bool { return name == storage })
}

// HasNothingToConvert reports whether the target is a CRD whose webhook the API server never
// calls, because it neither serves nor has stored any version but its storage version.
func (t *Target) HasNothingToConvert() bool {
	return t.Ref.Type == target.CRD && len(t.OtherServedVersions()) == 0 && len(t.OtherStoredVersions()) == 0
}

// WorksWithoutConversion reports whether the target is a CRD that serves its objects without its webhook.
func (t *Target) WorksWithoutConversion() bool {
	return t.HasNothingToConvert() && t.StorageVersion().Served
}
