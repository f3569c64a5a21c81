// Package controller is one replica's part of the protocol. [Controller.Reconcile] is the entry
// point: it reads the targets, gets candidates from the source, selects the serving certificate,
// injects the roots into the targets, and computes readiness. It never blocks on the network, so the
// simulation runs exactly this code. [Runner] runs it against a real cluster.
//
// Package [trust] states the invariants, and package [reconcile] the contract of each component.
package controller

import (
	"crypto"
	"crypto/x509"
	"time"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/registration"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/tlspolicy"
	"github.com/hookcert/hookcert/internal/trust"
)

// Settings are the validated options of a controller.
type Settings struct {
	config.Config
	// Declarations has one element for each of Config.Registration.Objects.
	Declarations []registration.Declaration
}

// Dependencies are a controller's access to the outside. The simulation replaces all of them.
type Dependencies struct {
	Loop reconcile.Loop
	// API is nil if the controller must not contact the cluster.
	API    kube.API
	NewKey source.KeyFunc
	// WatchMount is source.WatchMount.
	WatchMount func(reconcile.Loop, config.Mount, func(source.MountContent))
	OLMMount   config.Mount
	Server     Server
}

// Controller is the state of one replica.
type Controller struct {
	// cfg is nil if bootstrap is off. The controller then reconciles only the server's TLS policy and client CA.
	cfg    *config.Config
	timing config.Timing
	server Server
	// tlsProfile is nil if the cluster's TLS profile is not watched.
	tlsProfile *tlspolicy.ProfileWatcher

	clock    clockSync
	targets  *targetSet
	sources  *sourceList
	selector *certificateSelector
	owners   *registration.OwnerResolver
	// export is nil unless there is an export directory.
	export *exportDir

	debouncer status.Debouncer
	// isReady is the readiness in the last snapshot, and wasReady is true once that has been true.
	isReady  bool
	wasReady bool
	// snapshotTime is the monotonic time of the last snapshot, and snapshotKeyPair is its serving certificate.
	snapshotTime    time.Time
	snapshotKeyPair *pki.KeyPair
}

// New returns a controller. settings is nil if bootstrap is off. It makes no request until Reconcile.
func New(settings *Settings, deps Dependencies) *Controller {
	c := &Controller{timing: config.Timing{Settle: config.DefaultSettle}, server: deps.Server.withDefaults()}
	if settings != nil {
		c.timing = settings.Timing
	}
	client := kube.Client{API: deps.API, Loop: deps.Loop, Timing: c.timing}
	if c.server.TLSPolicy != nil && deps.API != nil {
		c.tlsProfile = tlspolicy.NewProfileWatcher(client, c.server.TLSPolicy)
	}
	if settings == nil {
		return c
	}

	verifier := &trust.Verifier{}
	c.cfg = &settings.Config
	c.clock = clockSync{client: client}
	c.targets = newTargetSet(client, settings, c.server, verifier)
	c.sources = newSourceList(client, c.cfg, deps)
	c.selector = &certificateSelector{verifier: verifier, timing: c.timing}
	c.owners = registration.NewOwnerResolver(client, c.cfg.Registration.Owner)
	if c.cfg.ExportDir != "" {
		c.export = &exportDir{path: c.cfg.ExportDir}
	}
	return c
}

// certificateState is what reconcileCertificate has computed. It is zero until the targets have been listed.
type certificateState struct {
	source  source.Output
	summary trust.TargetSummary
	desired trust.DesiredBundle
	// roots are what a client of any replica should trust.
	roots []*x509.Certificate
}

// Reconcile starts all tasks that are due. It returns the new state, or nil if isSnapshotDue postpones that.
func (c *Controller) Reconcile(result *reconcile.Result) *status.Snapshot {
	snapshot := &status.Snapshot{Time: result.Now.API, ReadOnly: true}
	if c.cfg != nil {
		state := c.reconcileCertificate(result)
		if !c.isSnapshotDue(result) {
			return nil
		}
		snapshot = c.buildSnapshot(state, result)
	}
	snapshot.Server = c.reconcileServer(snapshot.Serving, result)

	// Readiness does not wait for a problem's debounce delay.
	snapshot.NotReady = computeReadiness(result.Blockers, c.wasReady, snapshot.MountDetected)
	if isReady := snapshot.NotReady == nil; isReady != c.isReady {
		c.isReady = isReady
		c.wasReady = c.wasReady || isReady
		result.Requeue() // The source and the targets depend on readiness.
	}
	snapshot.Debounced = c.debouncer.Reconcile(c.timing, result)
	return snapshot
}

