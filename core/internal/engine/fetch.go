package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/filter"
	"github.com/avalanche/avalanche/core/internal/ledger"
)

// A waiter lets this many leaders fail before it gives up.
const maxTakeovers = 2

// Mode is how an origin can be called.
type Mode uint8

// The callers of a CannotFill origin still get what others have filled.
const (
	CannotFill Mode = iota
	Inline          // only on its caller's goroutine
	Detached        // on any goroutine, also after its caller has gone
)

// Origin is what the cache protects.
type Origin interface {
	Mode() Mode
	// Fill returns one result for each request.
	Fill(run *Run, requests []FillRequest) []Result
}

// FillRequest asks an origin for one key.
type FillRequest struct {
	*Spec
	Old *Entry // an earlier entry that has not been invalidated, or nil
	// Refresh is set if the entry is being renewed ahead of its expiry.
	Refresh bool
}

// Result is an origin's answer for one key. With an Err or an Uncacheable, the Value goes to the leader alone, except
// that waiters who give up on a detached origin get its failure as Job.Failure.
type Result struct {
	Value       Value
	Null        bool
	Life        *Life // declared by the origin; nil for the policy's
	Renewed     bool  // the origin only confirmed the old entry, whose tags therefore stay
	Uncacheable Uncacheable
	Err         error
}

// Job is one caller's request for one key.
type Job struct {
	*Spec
	Background  bool // yields to other calls
	Parallel    bool // if the key is unshareable, run the origin anyway instead of failing with ErrUnshareable
	MayBeWriter bool // it may come from a write's handler, as a loader's call can
	// Waited is how long the caller has waited on Redis, which has one budget for all its calls. Fetch adds to it.
	Waited time.Duration

	// Fetch sets these. Without an Err, the answer is Own if this job ran the origin, and else Entry.
	// With an Err, Entry is a stale one that may stand in, if there is any.
	Entry       *Entry
	Own         Value
	Failure     Value // what a detached origin answered when it failed for another caller
	Source      cachetrace.Answer
	Uncacheable Uncacheable
	Err         error

	old          *Entry
	otherRelease *Entry
	pendingCheck *filter.PendingCheck
	newerThan    *time.Duration // set for a refresh: only an entry created later will do
	flight       *flight
	leads        bool
	joined       bool
	filtered     filter.Answer
	failures     int
}

// Fetch answers jobs, which must share a policy. The keys that nobody else is filling go to the origin in one call.
func (e *Engine) Fetch(ctx context.Context, origin Origin, jobs ...*Job) {
	if e.Fleet.WasPaused(e.Clock.Now()) {
		e.Fleet.CatchUp(&jobs[0].Waited)
	}
	e.awaitHoldEnd(ctx, jobs)
	policy, asked := jobs[0].Policy, e.Ledger.Now()
	mode, began := origin.Mode(), e.Clock.Now()
	parent, waited := RunOf(ctx), jobs[0].Waited
	for pending := jobs; len(pending) > 0; {
		b := &batch{engine: e, origin: origin, mode: mode, policy: policy, waited: waited, inFill: parent.IsFill()}
		pending = e.answerLocally(ctx, pending, b)
		b.asked, b.began = e.Ledger.Now(), e.Clock.Now()
		var waiting []*Job
		for _, job := range pending {
			if e.joinFlight(job, b) {
				waiting = append(waiting, job)
				if parent != nil && !policy.Local {
					parent.permit.Lend(&job.flight.batch.borrower, &policy.Guard)
				}
			}
		}
		waited = b.waited
		stop := b.start(ctx)
		pending = nil
		for _, job := range waiting {
			if !e.await(ctx, job, asked, began) {
				pending = append(pending, job)
			}
			waited = max(waited, job.Waited)
		}
		if stop(); ctx.Err() != nil {
			b.abandoned.fire()
		}
	}
	for _, job := range jobs {
		job.Waited = waited
		e.finishJob(job)
	}
}

// answerLocally answers the jobs that memory or the filter can, and returns the rest.
func (e *Engine) answerLocally(ctx context.Context, jobs []*Job, b *batch) (rest []*Job) {
	for _, job := range jobs {
		if job.newerThan == nil && e.fromMemory(job, b) {
			continue
		}
		if !job.joined && job.old == nil && job.newerThan == nil && job.Policy.Filter != nil {
			job.filtered, job.pendingCheck = job.Policy.Filter.Check(job.FilterID, &b.waited)
		}
		rest = append(rest, job)
	}
	// Only now, so that one query checks the ids of all.
	return slices.DeleteFunc(rest, func(job *Job) bool {
		if job.pendingCheck != nil {
			job.filtered, job.pendingCheck = job.pendingCheck.Wait(ctx), nil
		}
		switch job.filtered {
		case filter.Absent:
			job.Err = ErrAbsent
		case filter.Unsure:
			job.Err = ErrUnsure
		}
		return job.filtered >= filter.Absent
	})
}

// joinFlight puts a job on a flight and returns true, or else fails it.
func (e *Engine) joinFlight(job *Job, b *batch) bool {
	job.joined = true
	job.Uncacheable = cmp.Or(e.KnownUncacheable(job.Key), job.Uncacheable)
	if job.Uncacheable.Given() {
		if job.Uncacheable.MustBypass || !job.Parallel {
			job.Err = ErrUncacheable
			return false
		}
		// Fill alongside the others. If the result can be shared after all, it is stored.
		job.flight, job.leads = b.add(job), true
		job.flight.solo = true
		return true
	}
	return e.flights.join(job, b)
}

