package engine

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/filter"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/hot"
)

const (
	forever = time.Duration(math.MaxInt64 / 4)

	// MaxPinned entries of a policy are pinned; any more are ordinary ones.
	MaxPinned = 1000

	// An entry in demand is refreshed between these shares of its life. The wide range pulls apart entries that
	// were filled together. Once that is done, later refreshes keep to about one run for each TTL.
	earliestRefresh, earliestRepeatedRefresh, latestRefresh = 0.55, 0.85, 0.95
)

// Policy is a rule as the engine sees it. Zero means none throughout.
type Policy struct {
	Name string

	TTL, NullTTL, MemoryTTL time.Duration
	JitterShare             float64
	JitterSpan              time.Duration

	StaleWhileRevalidate, StaleIfError time.Duration
	Timeout, SoftTimeout               time.Duration
	EarlyRefresh, Pinned               bool
	HasFallback                        bool
	// Local is set for query results, which never go to Redis. ID then tells such policies apart.
	Local bool
	ID    uint64

	Guard    guard.Guard
	Filter   *filter.Filter
	Counters *Counters
	Hot      *hot.Tracker[*Spec]
	KeepsHot bool // every read counts; otherwise a key is tracked only once it is read again
	Contents

	pins      atomic.Int64
	retired   atomic.Bool
	successor atomic.Pointer[Policy]
	good      atomic.Pointer[goodKeys]
}

// Contents describes what a policy's entries hold.
type Contents struct {
	Decode     func(data string, null bool) (Value, error)
	PerRelease bool // else all releases share them
}

// Retire ends the refreshing of a policy's entries. They go to successor as they are asked for or, if that is nil,
// the next sweep removes them.
func (p *Policy) Retire(successor *Policy) {
	if p.successor.Store(successor); successor != nil {
		successor.good.CompareAndSwap(nil, p.good.Load())
	}
	p.retired.Store(true)
}

func (p *Policy) lastSuccessor() *Policy {
	for p.successor.Load() != nil {
		p = p.successor.Load()
	}
	return p
}

func (p *Policy) isAbandoned() bool { return p.lastSuccessor().retired.Load() }

// Life is how long a result may be used.
type Life struct {
	Fresh                              time.Duration
	StaleWhileRevalidate, StaleIfError time.Duration // after Fresh
	Keep                               time.Duration // after Fresh, for revalidation only
	Age                                time.Duration // that it had on arrival
}

func (l Life) staleWindow() time.Duration { return max(l.StaleWhileRevalidate, l.StaleIfError, l.Keep) }

func (p *Policy) spread(ttl time.Duration) time.Duration {
	if p.JitterSpan > 0 && p.TTL > 0 {
		return time.Duration(float64(p.JitterSpan) * min(1, float64(ttl)/float64(p.TTL)))
	}
	return max(p.JitterSpan, time.Duration(p.JitterShare*float64(ttl)))
}

func (p *Policy) below(ceiling time.Duration) time.Duration {
	return ceiling - time.Duration(rand.Float64()*float64(min(p.spread(ceiling), ceiling/2)))
}

// Longest is the life of an entry with the most jitter.
func (p *Policy) Longest(null bool) Life {
	if null {
		return Life{Fresh: p.NullTTL}
	}
	return Life{Fresh: p.TTL + p.spread(p.TTL), StaleWhileRevalidate: p.StaleWhileRevalidate,
		StaleIfError: p.StaleIfError}
}

// life jitters upwards from the rule's TTL, and downwards from a ceiling: one that the origin declared, or the null
// TTL.
func (p *Policy) life(null bool, declared *Life) Life {
	life := p.Longest(null)
	switch {
	case declared != nil:
		life = *declared
		life.Fresh = p.below(life.Fresh)
	case null:
		life.Fresh = p.below(life.Fresh)
	default:
		life.Fresh = p.TTL + time.Duration(rand.Float64()*float64(p.spread(p.TTL)))
	}
	return life
}

// refreshAfter leaves room for a fill twice as slow as the last one.
func refreshAfter(fresh, took time.Duration, repeated bool) time.Duration {
	earliest := earliestRefresh * float64(fresh)
	if repeated {
		earliest = earliestRepeatedRefresh * float64(fresh)
	}
	latest := min(latestRefresh*float64(fresh), float64(fresh-2*took-10*time.Millisecond))
	earliest = max(min(earliest, latest), 0.3*float64(fresh))
	return time.Duration(earliest + rand.Float64()*max(0, latest-earliest))
}
