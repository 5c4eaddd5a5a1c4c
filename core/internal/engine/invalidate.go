package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/fleet"
	"github.com/avalanche/avalanche/core/internal/ledger"
)

// Errors of an invalidation that holds on this instance. ErrUnconfirmed is also an ErrNotPropagated.
var (
	ErrNotPropagated = errors.New("avalanche: applied on this instance, but perhaps not yet on the others")
	ErrUnconfirmed   = fleet.ErrUnconfirmed
)

const (
	// A request's invalidations are repeated when it ends, or after this long, for up to this many changes in all.
	longestRequest, maxRepeats = 5 * time.Minute, 100_000
	// A call with more changes than this holds none of them. A user's tag makes two at most.
	maxHeldPerCall = 2000

	// A caller who finds a hold waits this long for its release, unless it is so old that it may well go on.
	holdWait, holdWaitedFor = 50 * time.Millisecond, 250 * time.Millisecond
)

func (e *Engine) apply(changes []ledger.Change, age time.Duration) ledger.Seq {
	if e.Ledger.Crowded() {
		e.Ledger.Rotate(e.sweep)
	}
	if age > ledger.HoldFor {
		changes = slices.DeleteFunc(changes, func(c ledger.Change) bool { return c.Kind == ledger.Hold })
	}
	seq := e.Ledger.Apply(changes)
	if age > e.SettleTime {
		e.Ledger.Backdate(seq)
	}
	for _, f := range e.filters {
		f.Apply(seq, changes, age)
	}
	return seq
}

// Invalidation is what Invalidate carries out.
type Invalidation struct {
	cachetrace.InvalidationInfo
	Changes []ledger.Change
}

// Invalidate applies changes here, and waits for at most limit until the live instances have applied them too.
//
// request is the context of the request that makes them, or nil. Its transaction may be committed as late as its
// end, so until then the tags are held, and then they are invalidated again:
//
//	writer: UPDATE, Invalidate ──────────────── COMMIT, response ── invalidate again, release
//	reader:                     fills the old row,                 waits for the release,
//	                            which only it gets                 and fills the new row
//
// The response may reach its client before the release reaches another instance. That is why the hold is needed.
func (e *Engine) Invalidate(ctx, request context.Context, what Invalidation, limit time.Duration) error {
	began := e.Clock.Now()
	what.Err = e.invalidate(ctx, request, what.Changes, limit)
	what.Took = e.Clock.Now() - began
	for _, t := range e.observers() {
		if t.Invalidated != nil {
			t.Invalidated(ctx, what.InvalidationInfo)
		}
	}
	return what.Err
}

func (e *Engine) invalidate(ctx, request context.Context, changes []ledger.Change, limit time.Duration) (err error) {
	if request != nil && len(changes) < fleet.PieceSize { // Publish would wait longer for a first connection
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if request != nil {
		var returned func()
		changes, returned = e.holdUntilEndOf(request, changes)
		defer returned()
	}
	// A piece at a time, so that neither the ledger nor the queue overflows while Redis is healthy.
	for piece := range slices.Chunk(changes, fleet.PieceSize) {
		e.apply(piece, 0)
		if e.Fleet == nil {
			continue
		}
		failure := e.Fleet.Publish(ctx, piece, limit)
		if failure != nil && !errors.Is(failure, ErrUnconfirmed) {
			limit = 0
		}
		if failure != nil && (err == nil || !errors.Is(failure, ErrUnconfirmed)) {
			err = fmt.Errorf("%w: %w", ErrNotPropagated, failure)
		}
	}
	if err != nil {
		e.Unconfirmed.Add(1)
	}
	return err
}

// holdUntilEndOf returns the changes with their holds. The release waits until returned has been called.
func (e *Engine) holdUntilEndOf(request context.Context, changes []ledger.Change) (_ []ledger.Change, returned func()) {
	count := int64(len(changes))
	if count == 0 || e.repeats.Add(count) > maxRepeats {
		e.repeats.Add(-count)
		return changes, func() {}
	}
	id, now := ledger.Family(rand.Uint32()), slices.Clip(changes)
	for _, c := range changes {
		if c.Kind == ledger.Remove && len(changes) <= maxHeldPerCall {
			now = append(now, ledger.Change{Kind: ledger.Hold, Family: id, Tag: c.Tag})
		}
	}
	var release []ledger.Change
	if len(now) > len(changes) {
		release = []ledger.Change{{Kind: ledger.Release, Family: id}}
	}
	ended, limit := request.Done(), longestRequest
	if request.Err() != nil { // its client has gone, so nothing will say when it ends
		ended, limit = nil, ledger.HoldFor
	}
	return now, func() {
		e.Go(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			select {
			case <-ended:
			case <-ctx.Done():
			}
			// The release comes back through the log first, if it can: that echo would undo a fill made before it.
			if e.apply(changes, 0); e.Fleet != nil {
				_ = e.Fleet.Publish(e.ctx, slices.Concat(changes, release), holdWait)
			}
			e.apply(release, 0)
			e.repeats.Add(-count)
		})
	}
}

// publishLater is Invalidate without the wait. What Redis can't take now stays queued.
func (e *Engine) publishLater(changes ...ledger.Change) {
	if e.apply(changes, 0); e.Fleet != nil {
		_ = e.Fleet.Publish(e.ctx, changes, 0)
	}
}

// awaitHoldEnd spares the origin a run whose result could not be kept: most holds end within a round trip.
func (e *Engine) awaitHoldEnd(ctx context.Context, jobs []*Job) {
	if !e.Ledger.HasHolds() {
		return
	}
	if jobs[0].MayBeWriter && e.repeats.Load() > 0 {
		return // the hold may be its own, which can't end while it waits
	}
	deadline := e.Clock.Now() + holdWait
	for _, job := range jobs {
		held, began, released := e.Ledger.Held(job.Tags)
		if !held {
			if old := e.Peek(job.Policy, job.Key); old != nil {
				held, began, released = e.Ledger.Held(old.Tags)
			}
		}
		if left := min(deadline, began+holdWaitedFor) - e.Clock.Now(); held && left > 0 {
			timer := time.NewTimer(left)
			select {
			case <-released:
			case <-timer.C:
			case <-ctx.Done():
			}
			timer.Stop()
		}
	}
}

func (e *Engine) isHeld(tags []ledger.Tag) bool {
	held, _, _ := e.Ledger.Held(tags)
	return held
}
