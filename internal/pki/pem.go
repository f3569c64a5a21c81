package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxInputBytes is the maximum size of a file or of a value in a Secret.
const MaxInputBytes = 16 << 20

const (
	certificateBlock = "CERTIFICATE"
	keyBlock         = "PRIVATE KEY"
)

// ParseCertificates parses a server's certificate chain from PEM data. It skips blocks of other
// types, so one file may contain both a chain and its key. It accepts every chain that crypto/tls
// can load and serve.
func ParseCertificates(data []byte) ([]*x509.Certificate, error) {
	file, err := decodePEMFile(data)
	if err != nil {
		return nil, err
	}
	// crypto/tls would send an invalid certificate, and every client would reject the chain.
	stockCerts, parseErr := parseCertificateBlocks(file.raw)
	if parseErr != nil {
		return nil, parseErr
	}
	recovered, parseErr := parseCertificateBlocks(file.normalized)
	certs := Union(recovered, stockCerts)
	if len(stockCerts) > 0 {
		// The leaf is the first certificate that matches the key. A certificate that only
		// normalization recovers must not displace the leaf that crypto/tls would select.
		hasLeafKey := func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubjectPublicKeyInfo, stockCerts[0].RawSubjectPublicKeyInfo)
		}
		firstIndex := slices.IndexFunc(certs, hasLeafKey)
		leafIndex := slices.IndexFunc(certs, stockCerts[0].Equal)
		certs[firstIndex], certs[leafIndex] = certs[leafIndex], certs[firstIndex]
	}

	// crypto/tls skips a malformed block, so such a block is an error only if no leaf remains.
	hasLeaf := slices.ContainsFunc(certs, func(c *x509.Certificate) bool {
		return len(c.DNSNames)+len(c.IPAddresses) > 0
	})
	if malformedErr := cmp.Or(file.malformedErr, parseErr); malformedErr != nil && !hasLeaf {
		return nil, malformedErr
	}
	if len(certs) == 0 {
		return nil, file.newMissingBlockError(certificateBlock)
	}
	return certs, nil
}

// ParseRoots parses root certificates from PEM data. Like the API server, it skips a root that
// crypto/x509 cannot parse, and returns the first such error as skippedErr. It rejects data with a
// malformed PEM block, because a partially written file must not shorten the list of roots.
func ParseRoots(data []byte) (certs []*x509.Certificate, skippedErr, err error) {
	file, err := decodePEMFile(data)
	if err != nil {
		return nil, nil, err
	}
	if file.malformedErr != nil {
		return nil, nil, file.malformedErr
	}
	certs, skippedErr = parseCertificateBlocks(file.normalized)
	if len(certs) == 0 {
		return nil, nil, cmp.Or(skippedErr, file.newMissingBlockError(certificateBlock))
	}
	return certs, skippedErr, nil
}

// parseCertificateBlocks returns the distinct certificates in blocks, and the error of the first invalid one.
func parseCertificateBlocks(blocks []*pem.Block) (certs []*x509.Certificate, parseErr error) {
	for i, block := range blocks {
		if block.Type != certificateBlock {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			parseErr = cmp.Or(parseErr, fmt.Errorf("PEM block %d is not a valid certificate: %w", i+1, err))
		} else if !Contains(certs, cert) {
			certs = append(certs, cert)
		}
	}
	return certs, parseErr
}

// ParseKey parses a PKCS#1, SEC 1 or PKCS#8 private key from PEM data. If crypto/tls finds a key in
// data, ParseKey returns the same key.
func ParseKey(data []byte) (crypto.Signer, error) {
	file, err := decodePEMFile(data)
	if err != nil {
		return nil, err
	}
	for _, block := range slices.Concat(file.raw, file.normalized) {
		if block.Type == keyBlock || strings.HasSuffix(block.Type, " "+keyBlock) {
			return parseKeyBlock(block)
		}
	}
	return nil, file.newMissingBlockError(keyBlock)
}

