package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/fleet"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
)

// MaxWaiters is how many callers may wait for one key.
const MaxWaiters = 20_000

type flights struct {
	mu    sync.Mutex
	byKey map[string]*flight
}

// A flight is one attempt to get one key, which all its callers share. The first is its leader, and the rest wait.
type flight struct {
	*Spec
	batch     *batch
	solo      bool // nobody can join it, and it takes no lease
	newerThan *time.Duration
	waiters   atomic.Int32

	// The batch owns these until the flight has completed.
	previous        *Entry
	otherRelease    *Entry
	claim           fleet.Claim
	failedElsewhere int
	leaseless       bool // it has stopped waiting for other instances

	completed atomic.Bool
	done      chan struct{}
	flightResult
}

// A flightResult is how a flight ended.
type flightResult struct {
	entry       *Entry
	source      cachetrace.Answer
	own         Value
	old         *Entry
	uncacheable Uncacheable
	waited      time.Duration
	err         error
	retry       bool // a waiter should take over
	failed      bool // and count it as the origin's failure
}

// A batch is the flights that one caller leads: one for a request, and several for a loader's GetMany.
type batch struct {
	engine     *Engine
	origin     Origin
	mode       Mode
	policy     *Policy
	asked      ledger.Seq
	began      time.Duration
	waited     time.Duration // on Redis, until its first run began
	background bool
	inFill     bool // its caller is making a result that others will get
	flights    []*flight
	only       [1]*flight // room for the usual one

	borrower guard.Borrower
	run      atomic.Pointer[Run]

	wanted, abandoned event // for guard.Request's Wanted and Gone
	dismissed         event // its callers should not wait any longer, though the fill goes on
}

// An event happens once at most. Its channel is made only if somebody asks for it.
type event struct {
	making, firing sync.Once
	fired          chan struct{}
}

func (e *event) channel() chan struct{} {
	e.making.Do(func() { e.fired = make(chan struct{}) })
	return e.fired
}

func (e *event) fire() { e.firing.Do(func() { close(e.channel()) }) }

func (b *batch) add(job *Job) *flight {
	f := &flight{Spec: job.Spec, batch: b, previous: job.old, newerThan: job.newerThan, done: make(chan struct{})}
	if b.flights == nil {
		b.flights = b.only[:0]
	}
	b.flights, b.background = append(b.flights, f), job.Background
	return f
}

func (fs *flights) join(job *Job, b *batch) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byKey[job.Key]
	job.leads = f == nil
	if job.leads {
		f = b.add(job)
		fs.byKey[job.Key] = f
	} else if f.waiters.Add(1) > MaxWaiters {
		f.waiters.Add(-1)
		job.Err = ErrTooManyWaiters
		return false
	}
	if job.flight = f; !job.leads && !job.Background {
		f.batch.wanted.fire()
	}
	return true
}

// complete ends the flight, unless it has ended. Its entry must be in memory by now, for those who come after.
func (f *flight) complete(result flightResult) {
	if f.completed.Swap(true) {
		return
	}
	e := f.batch.engine
	if result.uncacheable.Given() {
		e.memory.uncacheable.Set(e.memory.hash(f.Key),
			uncacheableKey{e.Clock.Now() + uncacheableFor, result.uncacheable})
	}
	switch {
	case result.uncacheable.Given():
		f.claim.Lease.Release(fleet.Unshareable)
	case result.failed:
		f.claim.Lease.Release(fleet.Failed)
	default:
		f.claim.Lease.Release(fleet.Done)
	}
	if !f.solo {
		e.flights.mu.Lock()
		delete(e.flights.byKey, f.Key)
		e.flights.mu.Unlock()
	}
	f.flightResult, f.old, f.waited = result, f.previous, f.batch.waited
	close(f.done)
}

func completeAll(flights []*flight, result flightResult) {
	for _, f := range flights {
		f.complete(result)
	}
}

// start leads the batch's flights. A detached batch gives up its place in any queue when stop is called.
func (b *batch) start(ctx context.Context) (stop func()) {
	if len(b.flights) == 0 {
		return func() {}
	}
	if b.mode != Detached {
		b.lead(ctx)
		return func() {}
	}
	// Not derived from ctx, which may be a framework's pooled object.
	ctx, stop = context.WithCancel(context.Background())
	if !b.engine.Go(func(context.Context) { b.lead(ctx) }) {
		b.lead(ctx)
	}
	return stop
}

var errPanic = errors.New("the origin panicked")

func (b *batch) lead(ctx context.Context) {
	// Any flight that is still open was cut short by a panic, which goes on to the app.
	defer completeAll(b.flights, flightResult{err: errPanic, retry: true, failed: true})

	e := b.engine
	open := b.read()
	if b.mode == CannotFill {
		completeAll(open, flightResult{err: ErrCannotFill, retry: true})
		return
	}
	// What is filled under a hold is not stored, so it is no use waiting for another instance.
	if !e.Fleet.Up() || b.policy.Local || len(open) == 0 || len(open) == 1 && e.isHeld(open[0].Tags) {
		b.fill(ctx, open, &b.waited)
		return
	}
	keys := make([]fleet.Key, len(open))
	for i, f := range open {
		keys[i] = f.claim.Key
	}
	watch := e.Fleet.Watch(keys...)
	defer watch.Stop()
	// From the second turn on, the wait is for another instance's fill and not for Redis.
	for waited, deadline := &b.waited, e.Clock.Now()+b.policy.Timeout; ; waited = new(time.Duration) {
		var ours []*flight
		if ours, open = b.claim(open, waited); e.Clock.Now() > deadline {
			completeAll(open, flightResult{err: ErrTimeout})
			open = nil
		}
		b.fill(ctx, ours, waited)
		if len(open) == 0 {
			return
		}
		notices, err := watch.Wait(ctx)
		if err != nil {
			completeAll(open, flightResult{err: err, retry: true})
			return
		}
		open = keepOpen(open, func(f *flight) { f.handleNotice(notices[f.claim.Key]) })
	}
}

// handleNotice takes in how another instance's fill has ended. After a failure, one more instance tries. If that fails
// too, the rest do not wait for their turns one after another.
func (f *flight) handleNotice(notice fleet.Notice) {
	switch notice {
	case fleet.Unshareable:
		f.complete(flightResult{uncacheable: Uncacheable{Reason: reason.Of(reason.Uncacheable)}})
	case fleet.NotStored:
		f.leaseless = true
	case fleet.Failed:
		if f.failedElsewhere++; f.batch.engine.entryForError(f.previous, f.otherRelease) != nil {
			f.complete(flightResult{err: ErrFailed})
		}
		f.leaseless = f.failedElsewhere >= maxTakeovers
	}
}

// keepOpen visits flights, and returns those that have not completed afterwards.
func keepOpen(flights []*flight, visit func(*flight)) []*flight {
	completed := func(f *flight) bool { return f.completed.Load() }
	for _, f := range flights {
		visit(f)
	}
	switch {
	case !slices.ContainsFunc(flights, completed):
		return flights
	case len(flights) == 1:
		return nil
	}
	return slices.DeleteFunc(slices.Clone(flights), completed)
}
