package pki_test

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/internal/pki"
)

// readTestData concatenates the named files from testdata, which testdata/generate.sh creates with
// openssl.
func readTestData(t testing.TB, names ...string) []byte {
	t.Helper()
	var joined []byte
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		joined = append(joined, data...)
	}
	return joined
}

func globTestData(t testing.TB, patterns ...string) []string {
	t.Helper()
	var names []string
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join("testdata", pattern))
		if len(paths) == 0 {
			t.Fatalf("no file in testdata matches %s", pattern)
		}
		for _, path := range paths {
			names = append(names, strings.TrimPrefix(filepath.ToSlash(path), "testdata/"))
		}
	}
	return names
}

func loadCertificates(t testing.TB, names ...string) []*x509.Certificate {
	t.Helper()
	certs, err := pki.ParseCertificates(readTestData(t, names...))
	if err != nil {
		t.Fatal(err)
	}
	return certs
}

// pemFormatters reproduce the changes that editors, shells and YAML make to a PEM file.
var pemFormatters = map[string]func(string) string{
	"Unchanged":                func(s string) string { return s },
	"CRLF":                     strings.NewReplacer("\n", "\r\n").Replace,
	"CR":                       strings.NewReplacer("\n", "\r").Replace,
	"BOM":                      strings.NewReplacer("-----BEGIN", "\ufeff-----BEGIN").Replace,
	"NoFinalNewline":           strings.TrimSpace,
	"NoLineBreakBetweenBlocks": strings.NewReplacer("-----\n-----BEGIN", "----------BEGIN").Replace,
	"TrailingSpaces":           strings.NewReplacer("\n", " \t\n").Replace,
	"BlankLines":               strings.NewReplacer("\n", "\n\n").Replace,
	"Indented":                 func(s string) string { return "    " + strings.ReplaceAll(s, "\n", "\n    ") },
	"TextBetweenBlocks":        strings.NewReplacer("-----BEGIN", "# Issued by: the PKI team\n-----BEGIN").Replace,
	"TextAfterBlocks":          func(s string) string { return s + "Renew this in May." },
}

func TestParseKey_EncodingsAndFormatting(t *testing.T) {
	t.Parallel()
	for _, name := range globTestData(t, "*.*.key") {
		algorithm, _, _ := strings.Cut(name, ".")
		expected := loadCertificates(t, algorithm+".crt")[0].PublicKey
		for formatName, format := range pemFormatters {
			key, err := pki.ParseKey([]byte(format(string(readTestData(t, name)))))
			if err != nil {
				t.Errorf("%s, %s: %v", name, formatName, err)
			} else if !hasPublicKey(key, expected) {
				t.Errorf("%s, %s: the parsed key does not match the certificate", name, formatName)
			}
		}
	}
}

func hasPublicKey(key crypto.Signer, publicKey crypto.PublicKey) bool {
	return key.Public().(interface{ Equal(crypto.PublicKey) bool }).Equal(publicKey)
}

func TestParseCertificates_Formatting(t *testing.T) {
	t.Parallel()
	for _, files := range [][]string{
		{"p256.crt", "intermediate.crt"},
		{"p256.crt", "p256.crt", "intermediate.crt"},
		{"p256.params.key", "p256.crt", "intermediate.crt"},
		{"chain-with-text.crt"},
		{"from-pkcs12.pem"},
	} {
		for formatName, format := range pemFormatters {
			certs, err := pki.ParseCertificates([]byte(format(string(readTestData(t, files...)))))
			var got []string
			for _, cert := range certs {
				got = append(got, cert.Subject.CommonName)
			}
			if expected := []string{"webhook.sample.svc", "Sample Intermediate"}; !slices.Equal(got, expected) {
				t.Errorf("%v, %s: parsed %q, error %v; expected %q", files, formatName, got, err, expected)
			}
		}
	}
}

func TestParseKey_Errors(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string]string{
		"unusable/encrypted-pkcs8.key": "the key is encrypted",
		"unusable/encrypted-pkcs1.key": "the key is encrypted",
		"unusable/key.der":             "convert DER",
		"unusable/p256.p12":            "PKCS#12",
		"unusable/public.key":          `"PUBLIC KEY" block instead of a PRIVATE KEY block`,
		"unusable/rsa-512.key":         "512 bits is too weak",
		"unusable/p224.key":            "P-224",
		"unusable/secp256k1.key":       "unknown elliptic curve",
		"unusable/x25519.key":          "cannot sign",
		"p256.crt":                     `"CERTIFICATE" block instead of a PRIVATE KEY block`,
	} {
		if _, err := pki.ParseKey(readTestData(t, name)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error %v, expected one that contains %q", name, err, expected)
		}
	}
}

