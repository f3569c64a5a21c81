package simulation

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
)

var (
	issuerCARef          = resource.Secrets.Named("ns", "external-ca")
	adminSecretRef       = resource.Secrets.Named("ns", "supplied")
	certManagerSecretRef = resource.Secrets.Named("ns", "issued")
	certificateRef       = resource.Certificates.Named("ns", "issued")
	servingSecretRef     = resource.Secrets.Named("ns", "serving")
	serviceRef           = resource.Services.Named("ns", "webhook")
	serviceCARootsRef    = resource.ConfigMaps.Named("ns", config.ServiceCAConfigMap)
)

// externalIssuer has a CA and a key pair, and publishes them in the form that each source reads.
type externalIssuer struct {
	sim     *simulator
	ca      *pki.CA
	keyPair *pki.KeyPair
	// roots are the current root and all previous ones.
	roots []*x509.Certificate
	// mounted indicates that the volume that the auto source checks is populated.
	mounted bool
	// corrupt, if set, modifies the data before it is published.
	corrupt func(buildSecretData map[string][]byte)
}

var issuerProfile = pki.Profile{LeafSpec: pki.LeafSpec{Names: []string{serviceHost}}, Lifetime: 365 * day}

func newKey() crypto.Signer { return must(pki.Algorithms[0].NewKey()) }

func newExternalIssuer(sim *simulator) *externalIssuer {
	issuer := &externalIssuer{sim: sim}
	sim.cluster.put(serviceRef, []byte("{}"))
	issuer.rotateCA()
	var renew func()
	renew = func() {
		issuer.renewLeaf()
		sim.scheduleAfter(240*day, renew)
	}
	sim.scheduleAfter(240*day, renew)
	return issuer
}

func (issuer *externalIssuer) rotateCA() {
	key := newKey()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprint("external-", len(issuer.roots))},
		NotBefore:             issuer.sim.now.Add(-pki.Backdate),
		NotAfter:              issuer.sim.now.Add(36500 * day),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	issuer.ca = &pki.CA{Key: key, Cert: must(x509.ParseCertificate(der))}
	issuer.roots = append(issuer.roots, issuer.ca.Cert)
	issuer.renewLeaf()
}

func (issuer *externalIssuer) renewLeaf() {
	issuer.keyPair = must(issuer.ca.Issue(issuerProfile, newKey(), nil, pki.NewClocks(issuer.sim.now)))
	issuer.publishKeyPair()
}

func (issuer *externalIssuer) buildSecretData(chain []*x509.Certificate, key []byte) map[string][]byte {
	data := map[string][]byte{
		"tls.crt": pki.EncodeCertificates(chain),
		"tls.key": key,
		"ca.crt":  pki.EncodeCertificates(issuer.keyPair.Roots),
	}
	if issuer.corrupt != nil {
		issuer.corrupt(data)
	}
	return data
}

func (issuer *externalIssuer) buildKeyPairData() map[string][]byte {
	return issuer.buildSecretData(issuer.keyPair.Chain, must(pki.EncodeKey(issuer.keyPair.Key)))
}

// publishKeyPair simulates the writes of an admin, cert-manager, Service CA and the kubelets.
func (issuer *externalIssuer) publishKeyPair() {
	sim := issuer.sim
	cluster := sim.cluster
	encodeSecret := func(annotation, value string) []byte {
		return encode(corev1.Secret{Annotations: map[string]string{annotation: value}, Data: issuer.buildKeyPairData()})
	}
	caData := issuer.buildSecretData(issuer.keyPair.Roots, must(pki.EncodeKey(issuer.ca.Key)))
	cluster.put(issuerCARef, encode(corev1.Secret{Data: caData}))
	cluster.put(adminSecretRef, encode(corev1.Secret{Data: issuer.buildKeyPairData()}))
	if certificate := decode[map[string]any](cluster.getObject(certificateRef).json); certificate != nil {
		ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue}
		(*certificate)["status"] = map[string]any{"conditions": []metav1.Condition{ready}}
		cluster.put(certificateRef, encode(certificate))
		cluster.put(certManagerSecretRef, encodeSecret("cert-manager.io/certificate-name", certificateRef.Name))
	}
	// Service CA publishes a root well before it issues from that root.
	rootsPEM := string(pki.EncodeCertificates(issuer.roots))
	cluster.put(serviceCARootsRef, encode(corev1.ConfigMap{Data: map[string]string{"service-ca.crt": rootsPEM}}))
	keyPair := issuer.keyPair
	if len(decode[metav1.PartialObjectMetadata](cluster.getObject(serviceRef).json).Annotations) > 0 {
		serving := encodeSecret("service.beta.openshift.io/originating-service-name", serviceRef.Name)
		sim.scheduleAfter(2*time.Second, func() {
			if issuer.keyPair == keyPair {
				cluster.put(servingSecretRef, serving)
			}
		})
	}
	for _, p := range sim.pods {
		if p.observeMount != nil {
			sim.scheduleAfter(sim.randomDuration(90*time.Second), func() { p.dispatch(p.refreshMount) })
		}
	}
}

func (p *pod) refreshMount() {
	if issuer := p.sim.issuer; issuer.mounted || p.version.source == "files" {
		p.observeMount(source.MountContent{Files: source.ReadSecretData(issuer.buildKeyPairData())})
	}
}
