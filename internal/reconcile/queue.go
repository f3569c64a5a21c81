package reconcile

import (
	"cmp"
	"container/heap"
	"time"
)

// Queue is a set of keys that is ordered by time, and for equal times by insertion. The order is
// deterministic, as the simulation requires. The zero value is an empty queue.
type Queue[K comparable] struct {
	items    queueHeap[K]
	byKey    map[K]*queueItem[K]
	sequence int
}

type queueItem[K comparable] struct {
	key      K
	time     time.Time
	sequence int
	index    int
}

// Set adds key with the time t, or moves it to that time.
func (q *Queue[K]) Set(key K, t time.Time) {
	q.Remove(key)
	if q.byKey == nil {
		q.byKey = map[K]*queueItem[K]{}
	}
	q.sequence++
	q.byKey[key] = &queueItem[K]{key: key, time: t, sequence: q.sequence}
	heap.Push(&q.items, q.byKey[key])
}

// Remove removes key, if it is present.
func (q *Queue[K]) Remove(key K) {
	if item, ok := q.byKey[key]; ok {
		heap.Remove(&q.items, item.index)
		delete(q.byKey, key)
	}
}

// Len returns the number of keys.
func (q *Queue[K]) Len() int { return len(q.items) }

// NextTime returns the time of the first key, or zero if the queue is empty.
func (q *Queue[K]) NextTime() time.Time {
	if q.Len() == 0 {
		return time.Time{}
	}
	return q.items[0].time
}

// Pop removes and returns the first key. The queue must not be empty.
func (q *Queue[K]) Pop() K {
	key := q.items[0].key
	q.Remove(key)
	return key
}

// queueHeap implements heap.Interface.
type queueHeap[K comparable] []*queueItem[K]

func (h queueHeap[K]) Len() int { return len(h) }

func (h queueHeap[K]) Less(i, j int) bool {
	return cmp.Or(h[i].time.Compare(h[j].time), cmp.Compare(h[i].sequence, h[j].sequence)) < 0
}

func (h queueHeap[K]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *queueHeap[K]) Push(value any) {
	item := value.(*queueItem[K])
	item.index = len(*h)
	*h = append(*h, item)
}

func (h *queueHeap[K]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