// parseKeyBlock detects the encoding from block.Bytes, as crypto/tls does. block.Type only selects
// the error.
func parseKeyBlock(block *pem.Block) (crypto.Signer, error) {
	rsaKey, rsaErr := x509.ParsePKCS1PrivateKey(block.Bytes)
	if rsaErr == nil {
		return validateSigningKey(rsaKey)
	}
	ecKey, ecErr := x509.ParseECPrivateKey(block.Bytes)
	if ecErr == nil {
		return validateSigningKey(ecKey)
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	switch {
	case err == nil:
		return validateSigningKey(key)
	case block.Type == "ENCRYPTED PRIVATE KEY", strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
		return nil, errors.New("the key is encrypted; remove its passphrase with `openssl pkey`")
	case block.Type == "RSA PRIVATE KEY":
		err = rsaErr
	case block.Type == "EC PRIVATE KEY":
		err = ecErr
	}
	return nil, fmt.Errorf("not an RSA, ECDSA or Ed25519 key in PKCS#1, SEC 1 or PKCS#8: %w", err)
}

// pemFile contains the decoded blocks of a PEM file.
type pemFile struct {
	// raw contains the blocks that crypto/tls decodes. normalized also contains those that
	// crypto/tls misses because of indentation, a byte order mark or a missing line break.
	raw, normalized []*pem.Block
	// malformedErr is non-nil if the file has a block that cannot be decoded.
	malformedErr error
}

func decodePEMFile(data []byte) (pemFile, error) {
	if len(data) > MaxInputBytes {
		return pemFile{}, errors.New("larger than the limit of 16 MiB")
	}
	text := normalizePEM(data)
	if len(text) == 0 {
		return pemFile{}, errors.New("missing or empty")
	}
	file := pemFile{raw: decodeBlocks(data), normalized: decodeBlocks(text)}
	blockCount := max(bytes.Count(text, []byte("-----BEGIN ")), bytes.Count(text, []byte("-----END ")))
	if len(file.normalized) < blockCount {
		file.malformedErr = errors.New("a PEM block is truncated or malformed; " +
			"each block must have a BEGIN line, base64 text and an END line, with no quotes or escapes")
	}
	return file, nil
}

func decodeBlocks(data []byte) (blocks []*pem.Block) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// newMissingBlockError returns the error for a file that has no block of type blockType.
func (f pemFile) newMissingBlockError(blockType string) error {
	switch {
	case f.malformedErr != nil:
		return f.malformedErr
	case len(f.normalized) == 0:
		return errors.New("not PEM text; convert DER with `openssl x509` or `openssl pkey`, " +
			"PKCS#12 with `openssl pkcs12 -nodes`, and save UTF-16 as UTF-8")
	default:
		return fmt.Errorf("contains a %.40q block instead of a %s block", f.normalized[0].Type, blockType)
	}
}

// normalizePEM reverts the formatting changes that editors, YAML and cat make to PEM data.
// Concatenated files can contain byte order marks, and have no line break between blocks if a file
// had no final newline.
func normalizePEM(data []byte) []byte {
	text := strings.NewReplacer("\ufeff", "", "\r", "\n", "-----BEGIN ", "\n-----BEGIN ").Replace(string(data))
	var out []byte
	for line := range strings.Lines(text) {
		if trimmed := strings.TrimSpace(line); trimmed != "" {
			out = append(append(out, trimmed...), '\n')
		}
	}
	return out
}

// ParseBundle parses a caBundle as the API server does, skipping every block that is not a valid
// certificate. hasInvalidPEM reports whether it skipped a block.
func ParseBundle(data []byte) (roots []*x509.Certificate, hasInvalidPEM bool) {
	for _, block := range decodeBlocks(data) {
		if block.Type != certificateBlock || len(block.Headers) != 0 {
			continue
		}
		if root, err := x509.ParseCertificate(block.Bytes); err == nil {
			roots = append(roots, root)
		}
	}
	return roots, len(roots) < bytes.Count(data, []byte("-----BEGIN "))
}

// EncodeCertificates encodes certs as PEM.
func EncodeCertificates(certs []*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: cert.Raw})...)
	}
	return out
}

// EncodeKey encodes key as PEM. An RSA key uses PKCS#1, the only CA key encoding that
// cert-controller reads. Other keys use PKCS#8.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	if key, ok := key.(*rsa.PrivateKey); ok {
		return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), nil
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der}), nil
}
