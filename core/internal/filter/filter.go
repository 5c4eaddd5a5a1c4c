// Package filter keeps a Bloom filter of the ids that exist. It says "absent" only while it is
// sure that it has heard of every id; in any doubt it lets requests through.
package filter

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/avalanche/avalanche/core/internal/clock"
	"github.com/avalanche/avalanche/core/internal/fleet"
	"github.com/avalanche/avalanche/core/internal/ledger"
)

const (
	// Absent ids are let through at this rate, in case they were written behind our back.
	probeBurst, probeEvery = 10, time.Second
	// Each one that turns out to exist earns more probes, up to this many.
	maxProbes = 200
	// The ids heard of lately are kept, to bring a scan or a snapshot up to date.
	maxRecent = 2 * fleet.Retention
)

// Options has no defaults of its own.
type Options struct {
	Name           string
	Load           func(ctx context.Context, add func(id string)) error
	FalsePositives float64
	RebuildEvery   time.Duration
	Clock          clock.Clock
	Ledger         *ledger.Ledger
	Fleet          *fleet.Fleet // may be nil
	OnError        func(error)
}

// Filter holds the tags "name:id".
type Filter struct {
	Options
	Family  ledger.Family
	Repairs atomic.Uint64

	wake   chan struct{}
	loaded chan struct{} // closed after the first attempt
	err    error         // of the first attempt

	mu       sync.RWMutex
	set      *set
	recent   []admission
	complete ledger.Seq // recent has every id heard of after this
	broken   ledger.Seq // ids from before this may have been missed
	repaired bool       // since the last scan
	probes   float64
	probedAt time.Duration
}

type admission struct {
	seq ledger.Seq
	tag ledger.Tag
}

// A set is the result of one scan.
type set struct {
	bits            *bloom.BloomFilter
	count, capacity uint64
	stamp           ledger.Seq    // from before the scan
	scanned         time.Duration // when it began
}

func (s *set) add(tag ledger.Tag) {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], uint64(tag))
	if !s.bits.TestAndAdd(b[:]) {
		s.count++
	}
}

func (s *set) has(tag ledger.Tag) bool {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], uint64(tag))
	return s.bits.Test(b[:])
}

// New makes a filter that lets everything through until Run has loaded it.
func New(o Options) *Filter {
	return &Filter{Options: o, Family: ledger.FamilyOf(o.Name), probes: probeBurst, wake: make(chan struct{}, 1), loaded: make(chan struct{})}
}

// Hear takes note of changes that the ledger has just recorded.
func (f *Filter) Hear(seq ledger.Seq, changes []ledger.Change) {
	for _, c := range changes {
		if c.Kind != ledger.Break && c.Family != f.Family {
			continue
		}
		f.mu.Lock()
		if c.Kind == ledger.Break {
			f.broken = max(f.broken, seq)
		} else {
			f.admit(seq, c.Tag)
			f.repaired = f.repaired || c.Kind == ledger.Admit
		}
		stale := !f.sound() || c.Kind == ledger.Admit
		f.mu.Unlock()
		if stale {
			select {
			case f.wake <- struct{}{}:
			default:
			}
		}
	}
}

func (f *Filter) admit(seq ledger.Seq, tag ledger.Tag) {
	if f.set != nil {
		f.set.add(tag)
	}
	if len(f.recent) == maxRecent {
		dropped := f.recent[:maxRecent/2]
		f.complete = slices.MaxFunc(dropped, func(a, b admission) int { return int(a.seq - b.seq) }).seq
		f.recent = slices.Delete(f.recent, 0, len(dropped))
	}
	f.recent = append(f.recent, admission{seq, tag})
}

func (f *Filter) sound() bool {
	return f.set != nil && f.set.stamp >= f.broken && f.set.count <= f.set.capacity
}

// install adds the ids heard of since the set's scan began, and puts it to use.
func (f *Filter) install(s *set) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.stamp < max(f.complete, f.broken) {
		return false
	}
	for _, a := range f.recent {
		if a.seq > s.stamp {
			s.add(a.tag)
		}
	}
	if s.count > s.capacity {
		f.set = s // unsound, but its count sizes the next one
		return false
	}
	f.set, f.repaired = s, false
	return true
}

// Answer is what the filter says of an id.
type Answer uint8

// After a Probe that finds the id, call Found.
const (
	Present Answer = iota // or unknown
	Probe                 // absent, but let through
	Absent
)

// Check looks up the spellings of one id. Any time spent on Redis is added to waited.
func (f *Filter) Check(spellings []ledger.Tag, waited *time.Duration) Answer {
	// Catching up with the log may bring the id, so look again afterwards.
	if f.mayHave(spellings) || f.Fleet != nil && (!f.Fleet.Current(waited) || f.mayHave(spellings)) {
		return Present
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.Clock.Now()
	if f.probes < probeBurst {
		f.probes = min(probeBurst, f.probes+float64(now-f.probedAt)/float64(probeEvery))
	}
	f.probedAt = now
	if f.probes < 1 {
		return Absent
	}
	f.probes--
	return Probe
}

func (f *Filter) mayHave(spellings []ledger.Tag) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return !f.sound() || slices.ContainsFunc(spellings, f.set.has)
}

// Found counts a probe that found its id. Where one row was missed there are often more.
func (f *Filter) Found() {
	f.Repairs.Add(1)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.probes = min(maxProbes, f.probes+probeBurst)
}

// State describes the filter: whether it is rejecting ids, and its fill and size.
func (f *Filter) State() (active bool, count, capacity, bytes uint64) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.set == nil {
		return false, 0, 0, 0
	}
	return f.sound() && (f.Fleet == nil || f.Fleet.Up()), f.set.count, f.set.capacity, uint64(f.set.bits.Cap()) / 8
}
