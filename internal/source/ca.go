package source

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// CA is the source that issues leaves with the admin's CA in --webhook-cert-source-secret.
//
// Every replica has the CA's key anyway, so each issues its own leaf and holds it in
// memory. Nothing is stored, so replicas have no write to coordinate.
type CA struct {
	secret  *kube.Resource[corev1.Secret]
	profile pki.Profile
	keys    *KeyGenerator

	// loaded is the Secret that was last loaded, with leafSpecs, and loadErr is the result.
	loaded    *corev1.Secret
	leafSpecs leafSpecs
	loadErr   error
	// needsReload indicates that time alone may resolve loadErr, or that no key was available for the leaf.
	needsReload bool
	// awaitsKey indicates that this reconciliation requires a key that is not available yet.
	awaitsKey bool

	// ca is the last valid CA, intermediates are the certificates that follow the leaf, and keyPair has the leaf.
	ca            *pki.CA
	intermediates []*x509.Certificate
	keyPair       *pki.KeyPair
}

// leafSpecs are the alternatives for a leaf, in order of preference.
// A CA's name constraints may allow only a later one.
type leafSpecs struct {
	configured pki.LeafSpec
	// required omits the Service's name if no target references it.
	required pki.LeafSpec
	// referenced has only the names that targets reference.
	referenced pki.LeafSpec
}

// NewCA returns the source for cfg.SourceSecret.
func NewCA(client kube.Client, cfg *config.Config, newKey KeyFunc) *CA {
	return &CA{
		secret:  kube.NewResource(client, cfg.SourceSecret, kube.Decode[corev1.Secret]),
		profile: cfg.Profile,
		keys:    NewKeyGenerator(client, cfg.SourceSecret, newKey),
	}
}

// Reconcile implements Source.
func (s *CA) Reconcile(in Input, result *reconcile.Result) Output {
	s.secret.Refresh(result)
	if !s.secret.HasSynced() {
		return Output{Pending: true}
	}
	s.awaitsKey = false
	s.reconcileCA(in, result)
	// A fallback must not start while the first leaf only waits for its key.
	output := Output{Pending: s.awaitsKey && s.ca == nil}
	if s.ca != nil {
		renewAt := s.renewLeaf(result)
		output.Candidates = []*Candidate{{KeyPair: s.keyPair, RenewAt: renewAt}}
		s.checkCAExpiry(result)
	}
	if !s.awaitsKey {
		s.keys.Reconcile(0, result)
	}
	return output
}

// reconcileCA loads the Secret if it or the required names have changed, and reports an unusable one.
func (s *CA) reconcileCA(in Input, result *reconcile.Result) {
	secret := s.secret.Object()
	object := s.secret.Ref.String()
	if secret == nil {
		result.AddProblem(newMissingProblem(object,
			"does not exist; create it with the CA's certificate and key", s.ca != nil))
		return
	}
	specs := leafSpecs{
		configured: s.profile.LeafSpec,
		required:   in.Targets.WithoutUnreferencedService(s.profile.LeafSpec),
		referenced: in.Targets.OnlyReferencedNames(s.profile.LeafSpec),
	}
	if secret != s.loaded || s.needsReload || !reflect.DeepEqual(specs, s.leafSpecs) {
		s.loaded = secret
		s.leafSpecs = specs
		s.needsReload, s.loadErr = s.loadCA(secret.Data, result)
	}
	if s.loadErr != nil {
		result.AddProblem(newInvalidProblem(object, s.loadErr))
	}
}

