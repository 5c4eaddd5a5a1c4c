package engine

import (
	"context"
	"hash/maphash"
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/avalanche/avalanche/core/internal/reason"
)

const (
	// What an entry costs beside its key and value: itself, its spec and origin, its timer and otter's node.
	entryOverhead   = 900
	nullShare       = 10 // null entries get one part in this many
	fillingShare    = 4  // results that are being made get up to one part in this many
	longestSweepGap = 30 * time.Second
	maxMemos        = 20_000
	uncacheableFor  = 5 * time.Second
)

// memory is the first tier. It is keyed by a hash, so a key can be looked up straight from the
// stack; the entry holds the whole key. Expiry is ours, because otter's would slow every hit.
type memory struct {
	seed          maphash.Seed
	values, nulls *otter.Cache[uint64, *Entry]
	uncacheable   *otter.Cache[uint64, uncacheableKey]
	expiring      atomic.Pointer[Expirations]

	bytes          int64
	mu             sync.Mutex
	filling, ceded int64 // reserved by runs, and taken from values for them
}

// An uncacheableKey says that a key was unshareable a moment ago, so its callers need not queue behind one another.
type uncacheableKey struct {
	until time.Duration
	Uncacheable
}

// Uncacheable is why a result can't be shared.
type Uncacheable struct {
	reason.Reason
	MustBypass bool // callers may not even fill side by side
}

// KnownUncacheable is what kept a key's result from being shared a moment ago, if anything did.
func (e *Engine) KnownUncacheable(key string) Uncacheable {
	if known, ok := e.memory.uncacheable.GetIfPresent(e.memory.hash(key)); ok && e.Clock.Now() < known.until {
		return known.Uncacheable
	}
	return Uncacheable{}
}

func (m *memory) init(bytes int64) {
	tier := func(bytes int64) *otter.Cache[uint64, *Entry] {
		return otter.Must(&otter.Options[uint64, *Entry]{
			MaximumWeight: uint64(max(1, bytes)),
			Weigher: func(_ uint64, en *Entry) uint32 {
				return uint32(min(math.MaxUint32, entryOverhead+3*len(en.key)+8*len(en.Tags)+en.Value.Size()))
			},
			OnAtomicDeletion: func(event otter.DeletionEvent[uint64, *Entry]) {
				if event.Cause == otter.CauseOverflow {
					event.Value.policy.Counters.Evictions.Add(1)
				}
				if event.Cause != otter.CauseReplacement {
					event.Value.leaveMemory()
				}
			},
		})
	}
	m.seed, m.bytes = maphash.MakeSeed(), bytes
	m.values, m.nulls = tier(bytes-bytes/nullShare), tier(bytes/nullShare)
	m.uncacheable = otter.Must(&otter.Options[uint64, uncacheableKey]{MaximumSize: maxMemos})
}

// reserve changes what runs hold, of which own is the caller's. One run alone may always go on.
func (m *memory) reserve(bytes, own int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	limit := m.bytes / fillingShare
	if bytes > 0 && m.filling+bytes > limit && m.filling > own {
		return false
	}
	m.filling += bytes
	// In steps, so that small fills evict nothing.
	if step := max(1, limit/4); min(m.filling, limit)/step*step != m.ceded {
		m.ceded = min(m.filling, limit) / step * step
		m.values.SetMaximum(uint64(max(1, m.bytes-m.bytes/nullShare-m.ceded)))
	}
	return true
}

// notInMemory takes the place of the timer of an entry that is not in memory.
var notInMemory = new(time.Timer)

func (en *Entry) leaveMemory() {
	timer := en.timer.Swap(notInMemory)
	if timer == notInMemory {
		return
	}
	if timer != nil {
		timer.Stop()
	}
	if en.pinned {
		en.policy.pins.Add(-1)
	}
}

func (m *memory) close() {
	for _, tier := range []*otter.Cache[uint64, *Entry]{m.values, m.nulls} {
		tier.InvalidateAll()
		tier.StopAllGoroutines()
	}
	m.uncacheable.StopAllGoroutines()
}