func (e *Engine) fromMemory(job *Job, b *batch) bool {
	en := e.peekOrAdopt(job.Spec)
	condition, _ := e.ConditionOf(en)
	if condition == Gone {
		job.old = nil
		return false
	}
	job.old = en
	now := e.Clock.Now()
	switch {
	case condition == Expired, condition == Fresh && now >= en.recheckAt && e.Fleet.Up():
		return false
	case condition == Stale && en.settling && b.inFill: // what is built on it would outlive its time
		return false
	case condition == Fresh && !en.due.Load():
	case en.Spec.refreshable():
		e.RefreshSoon(en)
	case b.mode == Inline && en.claimRefresh(now):
		job.newerThan = &en.created // this caller refreshes while the others are served
		return false
	}
	job.Entry, job.Source = en, cachetrace.Memory
	if condition != Fresh {
		job.Source = cachetrace.Stale
	}
	e.noteRead(en, now)
	return true
}

// await reports whether the job is finished, rather than needing another flight.
//
// A caller may join a flight whose origin has already read data that is now invalid:
//
//  1. A leads a flight. Its run takes the ledger's stamp, 5, and reads the row.
//  2. B joins, having asked at 5.
//  3. The row is written and its tag invalidated, at 6. The writer's client gets its response.
//  4. C joins, having asked at 6.
//  5. The flight completes with an entry that is stamped 5, which the ledger says is invalid.
//
// A and B asked before the invalidation, so they may have the entry. If they could not, a key that is written faster
// than it fills would never be answered. C must not have it, and goes round again to lead or join the next flight.
func (e *Engine) await(ctx context.Context, job *Job, asked ledger.Seq, began time.Duration) bool {
	f := job.flight
	if !job.leads {
		defer f.waiters.Add(-1)
		job.Policy.Counters.Waits.Add(1)
	}
	if job.Err = e.waitFor(ctx, job, began); job.Err != nil {
		return true
	}
	if f.old != nil {
		job.old = f.old
	}
	job.otherRelease = cmp.Or(f.otherRelease, job.otherRelease)
	// Only the leader is charged for the flight's wait on Redis. A waiter that went on to lead the next flight would
	// otherwise start with its budget spent.
	if job.Uncacheable = f.uncacheable; job.leads {
		job.Waited = f.waited
	}
	switch {
	case job.leads && f.own != nil:
		job.Own, job.Entry, job.Err = f.own, f.entry, f.err
		return true
	case f.uncacheable.Given():
		return false
	case f.entry != nil:
		// While a tag is held, its transaction may commit without moving the ledger. So a waiter that came after the
		// flight began is then taken to have asked after the write.
		askedLater := f.batch.asked < asked || !job.leads && f.batch.began <= began && e.isHeld(f.entry.Tags)
		if askedLater && e.Ledger.Check(&f.entry.stamp, f.entry.Tags) > ledger.Suspect {
			return false
		}
		job.Entry, job.Source = f.entry, f.source
		if !job.leads && f.source == cachetrace.Miss {
			job.Source = cachetrace.Coalesced
		}
		return true
	case !job.leads && f.retry:
		if f.failed {
			job.failures++
			if job.failures > maxTakeovers || e.entryForError(job.old, job.otherRelease) != nil {
				if job.Err = errors.Join(ErrFailed, f.err); f.batch.mode == Detached {
					job.Failure = f.own
				}
				return true
			}
		}
		return false
	}
	job.Err = f.err
	return true
}

func (e *Engine) waitFor(ctx context.Context, job *Job, began time.Duration) error {
	select {
	case <-job.flight.done:
		return nil
	default:
	}
	limit := job.Policy.Timeout
	if soft := job.Policy.SoftTimeout; soft > 0 && job.newerThan == nil && e.usableOnError(job.old) {
		limit = soft
	} else if job.leads || limit == 0 {
		limit = forever // every step of its own flight has a limit, and a query has its context
	}
	timer := time.NewTimer(began + limit - e.Clock.Now())
	defer timer.Stop()
	select {
	case <-job.flight.done:
		return nil
	case <-job.flight.batch.dismissed.channel():
		return ErrCannotFill
	case <-timer.C:
		return ErrTimeout
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *Engine) finishJob(job *Job) {
	if job.Err != nil {
		job.Entry = nil
		if !errors.Is(job.Err, ErrUncacheable) && !errors.Is(job.Err, ErrCannotFill) {
			job.Entry = e.entryForError(job.old, job.otherRelease)
		}
		return
	}
	if job.Entry == nil {
		return
	}
	if job.filtered == filter.Probe && !job.Entry.Null && job.Policy.Filter.Found(job.FilterID) {
		e.publishLater(job.Policy.Filter.Repair(job.FilterID))
	}
	switch {
	case job.newerThan != nil, job.Background:
	case job.Source == cachetrace.Redis:
		e.noteRead(job.Entry, e.Clock.Now())
	case job.Source == cachetrace.Miss && job.Policy.KeepsHot:
		job.Policy.Hot.Add(e.Clock.Now(), job.Key, job.Spec, 1)
	}
}
