package resource

import (
	"bytes"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FieldManager is the field manager name of every write that hookcert makes.
const FieldManager = "hookcert"

// UnknownFieldManager is the placeholder for a writer that has no managedFields entry.
const UnknownFieldManager = "unknown"

// LastFieldManager returns the field manager that most likely reverted hookcert's write to field.
// That is the owner of field or, because a removed field has no owner, the most recent field
// manager other than [FieldManager].
func LastFieldManager(entries []metav1.ManagedFieldsEntry, field string) string {
	var latest *metav1.ManagedFieldsEntry
	for i, entry := range entries {
		switch {
		case entry.Manager == FieldManager || entry.Subresource != "":
		case ownsField(entry, field):
			return entry.Manager
		case latest == nil || !entry.Time.Before(latest.Time):
			latest = &entries[i]
		}
	}
	if latest == nil {
		return UnknownFieldManager
	}
	return latest.Manager
}

// LastWriteTime returns the time of the last write by the field manager that owns field, or the zero
// time.
func LastWriteTime(entries []metav1.ManagedFieldsEntry, field string) time.Time {
	for _, entry := range entries {
		if entry.Time != nil && ownsField(entry, field) {
			return entry.Time.Time
		}
	}
	return time.Time{}
}

// LastExternalWriteTime returns the time of the latest write by an owner of field other than
// [FieldManager], or the zero time.
func LastExternalWriteTime(entries []metav1.ManagedFieldsEntry, field string) (latest time.Time) {
	for _, entry := range entries {
		if entry.Manager != FieldManager && entry.Time != nil && entry.Time.After(latest) && ownsField(entry, field) {
			latest = entry.Time.Time
		}
	}
	return latest
}

func ownsField(entry metav1.ManagedFieldsEntry, field string) bool {
	if entry.FieldsV1 == nil {
		return false
	}
	// MarshalJSON is the only accessor for the raw bytes that every supported apimachinery version
	// has.
	fields, err := entry.FieldsV1.MarshalJSON()
	return err == nil && bytes.Contains(fields, []byte(`"f:`+field+`"`))
}
