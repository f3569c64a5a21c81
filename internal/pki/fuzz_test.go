package pki_test

import (
	"crypto/x509"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
)

// addSmallSeeds adds only short seeds, because mutations of a long file rarely reach its PEM
// framing.
func addSmallSeeds(f *testing.F) {
	f.Add(readTestData(f, "root.crt"))
	f.Add(readTestData(f, "ed25519.pkcs8.key"))
	f.Add(readTestData(f, "p256.params.key", "root.crt"))
	f.Add(readTestData(f, "root.crt", "ed25519.crt"))
	f.Add([]byte("text\n-----BEGIN CERTIFICATE-----\nName: value\n\nAAAA\n-----END CERTIFICATE-----"))
}

func FuzzParsePEM_IgnoresLineEndingsAndBOM(f *testing.F) {
	addSmallSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > pki.MaxInputBytes/2 {
			t.Skip("a variant may exceed MaxInputBytes")
		}
		certs, _ := pki.ParseCertificates(data)
		key, _ := pki.ParseKey(data)
		for name, variant := range map[string]string{
			"CRLF":           strings.ReplaceAll(string(data), "\n", "\r\n"),
			"CR":             strings.ReplaceAll(string(data), "\n", "\r"),
			"BlankLines":     strings.ReplaceAll(string(data), "\n", "\n\n"),
			"LeadingBOM":     "\ufeff" + string(data),
			"BOMOnEveryLine": strings.ReplaceAll(string(data), "\n", "\n\ufeff"),
			"FinalNewline":   string(data) + "\n",
		} {
			gotCerts, err := pki.ParseCertificates([]byte(variant))
			if !slices.EqualFunc(gotCerts, certs, (*x509.Certificate).Equal) {
				t.Errorf("%s: parsed %d certificates, expected %d; error %v", name, len(gotCerts), len(certs), err)
			}
			gotKey, err := pki.ParseKey([]byte(variant))
			if (gotKey == nil) != (key == nil) || key != nil && !hasPublicKey(gotKey, key.Public()) {
				t.Errorf("%s: parsed a %T that differs from the original %T; error %v", name, gotKey, key, err)
			}
		}
	})
}

// If a ca.crt is valid as a caBundle, hookcert must preserve every root that the API server parses
// from it.
func FuzzParseCertificates_PreservesBundleRoots(f *testing.F) {
	addSmallSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		certs, err := pki.ParseCertificates(data)
		if err != nil {
			return
		}
		for i, cert := range certs {
			if pki.Contains(certs[:i], cert) {
				t.Errorf("certificate %d is a duplicate", i)
			}
		}
		roots, _ := pki.ParseBundle(data)
		for i, root := range roots {
			if !pki.Contains(certs, root) {
				t.Errorf("root %d was dropped without an error", i)
			}
		}
	})
}

// newKeyTimes decodes each two bytes of data as a key and a time, so that fuzzed lists often share
// keys.
func newKeyTimes(data []byte) pki.KeyTimes {
	var entries []string
	for chunk := range slices.Chunk(data[:len(data)/2*2], 2) {
		timestamp := time.UnixMilli(250 * int64(chunk[1])).UTC().Format(time.RFC3339Nano)
		entries = append(entries, formatKeyTime(int(chunk[0]), timestamp))
	}
	return pki.ParseKeyTimes(strings.Join(entries, ","))
}

// Merge must not depend on order, or replicas would revert each other's writes.
func FuzzKeyTimesMerge(f *testing.F) {
	const limit = 128
	var fullList []byte
	for i := range byte(limit) {
		fullList = append(fullList, i, i)
	}
	f.Add([]byte{1, 5, 2, 5}, []byte{1, 3}, []byte{2, 9, 3, 0})
	f.Add(fullList, []byte{200, 0, 201, 255}, []byte{})
	f.Fuzz(func(t *testing.T, first, second, third []byte) {
		a := newKeyTimes(first)
		b := newKeyTimes(second)
		c := newKeyTimes(third)
		assertEqual := func(name string, got, expected pki.KeyTimes) {
			t.Helper()
			if !maps.EqualFunc(got, expected, time.Time.Equal) || got.String() != expected.String() {
				t.Errorf("%s: got %s, expected %s", name, got, expected)
			}
		}
		merged := a.Merge(b)
		assertEqual("receiver unchanged", a, newKeyTimes(first))
		assertEqual("argument unchanged", b, newKeyTimes(second))
		assertEqual("commutativity", b.Merge(a), merged)
		assertEqual("idempotence", merged.Merge(merged), merged)
		assertEqual("round trip", pki.ParseKeyTimes(merged.String()), merged)
		if unchanged := merged.String() == a.String(); a.Includes(b) != unchanged {
			t.Errorf("Includes = %t for %s and %s", !unchanged, a, b)
		}

		// Above the limit, a merge loses the time of each evicted key, so it is not associative.
		earliest := pki.KeyTimes{}
		for _, list := range []pki.KeyTimes{a, b, c} {
			for id, at := range list {
				if existing, ok := earliest[id]; !ok || at.Before(existing) {
					earliest[id] = at
				}
			}
		}
		all := merged.Merge(c)
		if len(all) != min(len(earliest), limit) {
			t.Errorf("%d of %d keys were retained", len(all), len(earliest))
		}
		if len(earliest) <= limit {
			assertEqual("three lists", all, earliest)
			assertEqual("associativity", a.Merge(b.Merge(c)), earliest)
		}
	})
}
