package source

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

var sampleLeafSpec = pki.LeafSpec{Names: []string{"webhook.sample.svc"}}

// readSamples builds each file from a space-separated list of the samples that openssl generated.
func readSamples(t *testing.T, cert, key, roots string) PEMFiles {
	t.Helper()
	data := map[string][]byte{}
	for file, samples := range map[string]string{"tls.crt": cert, "tls.key": key, "ca.crt": roots} {
		for name := range strings.FieldsSeq(samples) {
			sample, err := os.ReadFile(filepath.Join("..", "pki", "testdata", name))
			if err != nil {
				t.Fatal(err)
			}
			data[file] = append(data[file], sample...)
		}
	}
	return ReadSecretData(data)
}

// readSampleTime returns a day after the samples' NotBefore, so that the tests do not depend on the system clock.
func readSampleTime(t *testing.T) pki.Clocks {
	t.Helper()
	keyPair, err := readSamples(t, "p256.crt", "p256.pkcs8.key", "").Parse()
	if err != nil {
		t.Fatal(err)
	}
	return pki.NewClocks(keyPair.Leaf().NotBefore.AddDate(0, 0, 1))
}

func TestPEMFiles_LoadOrdersChainLeafFirst(t *testing.T) {
	t.Parallel()
	const leaf = "webhook.sample.svc"
	const intermediate = "Sample Intermediate"
	const root = "Sample Root"
	for _, c := range []struct {
		cert, key, roots string
		expected         []string
	}{
		{"p256.crt intermediate.crt", "p256.sec1.key", "root.crt", []string{leaf, intermediate}},
		{"p256.crt intermediate.crt root.crt", "p256.sec1.key", "root.crt", []string{leaf, intermediate, root}},
		{"root.crt intermediate.crt p256.crt", "p256.sec1.key", "root.crt", []string{leaf, intermediate, root}},
		{"p256.crt root.crt intermediate.crt", "p256.sec1.key", "root.crt", []string{leaf, intermediate, root}},
		{"intermediate.crt p256.crt", "p256.sec1.key", "", []string{leaf, intermediate}},
		{"p256.crt", "p256.sec1.key", "intermediate.crt root.crt", []string{leaf}},
		{"from-pkcs12.pem", "from-pkcs12.pem", "root.crt", []string{leaf, intermediate}},
	} {
		keyPair, err := readSamples(t, c.cert, c.key, c.roots).Load(sampleLeafSpec, readSampleTime(t))
		if err != nil {
			t.Errorf("%s: %v", c.cert, err)
			continue
		}
		var got []string
		for _, cert := range keyPair.Chain {
			got = append(got, cert.Subject.CommonName)
		}
		if !slices.Equal(got, c.expected) {
			t.Errorf("%s: got chain %q, expected %q", c.cert, got, c.expected)
		}
	}
}

// The problem names the invalid file.
func TestExternalLoader_RetainsLastValidKeyPair(t *testing.T) {
	t.Parallel()
	now := readSampleTime(t)
	loader := &externalLoader{object: "sample", leafSpec: sampleLeafSpec}
	initial, _ := runLoader(loader, readSamples(t, "rsa.crt intermediate.crt", "rsa.pkcs1.key", "root.crt"), now)
	for _, c := range []struct{ cert, key, roots, expected string }{
		{"p256.crt", "p384.sec1.key", "", "tls.key and tls.crt: the key does not match"},
		{"p256.crt", "", "", "tls.key: missing or empty"},
		{"p256.sec1.key", "p256.crt", "", `tls.crt: contains a "EC PRIVATE KEY" block`},
		{"unusable/wrong-name.crt", "p256.sec1.key", "",
			"tls.crt: x509: certificate is valid for webhook.elsewhere.svc, not webhook.sample.svc"},
		{"unusable/common-name-only.crt", "p256.sec1.key", "",
			"reissue it with the subject alternative name webhook.sample.svc"},
		{"p256.crt", "p256.sec1.key", "root.crt", "tls.crt does not verify against ca.crt"},
		{"p256.crt", "p256.sec1.key", "unusable/certificate.der", "ca.crt: not PEM text"},
		{"", "", "", missingMessage},
	} {
		candidates, problems := runLoader(loader, readSamples(t, c.cert, c.key, c.roots), now)
		if len(problems) != 1 || problems[0].Reason != reconcile.InvalidSource ||
			!strings.Contains(problems[0].Message, c.expected) {
			t.Errorf("got problems %v, expected one with %q", problems, c.expected)
		}
		if len(candidates) != 1 || candidates[0].ID != initial[0].ID {
			t.Errorf("%s: the last valid key pair is not the only candidate", c.expected)
		}
	}
}

const missingMessage = "does not exist"

func runLoader(loader *externalLoader, files PEMFiles, now pki.Clocks) ([]*Candidate, []reconcile.Problem) {
	result := &reconcile.Result{Now: now}
	output := loader.reconcile(files, missingMessage, trust.TargetSummary{}, result)
	return output.Candidates, result.Problems
}

func TestExternalLoader_LoadsKeyPairOnceValid(t *testing.T) {
	t.Parallel()
	now := readSampleTime(t)
	files := readSamples(t, "p256.crt intermediate.crt", "p256.sec1.key", "root.crt")
	loader := &externalLoader{leafSpec: sampleLeafSpec}
	candidates, problems := runLoader(loader, files, now.Add(-2*day))
	if len(candidates) > 0 || !strings.Contains(problems[0].Message, "not valid until") {
		t.Errorf("before NotBefore: got %d candidates and problems %v", len(candidates), problems)
	}
	if candidates, problems := runLoader(loader, files, now); len(candidates) != 1 || len(problems) > 0 {
		t.Errorf("after NotBefore: got %d candidates and problems %v", len(candidates), problems)
	}
}

// A mount that was not configured for hookcert may have a ca.crt for another purpose.
func TestExternalLoader_AllowInvalidRoots(t *testing.T) {
	t.Parallel()
	now := readSampleTime(t)
	unrelatedRoots := readSamples(t, "p256.crt intermediate.crt", "p256.sec1.key", "rsa.crt")
	if candidates, _ := runLoader(&externalLoader{}, unrelatedRoots, now); len(candidates) > 0 {
		t.Error("without allowInvalidRoots, a key pair that does not verify against ca.crt is a candidate")
	}
	loader := &externalLoader{allowInvalidRoots: true}
	candidates, problems := runLoader(loader, unrelatedRoots, now)
	if len(candidates) != 1 || len(candidates[0].Roots) > 0 || len(problems) != 1 {
		t.Errorf("got candidates %v and problems %v, expected a key pair without roots and one problem",
			candidates, problems)
	}
	runLoader(loader, readSamples(t, "p384.crt intermediate.crt", "p384.sec1.key", "root.crt"), now)
	if candidates, _ := runLoader(loader, unrelatedRoots, now); len(candidates[0].Roots) == 0 {
		t.Error("a key pair without roots replaced one with roots")
	}
}