// reconcileCertificate runs the protocol.
func (c *Controller) reconcileCertificate(result *reconcile.Result) (state certificateState) {
	// 1. At start-up, read the API server's time and then list the targets, before the source runs.
	// A failed request also ends each wait.
	if !c.clock.Reconcile(result) {
		return state
	}
	if !c.targets.hasSyncedOrFailed() {
		c.targets.Reconcile(targetInput{}, result)
		return state
	}
	state.summary = c.targets.summarize(result)

	// 2. Get the candidates. The self-signed source creates, renews and rotates its Secret here.
	serving := c.selector.serving
	output := c.sources.Reconcile(source.Input{
		Serving:    serving,
		WasReady:   c.wasReady,
		IsRejected: !c.wasReady && serving != nil && !c.targets.allAccept(serving.KeyPair, result.Now),
		Targets:    state.summary,
	}, result)
	// A revocation that a target records has taken effect, even if this replica's clock is slightly behind.
	// The replacement time is truncated, so that the targets' input does not change in every reconciliation.
	now := result.Now.API
	revocations := output.ManagedSecret.Revoked.Union(
		state.summary.Revoked.ReplaceAfter(now, now.Truncate(time.Second)))
	revokedNow, _ := revocations.Split(now)
	result.RequeueAt(revocations.Next(now))
	output.Candidates = filterUsable(output, revokedNow, result)
	state.source = output
	access := c.computeAccessRequirement(output)

	// 3. Switch to a candidate if that fails no call.
	serving = c.selector.Reconcile(selectorInput{
		candidates:       output.Candidates,
		bundles:          state.summary.Bundles,
		targetsNotSynced: c.targets.hasRequiredUnsyncedWatch(access, result),
		revoked:          revokedNow,
	}, result)

	// 4. Inject the roots of the serving certificate and of the candidates into every target.
	state.desired = c.computeDesiredBundle(output, state.summary, revocations, result)
	state.roots = pki.Filter(pki.Union(state.desired.Roots, state.desired.PreviousRoots),
		func(root *x509.Certificate) bool { return !revokedNow.Has(root) })
	input := targetInput{
		desired:      state.desired,
		revokedNow:   revokedNow,
		secret:       output.ManagedSecret,
		access:       access,
		underOLM:     output.UnderOLM,
		isReady:      c.isReady,
		isDraining:   c.server.State.IsDraining(),
		registration: c.reconcileOwners(state, result),
	}
	if serving != nil {
		input.serving = serving.KeyPair
	}
	if len(output.Candidates) > 0 && output.Candidates[0] != serving {
		input.next = output.Candidates[0].KeyPair
	}
	c.targets.Reconcile(input, result)

	// 5. Export the serving certificate.
	if serving != nil && c.export != nil {
		c.export.Reconcile(exportInput{keyPair: serving.KeyPair, roots: state.roots}, result)
	}
	return state
}

// registers reports whether the replica registers its own webhooks. It does not if OLM manages them.
func (c *Controller) registers(output source.Output) bool {
	return len(c.cfg.Registration.Objects) > 0 && !output.UnderOLM
}

// reconcileOwners returns the input for the registrars, or nil if they must not run now.
func (c *Controller) reconcileOwners(state certificateState, result *reconcile.Result) *registration.Input {
	// An object that is deleted while the server drains is probably being uninstalled.
	if !c.registers(state.source) || c.selector.serving == nil || c.server.State.IsDraining() {
		return nil
	}
	owners, ok := c.owners.Reconcile(result)
	if !ok {
		return nil
	}
	return &registration.Input{Roots: state.roots, Owners: owners}
}

// reconcileServer applies the cluster's TLS profile, and returns the server's status. serving may be nil.
func (c *Controller) reconcileServer(serving *pki.KeyPair, result *reconcile.Result) status.ServerInfo {
	// Waiting for the clock's request lets the discovery request share its connection.
	if c.tlsProfile != nil && (c.cfg == nil || c.clock.hasCompleted) {
		var key crypto.PublicKey
		if serving != nil {
			key = serving.Leaf().PublicKey
		} else {
			key = c.server.State.PublicKey()
		}
		c.tlsProfile.Reconcile(key, result)
	}
	return c.server.State.Report(result)
}
