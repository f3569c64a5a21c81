package source

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// CertManager is the source that manages a cert-manager Certificate and reads the Secret that
// cert-manager issues for it. Both have the name in --webhook-cert-source-secret.
type CertManager struct {
	issued      *Secret
	certificate *kube.Resource[certificate]
	spec        certificateSpec
	subject     certificateSubject
	// digest identifies spec. It is stored in target.DeclarationAnnotation.
	digest string
}

// NewCertManager returns the source for cfg.Issuer.
func NewCertManager(client kube.Client, cfg *config.Config) *CertManager {
	spec := newCertificateSpec(cfg.SourceSecret.Name, cfg.Issuer, cfg.Profile)
	spec.SecretTemplate = cfg.SecretMetadata
	// The digest always includes the default algorithm, so that a Certificate that was issued with it is not reissued.
	digest := kube.Digest(spec)
	if cfg.IssuerChoosesAlgorithm {
		spec.PrivateKey.Algorithm = ""
		spec.PrivateKey.Size = 0
	}
	ref := resource.Certificates.Named(cfg.SourceSecret.Namespace, cfg.SourceSecret.Name)
	return &CertManager{
		issued:      NewSecret(client, cfg),
		certificate: kube.NewResource(client, ref, kube.Decode[certificate]),
		spec:        spec,
		subject:     newCertificateSubject(cfg.Profile.LeafSpec.Names[0]),
		digest:      digest,
	}
}

// Reconcile implements Source.
func (s *CertManager) Reconcile(in Input, result *reconcile.Result) Output {
	s.reconcileCertificate(result)
	output := s.issued.reconcileFiles(s.issued.readFiles(), "has not been issued by cert-manager yet", in, result)
	if live := s.certificate.Object(); live != nil {
		renewAt := live.Status.RenewalTime.Time
		for _, candidate := range output.Candidates {
			// After a renewal, the new status and the new Secret arrive in either order.
			if renewAt.After(candidate.Leaf().NotBefore) && renewAt.Before(candidate.Leaf().NotAfter) {
				candidate.RenewAt = renewAt
			}
		}
	}
	return output
}

func (s *CertManager) reconcileCertificate(result *reconcile.Result) {
	refreshed := result.NewChild()
	s.certificate.Refresh(refreshed)
	isInstalled := !apierrors.IsNotFound(s.certificate.Watch().Err())
	if !isInstalled {
		refreshed.Blockers = nil
		refreshed.Problems = []reconcile.Problem{s.newProblem(reconcile.InvalidSource,
			"cert-manager is not installed: the API server does not serve certificates.cert-manager.io/v1; "+
				"install it, or choose another --webhook-cert-source")}
	}
	result.Merge(refreshed)
	if !isInstalled || !s.certificate.HasSynced() {
		return
	}
	desired := s.computeDesired(result)
	if live := s.certificate.Object(); live != nil {
		s.checkIssuance(live, result)
	}
	s.certificate.Sync(desired, result)
}

// computeDesired applies the Certificate if it is missing or was edited. One that another version of the
// operator declared is replaced only once per process, to avoid a write conflict loop between the
// versions. One that an admin created is never replaced.
func (s *CertManager) computeDesired(result *reconcile.Result) kube.Desired {
	live := s.certificate.Object()
	var digest string
	if live != nil {
		digest = live.Annotations[target.DeclarationAnnotation]
	}
	// cert-manager overwrites any Secret that a Certificate names.
	secret := s.issued.secret.Object()
	wouldOverwrite := secret != nil && len(secret.Data) > 0 &&
		secret.Annotations["cert-manager.io/certificate-name"] != s.certificate.Ref.Name
	switch {
	case live == nil && wouldOverwrite:
		result.AddProblem(s.newProblem(reconcile.NotOurs,
			"is not created, because cert-manager would overwrite the data in the Secret of that name; "+
				"set --webhook-cert-source-secret to a new name"))
		return kube.Desired{Skip: true}
	case live != nil && s.isUpToDate(live) && (digest == "" || digest == s.digest):
		return kube.Desired{}
	case live != nil && digest == "":
		if live.Spec.IssuerRef.Name != s.spec.IssuerRef.Name || live.Spec.SecretName != s.spec.SecretName {
			result.AddProblem(s.newProblem(reconcile.NotOurs,
				"was not created by hookcert, and names another issuer or Secret; "+
					"set --webhook-cert-source-secret to another name or, "+
					"if nothing depends on its renewals, delete it"))
		}
		return kube.Desired{Skip: true}
	case live != nil && digest != s.digest && s.certificate.HasReachedGoal():
		result.AddProblem(reconcile.NewSupersededProblem(s.certificate.Ref.String()))
		return kube.Desired{Skip: true}
	}
	return kube.Desired{Write: s.buildWrite(live), Defer: !s.issued.secret.HasSynced()}
}

