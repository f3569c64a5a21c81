package simulation

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
)

const (
	// shortFaultDuration is less than three settle periods, the minimum time for which a root is retained
	// during back-to-back rotations.
	shortFaultDuration = 12 * time.Second
	// longFaultDuration is well above the timeout within which a replica must report a fault.
	longFaultDuration = 4 * time.Minute
)

// faultSpec is a fault or a routine operation. injectFault selects it in proportion to weight.
type faultSpec struct {
	name   string
	weight int
	inject func(sim *simulator, p *pod)
}

// routineOperations occur in a healthy installation. None of them may open a problem.
var routineOperations = []faultSpec{
	{"rotate", 8, func(sim *simulator, _ *pod) { sim.requestRotation() }},
	{"rotate several times", 2, func(sim *simulator, _ *pod) {
		for range 5 {
			sim.scheduleAfter(sim.randomDuration(2*settlePeriod), sim.requestRotation)
		}
	}},
	{"revoke", 4, func(sim *simulator, _ *pod) {
		if sim.version.source == "self-signed" && !sim.version.wrongService {
			sim.requestRevocation()
		}
	}},
	{"crash", 3, (*simulator).replacePod},
	{"crash after the next write", 4, func(_ *simulator, p *pod) { p.crashAfterWrite = true }},
	{"crash all", 2, func(sim *simulator, _ *pod) {
		for _, p := range slices.Clone(sim.pods) {
			sim.replacePod(p)
		}
	}},
	{"roll out another version or source", 6, func(sim *simulator, _ *pod) { sim.rollOut(sim.randomVersion()) }},
	{"the external issuer renews its key pair", 1, func(sim *simulator, _ *pod) { sim.issuer.renewLeaf() }},
	{"the external issuer rotates its CA", 3, func(sim *simulator, _ *pod) { sim.issuer.rotateCA() }},
	{"mount a key pair", 1, func(sim *simulator, _ *pod) {
		sim.issuer.mounted = true
		sim.issuer.publishKeyPair()
	}},
	{"reinstall", 1, func(sim *simulator, _ *pod) { sim.reinstall() }},
	{"reinstall many times", 1, func(sim *simulator, _ *pod) {
		for i := range 11 {
			sim.scheduleAfter(time.Duration(i)*4*settlePeriod, sim.reinstall)
		}
	}},
}