func (m *memory) hash(key string) uint64 { return maphash.String(m.seed, key) }

// get returns the entry under a hash, if it is the policy's. The caller compares its key.
func (m *memory) get(p *Policy, hash uint64) *Entry {
	if en := m.getAny(hash); en != nil && en.policy == p {
		return en
	}
	return nil
}

func (m *memory) getAny(hash uint64) *Entry {
	en, ok := m.values.GetIfPresent(hash)
	if !ok {
		en, _ = m.nulls.GetIfPresent(hash)
	}
	return en
}

func (m *memory) tiers(en *Entry) (own, other *otter.Cache[uint64, *Entry]) {
	if en.Null {
		return m.nulls, m.values
	}
	return m.values, m.nulls
}

// put returns the entry that it has replaced, or nil.
func (m *memory) put(en *Entry) (replaced *Entry) {
	own, other := m.tiers(en)
	hash := m.hash(en.key)
	if old, fresh := own.Set(hash, en); !fresh && old != en {
		old.leaveMemory()
		replaced = old
	}
	if _, found := other.GetEntryQuietly(hash); found {
		replaced, _ = other.Invalidate(hash)
	}
	return replaced
}

// change applies op to the entry if it is still the stored one.
func (m *memory) change(en *Entry, op otter.ComputeOp) {
	own, _ := m.tiers(en)
	own.ComputeIfPresent(m.hash(en.key), func(stored *Entry) (*Entry, otter.ComputeOp) {
		if stored != en {
			return stored, otter.CancelOp
		}
		return en, op
	})
}

// Reweigh is for an entry whose value has grown.
func (e *Engine) Reweigh(en *Entry) { e.memory.change(en, otter.WriteOp) }

func (m *memory) all() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for _, tier := range []*otter.Cache[uint64, *Entry]{m.values, m.nulls} {
			for en := range tier.Values() {
				if !yield(en) {
					return
				}
			}
		}
	}
}

// Expirations counts the entries that expire in each of the next minute's seconds, and the next hour's minutes.
type Expirations struct {
	At               time.Duration
	Seconds, Minutes [60]int
}

// Usage is the state of the memory tier.
func (e *Engine) Usage() (entries int, bytes uint64, expiring *Expirations) {
	m := &e.memory
	return m.values.EstimatedSize() + m.nulls.EstimatedSize(), m.values.WeightedSize() + m.nulls.WeightedSize(),
		m.expiring.Load()
}

// maintain sweeps now and then, and whenever the ledger wants to forget.
func (e *Engine) maintain(ctx context.Context) {
	const perEntry = 20 * time.Microsecond // keeps sweeping to about 1% of a core
	for {
		entries, _, _ := e.Usage()
		timer := time.NewTimer(min(max(time.Second, time.Duration(entries)*perEntry), longestSweepGap))
		select {
		case <-timer.C:
			e.sweep()
		case <-e.Ledger.Full():
			e.Ledger.Rotate(e.sweep)
		case <-ctx.Done():
			return
		}
	}
}

// sweep removes dead entries, whose past popularity would otherwise keep live ones out.
func (e *Engine) sweep() {
	e.Ledger.DropOldHolds()
	e.attribution.owners.DeleteFunc((*Owner).hasEnded)
	horizon := &Expirations{At: e.Clock.Now()}
	for en := range e.memory.all() {
		condition, stale := e.ConditionOf(en)
		switch {
		case en.policy.isAbandoned(), condition == Gone && !en.pinned:
			if stale > 0 {
				en.policy.Counters.Expirations.Add(1)
			}
			e.noteCleared(en)
			e.Evict(en)
		case condition == Fresh:
			if e.planRefresh(en, horizon.At); -stale >= time.Hour {
				continue
			}
			horizon.Minutes[-stale/time.Minute]++
			if -stale < time.Minute {
				horizon.Seconds[-stale/time.Second]++
			}
		}
	}
	e.memory.expiring.Store(horizon)
}
