package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
)

// A pinned entry stays in Redis for this many of its periods, so that one whose rule is gone goes too.
const pinnedPeriods = 10

// fill passes the guard, runs the origin once, and completes the flights.
func (b *batch) fill(ctx context.Context, flights []*flight, waited *time.Duration) {
	if len(flights) == 0 {
		return
	}
	e := b.engine
	ask := guard.Request{
		Route: flights[0].Route, Background: b.background, Borrower: &b.borrower, Waited: waited, Gone: ctx.Done(),
		Abandon: b.abandon, HasStandIn: b.policy.HasFallback,
	}
	if len(flights) == 1 {
		ask.Key, ask.HasStandIn = flights[0].Key, ask.HasStandIn || e.usableOnError(flights[0].previous)
	}
	if b.mode == Detached { // whose ctx also ends when its caller is served stale
		ask.Gone = b.abandoned.channel()
	}
	if b.background {
		ask.Wanted = b.wanted.channel()
	}
	permit, err := b.enter(ctx, ask, flights)
	if err != nil {
		// A refusal holds for all. But if only our caller has gone, or we were only background work, another may go on.
		completeAll(flights, flightResult{err: err, retry: b.background || ctx.Err() != nil})
		return
	}
	parent := e.foreground
	if b.background {
		parent = e.ctx
	}
	if b.mode == Inline {
		parent = context.WithoutCancel(ctx) // the waiters still want the result
	} else if e.Closed() && !b.background {
		parent = context.Background()
	}
	parent, afterFill := b.traceFill(parent, flights)
	failure := errPanic
	defer func() {
		for _, done := range afterFill {
			done(failure)
		}
	}()
	run := e.newRun(parent, b.policy, b.origin, permit, flights, b.policy.Timeout)
	defer run.End()
	b.run.Store(run)

	requests := make([]FillRequest, len(flights))
	for i, f := range flights {
		requests[i] = FillRequest{Spec: f.Spec, Refresh: f.newerThan != nil}
		if condition, _ := e.ConditionOf(f.previous); condition != Gone {
			requests[i].Old = f.previous
		}
	}
	results := e.callOrigin(run, requests)
	took := run.finish()
	if failure = results[0].Err; run.TimedOut() {
		failure = ErrTimeout
	}
	for i, f := range flights {
		if !f.completed.Load() && run.finishedInTime() {
			f.complete(f.store(run, results[i], took))
		}
	}
}

// abandon cancels a run that nobody waits for. Its query would otherwise stay in the queue of a strained origin.
func (b *batch) abandon() {
	run := b.run.Load()
	if run != nil && !slices.ContainsFunc(run.flights, func(f *flight) bool { return f.waiters.Load() > 0 }) {
		run.abandoned.Store(true)
		run.Cancel()
	}
}

// store stores a result if it can be shared.
func (f *flight) store(run *Run, result Result, took time.Duration) flightResult {
	e := f.batch.engine
	if run.abandoned.Load() { // the result may be cut short
		return flightResult{err: context.Canceled, retry: true}
	}
	if errors.Is(result.Err, ErrCannotFill) {
		return flightResult{err: result.Err, retry: true}
	}
	if result.Err != nil {
		return flightResult{own: result.Value, err: result.Err, retry: true, failed: true}
	}
	en, uncacheable := e.entryFor(FillRequest{f.Spec, f.previous, f.newerThan != nil}, run, result, took)
	if en == nil {
		if f.previous != nil { // nobody may get the old body now, here or elsewhere
			if e.Evict(f.previous); !f.Policy.Local {
				e.publishLater(ledger.Change{Kind: ledger.Remove, Tag: keyTag(f.Key)})
			}
			f.previous = nil
		}
		return flightResult{own: result.Value, uncacheable: uncacheable}
	}
	e.install(en)
	f.Policy.noteGood(en)
	if f.solo && !uncacheable.Given() {
		e.memory.uncacheable.Invalidate(e.memory.hash(f.Key))
	}
	if e.isHeld(en.Tags) {
		f.Policy.Counters.Held.Add(1)
	} else if f.claim.Lease != nil && !run.suspect.Load() {
		life := en.Fresh + en.staleWindow()
		if en.pinned {
			life = pinnedPeriods * en.Fresh
		}
		if value, err := encodeEntry(en, run.position, e.Fleet.Epoch()); err == nil {
			f.claim.Lease.Store(value, life)
		}
	}
	return flightResult{own: result.Value, entry: en, uncacheable: uncacheable}
}