var faults = []faultSpec{
	{"delete the Secret", 3, func(sim *simulator, _ *pod) {
		sim.recordSecretLoss()
		sim.cluster.put(secretRef, nil)
	}},
	{"clear the Secret", 2, func(sim *simulator, _ *pod) { sim.overwriteSecret(&corev1.Secret{}) }},
	{"corrupt the Secret", 2, func(sim *simulator, _ *pod) {
		sim.recordSecretLoss()
		key := []string{"ca.crt", "ca.key", "tls.crt", "tls.key"}[sim.rand.IntN(4)]
		sim.cluster.editSecret(func(s *corev1.Secret) { s.Data[key] = s.Data[key][:min(len(s.Data[key]), 100)] })
	}},
	{"restore a backup", 3, func(sim *simulator, _ *pod) {
		if backups := sim.cluster.backups; len(backups) > 0 {
			sim.overwriteSecret(backups[sim.rand.IntN(len(backups))])
		}
	}},
	{"suspend the process", 3, func(sim *simulator, p *pod) {
		if !p.wasDisconnected {
			p.suspended = true
			p.wasDisconnected = true
			sim.scheduleAfter(sim.randomDuration(shortFaultDuration), p.resume)
		}
	}},
	{"network partition", 3, func(sim *simulator, p *pod) {
		if !p.wasDisconnected {
			p.partitionedUntil = sim.now.Add(sim.randomDuration(shortFaultDuration))
			p.disconnect()
		}
	}},
	{"unresponsive watch connections", 3, func(sim *simulator, p *pod) {
		p.wasDisconnected = true
		sim.round.latentFault = true
		for _, s := range p.streams {
			s.dropsEvents = true
			timeout := 10*time.Second + sim.randomDuration(75*time.Second)
			sim.scheduleAfter(timeout, func() { s.terminate(kube.ErrRequestTimeout) })
		}
	}},
	{"a proxy drops the events of every watch", 2, func(sim *simulator, p *pod) {
		p.wasDisconnected = true
		sim.round.latentFault = true
		p.dropEventsUntil = sim.now.Add(sim.randomFaultDuration())
		for _, s := range p.streams {
			s.dropEvents(sim.randomDuration(watchIdleTimeout))
		}
	}},
	{"writes hang", 2, func(sim *simulator, _ *pod) {
		sim.cluster.hangUntil = sim.now.Add(sim.randomFaultDuration())
		sim.round.targetWritesFailed = true
	}},
	{"every write to a target conflicts", 2, func(sim *simulator, _ *pod) {
		sim.cluster.conflictUntil[sim.randomTarget()] = sim.now.Add(sim.randomFaultDuration())
		sim.round.targetWritesFailed = true
	}},
	{"every write to the Secret conflicts", 2, func(sim *simulator, _ *pod) {
		sim.cluster.conflictUntil[secretRef] = sim.now.Add(sim.randomFaultDuration())
	}},
	{"slow key generation", 2, func(sim *simulator, _ *pod) {
		for _, p := range sim.pods {
			p.cpuStarvedUntil = sim.now.Add(sim.randomFaultDuration())
		}
	}},
	{"API outage", 2, func(sim *simulator, _ *pod) {
		sim.cluster.downUntil = sim.now.Add(sim.randomFaultDuration())
		for _, p := range sim.pods {
			p.disconnect()
		}
	}},
	{"flaky API", 4, func(sim *simulator, _ *pod) {
		sim.cluster.flakyUntil = sim.now.Add(sim.randomDuration(time.Minute))
	}},
	{"reject writes to a target", 5, func(sim *simulator, _ *pod) {
		sim.rejectWrites(sim.randomTarget())
		sim.round.targetWritesFailed = true
	}},
	{"reject writes to the Secret", 2, func(sim *simulator, _ *pod) { sim.rejectWrites(secretRef) }},
	{"replace a target", 3, func(sim *simulator, _ *pod) {
		var staticBundle []byte
		if backups := sim.cluster.backups; len(backups) > 0 && sim.randomBool(0.5) {
			staticBundle = backups[sim.rand.IntN(len(backups))].Data["ca.crt"]
		}
		ref := sim.randomTarget()
		sim.recordTargetStateLoss()
		if sim.randomBool(0.5) {
			sim.rejectWrites(ref)
		}
		sim.cluster.put(ref, buildTarget(ref, staticBundle))
	}},
	{"roll out a wrong name", 2, func(sim *simulator, _ *pod) {
		correct := sim.version
		wrong := sim.version
		if correct.wrongService || correct.wrongTarget {
			return
		}
		wrong.wrongService = sim.randomBool(0.5)
		wrong.wrongTarget = !wrong.wrongService
		sim.round.latentFault = true
		sim.round.callsMayFail = true
		sim.rollOut(wrong)
		sim.scheduleAfter(sim.randomDuration(longFaultDuration), func() { sim.rollOut(correct) })
	}},
	{"a node's clock is skewed", 1, func(sim *simulator, p *pod) {
		// The extra 5 minutes make the skew differ from any Date skew. If both agreed on a wrong time, a
		// replica could not detect it.
		p.skewClock(sim.randomClockSkew() + 5*time.Minute)
		p.dispatch(func() {})
	}},
	{"the API server's clock is skewed", 3, func(sim *simulator, _ *pod) {
		setSkew := func(date, clock time.Duration) {
			sim.logf("Date header skew is %s, API server clock skew is %s", date, clock)
			sim.cluster.dateSkew = date
			sim.cluster.clockSkew = clock
			sim.round.caTriggerCount += 2
			sim.expireWatches()
		}
		// A skewed Date header may also come from a proxy. The API server then verifies at the correct time.
		skew := sim.randomClockSkew()
		proxy := sim.randomBool(0.5)
		sim.round.latentFault = true
		sim.round.callsMayFail = sim.round.callsMayFail || !proxy || skew > day || skew < -pki.Backdate
		sim.round.dateSkewed = true
		setSkew(skew, map[bool]time.Duration{false: skew}[proxy])
		sim.scheduleAfter(sim.randomDuration(longFaultDuration), func() { setSkew(0, 0) })
	}},
	{"admission strips hookcert's annotations from the Secret", 2, func(sim *simulator, _ *pod) {
		sim.cluster.stripUntil[secretRef] = sim.now.Add(sim.randomFaultDuration())
	}},
	{"admission strips hookcert's annotations from a target", 1, func(sim *simulator, _ *pod) {
		sim.recordTargetStateLoss()
		sim.cluster.stripUntil[sim.randomTarget()] = sim.now.Add(sim.randomFaultDuration())
	}},
	{"a parent controller resets the Secret's annotations", 1, func(sim *simulator, _ *pod) {
		if sim.version.source != "self-signed" || sim.version.wrongService ||
			sim.cluster.getSecret() == nil || sim.round.hasParentController {
			return
		}
		sim.round.hasParentController = true
		sim.requestRevocation()
		request := sim.cluster.getSecret().Annotations[resource.RevokeAnnotation]
		annotations := map[string]string{resource.RevokeAnnotation: request}
		for i := range 30 {
			sim.scheduleAfter(time.Duration(i)*time.Second, func() {
				sim.cluster.editSecret(func(s *corev1.Secret) { s.Annotations = annotations })
			})
		}
	}},
	{"the external issuer publishes invalid data", 3, func(sim *simulator, _ *pod) {
		issuer := sim.issuer
		key := []string{"ca.crt", "tls.crt", "tls.key"}[sim.rand.IntN(3)]
		issuer.corrupt = func(data map[string][]byte) { data[key] = pki.EncodeCertificates(issuer.roots[:1]) }
		issuer.publishKeyPair()
		sim.round.caTriggerCount++
		sim.scheduleAfter(sim.randomFaultDuration(), func() {
			issuer.corrupt = nil
			issuer.publishKeyPair()
		})
	}},
}

