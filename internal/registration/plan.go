package registration

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/target"
)

type action int

const (
	actionNone action = iota
	// actionSkipUnmanaged does not write, because the object belongs to another installation.
	actionSkipUnmanaged
	// actionApply creates the object, or applies a changed declaration.
	actionApply
	// actionAddOwners only adds ownerReferences.
	actionAddOwners
	// actionSetConversion points a CRD's conversion webhook at this server.
	actionSetConversion
)

// planAction returns the write that live, which may be nil, requires apart from drift. isRegistered
// indicates that the object has already had this process's declaration and owners.
func (d Declaration) planAction(live *target.Target, owners []metav1.OwnerReference, isRegistered bool) action {
	isOtherInstallation := func(host string) bool {
		return host != target.ServiceHost(placeholderNamespace, PlaceholderService)
	}
	isCRD := d.Ref.Type == target.CRD
	switch {
	case live == nil && isCRD, live != nil && live.ExternalInjector != "":
		return actionNone
	case live == nil:
		return actionApply
	case len(live.Entries) == 0 && slices.ContainsFunc(live.OtherHosts, isOtherInstallation):
		return actionSkipUnmanaged
	case isCRD && (len(live.Entries) == 0 || !isRegistered && live.Declaration != d.digest):
		return actionSetConversion
	case isCRD: // A CRD never gets an owner: its garbage collection would delete the users' objects.
		return actionNone
	case !isRegistered && live.Declaration != d.digest:
		return actionApply
	case !isRegistered && len(mergeOwners(live.Owners, owners)) > len(live.Owners):
		return actionAddOwners
	}
	return actionNone
}

// appliesTo reports whether live, which may be nil, should match d. It should not if another
// version or installation of the operator has declared it since.
func (d Declaration) appliesTo(live *target.Target, isRegistered bool) bool {
	return live != nil &&
		(live.Declaration == d.digest || isRegistered && live.Declaration == "" && live.ExternalInjector == "")
}

// isSuperseded reports whether another version of the operator has declared live, which may be nil.
func (d Declaration) isSuperseded(live *target.Target) bool {
	return live != nil && live.ExternalInjector == "" && live.Declaration != "" && live.Declaration != d.digest
}
