package selfsigned

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/target"
)

// The Secret's keys and annotations are a stored format. Package resource declares the request annotations.
const (
	formatAnnotation = "hookcert.io/format"
	formatVersion    = "1"
)

// legacyLayouts lists the data keys under which Knative and kube-webhook-certgen store a root, a certificate
// and its private key.
var legacyLayouts = [][3]string{{"ca-cert.pem", "server-cert.pem", "server-key.pem"}, {"ca", "cert", "key"}}

// secretData is the parsed content of the managed Secret. A missing or malformed field is nil.
type secretData struct {
	// signer is ca.key with its certificate.
	signer *pki.CA
	// hasCAKey indicates that ca.key is present, even if it is malformed.
	hasCAKey bool
	// roots is ca.crt, signer first.
	roots []*x509.Certificate
	// chain is tls.crt, and keyPair is tls.crt with tls.key.
	chain   []*x509.Certificate
	keyPair *pki.KeyPair
	// signerIssuedLeaf indicates that signer issued chain[0].
	signerIssuedLeaf bool

	rotate, revoke request
	adopt          bool
	// revoked is the revocation list in the annotation. history has the copy in the Secret's data.
	revoked pki.KeyTimes
	history history
	// annotationsLost indicates that the annotations are missing a handled request that history records.
	annotationsLost bool
	// externalOwner names the program that manages the Secret according to its labels or annotations, if any.
	externalOwner string
	// caWriteTime and leafWriteTime are the last write times of the field managers of ca.key and tls.crt. They
	// are zero if unknown.
	caWriteTime, leafWriteTime time.Time
	// meta and secretType are the Secret's metadata and type, which actionRestore restores.
	meta       metav1.ObjectMeta
	secretType corev1.SecretType

	// legacyKeyPair and legacyRoots are another tool's key pair and roots, in one of the legacyLayouts.
	legacyKeyPair *pki.KeyPair
	legacyRoots   []*x509.Certificate
}

// parseSecret parses secret, which may be nil. It skips malformed fields.
func parseSecret(secret *corev1.Secret) secretData {
	if secret == nil {
		return secretData{}
	}
	annotations := secret.Annotations
	data := secret.Data
	d := secretData{
		hasCAKey:      len(data["ca.key"]) > 0,
		rotate:        request{annotations[resource.RotateAnnotation], annotations[resource.LastRotateAnnotation]},
		revoke:        request{annotations[resource.RevokeAnnotation], annotations[resource.LastRevokeAnnotation]},
		adopt:         isTruthy(annotations[resource.AdoptAnnotation]),
		revoked:       pki.ParseKeyTimes(annotations[target.RevokedKeysAnnotation]),
		history:       parseHistory(data[historyKey]),
		externalOwner: findExternalOwner(secret),
		meta:          metav1.ObjectMeta{UID: secret.UID, Labels: secret.Labels, Annotations: annotations},
		secretType:    secret.Type,
	}
	d.caWriteTime = resource.LastWriteTime(secret.ManagedFields, "ca.key")
	d.leafWriteTime = resource.LastWriteTime(secret.ManagedFields, corev1.TLSCertKey)
	d.roots = parseCertificatesLeniently(data["ca.crt"])
	if key, err := pki.ParseKey(data["ca.key"]); err == nil {
		d.signer, _ = pki.FindCA(d.roots, key)
	}
	if d.keyPair, _ = source.ReadSecretData(data).Parse(); d.keyPair != nil {
		d.chain = d.keyPair.Chain
	} else {
		d.chain = parseCertificatesLeniently(data["tls.crt"])
	}
	d.attachRoots()
	d.applyHistory()

	for _, keys := range legacyLayouts {
		files := source.PEMFiles{Cert: source.NewFile(data, keys[1]), Key: source.NewFile(data, keys[2])}
		if keyPair, err := files.Parse(); err == nil {
			d.legacyKeyPair = keyPair
			d.legacyRoots, _ = pki.ParseCertificates(data[keys[0]])
		}
	}
	return d
}

// isTruthy accepts only "true", "yes" and "1", in any case, because an adoption overwrites an admin's key.
func isTruthy(value string) bool {
	return slices.Contains([]string{"true", "yes", "1"}, strings.ToLower(strings.TrimSpace(value)))
}

