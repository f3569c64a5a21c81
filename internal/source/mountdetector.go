package source

import (
	"cmp"
	"fmt"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// MountDetector is the first source of --webhook-cert-source=auto. It provides a key pair that
// another program has mounted, and is absent if there is none.
type MountDetector struct {
	cfg *config.Config
	// certDir is the webhook server's directory, and olm is the one that only OLM mounts.
	certDir *Files
	olm     *Files
	// selected is the mount in use, and previous is the last one that was in use. Either may be nil.
	selected *Files
	previous *Files
}

// NewMountDetector returns a source that selects between certDir and olm.
func NewMountDetector(cfg *config.Config, certDir, olm *Files) *MountDetector {
	return &MountDetector{cfg: cfg, certDir: certDir, olm: olm}
}

// Reconcile implements Source.
func (d *MountDetector) Reconcile(in Input, result *reconcile.Result) Output {
	reason := d.selectMount(result.Now)
	mount := d.selected
	hasRoots := mount != nil && !mount.content.Files.Roots.IsEmpty()
	// OLM mounts no ca.crt, because it injects the caBundles itself.
	underOLM := d.olm.content.hasKeyPair() && !hasRoots
	if mount == nil {
		d.reportExpiredMount(result)
		return Output{Detection: Detection{Absent: true, Reason: reason, UnderOLM: underOLM}}
	}

	registers := len(d.cfg.Registration.Objects) > 0
	mount.loader.allowInvalidRoots = true
	mount.loader.useChainAsRoot = registers && !underOLM
	output := mount.Reconcile(in, result)
	switch {
	case underOLM:
		reason += " by OLM, so OLM manages the webhook configurations and their caBundles"
	case !hasRoots && !registers:
		reason += ", with no ca.crt, so hookcert injects no caBundle"
	}
	output.Detection = Detection{
		// Even an unreadable key pair shows the admin's intent, so only --webhook-cert-fallback may replace it.
		Replaceable:   mount.loader.isValid(result.Now),
		Name:          config.SourceFiles,
		Reason:        reason,
		MountDetected: true,
		UnderOLM:      underOLM,
	}
	return output
}

// selectMount sets d.selected to the first mount with an external key pair, and returns the reason.
func (d *MountDetector) selectMount(now pki.Clocks) (reason string) {
	reason = "no key pair is mounted in " + d.certDir.mount.Dir
	for _, files := range []*Files{d.certDir, d.olm} {
		switch leaf := files.leaf; {
		case !files.content.hasKeyPair():
		case files.content.HasCAKey || leaf != nil && pki.IsOwnedBy(leaf.Issuer, d.cfg.Profile.Owner):
			reason = fmt.Sprintf("%s is a mount of hookcert's own Secret", files.mount.Dir)
		case leaf != nil && now.IsExpired(leaf):
			reason = fmt.Sprintf("the key pair in %s has expired", files.mount.Dir)
		default:
			d.selected = files
			return "a key pair is mounted in " + files.mount.Dir
		}
	}
	// The last valid key pair of a mount is served until it expires.
	if d.selected != nil && (d.cfg.Fallback || d.selected.loader.isValid(now)) {
		return "a key pair was mounted in " + d.selected.mount.Dir
	}
	d.previous = cmp.Or(d.selected, d.previous)
	d.selected = nil
	return reason
}

// reportExpiredMount reports a key pair that expired while it was in use, which indicates a broken
// issuer. One that was already expired at start-up may be a leftover, and is not reported.
func (d *MountDetector) reportExpiredMount(result *reconcile.Result) {
	if d.previous == nil || d.previous.leaf == nil || !result.Now.IsExpired(d.previous.leaf) {
		return
	}
	result.AddProblem(reconcile.Problem{
		Reason: reconcile.Expiring,
		Object: d.previous.loader.object,
		Message: fmt.Sprintf("its key pair has expired without being renewed, at %s, and is no longer used; "+
			"renew it, or remove the mount", pki.FormatTime(d.previous.leaf.NotAfter)),
	})
}
