package status

import (
	"crypto/x509"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/internal/reconcile"
)

// Store holds the latest Snapshot. One goroutine publishes, and any may call Load.
type Store struct{ latest atomic.Pointer[Snapshot] }

// NewStore returns a store whose first snapshot is not ready, for reason. It is final unless reason is Starting.
func NewStore(reason reconcile.Reason, message string) *Store {
	notReady := &reconcile.Problem{Reason: reason, Object: "bootstrap", Message: message}
	store := &Store{}
	store.latest.Store(&Snapshot{
		NotReady:   notReady,
		Conditions: []metav1.Condition{newReadyCondition(notReady)},
		IsFinal:    reason != reconcile.Starting,
		changed:    make(chan struct{}),
	})
	return store
}

// Load returns the latest snapshot. It neither allocates nor locks.
func (s *Store) Load() *Snapshot { return s.latest.Load() }

// Publish completes next and makes it the latest snapshot.
func (s *Store) Publish(next *Snapshot) {
	last := s.Load()
	next.Certificate = last.Certificate
	if next.Serving != nil && next.Serving != last.Serving {
		next.Certificate = next.Serving.TLS()
	}
	if !last.Time.IsZero() {
		next.Conditions = slices.Clone(last.Conditions)
	}
	for _, condition := range []metav1.Condition{
		newReadyCondition(next.NotReady), newTrustedCondition(next), newDegradedCondition(next),
	} {
		condition.LastTransitionTime = metav1.NewTime(next.Time)
		meta.SetStatusCondition(&next.Conditions, condition)
	}
	s.replace(next)
}

// PublishStopped publishes the final snapshot, which is not ready and retains the last certificate.
func (s *Store) PublishStopped() {
	next := *s.Load()
	next.IsFinal = true
	next.NotReady = &reconcile.Problem{Reason: reconcile.Stopped, Object: "bootstrap", Message: "has stopped"}
	next.Conditions = slices.Clone(next.Conditions)
	meta.SetStatusCondition(&next.Conditions, newReadyCondition(next.NotReady))
	s.replace(&next)
}

func (s *Store) replace(next *Snapshot) {
	last := s.Load()
	if equalStatus(last, next) {
		next.changed = last.changed
		s.latest.Store(next)
		return
	}
	next.changed = make(chan struct{})
	s.latest.Store(next)
	close(last.changed)
}

// equalStatus reports whether bootstrap's Status and CABundle return the same for a and b.
func equalStatus(a, b *Snapshot) bool {
	equalProblem := func(p, q reconcile.Problem) bool {
		return p.Reason == q.Reason && p.Object == q.Object && p.Message == q.Message && p.Rule == q.Rule
	}
	return slices.Equal(a.Conditions, b.Conditions) &&
		a.Source == b.Source && a.Fallback == b.Fallback && a.RenewAt.Equal(b.RenewAt) &&
		(a.Serving == b.Serving || a.Serving != nil && b.Serving != nil && a.Serving.ID == b.Serving.ID) &&
		slices.EqualFunc(a.Roots, b.Roots, (*x509.Certificate).Equal) &&
		slices.EqualFunc(a.ForeignRoots, b.ForeignRoots, (*x509.Certificate).Equal) &&
		slices.Equal(a.Targets, b.Targets) &&
		reflect.DeepEqual(a.Server.TLS, b.Server.TLS) &&
		slices.EqualFunc(a.Problems, b.Problems, equalProblem)
}

// CheckReady returns the reason and message of the condition Ready, or nil if the replica is ready.
func (s *Snapshot) CheckReady() error {
	if s.NotReady != nil {
		return fmt.Errorf("%s: %s", s.NotReady.Reason, s.NotReady)
	}
	return nil
}
