// Package registration creates the objects that reference this server, for an operator whose
// packaging cannot: an OLM bundle with no webhookdefinitions.
//
// An object is updated in place once per process, and only if its declaration has changed. After
// that it is recreated if it is deleted, and any other edit is drift, which is reported or reverted.
// No object is ever deleted, because a restart must not leave a time in which a fail-closed webhook is not called.
package registration

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/target"
)

// maxReportedDiffs is the number of differences that a message lists.
const maxReportedDiffs = 5

// Registrar manages one declared object, except for its caBundles after creation.
type Registrar struct {
	declaration Declaration
	client      kube.Client
	cfg         config.Registration
	object      *kube.Resource[target.Target]

	// isRegistered indicates that the object has had this process's declaration and owners.
	isRegistered bool
	// effectiveTime is the monotonic time by which the API server has loaded the last write.
	effectiveTime time.Time
}

// Input is the controller's state that a Registrar depends on.
type Input struct {
	// Roots become the caBundle of a new object or webhook.
	Roots  []*x509.Certificate
	Owners []metav1.OwnerReference
}

// NewRegistrar returns the registrar that applies declaration to object. The caller runs the watch of object.
func NewRegistrar(
	client kube.Client, cfg config.Registration, declaration Declaration, object *kube.Resource[target.Target],
) *Registrar {
	return &Registrar{declaration: declaration, client: client, cfg: cfg, object: object}
}

// Reconcile applies the declaration, and blocks readiness until it is in effect.
func (r *Registrar) Reconcile(in Input, result *reconcile.Result) {
	r.object.Refresh(result)
	if !r.object.HasSynced() {
		return
	}
	live := r.object.Object()
	object := r.declaration.Ref.String()
	action := r.declaration.planAction(live, in.Owners, r.isRegistered)
	isPending := action != actionNone || !result.HasReached(r.effectiveTime)
	cause := reconcile.NewStartingCause(object, "being registered")

	desired := kube.Desired{Reload: buildReload(live, result.Now.API)}
	var drift []string
	switch action {
	case actionNone, actionSkipUnmanaged:
		drift = r.checkDrift(live, result)
	default:
		desired.Goal, desired.Write = r.buildWrite(action, live, in)
	}
	switch {
	case r.cfg.Enforce && len(drift) > 0:
		desired.Write = r.buildEnforceWrite(live, drift, in.Roots)
		isPending = false
	case action == actionSkipUnmanaged:
		desired.Skip = true
		cause = reconcile.Problem{
			Reason: reconcile.NotOurs,
			Object: object,
			Message: fmt.Sprintf("belongs to the installation behind %s, and can serve only one; "+
				"if that installation no longer exists, edit the object to reference this Service",
				strings.Join(live.OtherHosts, ", ")),
		}
		result.AddProblem(cause)
	case action == actionNone && live == nil:
		desired.Skip = true
	case action == actionNone:
		r.isRegistered = true
		if r.declaration.isSuperseded(live) {
			result.AddProblem(reconcile.NewSupersededProblem(object))
			isPending = false
		}
	}
	r.object.Sync(desired, result)
	if isPending {
		result.AddBlocker(reconcile.NotSynced, cause)
	}
}

// WriteErr returns the error of the last write while a write is still required.
func (r *Registrar) WriteErr() error { return r.object.WriteErr() }

// checkDrift reports and returns the differences between live and the declaration.
func (r *Registrar) checkDrift(live *target.Target, result *reconcile.Result) []string {
	if !r.declaration.appliesTo(live, r.isRegistered) {
		return nil
	}
	drift := r.declaration.computeDrift(live)
	if len(drift) == 0 {
		return nil
	}
	advice := "the edit is preserved; if it is unintended, revert it, or set --webhook-cert-register-policy=enforce"
	if r.cfg.Enforce {
		advice = "the edit is being reverted"
	}
	result.AddProblem(reconcile.Problem{
		Reason:  reconcile.Drifted,
		Object:  r.declaration.Ref.String(),
		Message: fmt.Sprintf("differs from the operator's declaration: %s; %s", formatDrift(drift), advice),
	})
	return drift
}

