// Package simorigin is a database that thrashes, for tests and benchmarks of the guard.
package simorigin

import (
	"container/heap"
	"math"
	"sync"
	"time"
)

// Origin shares its capacity equally among the calls in progress. Up to Best of them each run at
// full speed. Beyond that, total throughput falls as (Best/calls)^Thrash: 0 is flat, 1 halves it at twice Best.
type Origin struct {
	mu      sync.Mutex
	best    int
	thrash  float64
	served  float64 // the work that a call present from the start would have had done
	updated time.Time
	calls   queue
	timer   *time.Timer
}

// New makes an idle origin.
func New(best int, thrash float64) *Origin {
	o := &Origin{best: best, thrash: thrash}
	o.timer = time.AfterFunc(time.Hour, func() { o.change(func() {}) })
	o.timer.Stop()
	return o
}

// Resize changes the capacity.
func (o *Origin) Resize(best int) { o.change(func() { o.best = best }) }

// Do returns when work, the call's duration on an idle origin, has been done. It can't be cancelled.
func (o *Origin) Do(work time.Duration) {
	done := make(chan struct{})
	o.change(func() { heap.Push(&o.calls, call{o.served + float64(work), done}) })
	<-done
}

func (o *Origin) speed() float64 {
	return math.Pow(min(1, float64(o.best)/float64(max(1, len(o.calls)))), 1+o.thrash)
}

func (o *Origin) change(apply func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if len(o.calls) > 0 {
		o.served += float64(now.Sub(o.updated)) * o.speed()
	}
	o.updated = now
	apply()
	for len(o.calls) > 0 && o.calls[0].due <= o.served+1 {
		close(heap.Pop(&o.calls).(call).done)
	}
	if len(o.calls) > 0 {
		o.timer.Reset(time.Duration((o.calls[0].due-o.served)/o.speed()) + 1)
	}
}

type call struct {
	due  float64
	done chan struct{}
}

type queue []call

func (q *queue) Len() int           { return len(*q) }
func (q *queue) Less(i, j int) bool { return (*q)[i].due < (*q)[j].due }
func (q *queue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue) Push(c any)         { *q = append(*q, c.(call)) }
func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
