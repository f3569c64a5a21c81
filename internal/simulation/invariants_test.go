package simulation

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// callPath identifies the API server and the target through which a pod is called.
type callPath struct {
	server int
	target resource.Ref
}

// A persistent call failure must be reported within these timeouts. Both include a settle period for slow
// requests. The second also includes the time to detect an unresponsive watch.
const (
	reportTimeout            = 3 * settlePeriod
	latentFaultReportTimeout = 85*time.Second + reportTimeout
)

// checkCalls verifies every call that an API server could make to a ready replica.
func (sim *simulator) checkCalls() {
	for _, p := range sim.pods {
		sim.round.otherSource = sim.round.otherSource || p.version.source != "self-signed"
		isError := func(problem reconcile.Problem) bool { return problem.Reason.IsError() }
		if slices.ContainsFunc(p.snapshot.Problems, isError) {
			p.degradedAt = sim.now
		}
		// A suspended process fails its probes, so it is not ready either.
		if p.snapshot.NotReady != nil || p.suspended {
			clear(p.failingSince)
		}
		if p.snapshot.NotReady != nil {
			continue
		}
		for i, server := range sim.cluster.servers {
			for _, ref := range targetRefs {
				// An API server makes no call until it has observed the target.
				if hook := server.targets[ref]; hook.host != "" {
					sim.checkCall(p, callPath{i, ref}, hook)
				}
			}
		}
	}
}

func (sim *simulator) checkCall(p *pod, path callPath, hook webhook) {
	err := sim.verify(p.snapshot.Serving.Chain, hook.bundle)
	if err == nil {
		delete(p.failingSince, path)
		return
	}
	if sim.isAvailabilityGuaranteed(p, hook) {
		sim.failf("API server %d cannot call %s through %s, whose bundle contains %s: %w",
			path.server, p.name, path.target.Name, listCommonNames(hook.roots()), err)
	}

	// Under any fault, a replica whose calls fail must report a problem.
	if p.failingSince[path].IsZero() {
		p.failingSince[path] = sim.now
	}
	limit := reportTimeout
	if sim.round.latentFault {
		limit = latentFaultReportTimeout
	}
	if failing := sim.now.Sub(p.failingSince[path]); failing > limit {
		sim.longFailureCount++
		// A problem closes when its cause ends, which may be shortly before the slower API server observes
		// that.
		if sim.now.Sub(p.degradedAt) > settlePeriod {
			sim.failf("%s reports no problem, although calls through %s have failed for %s: %w",
				p.name, path.target.Name, failing, err)
		}
	}
}

// isAvailabilityGuaranteed reports whether the conditions hold under which no call to p through hook may fail.
func (sim *simulator) isAvailabilityGuaranteed(p *pod, hook webhook) bool {
	r := sim.round
	revoking := r.revokingRoots != nil
	manyRotations := r.caChangeCount > 3
	switch {
	case r.callsMayFail:
	case hook.bundle.Value() == "": // no call can succeed before the API server observes the first root
	case r.dateSkewed && (r.nodeClockSkewed || revoking):
	case p.wasDisconnected && (revoking || manyRotations):
	case revoking && (r.otherSource || (manyRotations || r.secretLost) && r.targetWritesFailed):
	default:
		return true
	}
	return false
}

type verifyCacheKey struct {
	leaf   *x509.Certificate
	bundle target.Bundle
	skew   time.Duration
}

// verifyResult is a cached verification result. validUntil is the next NotBefore or NotAfter of a certificate
// in the chain or the bundle.
type verifyResult struct {
	err        error
	validUntil time.Time
}

// verify calls crypto/x509 directly, so that it shares no bug with the production code.
func (sim *simulator) verify(chain []*x509.Certificate, bundle target.Bundle) error {
	sim.callCount++
	key := verifyCacheKey{chain[0], bundle, sim.cluster.clockSkew}
	now := sim.now.Add(sim.cluster.clockSkew)
	if v := sim.verifyCache[key]; now.Before(v.validUntil) {
		return v.err
	}
	opts := x509.VerifyOptions{
		DNSName:       serviceHost,
		CurrentTime:   now,
		Roots:         x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
	}
	opts.Roots.AppendCertsFromPEM([]byte(bundle.Value()))
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	v := verifyResult{validUntil: now.Add(10000 * day)}
	_, v.err = chain[0].Verify(opts)
	roots, _ := pki.ParseBundle([]byte(bundle.Value()))
	for _, cert := range slices.Concat(chain, roots) {
		for _, date := range []time.Time{cert.NotBefore, cert.NotAfter} {
			if !date.Before(now) {
				v.validUntil = pki.MinTime(v.validUntil, date)
			}
		}
	}
	sim.verifyCache[key] = v
	return v.err
}

// checkProblems fails if p opens a problem although no fault was injected. before lists the problems of p's
// previous reconciliation.
func (sim *simulator) checkProblems(p *pod, before []reconcile.Problem) {
	for _, problem := range p.snapshot.Persistent {
		isSameProblem := func(old reconcile.Problem) bool {
			return old.Reason == problem.Reason && old.Object == problem.Object
		}
		if slices.ContainsFunc(before, isSameProblem) {
			continue
		}
		sim.logf("%s opens %s: %s", p.name, problem.Reason, problem)
		if !sim.round.faulty {
			sim.failf("%s opened a problem although no fault was injected: %s", p.name, problem)
		}
		sim.checkProblemCount(p)
	}
}

