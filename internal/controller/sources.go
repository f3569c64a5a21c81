package controller

import (
	"slices"
	"strings"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/source/selfsigned"
)

// sourceList is the sources in order of priority: the external ones, and last the self-signed one.
//
// A source runs only if each one before it is absent, or may be replaced and has only expiring candidates.
// A change of source needs no special handling, because every candidate goes through certificate selection.
type sourceList struct {
	external   []source.Source
	selfSigned *selfsigned.Source
	// allowFallback is --webhook-cert-fallback, which makes every external source replaceable.
	allowFallback bool
	timing        config.Timing
}

func newSourceList(client kube.Client, cfg *config.Config, deps Dependencies) *sourceList {
	newFiles := func(mount config.Mount, leafSpec pki.LeafSpec) *source.Files {
		files := source.NewFiles(mount, leafSpec)
		// The export directory contains hookcert's own output, possibly from before a restart.
		if mount.Dir != cfg.ExportDir {
			deps.WatchMount(deps.Loop, mount, files.SetContent)
		}
		return files
	}
	var external []source.Source
	switch cfg.Source {
	case config.SourceSelfSigned:
	case config.SourceAuto:
		// Under OLM the Service is not the configured one, so a mounted leaf requires no name.
		external = append(external, source.NewMountDetector(cfg,
			newFiles(cfg.Mount, pki.LeafSpec{}), newFiles(deps.OLMMount, pki.LeafSpec{})))
		if cfg.SourceSecret.Name != "" {
			external = append(external, source.NewSecretDetector(client, cfg, deps.NewKey))
		}
	case config.SourceCA:
		external = append(external, source.NewCA(client, cfg, deps.NewKey))
	case config.SourceSecret:
		external = append(external, source.NewSecret(client, cfg))
	case config.SourceCertManager:
		external = append(external, source.NewCertManager(client, cfg))
	case config.SourceServiceCA:
		external = append(external, source.NewServiceCA(client, cfg))
	case config.SourceFiles:
		external = append(external, newFiles(cfg.Mount, cfg.Profile.LeafSpec))
	}
	return &sourceList{
		external:      external,
		selfSigned:    selfsigned.New(client, cfg, deps.NewKey),
		allowFallback: cfg.Fallback,
		timing:        cfg.Timing,
	}
}

// Reconcile implements source.Source.
func (l *sourceList) Reconcile(in source.Input, result *reconcile.Result) source.Output {
	output, isExhausted := l.reconcileExternal(in, result)
	hasNonExpiring := l.hasNonExpiringCandidate(output, result)
	lacksRoots := hasNonExpiring && len(output.Candidates[0].Roots) == 0
	// The self-signed certificate must stay valid until certificate selection has switched away from it.
	servesSelfSigned := in.Serving != nil && in.Serving.SelfSigned
	// A new replica may find caBundles with only the self-signed root, and have no root of its own to add.
	cannotBeTrusted := l.allowFallback && lacksRoots && in.IsRejected
	if output.Pending || !isExhausted && !servesSelfSigned && !cannotBeTrusted {
		l.selfSigned.Stop(result)
		return output
	}

	selfSigned := l.selfSigned.Reconcile(in, result)
	for _, candidate := range selfSigned.Candidates {
		candidate.Fallback = l.allowFallback && !output.Absent
	}
	if lacksRoots {
		result.AddProblem(reconcile.Problem{
			Reason: reconcile.Waiting,
			Object: "certificate " + pki.Describe(output.Candidates[0].Leaf()),
			Message: "has no root to publish, so a self-signed certificate serves until every target trusts it; " +
				"add ca.crt to the source, or its root to each caBundle",
		})
	}
	output.ManagedSecret = selfSigned.ManagedSecret
	if hasNonExpiring {
		output.Candidates = slices.Concat(output.Candidates, selfSigned.Candidates)
	} else {
		output.Candidates = slices.Concat(selfSigned.Candidates, output.Candidates)
	}
	switch {
	case output.Absent:
		output.Name = config.SourceSelfSigned
	case servesSelfSigned && !l.allowFallback:
		output.Name = config.SourceSelfSigned
		output.Reason += ", but its certificate is not served yet or is about to expire"
	}
	return output
}

// reconcileExternal runs the external sources, and combines their outputs. The combination is Absent if all
// of them are. isExhausted indicates that the self-signed source is next.
func (l *sourceList) reconcileExternal(
	in source.Input, result *reconcile.Result,
) (combined source.Output, isExhausted bool) {
	combined.Absent = true
	var absentReasons []string
	for _, external := range l.external {
		output := external.Reconcile(in, result)
		combined.MountDetected = combined.MountDetected || output.MountDetected
		combined.UnderOLM = combined.UnderOLM || output.UnderOLM
		if output.Absent {
			absentReasons = append(absentReasons, output.Reason)
			continue
		}
		combined.Absent = false
		combined.Pending = output.Pending
		combined.Name = output.Name
		combined.Reason = output.Reason
		// The candidates of earlier sources are about to expire, so they are less preferred.
		combined.Candidates = slices.Concat(output.Candidates, combined.Candidates)
		if output.Pending || l.hasNonExpiringCandidate(output, result) || !output.Replaceable && !l.allowFallback {
			return combined, false
		}
	}
	if combined.Absent {
		combined.Reason = strings.Join(absentReasons, ", and ")
	}
	return combined, true
}

// hasNonExpiringCandidate reports whether output has a candidate that is not about to expire.
func (l *sourceList) hasNonExpiringCandidate(output source.Output, result *reconcile.Result) bool {
	return slices.ContainsFunc(output.Candidates, func(candidate *source.Candidate) bool {
		fallbackTime := l.timing.FallbackTime(candidate.KeyPair)
		result.RequeueAt(fallbackTime)
		return result.Now.Earlier().Before(fallbackTime)
	})
}
