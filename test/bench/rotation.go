package main

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// settleDelay is longer than hookcert's default settle period of 5s.
const settleDelay = 6 * time.Second

// replicaSet is the replicas of one installation.
type replicaSet struct {
	*installation
	pods []*pod
	// lastRotationTime is the time at which the current CA was requested.
	lastRotationTime        time.Time
	callCount, failureCount float64
}

// measureRotation counts the calls that fail while three replicas rotate their CA.
func (b *benchmark) measureRotation(t scope.T) {
	var replicaSets []*replicaSet
	for _, s := range newNamespace(t).installAll(t, b.contendersExcept(floor)) {
		replicaSets = append(replicaSets, startReplicaSet(s, 3))
	}
	runs := b.reducedRunCount(2)
	interleave(runs, replicaSets, (*replicaSet).rotateUnderLoad)

	failed := b.table.add(fmt.Sprintf("Failed calls in %d CA rotations, 3 replicas", runs), 0)
	calls := b.table.add("Calls made in those rotations", 0)
	for _, f := range replicaSets {
		failed.record(f.contender, f.failureCount)
		calls.record(f.contender, f.callCount)
	}
}

func startReplicaSet(s *installation, replicaCount int) *replicaSet {
	f := &replicaSet{installation: s, pods: []*pod{s.startPod()}, lastRotationTime: time.Now()}
	f.pods[0].waitUntilAdmitted()
	for range replicaCount - 1 {
		f.pods = append(f.pods, s.startPod())
	}
	for _, p := range f.pods {
		p.waitUntilReady()
		p.waitForChain()
	}
	return f
}

func (f *replicaSet) rotateUnderLoad() {
	// hookcert spaces rotations a settle period apart, and calls during that delay would inflate callCount.
	wait.Sleep(f.t, time.Until(f.lastRotationTime.Add(settleDelay)))

	traffic := fixture.StartLoad(f.t, fixture.LoadOptions{Interval: time.Millisecond}, f.call)
	traffic.WaitForCalls(10)
	f.rotateCA()
	traffic.WaitForCalls(100)
	result := traffic.Stop()
	f.callCount += float64(result.Calls)
	f.failureCount += float64(result.Failures)
	f.pods[0].waitUntilAdmitted()
}

// rotateCA requests a new CA, and waits until every replica serves under it.
func (f *replicaSet) rotateCA() {
	old := f.pods[0].waitForChain()[0]
	f.lastRotationTime = time.Now()
	patch := client.RawPatch(types.MergePatchType, []byte(f.contender.rotationPatch()))
	scope.Must(f.t, f.client().Patch(f.t.Context(), f.secret(), patch))
	for _, p := range f.pods {
		p.waitUntil("serves under the new CA", 20*time.Millisecond, func() error {
			if p.waitForChain()[0].Equal(old) {
				return errors.New("the served leaf certificate is unchanged")
			}
			return nil
		})
	}
}