// isUpToDate reports whether live requires no write. Any subject is accepted, and so is an empty one
// if the issuer has accepted that. Additional labels and annotations are ignored.
func (s *CertManager) isUpToDate(live *certificate) bool {
	metadata := s.spec.SecretTemplate
	hasMetadata := metadata.DifferentIn(live.Spec.SecretTemplate).IsZero() &&
		metadata.DifferentIn(resource.NewMetadata(live.ObjectMeta)).IsZero()
	spec := live.Spec
	spec.certificateSubject = certificateSubject{}
	spec.SecretTemplate = metadata
	if s.spec.PrivateKey.Algorithm == "" {
		spec.PrivateKey.Algorithm = ""
		spec.PrivateKey.Size = 0
	}
	isIssued := !s.issued.readFiles().IsEmpty() || meta.IsStatusConditionTrue(live.Status.Conditions, "Ready")
	return hasMetadata && equality.Semantic.DeepEqual(spec, s.spec) && (isIssued || !live.Spec.isEmpty())
}

// buildWrite returns the apply that replaces live, which may be nil.
func (s *CertManager) buildWrite(live *certificate) *kube.Write {
	ref := s.certificate.Ref
	body := certificate{
		APIVersion:      ref.APIVersion(),
		Kind:            ref.Kind,
		Namespace:       ref.Namespace,
		Name:            ref.Name,
		ResourceVersion: kube.OnlyIfAbsent,
		Annotations:     map[string]string{target.DeclarationAnnotation: s.digest},
		Spec:            s.spec,
	}
	s.spec.SecretTemplate.ApplyTo(&body.ObjectMeta)
	body.Spec.certificateSubject = s.subject
	write := &kube.Write{}
	if live != nil {
		body.ResourceVersion = live.ResourceVersion
		write.LastFieldManager = resource.LastFieldManager(live.ManagedFields, "spec")
		// A subject that an admin or a policy has set is retained. One that names a former Service is not.
		if subject := live.Spec.certificateSubject; !subject.isEmpty() &&
			!slices.Contains(live.Spec.DNSNames, subject.CommonName) {
			body.Spec.certificateSubject = subject
		}
	}
	write.BuildPatch = kube.Patch{
		Type: types.ApplyYAMLPatchType,
		Body: body,
		OnSuccess: func(result *reconcile.Result) {
			result.AddEvent(reconcile.Applied, ref.String(),
				"requested a certificate from %s %q", s.spec.IssuerRef.Kind, s.spec.IssuerRef.Name)
		},
	}.Build
	return write
}

// checkIssuance reports the Certificate's own reason while it is not ready.
func (s *CertManager) checkIssuance(live *certificate, result *reconcile.Result) {
	issuing := meta.FindStatusCondition(live.Status.Conditions, "Issuing")
	ready := meta.FindStatusCondition(live.Status.Conditions, "Ready")
	switch {
	case issuing != nil && issuing.Status == metav1.ConditionFalse:
		result.AddProblem(s.newProblem(reconcile.InvalidSource,
			fmt.Sprintf("issuing failed: %s: %s", issuing.Reason, issuing.Message)))
	case ready == nil:
		result.AddProblem(s.newProblem(reconcile.Waiting,
			"has no status yet; check that cert-manager's controller is running"))
	case ready.Status != metav1.ConditionTrue:
		// The Certificate's status does not show that its issuer is missing or not ready.
		result.AddProblem(s.newProblem(reconcile.Waiting, fmt.Sprintf("is not ready: %s: %s; "+
			"see the status of its latest CertificateRequest to %s %q",
			ready.Reason, ready.Message, live.Spec.IssuerRef.Kind, live.Spec.IssuerRef.Name)))
	}
}

func (s *CertManager) newProblem(reason reconcile.Reason, message string) reconcile.Problem {
	return reconcile.Problem{Reason: reason, Object: s.certificate.Ref.String(), Message: message}
}