// loadCA issues a leaf with the CA in data, if that CA is valid and new.
func (s *CA) loadCA(data map[string][]byte, result *reconcile.Result) (needsReload bool, err error) {
	// The CA is tls.crt with tls.key, unless there is a ca.key. Without one, ca.crt is only that CA's root.
	files := ReadSecretData(data)
	if key := NewFile(data, "ca.key"); !key.IsEmpty() || files.IsEmpty() {
		files.Cert = files.Roots
		files.Key = key
	}
	certs, unusable, err := pki.ParseRoots(files.Cert.Data)
	if err != nil {
		return false, files.Cert.Wrap(err)
	}
	signer, err := files.parseKeyPair(certs)
	if err != nil {
		return false, errors.Join(err, unusable)
	}
	ca, err := pki.FindCA(signer.Chain, signer.Key)
	if err != nil {
		return false, files.Cert.Wrap(err)
	}
	if err := result.Now.Check(func(at time.Time) error { return pki.CheckValidity(ca.Cert, at) }); err != nil {
		return true, files.Cert.Wrap(err)
	}
	// With the intermediates in the chain, a client can verify with the company's root alone.
	intermediates := pki.Filter(signer.Chain, func(cert *x509.Certificate) bool {
		return !bytes.Equal(cert.RawSubject, cert.RawIssuer)
	})
	isUnchanged := s.ca != nil && s.ca.Cert.Equal(ca.Cert) &&
		slices.EqualFunc(s.intermediates, intermediates, (*x509.Certificate).Equal)
	if isUnchanged && s.leafSpecs.required.Check(s.keyPair.Leaf()) == nil {
		return false, nil
	}
	if !s.requestKey(result) {
		return true, nil
	}
	if err := s.issueLeaf(ca, intermediates, result); err != nil {
		return false, files.Cert.Wrap(err)
	}
	return false, nil
}

// requestKey reports whether a key for a new leaf is available. Otherwise it starts generating one.
func (s *CA) requestKey(result *reconcile.Result) bool {
	s.awaitsKey = s.awaitsKey || !s.keys.Reconcile(1, result)
	return !s.awaitsKey
}

// renewLeaf replaces the leaf if it is due, and returns the next renewal time.
func (s *CA) renewLeaf(result *reconcile.Result) time.Time {
	now := result.Now
	leaf := s.keyPair.Leaf()
	// A leaf that expires with its CA is replaced only if it is not valid yet by one of the clocks.
	canImprove := leaf.NotAfter.Before(s.ca.Cert.NotAfter) || now.Earlier().Before(leaf.NotBefore)
	isDue := !now.Later().Before(now.RenewAt(leaf, s.profile.Lifetime))
	if isDue && canImprove && now.IsValid(s.ca.Cert) && s.requestKey(result) {
		if err := s.issueLeaf(s.ca, s.intermediates, result); err != nil {
			result.AddProblem(newInvalidProblem(s.secret.Ref.String(), err))
		}
	}
	renewAt := now.RenewAt(s.keyPair.Leaf(), s.profile.Lifetime)
	result.RequeueAt(renewAt)
	return renewAt
}

// issueLeaf issues a leaf for the first of s.leafSpecs that ca may sign. If a required name
// is missing from that leaf, it is used anyway and an error is returned.
func (s *CA) issueLeaf(ca *pki.CA, intermediates []*x509.Certificate, result *reconcile.Result) error {
	key := s.keys.Keys()[0]
	s.keys.Discard()
	issue := func(leafSpec pki.LeafSpec) (*pki.KeyPair, error) {
		profile := s.profile
		profile.LeafSpec = leafSpec
		return ca.Issue(profile, key, intermediates, result.Now)
	}
	var requiredErr error
	keyPair, configuredErr := issue(s.leafSpecs.configured)
	if keyPair == nil {
		keyPair, requiredErr = issue(s.leafSpecs.required)
	}
	if keyPair == nil {
		keyPair, _ = issue(s.leafSpecs.referenced)
	}
	if keyPair == nil {
		return configuredErr
	}
	action := reconcile.Issued
	if ca == s.ca {
		action = reconcile.Renewed
	}
	s.ca = ca
	s.intermediates = intermediates
	s.keyPair = keyPair
	result.AddEvent(action, s.secret.Ref.String(), "new certificate from CA %s, valid until %s",
		pki.Describe(ca.Cert), pki.FormatTime(keyPair.NotAfter()))
	return requiredErr
}

// checkCAExpiry reports a CA that is about to expire. Issuers renew when a third of the
// lifetime remains, so a quarter indicates that nothing renews this CA.
func (s *CA) checkCAExpiry(result *reconcile.Result) {
	cert := s.ca.Cert
	warnAt := cert.NotAfter.Add(-min(s.profile.Lifetime, cert.NotAfter.Sub(cert.NotBefore)/4))
	result.RequeueAt(warnAt)
	if result.Now.Later().Before(warnAt) {
		return
	}
	result.AddProblem(reconcile.Problem{
		Reason: reconcile.Expiring,
		Object: s.secret.Ref.String(),
		Message: fmt.Sprintf("CA %s expires at %s, and no certificate can outlive it; replace it in this Secret",
			pki.Describe(cert), pki.FormatTime(cert.NotAfter)),
	})
}
