package selfsigned

import (
	"cmp"
	"encoding/json"

	"github.com/hookcert/hookcert/internal/pki"
)

// request is the state of a request annotation. Each new value of requested triggers one action.
type request struct{ requested, handled string }

func (r request) isPending() bool { return r.requested != "" && r.requested != r.handled }

// markHandled returns r with the pending request, if any, recorded as handled.
func (r request) markHandled() request {
	if r.isPending() {
		r.handled = r.requested
	}
	return r
}

// mergeRequest returns a request that is pending only if neither stored nor lastKnownGood has handled it.
func mergeRequest(stored, lastKnownGood request) request {
	if stored.requested != "" && !stored.isPending() {
		return stored
	}
	return request{requested: stored.requested, handled: lastKnownGood.handled}
}

// historyKey is the key in the Secret's data that duplicates what hookcert records in annotations. A parent
// controller or a mutating webhook may remove annotations, and without this copy a request would then be
// handled repeatedly.
const historyKey = "hookcert.json"

// history is the JSON document under historyKey.
type history struct {
	// CA is the key ID of the CA that the Secret contained when the history was written.
	CA          string `json:"ca"`
	LastRotate  string `json:"lastRotate,omitempty"`
	LastRevoke  string `json:"lastRevoke,omitempty"`
	RevokedKeys string `json:"revokedKeys,omitempty"`
}

// parseHistory returns the fields of data that can be parsed. The annotations supply the rest.
func parseHistory(data []byte) (h history) {
	_ = json.Unmarshal(data, &h)
	return h
}

// applyHistory updates the handled requests of d from d.history. If the CA has changed since the history was
// written, that writer did not update the history, so the annotations take precedence.
func (d *secretData) applyHistory() {
	lastRotate := cmp.Or(d.rotate.handled, d.history.LastRotate)
	lastRevoke := cmp.Or(d.revoke.handled, d.history.LastRevoke)
	if d.signer != nil && d.history.CA == pki.ComputeKeyID(d.signer.Cert).String() {
		lastRotate = cmp.Or(d.history.LastRotate, lastRotate)
		lastRevoke = cmp.Or(d.history.LastRevoke, lastRevoke)
	}
	d.annotationsLost = lastRotate != d.rotate.handled || lastRevoke != d.revoke.handled
	d.rotate.handled = lastRotate
	d.revoke.handled = lastRevoke
}

// encodeHistory returns the history of d, which must have a signer. It returns nil if there is nothing to
// record.
func (d secretData) encodeHistory() []byte {
	h := history{LastRotate: d.rotate.handled, LastRevoke: d.revoke.handled, RevokedKeys: d.revoked.String()}
	if h == (history{}) {
		return nil
	}
	h.CA = pki.ComputeKeyID(d.signer.Cert).String()
	data, _ := json.Marshal(h) // marshaling strings cannot fail
	return data
}
