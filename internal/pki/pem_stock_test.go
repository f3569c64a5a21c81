package pki_test

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	mathrand "math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

const testHost = "webhook.sample.svc"

// performHandshake returns nil if a client that trusts root accepts a server that presents cert.
func performHandshake(cert *tls.Certificate, root *x509.Certificate) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*cert}})
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = conn.(*tls.Conn).Handshake() // The client reports a failure.
		}
	}()
	cfg := &tls.Config{ServerName: testHost, RootCAs: x509.NewCertPool()}
	cfg.RootCAs.AddCert(root)
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Minute}, "tcp", listener.Addr().String(), cfg)
	if err != nil {
		return err
	}
	return conn.NetConn().Close()
}

// compareWithStock reports whether crypto/tls can serve certFile and keyFile. If it can, and
// package pki cannot, the test fails.
func compareWithStock(t *testing.T, name, certFile, keyFile string, root *x509.Certificate) (stockServes bool) {
	t.Helper()
	stock, err := tls.X509KeyPair([]byte(certFile), []byte(keyFile))
	if err != nil {
		return false
	}
	if err := performHandshake(&stock, root); err != nil {
		return false
	}
	if err := loadAndHandshake(certFile, keyFile, root); err != nil {
		t.Errorf("%s: crypto/tls serves the key pair, but package pki does not: %v", name, err)
	}
	return true
}

func loadAndHandshake(certFile, keyFile string, root *x509.Certificate) error {
	certs, err := pki.ParseCertificates([]byte(certFile))
	if err != nil {
		return err
	}
	key, err := pki.ParseKey([]byte(keyFile))
	if err != nil {
		return err
	}
	keyPair, err := pki.NewKeyPair(certs, key)
	if err != nil {
		return err
	}
	return performHandshake(keyPair.TLS(), root)
}

func replaceKeyLabel(key, label string) string {
	return regexp.MustCompile(`(BEGIN|END) [A-Z ]*PRIVATE KEY`).ReplaceAllString(key, "$1 "+label)
}

