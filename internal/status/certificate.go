package status

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"sync"

	certutil "k8s.io/client-go/util/cert"
)

// UntrustedCertificate returns a self-signed certificate for DescriptionServerName, so that a pod with no serving
// certificate can still report why. The key is P-256, because generating an RSA key would delay the handshake.
var UntrustedCertificate = sync.OnceValues(func() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: DescriptionServerName}, key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert}, nil
})
