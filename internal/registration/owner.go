package registration

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// OwnerResolver looks up the ownerReferences for the registered objects, once per process.
type OwnerResolver struct {
	api kube.API
	// owner is nil if the objects get no ownerReferences.
	owner      *config.Owner
	retrier    *reconcile.Retrier
	references []metav1.OwnerReference
}

// NewOwnerResolver returns a resolver for owner, which may be nil.
func NewOwnerResolver(client kube.Client, owner *config.Owner) *OwnerResolver {
	return &OwnerResolver{api: client.API, owner: owner, retrier: client.NewRetrier()}
}

// Reconcile returns the references. Until they are known, ok is false and readiness is blocked.
func (r *OwnerResolver) Reconcile(result *reconcile.Result) (references []metav1.OwnerReference, ok bool) {
	if r.owner == nil || r.references != nil {
		return r.references, true
	}
	if r.retrier.CanStart(result) {
		r.retrier.Start(func(ctx context.Context) (func(), error) {
			references, err := listOwners(ctx, r.api, r.owner)
			return func() { r.references = references }, err
		})
	}
	r.retrier.ReportPending(r.owner.Ref, "looking up the owner", result)
	return nil, false
}

func listOwners(ctx context.Context, api kube.API, owner *config.Owner) ([]metav1.OwnerReference, error) {
	roles, err := kube.List(ctx, api, owner.Ref, owner.LabelSelector, kube.Decode[metav1.PartialObjectMetadata])
	if err != nil {
		return nil, err
	}
	if len(roles) == 0 {
		return nil, &reconcile.Error{
			Reason: reconcile.OwnerMissing,
			Err: errors.New("the owner that --webhook-cert-owner names does not exist, so nothing is registered; " +
				"create it, or correct the flag"),
		}
	}
	var references []metav1.OwnerReference
	for _, role := range roles {
		references = append(references, metav1.OwnerReference{
			APIVersion: owner.Ref.APIVersion(),
			Kind:       owner.Ref.Kind,
			Name:       role.Name,
			UID:        role.UID,
		})
	}
	return references, nil
}

// mergeOwners returns existing with the missing ones of additional. During an upgrade the
// ClusterRoles of both versions are owners, so the object survives the deletion of either.
func mergeOwners(existing, additional []metav1.OwnerReference) []metav1.OwnerReference {
	merged := slices.Clone(existing)
	for _, owner := range additional {
		if !slices.ContainsFunc(merged, func(other metav1.OwnerReference) bool { return other.UID == owner.UID }) {
			merged = append(merged, owner)
		}
	}
	return merged
}