func indentLines(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") + "\n" }

// newSelfSigned returns a self-signed certificate for the PKCS#8 key in keyFile, both parsed and as
// PEM.
func newSelfSigned(t *testing.T, keyFile string, notAfter time.Time) (*x509.Certificate, string) {
	t.Helper()
	block, _ := pem.Decode([]byte(keyFile))
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		DNSNames:              []string{testHost},
		NotAfter:              notAfter,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	template.Subject.CommonName = testHost
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.(crypto.Signer).Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return cert, string(pki.EncodeCertificates([]*x509.Certificate{cert}))
}

func TestParseKey_IgnoresLabel(t *testing.T) {
	t.Parallel()
	root := loadCertificates(t, "root.crt")[0]
	for _, name := range globTestData(t, "*.*.key") {
		algorithm, _, _ := strings.Cut(name, ".")
		chain := string(readTestData(t, algorithm+".crt", "intermediate.crt"))
		for _, label := range []string{
			"PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "OPENSSH PRIVATE KEY",
		} {
			key := replaceKeyLabel(string(readTestData(t, name)), label)
			if !compareWithStock(t, name+" as "+label, chain, key, root) {
				t.Errorf("%s as %s: crypto/tls does not serve the key pair", name, label)
			}
		}
	}
}

func TestStockCompatibility_IrregularFiles(t *testing.T) {
	t.Parallel()
	readFile := func(name string) string { return string(readTestData(t, name)) }
	leaf := readFile("p256.crt")
	intermediate := readFile("intermediate.crt")
	key := readFile("p256.pkcs8.key")
	otherKey := readFile("p384.pkcs8.key")
	chain := leaf + intermediate
	root := loadCertificates(t, "root.crt")[0]
	weakRoot, weakPEM := newSelfSigned(t, readFile("rsa-1024.key"), time.Now().Add(time.Hour))
	selfSignedRoot, selfSignedPEM := newSelfSigned(t, key, time.Now().Add(time.Hour))
	_, expired := newSelfSigned(t, key, time.Now().Add(-time.Hour))
	for name, tc := range map[string]struct {
		cert, key string
		root      *x509.Certificate
	}{
		"RSA1024": {weakPEM, readFile("rsa-1024.key"), weakRoot},
		"FalseEncryptionHeader": {
			chain, strings.Replace(key, "\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1), root,
		},
		"TruncatedKeyBeforeKey": {chain, otherKey[:100] + "\n" + key, root},
		"TruncatedKeyAfterKey":  {chain, key + otherKey[:100], root},
		"IndentedKeyBeforeKey":  {chain, indentLines(otherKey) + key, root},
		"LabelWithKeySuffix":    {chain, replaceKeyLabel(otherKey, "OLDPRIVATE KEY") + key, root},
		"TruncatedRoot":         {chain + readFile("root.crt")[:100], key, root},
		"MalformedBlockBeforeLeaf": {
			strings.Replace(readFile("p384.crt"), "MII", "M!I", 1) + chain, key, root,
		},
		"MalformedBlockAfterSelfSignedCA": {selfSignedPEM + intermediate[:100], key, selfSignedRoot},
		"CommentedOutCertificate": {
			"# " + strings.ReplaceAll(readFile("p384.crt"), "\n", "\n# ") + "\n" + chain, key, root,
		},
		"IndentedInvalidCertificate": {
			chain + indentLines(strings.ReplaceAll(key, "PRIVATE KEY", "CERTIFICATE")), key, root,
		},
		"IndentedExpiredLeafFirst": {indentLines(expired) + selfSignedPEM, key, selfSignedRoot},
		"ExpiredLeafLast":          {selfSignedPEM + expired, key, selfSignedRoot},
		"UnorderedChainWithExtraCertificate": {
			leaf + readFile("root.crt") + readFile("p384.crt") + intermediate + leaf, key, root,
		},
		"LargeComment": {strings.Repeat("#", 2<<20) + "\n" + chain, key, root},
	} {
		if !compareWithStock(t, name, tc.cert, tc.key, tc.root) {
			t.Errorf("%s: crypto/tls does not serve the key pair", name)
		}
	}
}

// ParseKey may reject P-224 only because crypto/tls cannot serve it either.
func TestStockCompatibility_P224(t *testing.T) {
	t.Parallel()
	block, _ := pem.Decode(readTestData(t, "unusable/p224.key"))
	key, err := x509.ParseECPrivateKey(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	keyFile, err := pki.EncodeKey(key)
	if err != nil {
		t.Fatal(err)
	}
	root, certFile := newSelfSigned(t, string(keyFile), time.Now().Add(time.Hour))
	compareWithStock(t, "P-224", certFile, string(keyFile), root)
}

func TestStockCompatibility_RandomMutations(t *testing.T) {
	t.Parallel()
	root := loadCertificates(t, "root.crt")[0]
	extras := globTestData(t, "*.crt", "*.key", "unusable/*.key", "unusable/*.csr")
	servedCount := 0
	for seed := range uint64(300) {
		random := mathrand.New(mathrand.NewPCG(seed, 0))
		// buildMutatedFile concatenates the named files and inserts other, possibly malformed,
		// blocks.
		buildMutatedFile := func(names ...string) string {
			var parts []string
			for _, name := range names {
				parts = append(parts, string(readTestData(t, name)))
			}
			for range random.IntN(3) {
				extra := string(readTestData(t, extras[random.IntN(len(extras))]))
				offset := random.IntN(len(extra))
				mutations := []string{
					extra,
					extra[:offset],
					extra[:offset] + "\n",
					extra[offset:],
					extra[:offset] + "!" + extra[offset:],
					indentLines(extra),
					"\ufeff" + extra,
				}
				parts = slices.Insert(parts, random.IntN(len(parts)+1), mutations[random.IntN(len(mutations))])
			}
			return strings.Join(parts, "")
		}
		certFile := buildMutatedFile("p256.crt", "intermediate.crt")
		keyFile := buildMutatedFile("p256.sec1.key")
		if compareWithStock(t, fmt.Sprint("seed ", seed), certFile, keyFile, root) {
			servedCount++
		}
	}
	if servedCount < 100 {
		t.Errorf("crypto/tls served only %d key pairs, expected at least 100; the mutations invalidate too many inputs",
			servedCount)
	}
}
