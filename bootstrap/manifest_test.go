package bootstrap_test

import (
	"strings"
	"testing"

	"github.com/hookcert/hookcert/bootstrap"
)

const twoConfigurations = `---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: first
---
# only a comment
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: second
`

func TestParseManifest_Encodings(t *testing.T) {
	for name, manifest := range map[string]string{
		"Generated":      twoConfigurations,
		"CRLF":           strings.ReplaceAll(twoConfigurations, "\n", "\r\n"),
		"ByteOrderMark":  "\ufeff" + twoConfigurations,
		"NoFinalNewline": strings.TrimSpace(twoConfigurations),
	} {
		objects, err := bootstrap.ParseManifest([]byte(manifest))
		if err != nil || len(objects) != 2 || objects[0].GetName() != "first" || objects[1].GetName() != "second" {
			t.Errorf("%s: got %v, error %v", name, objects, err)
		}
	}
}

func TestParseManifest_RejectsEmptyOrMalformedInput(t *testing.T) {
	for manifest, expected := range map[string]string{
		"---\n":                              "no object",
		twoConfigurations + "---\n\tkind: [": "object 3",
		"- a list":                           "object 1",
	} {
		_, err := bootstrap.ParseManifest([]byte(manifest))
		checkErrorContains(t, err, expected)
	}
}
