package target_test

import (
	"encoding/json"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/target"
)

func TestBuildPatch(t *testing.T) {
	keys := pki.KeyTimes{{1}: pkitest.Start}
	// The bundles are "old" and "new" in base64.
	newObject := func(annotations, bundle string) []byte {
		return convertToJSON(t, `{metadata: {resourceVersion: "7", `+annotations+`}, webhooks: [
			{clientConfig: {url: "https://else", caBundle: b2xk}}, {sideEffects: None, clientConfig: {`+serviceRef+`, `+bundle+`}}]}`)
	}
	settled := `hookcert.io/settled-at: "` + keys.String() + `"`
	revoked := `hookcert.io/revoked-keys: "` + keys.String() + `"`
	for name, tc := range map[string]struct {
		before, after string
		revoked       pki.KeyTimes
	}{
		"NoAnnotations":             {"", settled, nil},
		"OtherAnnotationsPreserved": {`annotations: {a: b}`, `a: b, ` + settled, nil},
		"RevocationRecorded":        {"", settled + ", " + revoked, keys},
		"Unrevoked": {
			`annotations: {` + revoked + `}`, settled + `, hookcert.io/revoked-keys: ""`, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := newObject(tc.before, "caBundle: b2xk")
			change := target.Change{
				Bundles: []target.Bundle{target.NewBundle([]byte("new"))},
				Settled: keys,
				Revoked: tc.revoked,
			}
			ops := decodeTarget(t, target.Validating, before).BuildPatch(change)
			isPrecondition := func(op target.Op) bool {
				return op.Path == "/metadata/resourceVersion" && op.Value == "7"
			}
			if !slices.ContainsFunc(ops, isPrecondition) {
				t.Error("the patch has no resourceVersion precondition")
			}
			raw, err := json.Marshal(ops)
			if err != nil {
				t.Fatal(err)
			}
			patch, err := jsonpatch.DecodePatch(raw)
			if err != nil {
				t.Fatal(err)
			}
			got, err := patch.Apply(before)
			expected := newObject(`annotations: {`+tc.after+`}`, "caBundle: bmV3")
			if err != nil || !jsonpatch.Equal(got, expected) {
				t.Fatalf("got %s, error %v; expected %s", got, err, expected)
			}
			decoded := decodeTarget(t, target.Validating, got)
			if decoded.Settled.String() != keys.String() || decoded.Entries[0].Bundle.Value() != "new" {
				t.Errorf("the patched object decodes as %+v", decoded)
			}
		})
	}
}
