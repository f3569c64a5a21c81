package simulation

import (
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	seeds = flag.Uint64("seeds", 100, "number of histories to run")
	first = flag.Uint64("first", 1, "seed of the first history")
)

// runSeed runs one history: a cold start, then three rounds of faults that are months apart.
func runSeed(seed uint64) *simulator {
	sim := newSimulator(rand.New(rand.NewPCG(seed, 0)))
	sim.version = sim.randomVersion()
	healthy := sim.randomBool(0.2)
	for range 1 + sim.rand.IntN(3) {
		sim.scheduleAfter(sim.randomDuration(time.Second), func() { sim.startPod() })
	}
	for i := 0; i < 3 && sim.failure == nil; i++ {
		for range 1 + sim.rand.IntN(6) {
			// The interval between faults is biased towards short durations.
			sim.runFor(sim.randomDuration(1 + sim.randomDuration(2*settlePeriod)))
			sim.injectFault(healthy)
		}
		sim.awaitConvergence()
		if sim.failure != nil {
			break
		}
		convergedAt := sim.now
		sim.runFor(sim.randomDuration(400 * day))
		sim.checkNames(convergedAt)
		if sim.randomBool(0.5) { // the next round coincides with a renewal
			sim.runFor(max(0, min(400*day, sim.nextRenewalTime().Sub(sim.now))-sim.randomDuration(2*settlePeriod)))
		}
	}
	for _, p := range slices.Clone(sim.pods) {
		sim.killPod(p)
	}
	return sim
}

func TestInvariants_RandomHistories(t *testing.T) {
	var (
		mu                                  sync.Mutex
		next                                = *first
		callCount, longFailureCount, failed int
		years                               float64
		workers                             sync.WaitGroup
	)
	start := newSimulator(nil).now
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for next < *first+*seeds && failed < 10 {
				seed := next
				next++
				mu.Unlock()
				sim := runSeed(seed)
				mu.Lock()
				callCount += sim.callCount
				longFailureCount += sim.longFailureCount
				years += sim.now.Sub(start).Hours() / 24 / 365
				if sim.failure != nil {
					failed++
					t.Errorf("seed %d: %v\n%s", seed, sim.failure, strings.Join(sim.trace, "\n"))
				}
			}
		})
	}
	workers.Wait()
	if callCount == 0 || longFailureCount == 0 && *seeds >= 100 {
		t.Error("no replica became ready, or no call failure exceeded the report timeout")
	}
	t.Logf("%d histories, %.0f simulated years, %d calls, %d failing past the report timeout, %d failed histories",
		next-*first, years, callCount, longFailureCount, failed)
}

func TestRunSeed_IsDeterministic(t *testing.T) {
	a, b := runSeed(*first), runSeed(*first)
	if a.eventCount != b.eventCount || len(a.trace) != len(b.trace) || !a.now.Equal(b.now) {
		t.Errorf("the same seed produced %d events until %s, then %d events until %s",
			a.eventCount, a.now, b.eventCount, b.now)
	}
}

// These histories are rare. The seeds select them only while the order of the random draws is unchanged.
func TestInvariants_RareHistories(t *testing.T) {
	for name, seed := range map[string]uint64{
		"RotationsDuringNameDelayAndRevocation": 2537,
		"DateHeaderJumpsWhileRootSettles":       6582,
	} {
		if sim := runSeed(seed); sim.failure != nil {
			t.Errorf("%s: %v\n%s", name, sim.failure, strings.Join(sim.trace, "\n"))
		}
	}
}
