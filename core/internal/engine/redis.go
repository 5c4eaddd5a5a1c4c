package engine

import (
	"slices"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/fleet"
	"github.com/avalanche/avalanche/core/internal/ledger"
)

// read completes the flights that memory or Redis can answer, and returns the rest.
func (b *batch) read() []*flight {
	e := b.engine
	// Another flight may have completed between our caller's look at the memory and its joining.
	open := keepOpen(b.flights, func(f *flight) {
		if en := e.Peek(f.Policy, f.Key); en != f.previous && f.accepts(en) {
			f.complete(flightResult{entry: en, source: cachetrace.Memory})
		}
	})
	if e.Fleet == nil || len(open) == 0 || b.policy.Local {
		return open
	}
	keys := make([]fleet.Key, 0, len(open)+1)
	for _, f := range open {
		if f.Policy.PerRelease {
			f.claim.Key = e.Fleet.ReleaseKey(f.Key)
		} else {
			f.claim.Key = e.Fleet.Key(f.Key)
		}
		keys = append(keys, f.claim.Key)
	}
	other, hasOther := e.Fleet.OtherReleaseKey(keys[0])
	if hasOther = hasOther && len(open) == 1 && open[0].previous == nil && !b.background; hasOther {
		keys = append(keys, other)
	}
	values, err := e.Fleet.Get(&b.waited, keys...)
	return keepOpen(open, func(f *flight) {
		if err != nil {
			if f.accepts(f.previous) { // only its time in memory was up
				f.complete(flightResult{entry: f.previous, source: cachetrace.Memory})
			}
			return
		}
		f.consider(values[0], &b.waited)
		if values = values[1:]; hasOther && !f.completed.Load() {
			f.considerOtherRelease(e.Fleet.ResolveLarge(other, values[0], &b.waited), &b.waited)
		}
	})
}

// decode returns nil for a value that can't be read, or that may have been invalidated.
func (f *flight) decode(value string, waited *time.Duration) *Entry {
	if value == "" {
		return nil
	}
	e := f.batch.engine
	en, position, err := decodeEntry(value, f.Spec, e.Fleet.Epoch())
	if err != nil {
		return nil
	}
	// In this order: once a change of ours is no longer pending, the ledger has its echo.
	pending := e.Fleet.Pending(en.Tags)
	stamp, known := e.Fleet.Locate(position, waited)
	if pending || !known {
		return nil
	}
	en.stamp.Set(stamp)
	return en
}

func (f *flight) accepts(en *Entry) bool {
	e := f.batch.engine
	if condition, _ := e.ConditionOf(en); condition != Fresh {
		return false
	}
	return f.newerThan == nil || en.created > *f.newerThan && e.Ledger.Check(&en.stamp, en.Tags) == ledger.Valid
}

// consider completes the flight if a value from Redis will do.
func (f *flight) consider(value string, waited *time.Duration) {
	f.claim.Rejected = value
	if f.newerThan != nil && f.previous != nil && hasVersion(value, f.previous.version) {
		return
	}
	e := f.batch.engine
	en := f.decode(e.Fleet.ResolveLarge(f.claim.Key, value, waited), waited)
	if en == nil {
		return
	}
	e.pin(en)
	switch condition, _ := e.ConditionOf(en); {
	case f.accepts(en):
		e.install(en)
		f.Policy.noteGood(en)
		f.complete(flightResult{entry: en, source: cachetrace.Redis})
	case f.newerThan != nil:
	case condition == Stale && f.refreshable() && (!en.settling || !f.batch.inFill):
		e.install(en)
		f.complete(flightResult{entry: en, source: cachetrace.Stale})
		e.RefreshSoon(en)
	case en.stamp.Filled() >= f.batch.asked && e.Clock.Now() < en.freshUntil() && !e.isHeld(en.Tags):
		// It was overtaken, but only after our callers asked. Refusing it could starve them.
		f.complete(flightResult{entry: en, source: cachetrace.Redis})
	case condition != Gone && (f.previous == nil || f.previous.created < en.created):
		f.previous = en
	}
}

// claim sorts flights into those that we must fill and those that another instance is filling.
func (b *batch) claim(open []*flight, waited *time.Duration) (ours, theirs []*flight) {
	// Each pass rejects a value that was stored since the last, so there are rarely two.
	for pass := 0; len(open) > 0; pass++ {
		var claims []*fleet.Claim
		for _, f := range open {
			if !f.solo && !f.leaseless {
				claims = append(claims, &f.claim)
			}
		}
		if len(claims) == 0 || pass > 3 || b.engine.Fleet.Acquire(waited, claims...) != nil {
			return slices.Concat(ours, open), theirs
		}
		var again []*flight
		for _, f := range open {
			switch {
			case f.solo, f.leaseless, f.claim.Lease != nil:
				ours = append(ours, f)
			case f.claim.Value == "":
				theirs = append(theirs, f)
			default:
				if f.consider(f.claim.Value, waited); !f.completed.Load() {
					again = append(again, f)
				}
			}
		}
		open = again
	}
	return ours, theirs
}
