package guard

import (
	"math"
	"time"
)

const (
	startLimit, minLimit, maxLimit = 8, 2, 1 << 16

	// How long the queue must stay empty for the origin to count as healthy again.
	calmAfter, fullCalmAfter = 100 * time.Millisecond, 5 * time.Second
	stuckAfter               = 5 * time.Second
	maxRoundCalls            = 1024
)

// The tuner finds the limit by experiment, asking whether latency rises with concurrency.
// Latency alone can't tell a slow or uneven origin from a full one.
//
// It climbs, multiplying the limit each round while callers wait. A round that is clearly worse
// than the best so far is a strike, and the climb starts again from low down. A pause or a lasting
// slowdown gives one strike at most; a full origin gives another. Only then does the tuner sway
// around a level, and only once that level has stopped rising are callers shed.
type tuner struct {
	limit    int
	round    *round
	newest   *call
	finished int
	reviewed time.Duration
	movedAt  time.Duration // when a call last ended
	queuedAt time.Duration // when somebody last waited

	healthy *round // the last at the origin's ordinary latency
	ascent
	doubts
	sway *sway // nil while climbing
}

func newTuner() *tuner {
	t := &tuner{}
	t.begin(startLimit)
	return t
}

func (t *tuner) full() bool     { return t.sway != nil && t.sway.full }
func (t *tuner) strained() bool { return t.sway != nil || t.struckAt > 0 }

func (t *tuner) begin(limit float64) {
	t.limit = min(max(int(math.Round(limit)), minLimit), maxLimit)
	t.round = &round{start: t.reviewed, limit: t.limit, finished: t.finished}
}

func (t *tuner) admit(c *call, running int, queued bool) {
	r := t.round
	if t.newest = c; r.closed {
		return
	}
	if len(r.calls) == 0 {
		r.start, r.limit = c.start, t.limit
	}
	r.calls, r.crowd = append(r.calls, c), r.crowd+running
	r.queued = r.queued || queued
	t.closeRound(c.start)
}

// closeRound ends admissions to a round that has enough calls and has taken long enough.
func (t *tuner) closeRound(now time.Duration) {
	r := t.round
	switch n, age := len(r.calls), now-r.start; {
	case r.closed, n >= maxRoundCalls:
		r.closed = true
	case t.sway != nil:
		r.closed = now >= t.sway.closes
	case n < 24 && age < 1500*time.Millisecond && (r.uneven() || t.base.uneven() || t.usual.uneven()):
	default:
		r.closed = n >= min(r.limit, 8) && age >= 100*time.Millisecond || n >= 4 && age >= 1500*time.Millisecond && r.queued
	}
}

func (t *tuner) finish(c *call, now time.Duration, outcome Outcome) {
	t.finished, t.movedAt = t.finished+1, now
	c.took, c.outcome, c.done = now-c.start, outcome, true
	c.gone = nil
}

func (t *tuner) review(now time.Duration, queued bool) {
	// An origin that has worked off the queue was not overloaded, whatever it seemed.
	if calm := now - t.queuedAt; calm > fullCalmAfter || calm > calmAfter && t.sway == nil {
		if t.excused && t.base != nil {
			t.healthy = t.base
		}
		t.doubts, t.sway = doubts{}, nil
	}
	// Calls that never end must not keep their slots from an origin that may be well again.
	if queued && t.strained() && now-t.movedAt > stuckAfter {
		if t.newest.noteLeaver(now); t.newest.patience == 0 { // its client still waits, so the origin may just be slow
			t.healthy = nil
		}
		t.doubts, t.ascent, t.sway, t.movedAt = doubts{}, ascent{}, nil, now
		t.begin(float64(t.limit))
	}
	if queued {
		t.queuedAt = now
		t.round.queued = t.round.queued || !t.round.closed
	}
	if now-t.reviewed < tuneEvery {
		return
	}
	t.reviewed = now
	t.closeRound(now)
	for _, c := range t.round.calls {
		c.noteLeaver(now)
	}
	if t.sway == nil {
		t.climb(now, queued)
	} else {
		t.keepBeat(now)
	}
}
