package status_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/trust"
)

func hasChanged(snapshot *status.Snapshot) bool {
	select {
	case <-snapshot.Changed():
		return true
	default:
		return false
	}
}

// publishSnapshot publishes snapshot with the time pkitest.Start plus elapsed, and returns the result of Load.
func publishSnapshot(store *status.Store, elapsed time.Duration, snapshot status.Snapshot) *status.Snapshot {
	snapshot.Time = pkitest.Start.Add(elapsed)
	store.Publish(&snapshot)
	return store.Load()
}

func TestNewStore(t *testing.T) {
	for reason, expectsFinal := range map[reconcile.Reason]bool{reconcile.Starting: false, reconcile.Disabled: true} {
		snapshot := status.NewStore(reason, "message").Load()
		if snapshot.IsFinal != expectsFinal {
			t.Errorf("%s: IsFinal = %t, expected %t", reason, snapshot.IsFinal, expectsFinal)
		}
		expected := string(reason) + ": bootstrap: message"
		if err := snapshot.CheckReady(); err == nil || err.Error() != expected {
			t.Errorf("CheckReady() = %v, expected %q", err, expected)
		}
	}
}

func TestStore_NotifiesOfPublicChanges(t *testing.T) {
	ca := pkitest.NewCA(t, pkitest.Start, 9*pkitest.Day)
	keyPair := pkitest.NewKeyPair(t, ca, pkitest.Start, pkitest.Day)
	renewed := pkitest.NewKeyPair(t, ca, pkitest.Start, pkitest.Day)
	waiting := reconcile.Problem{Reason: reconcile.Waiting, Object: "a"}
	for name, test := range map[string]struct {
		update   func(*status.Snapshot)
		expected bool
	}{
		"OnlyTime":     {func(*status.Snapshot) {}, false},
		"Attempts":     {func(s *status.Snapshot) { s.Problems[0].Attempts++ }, false},
		"Pending":      {func(s *status.Snapshot) { s.Pending = s.Problems }, false},
		"UnknownCalls": {func(s *status.Snapshot) { s.Server.UnknownCalls++ }, false},
		"Message":      {func(s *status.Snapshot) { s.Problems[0].Message = "new" }, true},
		"NotReady":     {func(s *status.Snapshot) { s.NotReady = &waiting }, true},
		"Serving":      {func(s *status.Snapshot) { s.Serving = renewed }, true},
		"Source":       {func(s *status.Snapshot) { s.Source.Name = "files" }, true},
		"RenewAt":      {func(s *status.Snapshot) { s.RenewAt = pkitest.Start }, true},
		"Roots":        {func(s *status.Snapshot) { s.Roots = pkitest.ListRoots(ca) }, true},
		"ForeignRoots": {func(s *status.Snapshot) { s.ForeignRoots = pkitest.ListRoots(ca) }, true},
		"Targets":      {func(s *status.Snapshot) { s.Targets = []status.Target{{State: trust.Absent}} }, true},
	} {
		t.Run(name, func(t *testing.T) {
			newSnapshot := func() status.Snapshot {
				return status.Snapshot{Serving: keyPair, Problems: []reconcile.Problem{waiting}}
			}
			store := status.NewStore(reconcile.Starting, "")
			first := publishSnapshot(store, 0, newSnapshot())
			// A receiver of the first snapshot's channel is notified even after equal snapshots.
			publishSnapshot(store, time.Second, newSnapshot())
			next := newSnapshot()
			test.update(&next)
			latest := publishSnapshot(store, 2*time.Second, next)
			if actual := hasChanged(first); actual != test.expected {
				t.Errorf("Changed() is closed: %t, expected %t", actual, test.expected)
			}
			if hasChanged(latest) {
				t.Error("Changed() of the latest snapshot is closed")
			}
			if isReused := latest.Certificate == first.Certificate; isReused != (next.Serving == keyPair) {
				t.Errorf("Certificate is reused: %t, expected that if and only if Serving is unchanged", isReused)
			}
		})
	}
}

func TestStore_LastTransitionTime(t *testing.T) {
	store := status.NewStore(reconcile.Starting, "")
	notReady := status.Snapshot{NotReady: &reconcile.Problem{Reason: reconcile.Starting}}
	first := publishSnapshot(store, 0, notReady)
	publishSnapshot(store, time.Second, status.Snapshot{})
	latest := publishSnapshot(store, 2*time.Second, status.Snapshot{})
	for _, test := range []struct {
		snapshot      *status.Snapshot
		conditionType string
		expected      time.Duration
	}{
		{first, status.ConditionReady, 0},
		{latest, status.ConditionReady, time.Second},
		{latest, status.ConditionDegraded, 0},
	} {
		condition := meta.FindStatusCondition(test.snapshot.Conditions, test.conditionType)
		if actual := condition.LastTransitionTime.Sub(pkitest.Start); actual != test.expected {
			t.Errorf("%s=%s: last transition after %s, expected %s",
				condition.Type, condition.Status, actual, test.expected)
		}
	}
}

func TestStore_PublishStopped(t *testing.T) {
	keyPair := pkitest.NewKeyPair(t, pkitest.NewCA(t, pkitest.Start, 9*pkitest.Day), pkitest.Start, pkitest.Day)
	store := status.NewStore(reconcile.Starting, "")
	serving := publishSnapshot(store, 0, status.Snapshot{Serving: keyPair})
	store.PublishStopped()
	stopped := store.Load()
	ready := meta.FindStatusCondition(stopped.Conditions, status.ConditionReady)
	if !stopped.IsFinal || stopped.CheckReady() == nil || ready.Reason != string(reconcile.Stopped) {
		t.Errorf("IsFinal = %t and Ready = %+v, expected true and the reason Stopped", stopped.IsFinal, ready)
	}
	if stopped.Certificate == nil || stopped.Certificate != serving.Certificate {
		t.Error("the final snapshot does not retain the last certificate")
	}
	if !hasChanged(serving) {
		t.Error("Changed() of the previous snapshot is not closed")
	}
	if serving.IsFinal || !meta.IsStatusConditionTrue(serving.Conditions, status.ConditionReady) {
		t.Error("PublishStopped modified the previous snapshot")
	}
}
