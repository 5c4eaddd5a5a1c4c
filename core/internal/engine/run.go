package engine

import (
	"context"
	"maps"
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

// MaxTags is how many tags an origin may add to one entry.
const MaxTags = 4096

// RunKey is the context key of a Run. It is a plain string because that is the only kind that a
// *gin.Context looks up, and handlers pass one as their context.
const RunKey = "github.com/avalanche/avalanche.run"

// Run is the context of one call to an origin.
type Run struct {
	context.Context
	Origin  Origin
	Queries Queries

	engine  *Engine
	policy  *Policy
	permit  *guard.Permit
	flights []*flight
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	began   time.Duration
	state   atomic.Uint32
	outcome atomic.Uint32
	// Set if it used an entry that was stale, or that may have missed an invalidation.
	stale, suspect atomic.Bool
	settlesAt      atomic.Int64 // the latest of the settling entries that it used

	// Taken before the origin runs: whatever is invalidated later may be missing from its result.
	position fleet.Position
	stamp    ledger.Seq

	verdict   atomic.Uint32
	abandoned atomic.Bool
	reserved  atomic.Int64 // bytes

	mu        sync.Mutex
	tags      map[ledger.Tag]struct{}
	ttl       time.Duration
	forbidden reason.Kind
}

const (
	running uint32 = iota
	finished
	streaming
	timedOut
)

// RunOf returns the run that ctx belongs to, or nil.
func RunOf(ctx context.Context) *Run {
	run, _ := ctx.Value(RunKey).(*Run)
	return run
}

// Value implements context.Context.
func (r *Run) Value(key any) any {
	if key == RunKey {
		return r
	}
	return r.Context.Value(key)
}

func (e *Engine) newRun(
	parent context.Context, p *Policy, origin Origin, permit *guard.Permit, flights []*flight, timeout time.Duration,
) *Run {
	r := &Run{Origin: origin, engine: e, policy: p, permit: permit, flights: flights, began: e.Clock.Now()}
	r.position, r.stamp = e.Fleet.Position(), e.Ledger.Now()
	if r.Context, r.cancel = parent, func(error) {}; timeout > 0 {
		r.Context, r.cancel = context.WithCancelCause(parent)
	}
	r.outcome.Store(uint32(guard.Failed)) // stays so after a panic
	p.Counters.Runs.Add(1)
	if timeout > 0 {
		r.timer = time.AfterFunc(timeout, r.expire)
	}
	return r
}

// StartBypass takes a call that stores nothing through the guard. The caller must Finish or End the run.
func (e *Engine) StartBypass(
	ctx context.Context, p *Policy, origin Origin, ask guard.Request, timeout time.Duration,
) (*Run, error) {
	if parent := RunOf(ctx); parent != nil {
		ask.Borrower = new(guard.Borrower)
		parent.permit.Lend(ask.Borrower, &p.Guard)
	}
	ask.Gone, ask.HasStandIn = ctx.Done(), p.HasFallback
	permit, err := p.Guard.Enter(ctx, ask)
	if err != nil {
		return nil, err
	}
	return e.newRun(ctx, p, origin, permit, nil, timeout), nil
}

// Bypass answers jobs straight from their origin, through the guard.
func (e *Engine) Bypass(ctx context.Context, origin Origin, jobs ...*Job) {
	requests := make([]FillRequest, len(jobs))
	ask := guard.Request{Route: jobs[0].Route, Waited: &jobs[0].Waited}
	run, err := e.StartBypass(ctx, jobs[0].Policy, origin, ask, jobs[0].Policy.Timeout)
	for i, job := range jobs {
		requests[i].Spec, job.Err = job.Spec, err
	}
	if err != nil {
		return
	}
	defer run.End()
	for i, result := range origin.Fill(run, requests) {
		job := jobs[i]
		job.Own, job.Err = result.Value, result.Err
		job.Source, job.Uncacheable.Reason = cachetrace.Bypassed, reason.Of(reason.SwitchedOff)
	}
}

// Report says how the call went, for the guard.
func (r *Run) Report(outcome guard.Outcome) { r.outcome.Store(uint32(outcome)) }

func (r *Run) leave(state uint32, outcome guard.Outcome) bool {
	if !r.state.CompareAndSwap(running, state) {
		return false
	}
	r.permit.Leave(outcome)
	c := r.policy.Counters
	if state != streaming {
		c.observe(r.engine.Clock.Now() - r.began)
	}
	if outcome >= guard.Failed {
		c.Failures.Add(1)
	} else if outcome == guard.NotFound {
		c.NotFound.Add(1)
	}
	return true
}

func (r *Run) finish() time.Duration {
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.abandoned.Load() {
		r.Report(guard.Abandoned)
	}
	r.leave(finished, guard.Outcome(r.outcome.Load()))
	return r.engine.Clock.Now() - r.began
}

// finishedInTime reports whether the origin returned before the run was given up.
func (r *Run) finishedInTime() bool { return r.state.Load() == finished }

// Finish frees the run's slot, but leaves its context alive.
func (r *Run) Finish() { r.finish() }

// End frees the run's slot and cancels its context.
func (r *Run) End() {
	r.finish()
	r.cancel(nil)
	r.Unreserve()
	// The timer may be about to complete the flights; our caller must not get there first with another cause.
	if r.TimedOut() {
		r.expire()
	}
}

func (r *Run) expire() {
	if r.leave(timedOut, guard.TimedOut) || r.TimedOut() {
		r.cancel(context.DeadlineExceeded)
		completeAll(r.flights, flightResult{err: ErrTimeout, retry: true, failed: true})
	}
}

// TimedOut reports whether the policy's timeout ended the run.
func (r *Run) TimedOut() bool { return r.state.Load() == timedOut }

// StopSharing gives the run to its caller alone, because it streams, is too large or has met another mount. Its
// waiters, lease, slot and timeout are released.
func (r *Run) StopSharing(why reason.Kind) {
	if r.leave(streaming, guard.Neutral) {
		completeAll(r.flights, flightResult{err: ErrUncacheable, uncacheable: Uncacheable{reason.Of(why), true}})
	}
}

// Pause gives up the run's slot until resume is called.
func (r *Run) Pause() (resume func()) { return r.permit.Pause() }

// Reserve counts more bytes of a result that is being made against the memory bound, or reports that they don't fit.
func (r *Run) Reserve(bytes int) bool {
	fits := r.engine.memory.reserve(int64(bytes), r.reserved.Load())
	if fits {
		r.reserved.Add(int64(bytes))
	}
	return fits
}

// Unreserve gives back all that the run has reserved.
func (r *Run) Unreserve() {
	if bytes := r.reserved.Swap(0); bytes > 0 {
		r.engine.memory.reserve(-bytes, 0)
	}
}

// DismissWaiters sends the run's callers away with ErrCannotFill. If the run ends well, its result is still stored.
func (r *Run) DismissWaiters() {
	if len(r.flights) > 0 {
		r.flights[0].batch.dismissed.fire()
	}
}

// IsFill reports whether the run's result may be stored.
func (r *Run) IsFill() bool { return r != nil && r.flights != nil && r.state.Load() == running }

// Running reports whether the run has neither ended nor been given up.
func (r *Run) Running() bool { return r.state.Load() == running }

// Cancel cancels the run's context.
func (r *Run) Cancel() { r.cancel(nil) }

// AddTags adds tags to the result. Like Inherit, SetTTL, ForbidStore and Declare, it does nothing on a nil Run.
func (r *Run) AddTags(tags ...ledger.Tag) {
	if !r.IsFill() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tags == nil {
		r.tags = map[ledger.Tag]struct{}{}
	}
	for _, tag := range tags {
		if _, has := r.tags[tag]; !has && len(r.tags) == MaxTags {
			r.forbidden = reason.TooManyTags // dropping one would lose an invalidation
			return
		}
		r.tags[tag] = struct{}{}
	}
}

// Inherit makes the result depend on what an entry depends on. Built from a stale entry, it lives
// a second at most. Built from a doubtful one, it stays here: elsewhere its stamp would make it look valid.
func (r *Run) Inherit(from *Engine, en *Entry) {
	r.AddTags(en.Tags...)
	r.InheritLife(from, en)
}

// InheritLife is Inherit for a caller that adds tags which cover the entry's.
func (r *Run) InheritLife(from *Engine, en *Entry) {
	if !r.IsFill() {
		return
	}
	if condition, _ := from.ConditionOf(en); condition != Fresh {
		r.stale.Store(true)
	}
	if en.settling && from == r.engine {
		r.mu.Lock()
		r.settlesAt.Store(max(r.settlesAt.Load(), int64(en.freshUntil())))
		r.mu.Unlock()
	}
	if from.Ledger.Check(&en.stamp, en.Tags) == ledger.Suspect {
		r.suspect.Store(true)
	}
}

// SetTTL declares the result's lifetime.
func (r *Run) SetTTL(ttl time.Duration) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ttl = ttl
	}
}

// ForbidStore keeps the result from being stored or shared.
func (r *Run) ForbidStore(why reason.Kind) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.forbidden = why
	}
}

// Requested returns what the origin has asked for so far.
func (r *Run) Requested() (tags []ledger.Tag, ttl time.Duration, forbidden reason.Kind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(tags, maps.Keys(r.tags)), r.ttl, r.forbidden
}

// Verdict is what the app has declared about a run's result, whatever that looks like.
type Verdict uint32

// A failure outranks a missing thing.
const (
	DeclaredMissing Verdict = 1 << iota
	DeclaredFailed
	QueryFailed // set by sqlcache, with DeclaredFailed if the database is in trouble
)

// Declare adds to the run's verdict.
func (r *Run) Declare(v Verdict) {
	if r != nil {
		r.verdict.Or(uint32(v))
	}
}

// Declared reports whether v has been declared.
func (r *Run) Declared(v Verdict) bool {
	if r != nil && r.Queries.Retrying.Load() {
		return (Verdict(r.verdict.Load())|QueryFailed|DeclaredFailed)&v != 0
	}
	return r != nil && Verdict(r.verdict.Load())&v != 0
}