func keyTag(key string) ledger.Tag { return ledger.Hash(ledger.Key, key) }

// entryFor returns both an entry and a reason for a result that is kept only to be revalidated.
func (e *Engine) entryFor(wanted FillRequest, run *Run, result Result, took time.Duration) (*Entry, Uncacheable) {
	p := wanted.Policy
	added, ttl, forbidden := run.Requested()
	if result.Renewed {
		added = slices.Concat(added, wanted.Old.Tags)
	}
	switch {
	case result.Uncacheable.Given():
		return nil, result.Uncacheable
	case forbidden != "":
		return nil, Uncacheable{Reason: reason.Of(forbidden)}
	case result.Null && p.NullTTL == 0:
		return nil, Uncacheable{Reason: reason.Of(reason.NotFound)}
	}
	declared := result.Life
	if ttl > 0 && (!result.Null || ttl < p.NullTTL) {
		life := p.Longest(result.Null)
		life.Fresh, declared = ttl, &life
	}
	if !p.Local {
		added = append(added, keyTag(wanted.Key))
	}
	en := newEntry(wanted.Spec, result.Value, result.Null, added)
	en.Life, en.declared = p.life(result.Null, declared), declared != nil
	if run.stale.Load() {
		en.Fresh, en.declared = min(en.Fresh, time.Second), true
	}
	en.created, en.version = e.Clock.Now(), rand.Uint64()
	en.refreshAt = en.created + refreshAfter(en.Fresh, took, wanted.Refresh)
	if e.pin(en); en.pinned {
		en.refreshAt = en.created + p.below(p.TTL)
	}
	e.limitIfSettling(en, run, took)
	en.stamp.Set(run.stamp)
	if en.Fresh > 0 {
		return en, Uncacheable{}
	}
	if en.staleWindow() == 0 {
		en = nil
	}
	return en, Uncacheable{Reason: reason.Of(reason.NoCache)}
}

func newEntry(spec *Spec, value Value, null bool, more []ledger.Tag) *Entry {
	tags := slices.Concat(spec.Tags, more)
	slices.Sort(tags)
	en := &Entry{key: spec.Key, policy: spec.Policy, Spec: spec, Value: value, Null: null, Tags: slices.Compact(tags)}
	en.timer.Store(notInMemory) // until it is in memory, nothing would ever stop a timer
	return en
}

func (e *Engine) pin(en *Entry) {
	if p := en.policy; p.Pinned && !en.Null && !en.declared {
		old := e.Peek(p, en.key)
		en.pinned = p.pins.Load() < MaxPinned || old != nil && old.pinned
	}
}

// NewLocalRun starts a run that passes no guard and that nobody waits for. StoreLocally can then store its result.
func (e *Engine) NewLocalRun(ctx context.Context, p *Policy, origin Origin) *Run {
	return e.newRun(ctx, p, origin, &guard.Permit{}, []*flight{}, 0) // nil flights would make it a bypass
}

// StoreLocally stores a result in memory alone, if it could be shared.
func (e *Engine) StoreLocally(run *Run, spec *Spec, result Result) {
	if en, _ := e.entryFor(FillRequest{Spec: spec}, run, result, run.finish()); en != nil {
		e.install(en)
	}
}

// install puts an entry in memory.
func (e *Engine) install(en *Entry) {
	p := en.policy
	en.recheckAt = forever
	if p.MemoryTTL > 0 && e.Fleet != nil {
		en.recheckAt = e.Clock.Now() + p.MemoryTTL
	}
	if e.Closed() {
		return
	}
	if en.pinned {
		p.pins.Add(1)
	}
	en.timer.Store(nil)
	en.allowHits()
	e.noteCleared(e.memory.put(en))
	if en.pinned || en.isRefilledUnread() {
		e.schedule(en, en.refreshAt)
	}
}
