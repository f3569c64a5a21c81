package bootstrap

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/trust"
)

func formatSorted[T any](values ...T) (texts []string) {
	for _, value := range values {
		texts = append(texts, fmt.Sprint(value))
	}
	slices.Sort(texts)
	return texts
}

// The constants are literals, so that they are untyped and their values appear in the API reference.
func TestConstants_MatchInternalValues(t *testing.T) {
	for _, c := range []struct{ public, internal []string }{
		{
			formatSorted(sources...),
			formatSorted(config.SourceAuto, config.SourceSelfSigned, config.SourceCA, config.SourceFiles,
				config.SourceSecret, config.SourceCertManager, config.SourceServiceCA),
		},
		{formatSorted(KeyECDSAP256, KeyECDSAP384, KeyRSA2048, KeyRSA3072, KeyRSA4096), formatSorted(pki.Algorithms...)},
		{
			formatSorted(StateTrusted, StateSettling, StateUntrusted, StateAbsent,
				StateUnrelated, StateUnverified, StateUnknown),
			formatSorted(trust.Trusted, trust.Settling, trust.Untrusted, trust.Absent,
				trust.Unrelated, trust.Unverified, trust.Unknown),
		},
		{
			formatSorted(ReasonForbidden, ReasonRefused, ReasonAPIError, ReasonInvalidSource,
				ReasonExpiring, ReasonNotOurs, ReasonRival,
				ReasonUntrusted, ReasonHeldBack, ReasonTargetMissing, ReasonNotCalled, ReasonClockSkew, ReasonImmutable,
				ReasonIssueFailed, ReasonOwnerMissing, ReasonInMemory, ReasonExportFailed,
				ReasonInvalidTLSProfile, ReasonInvalidCallerCA),
			formatSorted(reconcile.ErrorReasons...),
		},
		{
			formatSorted(ReasonWaiting, ReasonBroadScope, ReasonDrifted),
			formatSorted(reconcile.Waiting, reconcile.BroadScope, reconcile.Drifted),
		},
		{
			formatSorted(AnnotationRotate, AnnotationRevoke, AnnotationAdopt, AnnotationLastRotate,
				AnnotationLastRevoke),
			formatSorted(resource.RotateAnnotation, resource.RevokeAnnotation, resource.AdoptAnnotation,
				resource.LastRotateAnnotation, resource.LastRevokeAnnotation),
		},
	} {
		if !slices.Equal(c.public, c.internal) {
			t.Errorf("the public constants are %q, but the library uses %q", c.public, c.internal)
		}
	}
}