func TestParseCertificates_Errors(t *testing.T) {
	t.Parallel()
	chain := readTestData(t, "p256.crt", "intermediate.crt")
	lines := bytes.SplitAfter(chain, []byte("\n"))
	for name, tc := range map[string]struct {
		data     []byte
		expected string
	}{
		"Blank":         {[]byte(" \r\n"), "missing or empty"},
		"DER":           {readTestData(t, "unusable/certificate.der"), "convert DER"},
		"PKCS12":        {readTestData(t, "unusable/p256.p12"), "PKCS#12"},
		"PKCS7":         {readTestData(t, "unusable/chain.p7b"), `"PKCS7" block instead of a CERTIFICATE block`},
		"CSR":           {readTestData(t, "unusable/request.csr"), `"CERTIFICATE REQUEST" block`},
		"TruncatedLeaf": {chain[:300], "truncated"},
		"MissingStart":  {chain[100:], "truncated"},
		"MissingLine": {
			bytes.Join(slices.Delete(slices.Clone(lines), 2, 3), nil), "block 1 is not a valid certificate",
		},
		"InvalidBase64":    {bytes.Replace(chain, []byte("MII"), []byte("M!I"), 1), "malformed"},
		"ExceedsSizeLimit": {slices.Concat(chain, bytes.Repeat([]byte("\n"), 16<<20)), "16 MiB"},
	} {
		if _, err := pki.ParseCertificates(tc.data); err == nil || !strings.Contains(err.Error(), tc.expected) {
			t.Errorf("%s: error %v, expected one that contains %q", name, err, tc.expected)
		}
	}
}

func TestParseRoots_RejectsTruncatedFile(t *testing.T) {
	t.Parallel()
	roots := readTestData(t, "root.crt", "intermediate.crt")
	_, _, err := pki.ParseRoots(roots[:len(roots)-100])
	if err == nil || !strings.Contains(err.Error(), "truncated") {
		t.Errorf("error %v, expected one about a truncated block", err)
	}
}

func TestParseBundle(t *testing.T) {
	t.Parallel()
	root := string(readTestData(t, "root.crt"))
	for name, tc := range map[string]struct {
		bundle        string
		roots         int
		hasInvalidPEM bool
	}{
		"Empty":                  {"", 0, false},
		"Placeholder":            {"\n", 0, false},
		"TextAndTwoCertificates": {string(readTestData(t, "chain-with-text.crt")), 2, false},
		"PrivateKey":             {root + string(readTestData(t, "p256.pkcs8.key")), 1, true},
		"Truncated":              {root + root[:200], 1, true},
		"BOM":                    {"\ufeff" + root, 0, true},
	} {
		roots, hasInvalidPEM := pki.ParseBundle([]byte(tc.bundle))
		if len(roots) != tc.roots || hasInvalidPEM != tc.hasInvalidPEM {
			t.Errorf("%s: %d roots, hasInvalidPEM = %t; expected %d, %t",
				name, len(roots), hasInvalidPEM, tc.roots, tc.hasInvalidPEM)
		}
	}
}

func addSeeds(f *testing.F) {
	for _, name := range globTestData(f, "*.crt", "*.key", "*.pem", "unusable/*") {
		f.Add(readTestData(f, name))
	}
}

// The API server must parse the same certificates once an accepted input is injected into a
// caBundle.
func FuzzParseCertificates(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		certs, err := pki.ParseCertificates(data)
		if (err == nil) == (len(certs) == 0) {
			t.Fatalf("%d certificates with error %v", len(certs), err)
		}
		reparsed, hasInvalidPEM := pki.ParseBundle(pki.EncodeCertificates(certs))
		if hasInvalidPEM || !slices.EqualFunc(certs, reparsed, (*x509.Certificate).Equal) {
			t.Fatalf("round trip changed %d certificates to %d, hasInvalidPEM = %t",
				len(certs), len(reparsed), hasInvalidPEM)
		}
	})
}

func FuzzParseKey(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		key, err := pki.ParseKey(data)
		if err != nil {
			for line := range strings.Lines(string(data)) {
				line = strings.TrimSpace(line)
				if len(line) == 64 && !strings.Contains(line, " ") && strings.Contains(err.Error(), line) {
					t.Fatalf("the error quotes a line of the key: %v", err)
				}
			}
			return
		}
		encoded, err := pki.EncodeKey(key)
		if err != nil {
			t.Fatal(err)
		}
		if reparsed, err := pki.ParseKey(encoded); err != nil || !hasPublicKey(reparsed, key.Public()) {
			t.Fatalf("round trip changed the key: error %v", err)
		}
	})
}

// The API server builds its pool with AppendCertsFromPEM.
func FuzzParseBundle(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		expected := x509.NewCertPool()
		got := x509.NewCertPool()
		expected.AppendCertsFromPEM(data)
		roots, _ := pki.ParseBundle(data)
		for _, root := range roots {
			got.AddCert(root)
		}
		if !got.Equal(expected) {
			t.Fatalf("parsed %d roots that differ from those of AppendCertsFromPEM", len(roots))
		}
	})
}
