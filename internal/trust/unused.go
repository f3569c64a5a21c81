package trust

import (
	"crypto/x509"
	"maps"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// No replica knows which roots the others serve under. So a replica that does not need a root
// marks it on the target, with the time at which it is to leave. Any replica that needs the
// root strikes the mark. A mark that is still there at its time removes the root.

// maxMarksAtOnce keeps the marks of a revocation within about 100 KiB, so that they cannot have its write refused.
const maxMarksAtOnce = 1000

// ScheduledRemovals returns t's marks. One that is further ahead than any replica would set it came from a
// wrong clock, and would keep its root for too long, so it does not count.
func ScheduledRemovals(t *target.Target, now time.Time) pki.KeyTimes {
	marks, _ := t.Unused.Split(now.Add(time.Hour))
	return marks
}

// UnusedRootTracker knows since when each root that hookcert generated has been in one
// target, unmarked and of no use to this replica. The zero value is ready for use.
type UnusedRootTracker struct {
	// since is on the steady clock.
	since map[pki.KeyID]time.Time
}

// Due returns the roots in t that should be marked now, and when the next one will be due. A
// root is left for a while, so that the replicas do not mark and strike all through a rollout.
func (u *UnusedRootTracker) ListUnused(t *target.Target, p *Planner, steady time.Time) (due []*x509.Certificate, next time.Time) {
	before, marks := maps.Clone(u.since), ScheduledRemovals(t, p.now.API)
	clear(u.since)
	for _, entry := range t.Entries {
		for _, root := range p.verifier.Roots(entry.Bundle) {
			if !pki.IsIssuedByHookcert(root) || !root.IsCA || p.want.Uses(root) || marks.Has(root) {
				continue
			}
			if u.since == nil {
				u.since = map[pki.KeyID]time.Time{}
			}
			key := pki.ComputeKeyID(root)
			u.since[key] = pki.MinNonZeroTime(before[key], steady)
			if at := u.since[key].Add(p.timing.UnusedRootThreshold()); steady.Before(at) {
				next = pki.MinNonZeroTime(next, at)
			} else {
				due = pki.Union(due, []*x509.Certificate{root})
			}
		}
	}
	return due, next
}
