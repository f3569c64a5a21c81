package reconcile_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// Random operations have the same effect on a Queue and on a stably sorted slice.
func TestQueue_MatchesSortedSlice(t *testing.T) {
	type entry struct {
		key  int
		time time.Time
	}
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var queue reconcile.Queue[int]
		var expected []entry
		for operation := range 500 {
			key := random.IntN(32)
			hasKey := func(e entry) bool { return e.key == key }
			switch choice := random.IntN(5); {
			case choice < 3:
				// There are fewer times than keys, so that equal times are common.
				keyTime := pkitest.Start.Add(time.Duration(random.IntN(8)) * time.Second)
				queue.Set(key, keyTime)
				expected = append(slices.DeleteFunc(expected, hasKey), entry{key, keyTime})
				slices.SortStableFunc(expected, func(a, b entry) int { return a.time.Compare(b.time) })
			case choice == 3:
				queue.Remove(key)
				expected = slices.DeleteFunc(expected, hasKey)
			case len(expected) > 0:
				if actual := queue.Pop(); actual != expected[0].key {
					t.Fatalf("seed %d, operation %d: Pop() = %d, expected %d", seed, operation, actual, expected[0].key)
				}
				expected = expected[1:]
			}

			var expectedTime time.Time
			if len(expected) > 0 {
				expectedTime = expected[0].time
			}
			if queue.Len() != len(expected) || !queue.NextTime().Equal(expectedTime) {
				t.Fatalf("seed %d, operation %d: Len() = %d and NextTime() = %s, expected %d and %s",
					seed, operation, queue.Len(), queue.NextTime(), len(expected), expectedTime)
			}
		}
	}
}
