package config

import (
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

const (
	day    = 24 * time.Hour
	settle = DefaultSettle
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestTiming_Invariants(t *testing.T) {
	ca := pkitest.NewCA(t, start, 9*day)
	longLived := pkitest.NewKeyPair(t, ca, start, day)
	shortLived := pkitest.NewKeyPair(t, ca, start, 8*time.Second)
	for _, period := range []time.Duration{10 * time.Millisecond, settle, 10 * time.Minute} {
		timing := Timing{Settle: period}
		firstBundleDelay := timing.FirstBundleDelay()
		pruneDelay := timing.ExpiredRootPruneTime(ca.Cert).Sub(ca.Cert.NotAfter)
		fallbackLead := SwitchDeadline(longLived).Sub(timing.FallbackTime(longLived))
		shortFallback := timing.FallbackTime(shortLived)
		shortRenewal := pki.RenewAt(shortLived.Leaf(), 8*time.Second)
		for invariant, satisfied := range map[string]bool{
			"0 < FirstBundleDelay <= Settle":             firstBundleDelay > 0 && firstBundleDelay <= period,
			"RevocationDelay >= 2*Settle":                timing.RevocationDelay() >= 2*period,
			"RetirementDelay > RevocationDelay + Settle": timing.RetirementDelay() > timing.RevocationDelay()+period,
			"ExpiredRootPruneTime >= NotAfter + Settle":  pruneDelay >= period,
			"SwitchDeadline >= FallbackTime + 2*Settle":  fallbackLead >= 2*period,
			"SwitchDeadline < NotAfter":                  SwitchDeadline(longLived).Before(longLived.NotAfter()),
			"short-lived: FallbackTime > RenewAt":        shortFallback.After(shortRenewal),
			"short-lived: FallbackTime < SwitchDeadline": shortFallback.Before(SwitchDeadline(shortLived)),
			"ProblemDelay > Settle":                      timing.ProblemDelay() > period,
		} {
			if !satisfied {
				t.Errorf("Settle = %s violates the invariant %q", period, invariant)
			}
		}
	}
}