func formatDrift(drift []string) string {
	if len(drift) > maxReportedDiffs {
		return fmt.Sprintf("%s; and %d more", strings.Join(drift[:maxReportedDiffs], "; "), len(drift)-maxReportedDiffs)
	}
	return strings.Join(drift, "; ")
}

// buildWrite returns the next write for action, and its goal.
func (r *Registrar) buildWrite(action action, live *target.Target, in Input) (goal string, write *kube.Write) {
	roots := pki.EncodeCertificates(in.Roots)
	if live == nil {
		return "", &kube.Write{BuildPatch: r.buildCreate(roots, in.Owners)}
	}
	owners := in.Owners
	if owners != nil {
		owners = mergeOwners(live.Owners, owners)
	}
	patch := kube.Patch{Type: types.JSONPatchType, OnSuccess: r.recordRegistration}
	switch addressOps := r.declaration.buildAddressPatch(live, roots); {
	case action == actionAddOwners:
		patch.Body = live.NewPatch(target.NewAddOp("/metadata/ownerReferences", owners))
	case action == actionSetConversion:
		patch.Body = live.NewPatch(r.declaration.buildConversionPatch(live, roots)...)
	case len(addressOps) > 0:
		// The apply follows in the next reconciliation.
		goal = "clientConfig"
		patch.Body = live.NewPatch(addressOps...)
		patch.OnSuccess = nil
	default:
		patch.Type = types.ApplyYAMLPatchType
		patch.Body = r.declaration.buildApplyConfiguration(live, roots, owners)
	}
	return goal, &kube.Write{
		BuildPatch:       patch.Build,
		LastFieldManager: live.LastFieldManager,
		RequiresReload:   action == actionApply && target.IsConfiguration(live.Ref.Type),
	}
}

// buildCreate returns the kube.Write.BuildPatch that creates the object.
func (r *Registrar) buildCreate(
	roots []byte, owners []metav1.OwnerReference,
) func(context.Context) (kube.Patch, error) {
	wasDeleted := r.isRegistered
	return func(ctx context.Context) (_ kube.Patch, err error) {
		// The object may have been deleted with its owner. With the old UID, the
		// garbage collector would delete every new copy too.
		if wasDeleted && r.cfg.Owner != nil {
			if owners, err = listOwners(ctx, r.client.API, r.cfg.Owner); err != nil {
				return kube.Patch{}, err
			}
		}
		body := r.declaration.buildApplyConfiguration(nil, roots, owners)
		return kube.Patch{Type: types.ApplyYAMLPatchType, Body: body, OnSuccess: r.recordRegistration}, nil
	}
}

func (r *Registrar) recordRegistration(result *reconcile.Result) {
	r.isRegistered = true
	r.effectiveTime = result.Monotonic.Add(r.client.Timing.FirstBundleDelay())
	result.AddEvent(reconcile.Applied, r.declaration.Ref.String(), "registered")
}

// buildEnforceWrite returns the write that reverts drift.
func (r *Registrar) buildEnforceWrite(live *target.Target, drift []string, roots []*x509.Certificate) *kube.Write {
	patch := kube.Patch{
		Type: types.JSONPatchType,
		Body: live.NewPatch(r.declaration.buildEnforcePatch(live, pki.EncodeCertificates(roots))...),
		OnSuccess: func(result *reconcile.Result) {
			r.isRegistered = true
			result.AddEvent(reconcile.Enforced, live.Ref.String(),
				"reverted to its declaration: %s", formatDrift(drift))
		},
	}
	return &kube.Write{
		BuildPatch:       patch.Build,
		LastFieldManager: live.LastFieldManager,
		RequiresReload:   target.IsConfiguration(live.Ref.Type),
	}
}

// buildReload returns the reload write for live, or nil if live is nil.
func buildReload(live *target.Target, now time.Time) *kube.Reload {
	if live == nil {
		return nil
	}
	body := live.NewPatch(target.NewAnnotationOp(target.EnforcedAnnotation, pki.FormatTime(now)))
	return &kube.Reload{Patch: kube.Patch{Type: types.JSONPatchType, Body: body}}
}