// parseCertificatesLeniently returns the certificates in data that can be parsed. It also accepts DER, which
// is never served but identifies who issued the Secret's certificates.
func parseCertificatesLeniently(data []byte) []*x509.Certificate {
	certs, _, err := pki.ParseRoots(data)
	if err != nil {
		certs, _ = x509.ParseCertificates(data)
	}
	return certs
}

// attachRoots sets signerIssuedLeaf, and attaches to keyPair the roots that verify it.
func (d *secretData) attachRoots() {
	roots := d.roots
	if d.signer != nil {
		// hookcert must not publish or revoke the other roots of a trust store.
		if pki.IsTrustStore(d.roots) {
			d.roots = nil
		}
		d.roots = pki.Union([]*x509.Certificate{d.signer.Cert}, d.roots)
		d.signerIssuedLeaf = len(d.chain) > 0 && d.chain[0].CheckSignatureFrom(d.signer.Cert) == nil
	}
	if d.signerIssuedLeaf {
		roots = d.roots[:1]
	}
	if d.keyPair == nil || len(roots) == 0 {
		return
	}
	// The result is used long after it is parsed, so the chain is verified at the start of its validity period
	// and not at the current time.
	start := d.keyPair.Leaf().NotBefore
	for _, cert := range slices.Concat(d.chain, roots[:1]) {
		if cert.NotBefore.Before(d.keyPair.Leaf().NotAfter) {
			start = pki.MaxTime(start, cert.NotBefore)
		}
	}
	if anchored, err := d.keyPair.WithRoots(roots, start); err == nil {
		d.keyPair = anchored
	} else if d.signerIssuedLeaf {
		d.keyPair = nil
	}
}

// hasKeyIn reports whether keys contains the key of one of d's roots, or of its leaf.
func (d secretData) hasKeyIn(keys pki.KeyTimes) bool {
	return slices.ContainsFunc(d.roots, keys.Has) || d.keyPair != nil && keys.Has(d.keyPair.Leaf())
}

// findExternalOwner returns the name of the program that manages secret, or "" if there is none.
func findExternalOwner(secret *corev1.Secret) string {
	_, olm := secret.Data["olmCAKey"]
	version, versioned := secret.Annotations[formatAnnotation]
	switch {
	case secret.Annotations["cert-manager.io/certificate-name"] != "",
		secret.Labels["controller.cert-manager.io/fao"] != "":
		return "cert-manager"
	case secret.Annotations["service.beta.openshift.io/originating-service-name"] != "",
		secret.Annotations["service.alpha.openshift.io/originating-service-name"] != "":
		return "Service CA"
	case olm:
		return "OLM"
	case versioned && version != formatVersion:
		return "a later version of hookcert"
	}
	return ""
}

// buildPatch returns the merge patch from stored to d, which must have a signer and a key pair. The Secret's
// other keys and annotations are retained. Unchanged keys are not re-encoded, because another tool that shares
// the Secret may compare their bytes.
func (d secretData) buildPatch(stored secretData) (corev1.Secret, error) {
	patch := corev1.Secret{Annotations: map[string]string{}, Data: map[string][]byte{}}
	// A recreated Secret gets back the labels and annotations by which Helm or a backup tool identifies it.
	if stored.meta.UID != d.meta.UID && len(stored.roots)+len(stored.chain) == 0 {
		resource.NewMetadata(d.meta).MissingFrom(resource.NewMetadata(stored.meta)).ApplyTo(&patch.ObjectMeta)
	}
	patch.Annotations[formatAnnotation] = formatVersion
	if history := d.encodeHistory(); history != nil {
		patch.Data[historyKey] = history
	}
	for key, value := range map[string]string{
		resource.LastRotateAnnotation: d.rotate.handled,
		resource.LastRevokeAnnotation: d.revoke.handled,
		target.RevokedKeysAnnotation:  d.revoked.String(),
	} {
		if value != "" {
			patch.Annotations[key] = value
		}
	}
	var err error
	if stored.signer == nil || !d.signer.Cert.Equal(stored.signer.Cert) {
		patch.Data["ca.crt"] = pki.EncodeCertificates(d.roots)
		if patch.Data["ca.key"], err = pki.EncodeKey(d.signer.Key); err != nil {
			return patch, err
		}
	}
	if stored.keyPair == nil || !d.keyPair.Leaf().Equal(stored.keyPair.Leaf()) {
		patch.Data["tls.crt"] = pki.EncodeCertificates(d.keyPair.Chain)
		patch.Data["tls.key"], err = pki.EncodeKey(d.keyPair.Key)
	}
	return patch, err
}
