package engine

import (
	"slices"
	"sync/atomic"
	"time"
)

// Source is how a request was answered. Each request counts under exactly one.
type Source uint8

// The engine sets those up to Stale; its callers count all of them.
const (
	Filled Source = iota
	Memory
	Redis
	Coalesced
	Stale
	Null
	Filtered
	Bypassed
	Degraded
	Shed
	Limited
	Cancelled
	Shadowed
	sources
)

// LatencyBounds are the upper bounds of Counters.Latency, whose last bucket has none.
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// Counters belong to one rule.
type Counters struct {
	Answers                   [sources]atomic.Uint64
	Runs, Failures, Refreshes atomic.Uint64
	NotFound                  atomic.Uint64 // runs that found nothing
	Waits                     atomic.Uint64 // callers that joined a flight
	Expirations, Evictions    atomic.Uint64
	Latency                   [len(LatencyBounds) + 1]atomic.Uint64
	LatencySum                atomic.Int64
}

// Count adds an answer.
func (c *Counters) Count(s Source) { c.Answers[s].Add(1) }

// CountEntry adds an answer from an entry, which counts as Null if that is all it says.
func (c *Counters) CountEntry(en *Entry, s Source) {
	if en != nil && en.Null && (s == Memory || s == Redis) {
		s = Null
	}
	c.Count(s)
}

func (c *Counters) observe(took time.Duration) {
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	c.Latency[bucket].Add(1)
	c.LatencySum.Add(int64(took))
}
