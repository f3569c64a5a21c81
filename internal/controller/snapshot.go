package controller

import (
	"crypto/x509"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/status"
)

// A snapshot lists every target, so one for each event would make the cost of a start or a rotation quadratic.
// Snapshots are therefore at least snapshotIntervalPerBatch apart for each full batch of targets.
const (
	snapshotIntervalPerBatch = 10 * time.Millisecond
	snapshotBatchSize        = 100
)

// isSnapshotDue reports whether this reconciliation builds a snapshot. Otherwise it requests a requeue.
// A new serving certificate is never postponed, because handshakes take it from the snapshot.
func (c *Controller) isSnapshotDue(result *reconcile.Result) bool {
	var serving *pki.KeyPair
	if c.selector.serving != nil {
		serving = c.selector.serving.KeyPair
	}
	interval := time.Duration(len(c.targets.items)/snapshotBatchSize) * snapshotIntervalPerBatch
	if serving == c.snapshotKeyPair && !result.HasReached(c.snapshotTime.Add(interval)) {
		return false
	}
	c.snapshotTime = result.Monotonic
	c.snapshotKeyPair = serving
	return true
}

// buildSnapshot describes state, and adds the problems and blockers of the targets, the certificate and the clock to
// result.
func (c *Controller) buildSnapshot(state certificateState, result *reconcile.Result) *status.Snapshot {
	snapshot := &status.Snapshot{
		Time:          result.Now.API,
		Source:        c.describeSource(state.source),
		UsedRoots:     pki.Union(state.desired.Roots, state.desired.RetainedRoots),
		PreviousRoots: listPreviousRoots(state.source.Candidates),
		ForeignRoots: pki.Filter(state.summary.Roots, func(root *x509.Certificate) bool {
			return !pki.IsIssuedByHookcert(root) && !state.desired.Uses(root)
		}),
		ManagesSecret: state.source.ManagedSecret.Resource != nil,
		MountDetected: state.source.MountDetected,
		UnderOLM:      state.source.UnderOLM,
		Targets:       c.targets.report(result),
	}
	snapshot.ReadOnly = c.targets.input.access == accessOptional && snapshot.Source.Name == config.SourceFiles
	if serving := c.selector.serving; serving != nil {
		snapshot.Serving = serving.KeyPair
		snapshot.Roots = state.roots
		snapshot.Fallback = serving.Fallback
		snapshot.RenewAt = serving.RenewAt
		snapshot.CARenewAt = serving.CARenewAt
	}
	checkServingCertificate(snapshot.Serving, result)
	checkClockSkew(result)
	return snapshot
}

func (c *Controller) describeSource(output source.Output) status.ActiveSource {
	if c.cfg.Source != config.SourceAuto {
		return status.ActiveSource{Name: c.cfg.Source, Reason: "configured"}
	}
	if output.Name == "" {
		return status.ActiveSource{}
	}
	return status.ActiveSource{Name: output.Name, Reason: "auto: " + output.Reason}
}
