#!/usr/bin/env bash
# Generates the test data in this directory, as an administrator would. It was last generated
# with OpenSSL 3.0.19, and is valid for 100 years. None of the keys protects anything.
set -euo pipefail
cd "$(dirname "$0")"
name=webhook.sample.svc
valid=(-days 36500)
ca=(-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign)
server=(-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth)

# leaf KEY CERTIFICATE [NAME]
leaf() {
	openssl req -x509 "${valid[@]}" -config /dev/null -CA intermediate.crt -CAkey intermediate.key -key "$1" -out "$2" \
		-subj "/CN=${3:-$name}" -addext "subjectAltName=DNS:${3:-$name}" "${server[@]}"
}

openssl ecparam -name secp384r1 -genkey -out root.key
openssl req -x509 "${valid[@]}" -config /dev/null -key root.key -subj "/CN=Sample Root" "${ca[@]}" -out root.crt
openssl genrsa -traditional -out intermediate.key 2048
openssl req -x509 "${valid[@]}" -config /dev/null -CA root.crt -CAkey root.key -key intermediate.key \
	-subj "/CN=Sample Intermediate" "${ca[@]}" -out intermediate.crt

# The smallest key that crypto/tls serves.
openssl genrsa -out rsa-1024.key 1024

# Every algorithm, in each encoding that it has.
openssl genrsa -traditional -out rsa.pkcs1.key 2048
openssl pkey -in rsa.pkcs1.key -out rsa.pkcs8.key
for curve in p256:prime256v1 p384:secp384r1 p521:secp521r1; do
	openssl ecparam -name "${curve#*:}" -genkey -out "${curve%:*}.params.key"
	openssl ec -in "${curve%:*}.params.key" -out "${curve%:*}.sec1.key"
	openssl pkey -in "${curve%:*}.params.key" -out "${curve%:*}.pkcs8.key"
done
openssl genpkey -algorithm ed25519 -out ed25519.pkcs8.key
for algorithm in rsa p256 p384 p521 ed25519; do
	leaf "$algorithm.pkcs8.key" "$algorithm.crt"
done

# With text around the blocks.
(openssl x509 -text -in p256.crt && openssl x509 -subject -issuer -in intermediate.crt) >chain-with-text.crt
openssl pkcs12 -export -passout pass: -inkey p256.pkcs8.key -in p256.crt -certfile intermediate.crt -out p256.p12
openssl pkcs12 -nodes -passin pass: -in p256.p12 -out from-pkcs12.pem

# Inputs that must be rejected.
mkdir -p unusable
mv p256.p12 unusable/
openssl pkey -aes256 -passout pass:sample -in p256.pkcs8.key -out unusable/encrypted-pkcs8.key
openssl rsa -aes256 -traditional -passout pass:sample -in rsa.pkcs1.key -out unusable/encrypted-pkcs1.key
openssl pkey -outform DER -in p256.pkcs8.key -out unusable/key.der
openssl x509 -outform DER -in p256.crt -out unusable/certificate.der
openssl pkey -pubout -in p256.pkcs8.key -out unusable/public.key
openssl req -new -key p256.pkcs8.key -subj "/CN=$name" -out unusable/request.csr
openssl crl2pkcs7 -nocrl -certfile p256.crt -out unusable/chain.p7b
openssl genrsa -out unusable/rsa-512.key 512
openssl ecparam -name secp224r1 -genkey -noout -out unusable/p224.key
openssl ecparam -name secp256k1 -genkey -noout -out unusable/secp256k1.key
openssl genpkey -algorithm x25519 -out unusable/x25519.key
leaf p256.pkcs8.key unusable/wrong-name.crt webhook.elsewhere.svc
openssl req -x509 "${valid[@]}" -config /dev/null -key p256.pkcs8.key -subj "/CN=$name" -out unusable/common-name-only.crt
