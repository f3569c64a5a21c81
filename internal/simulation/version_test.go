package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
)

// version is a release of the operator, with its flags.
type version struct {
	source               string
	names                []string
	lifetime, caLifetime time.Duration
	// podIP adds each pod's IP address as an extra name. byKind selects all targets of each kind.
	fallback, podIP, byKind bool
	// wrongService and wrongTarget simulate a misspelled Service name and target name.
	wrongService, wrongTarget bool
}

// selfSignedVersions is the number of leading entries of versions that use only the managed Secret.
const selfSignedVersions = 4

var versions = []version{
	{source: "self-signed", names: []string{serviceHost}, lifetime: 240 * day, caLifetime: 730 * day},
	{
		source: "self-signed", names: []string{serviceHost, "metrics.ns.svc"},
		lifetime: 365 * day, caLifetime: 500 * day, byKind: true,
	},
	{source: "self-signed", names: []string{serviceHost, "10.0.0.1"}, lifetime: 500 * day, caLifetime: 400 * day},
	{source: "self-signed", names: []string{serviceHost}, lifetime: 240 * day, caLifetime: 730 * day, podIP: true},
	{source: "ca", names: []string{serviceHost}, lifetime: 240 * day},
	{source: "secret", names: []string{serviceHost}, byKind: true},
	{source: "secret", names: []string{serviceHost}, lifetime: 240 * day, caLifetime: 730 * day, fallback: true},
	{source: "files", names: []string{serviceHost}},
	{source: "auto", names: []string{serviceHost}, lifetime: 240 * day, caLifetime: 730 * day},
	{source: "cert-manager", names: []string{serviceHost}, lifetime: 365 * day},
	{source: "service-ca", names: []string{serviceHost}},
}

// randomVersion is biased towards the self-signed source, which has the most races.
func (sim *simulator) randomVersion() version {
	if sim.randomBool(0.5) {
		return versions[sim.rand.IntN(selfSignedVersions)]
	}
	return versions[sim.rand.IntN(len(versions))]
}

func (p *pod) newController() *controller.Controller {
	v := p.version
	managedSecret := secretRef
	refs := slices.Clone(targetRefs)
	p.names = slices.Clone(v.names)
	if v.podIP {
		p.names = append(p.names, fmt.Sprintf("10.1.0.%d", p.sim.startedPodCount))
	}
	if v.wrongService {
		p.names[0] = "webhok.ns.svc"
		managedSecret = resource.Secrets.Named("ns", "webhok-cert")
	}
	for i := range refs {
		if v.byKind {
			refs[i].Name = ""
		}
	}
	if v.wrongTarget {
		refs[0].Name = "hoks"
	}
	profile := pki.Profile{
		Owner: "ns/" + managedSecret.Name, LeafSpec: pki.LeafSpec{Names: p.names}, Algorithm: pki.Algorithms[0],
		Lifetime: v.lifetime, CALifetime: v.caLifetime,
	}
	cfg := config.Config{
		Source:       v.source,
		Fallback:     v.fallback,
		Service:      serviceRef,
		Secret:       managedSecret,
		SourceSecret: sourceSecrets[v.source],
		Issuer:       config.Issuer{Name: "external"},
		Profile:      profile,
		Timing:       config.Timing{Settle: settlePeriod, Lifetime: v.lifetime},
		Mount:        config.Mount{Dir: "certs"},
		Targets:      refs,
	}
	watchMount := func(_ reconcile.Loop, mount config.Mount, observe func(source.MountContent)) {
		if mount == cfg.Mount {
			p.observeMount = observe
			p.refreshMount()
		}
	}
	return controller.New(&controller.Settings{Config: cfg}, controller.Dependencies{
		Loop:       p,
		API:        fakeAPI{p},
		NewKey:     p.newKey,
		OLMMount:   config.OLMMount,
		WatchMount: watchMount,
	})
}

var sourceSecrets = map[string]resource.Ref{
	"ca":           issuerCARef,
	"secret":       adminSecretRef,
	"cert-manager": certManagerSecretRef,
	"service-ca":   servingSecretRef,
}

// usesManagedSecret reports whether a pod of version v serves from the managed Secret after convergence.
func (sim *simulator) usesManagedSecret(v version) bool {
	return v.source == "self-signed" || v.source == "auto" && !sim.issuer.mounted
}
