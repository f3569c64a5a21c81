package library

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

func TestFilesSource_OpenSSLKeyFormats(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := in.NewSourceOptions("files")
	pod := operator.StartInProcess(in, opts, operator.Options{}).Pod
	ca := testpki.NewCA(t, testpki.Spec{}).IssueIntermediate(t, testpki.Spec{})
	for i, name := range []string{
		"rsa.pkcs1", "rsa.pkcs8", "p256.sec1", "p256.params", "p256.pkcs8",
		"p384.sec1", "p384.params", "p384.pkcs8", "p521.pkcs8", "ed25519.pkcs8",
	} {
		algorithm, _, _ := strings.Cut(name, ".")
		key := readOpenSSLSample(t, name+".key")
		sample, err := tls.X509KeyPair(readOpenSSLSample(t, algorithm+".crt"), key)
		scope.Must(t, err)
		leaf := ca.IssueLeaf(t, testpki.Spec{Names: []string{in.DNSName()}, Key: sample.PrivateKey.(crypto.Signer)})
		files := fixture.EncodeKeyPair(leaf)
		files["tls.key"] = key
		if i%2 == 0 { // Add a BOM and CRLF, as Notepad does. The API server cannot parse such a caBundle.
			for file, data := range files {
				files[file] = append([]byte("\ufeff"),
					bytes.ReplaceAll(bytes.TrimSpace(data), []byte("\n"), []byte("\r\n"))...)
			}
		}
		in.WriteSourceFiles(opts, files)
		pod.WaitReady()
		pod.WaitForLeaf(name, leaf)
		in.WaitServing()
	}
}

func TestExternalSource_InvalidInputRetainsLastValidKeyPair(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"files", "secret"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			opts := in.NewSourceOptions(source)
			ca := testpki.NewCA(t, testpki.Spec{})
			validLeaf := in.IssueLeaf(ca)
			in.WriteSourceFiles(opts, fixture.EncodeKeyPair(validLeaf))
			d := operator.StartUnderLoad(in, opts)

			nextFiles := fixture.EncodeKeyPair(in.IssueLeaf(ca))
			cases := map[string]fixture.Files{
				"tls.key: the key is encrypted": {
					"tls.key": readOpenSSLSample(t, "unusable/encrypted-pkcs1.key"),
				},
				"tls.key: not PEM text":                       {"tls.key": readOpenSSLSample(t, "unusable/p256.p12")},
				"tls.crt: not PEM text":                       {"tls.crt": validLeaf.Raw},
				"tls.crt: a PEM block is truncated":           {"tls.crt": nextFiles["tls.crt"][:300]},
				"tls.key and tls.crt: the key does not match": {"tls.key": validLeaf.KeyPEM()},
				"tls.crt does not verify against ca.crt":      {"ca.crt": readOpenSSLSample(t, "root.crt")},
				"subject alternative name " + in.DNSName(): fixture.EncodeKeyPair(ca.IssueLeaf(t,
					testpki.Spec{Names: []string{"elsewhere.svc"}})),
				"expired at": fixture.EncodeKeyPair(ca.IssueLeaf(t,
					testpki.Spec{Names: []string{in.DNSName()}, NotAfter: time.Now().Add(-time.Minute)})),
				"has no tls.crt and tls.key": {"tls.crt": nil, "tls.key": nil},
			}
			if source == "files" { // The API server rejects a Secret of this size.
				oversized := slices.Concat(nextFiles["tls.crt"], bytes.Repeat([]byte("#"), 16<<20))
				cases["tls.crt: larger than the limit of 16 MiB"] = fixture.Files{"tls.crt": oversized}
			}
			for expected, changes := range cases {
				files := maps.Clone(nextFiles)
				maps.Copy(files, changes)
				in.WriteSourceFiles(opts, files)
				d.Pods[0].WaitProblem("InvalidSource", expected)
				if err := d.Pods[0].CheckReady(); err != nil || !d.Pods[0].Leaf().Equal(validLeaf.Certificate) {
					t.Errorf("%s: readiness error %v, serving %s", expected, err, d.Pods[0].Leaf().Subject)
				}
			}
			in.WriteSourceFiles(opts, nextFiles)
			d.Pods[0].WaitNoProblem()
			d.StopLoadAndCheck()
			in.ExpectRoots(ca.Certificate)
		})
	}
}

// newRootWithNegativeSerial returns a root that crypto/x509 can neither create nor parse.
func newRootWithNegativeSerial(t *testing.T) []byte {
	t.Helper()
	serial := []byte("\x01serial number")
	root := testpki.NewCA(t, testpki.Spec{
		Edit: func(c *x509.Certificate) { c.SerialNumber = new(big.Int).SetBytes(serial) },
	})
	der := slices.Clone(root.Raw)
	der[bytes.Index(der, serial)] |= 0x80
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func TestSecretSource_SkipsRootWithNegativeSerial(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	ca := testpki.NewCA(t, testpki.Spec{})
	files := fixture.EncodeKeyPair(in.IssueLeaf(ca))
	files["ca.crt"] = slices.Concat(newRootWithNegativeSerial(t), ca.PEM())
	opts := in.NewSourceOptions("secret")
	in.WriteSourceFiles(opts, files)
	d := operator.StartUnderLoad(in, opts)
	d.StopLoadAndCheck()
	if !strings.Contains(d.Pods[0].Logs(), "that root is skipped") {
		t.Error("the log does not report the skipped root")
	}
	if bundle := in.Bundle(fixture.Validating); !bytes.Equal(bundle, ca.PEM()) {
		t.Errorf("expected only the valid root in the bundle, got:\n%s", bundle)
	}
}
