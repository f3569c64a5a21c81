package faults

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
)

// The defaults give a short run; `make soak` sets much higher values.
var (
	soakRotations    = flag.Int("rotations", 3, "the minimum number of CA rotations in the soak")
	soakCalls        = flag.Int("calls", 200, "the minimum number of calls in the soak")
	soakCallInterval = flag.Duration(
		"pause", 300*time.Millisecond, "the interval between one worker's calls in the soak",
	)
	soakSeed = flag.Uint64("seed", 1, "the seed of the soak's faults")
)

const soakTimeout = time.Hour

func TestSoak_RandomFaults(t *testing.T) {
	t.Parallel()
	d := newTestDeployment(t, sharedCluster, nil)
	calls := d.Calls()
	// A call through the lagging server takes at least the lag, so it needs more workers for a comparable call rate.
	if *soakCallInterval < apiServerLag {
		lagging := calls[len(fixture.AllKinds):]
		for range 5 {
			calls = append(calls, lagging...)
		}
	}
	d.StartCalls(fixture.LoadOptions{Interval: *soakCallInterval, Timeout: soakTimeout}, calls...)

	random := rand.New(rand.NewPCG(*soakSeed, 0))
	randomKind := func() fixture.Kind { return fixture.AllKinds[random.IntN(len(fixture.AllKinds))] }
	faults := []struct {
		name   string
		inject func()
	}{
		{"ConsecutiveRotations", d.rotateTwice},
		{"UnwritableTarget", func() { d.rotateWhileUnwritable(randomKind()) }},
		{"SuspendedReplica", func() { d.rotateWhileSuspended(random.IntN(3)) }},
		{"PartitionedReplica", func() { d.rotateWhilePartitioned(random.IntN(3)) }},
		{"APIErrorsAndExpiredWatches", d.rotateWithAPIErrors},
		{"ReplicaKilledAtWrite", func() {
			d.rotateAndKillWriter([]string{"secrets", randomKind().Resource()}[random.IntN(2)])
		}},
		{"DeletedSecret", func() { d.deleteSecret(); d.rotate() }},
		{"ClearedSecret", func() { d.clearSecret(); d.rotate() }},
		{"RestoredBackup", func() {
			backup := d.Secret()
			d.rotate()
			d.overwriteSecret(backup)
			d.waitForConvergence()
		}},
		{"Revocation", func() {
			d.revoke()
			d.waitForConvergence()
		}},
		{"RollingRestart", func() { d.requestNewCA("rotate"); d.restartAll() }},
	}
	counts := map[string]int{}
	start := time.Now()
	for d.requestCount < *soakRotations || d.Traffic.Result().Calls < *soakCalls {
		if time.Since(start) > soakTimeout || d.Traffic.Result().Failures > 0 {
			break // stopLoadAndVerify reports the failed calls
		}
		fault := faults[random.IntN(len(faults))]
		counts[fault.name]++
		t.Logf("%s: %s", time.Now().Format(time.TimeOnly), fault.name)
		fault.inject()
	}
	d.stopLoadAndVerify()
	t.Logf("%d CA rotations in %s, with %v", d.requestCount, time.Since(start).Round(time.Second), counts)
}