// injectFault applies a random faultSpec, to a random pod if it requires one. If healthy is true, it selects
// only from routineOperations.
func (sim *simulator) injectFault(healthy bool) {
	if len(sim.pods) == 0 {
		return
	}
	choices := routineOperations
	if !healthy {
		choices = slices.Concat(routineOperations, faults)
	}
	total := 0
	for _, spec := range choices {
		total += spec.weight
	}
	pick := sim.rand.IntN(total)
	p := sim.pods[sim.rand.IntN(len(sim.pods))]
	for i, spec := range choices {
		if pick -= spec.weight; pick < 0 {
			sim.logf("== %s (%s)", spec.name, p.name)
			sim.round.faulty = sim.round.faulty || i >= len(routineOperations)
			spec.inject(sim, p)
			return
		}
	}
}

// randomFaultDuration returns a duration below longFaultDuration, biased towards short ones.
func (sim *simulator) randomFaultDuration() time.Duration {
	return sim.randomDuration(1 + sim.randomDuration(longFaultDuration))
}

func (sim *simulator) randomClockSkew() time.Duration {
	return []time.Duration{2 * time.Hour, -2 * time.Hour, 10 * time.Minute, 1000 * day, -1000 * day}[sim.rand.IntN(5)]
}

func (sim *simulator) randomTarget() resource.Ref { return targetRefs[sim.rand.IntN(len(targetRefs))] }

func (sim *simulator) rejectWrites(ref resource.Ref) {
	errs := []error{
		apierrors.NewForbidden(schema.GroupResource{Resource: ref.Plural}, ref.Name,
			errors.New(`User "operator" cannot patch resource`)),
		apierrors.NewBadRequest("ValidatingAdmissionPolicy 'p' with binding 'b' denied request"),
		apierrors.NewInternalError(
			errors.New(`failed calling webhook "a.example.com": Post "https://other.ns.svc:443/": no endpoints`)),
		apierrors.NewTooManyRequests("busy", 30),
	}
	sim.cluster.rejections[ref] = writeRejection{sim.now.Add(sim.randomFaultDuration()), errs[sim.rand.IntN(len(errs))]}
}

// recordTargetStateLoss records that an external writer changed a target's bundle or annotations.
func (sim *simulator) recordTargetStateLoss() {
	sim.round.callsMayFail = true
	sim.round.targetStateLost = true
	sim.resetRevocationsIfLost()
}