// checkWrite checks that no replica, however stale, adds a revoked root to the bundle of ref.
func (sim *simulator) checkWrite(ref resource.Ref, before, after webhook) {
	sim.checkBundleSize(after)
	previousRoots := before.roots()
	for _, root := range after.roots() {
		if after.revoked.Has(root) || sim.revokedKeys.Has(root) && !pki.Contains(previousRoots, root) {
			sim.failf("revoked root %s is written to %s", pki.Describe(root), ref.Name)
		}
	}
}

// awaitConvergence ends a round, and checks that the replicas converge and stop writing.
func (sim *simulator) awaitConvergence() {
	sim.runFor(longFaultDuration + 2*time.Minute)
	for _, p := range sim.pods {
		p.crashAfterWrite = false
	}
	sim.expireWatches()
	sim.runFor(10 * time.Minute)
	sim.logf("== faults have ended")
	sim.checkConverged()
	if sim.round.revokingRoots != nil && !sim.round.secretLost && sim.version.source == "self-signed" {
		sim.revokedKeys = sim.revokedKeys.Merge(pki.NewKeyTimes(sim.round.revokingRoots, sim.now))
	}
	sim.round = round{}
	for _, p := range sim.pods {
		p.wasDisconnected = false
	}
	sim.checkCalls()

	sim.checkUnusedRootsPruned()

	const window = time.Hour
	horizon := sim.now.Add(window + time.Minute)
	writeExpected := sim.nextRenewalTime().Before(horizon)
	keyPair := sim.issuer.keyPair
	for _, ref := range targetRefs {
		for _, root := range sim.cluster.getWebhook(ref).roots() {
			// A root that was rotated out during the last hour is not pruned yet.
			writeExpected = writeExpected || root.NotAfter.Before(sim.now.Add(window)) ||
				pki.IsIssuedByHookcert(root) && !pki.Contains(sim.pods[0].snapshot.UsedRoots, root)
			if sim.revokedKeys.Has(root) {
				sim.failf("%s still contains revoked root %s", ref.Name, pki.Describe(root))
			}
		}
	}
	writes := sim.cluster.writeCount
	sim.runFor(window)
	if !writeExpected && sim.issuer.keyPair == keyPair && sim.cluster.writeCount > writes {
		sim.failf("%d writes in the steady state, expected none", sim.cluster.writeCount-writes)
	}
}

// checkUnusedRootsPruned checks that a generated root that no pod uses now is in no bundle an hour later.
func (sim *simulator) checkUnusedRootsPruned() {
	listUnusedRoots := func() (roots []*x509.Certificate) {
		for _, ref := range targetRefs {
			roots = pki.Union(roots, pki.Filter(sim.cluster.getWebhook(ref).roots(), func(root *x509.Certificate) bool {
				usesRoot := func(p *pod) bool { return pki.Contains(p.snapshot.UsedRoots, root) }
				return pki.IsIssuedByHookcert(root) && !slices.ContainsFunc(sim.pods, usesRoot)
			}))
		}
		return roots
	}
	before := listUnusedRoots()
	sim.runFor(time.Hour)
	remaining := pki.Filter(listUnusedRoots(), func(root *x509.Certificate) bool { return pki.Contains(before, root) })
	if len(remaining) > 0 {
		sim.failf("roots %s are still published after being unused for an hour", listCommonNames(remaining))
	}
}

func (sim *simulator) checkConverged() {
	for _, p := range sim.pods {
		s := p.snapshot
		switch {
		case s.NotReady != nil:
			sim.failf("%s is not ready: %s", p.name, s.NotReady)
		case !sim.servesSourceCertificate(p):
			sim.failf("%s does not serve the certificate of its source", p.name)
		}
		// A Rival problem closes on a periodic resync, not on a requeue.
		p.reconcile()
		if len(p.snapshot.Problems) > 0 {
			sim.failf("%s still reports %s", p.name, p.snapshot.Problems[0])
		}
	}
}

func (sim *simulator) servesSourceCertificate(p *pod) bool {
	served := p.snapshot.Serving
	secret := sim.cluster.getSecret()
	switch {
	case sim.usesManagedSecret(p.version):
		return secret != nil && string(pki.EncodeCertificates(served.Chain)) == string(secret.Data["tls.crt"])
	case p.version.source == "ca":
		return served.CA.Equal(sim.issuer.ca.Cert)
	}
	return served.Leaf().Equal(sim.issuer.keyPair.Leaf())
}

func (sim *simulator) nextRenewalTime() time.Time {
	next := sim.now.Add(1000 * day)
	for _, p := range sim.pods {
		next = pki.MinNonZeroTime(next, p.snapshot.RenewAt)
	}
	return next
}

func listCommonNames(roots []*x509.Certificate) (names []string) {
	for _, root := range roots {
		names = append(names, root.Subject.CommonName)
	}
	return names
}
