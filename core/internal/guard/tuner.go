package guard

import (
	"math"
	"time"
)

const (
	startLimit, minLimit, maxLimit = 8, 2, 1 << 16

	stalledAfter, stalledEvery = 400 * time.Millisecond, 100 * time.Millisecond
	climbingCalm, heldCalm     = 100 * time.Millisecond, 5 * time.Second
	anchorLife                 = 30 * time.Second
	drainTime                  = 4 * time.Second
	probeStep                  = 1.2
)

// The tuner finds the limit by experiment, asking whether latency rises with concurrency.
// Latency alone can't tell a slow or uneven origin from a full one.
//
// It climbs, multiplying the limit each round while callers wait. A round that is clearly worse
// than the best so far is a strike, and the climb starts again from low down. A pause or a lasting
// slowdown gives one strike at most; a full origin gives another at about the same height.
// Only then does the tuner hold, probing a little above and below its anchor, and only then are
// callers shed. The anchor is remembered rather than remeasured, so instances that share an origin
// don't push each other upwards.
type tuner struct {
	limit    int
	round    *round
	finished int
	reviewed time.Duration
	queuedAt time.Duration // when somebody last waited
	raisedAt time.Duration

	history []*round // of this climb
	strikes int
	wary    bool   // since the last calm, we have held or have explained a strike away
	suspect *round // the latest strike, until the round after it is judged
	usual   *round // the best round before that strike

	anchor *round // set while holding
	step   float64
	wins   int
	losses int // probes in a row that found nothing better
	rests  int // rounds to stay at the anchor before the next
}

func newTuner() *tuner {
	t := &tuner{}
	t.begin(startLimit)
	return t
}

func (t *tuner) holding() bool  { return t.anchor != nil }
func (t *tuner) strained() bool { return t.holding() || t.strikes > 0 }

func (t *tuner) begin(limit float64) {
	t.limit = min(max(int(math.Round(limit)), minLimit), maxLimit)
	t.round = &round{start: t.reviewed, limit: t.limit, finished: t.finished}
}

func (t *tuner) admit(now time.Duration, running int, queued bool) *call {
	r := t.round
	if r.closed {
		return nil
	}
	if len(r.calls) == 0 {
		r.start, r.limit = now, t.limit
	}
	c := &call{start: now}
	r.calls, r.crowd = append(r.calls, c), r.crowd+running
	r.queued = r.queued || queued
	t.closeRound(now)
	return c
}

// closeRound ends admissions to a round that has enough calls, or has taken long enough.
func (t *tuner) closeRound(now time.Duration) {
	r, enough, longEnough := t.round, 48, 100*time.Millisecond
	if t.holding() {
		enough, longEnough = 128, 400*time.Millisecond
	}
	n, age := len(r.calls), now-r.start
	r.closed = r.closed || n >= 1024 ||
		n >= max(enough, min(r.limit, 256)) && age >= longEnough/4 ||
		n >= min(r.limit, 8) && age >= longEnough
	if n < 24 && age < 1500*time.Millisecond && r.uneven() {
		r.closed = false
	}
}

func (t *tuner) finish(c *call, now time.Duration, outcome Outcome) {
	t.finished++
	if c != nil {
		c.took, c.outcome, c.done = now-c.start, outcome, true
	}
}

func (t *tuner) review(now time.Duration, queued bool) {
	// An origin that has worked off the queue was not overloaded, whatever it seemed.
	if calm := now - t.queuedAt; calm > heldCalm || calm > climbingCalm && !t.holding() {
		t.strikes, t.suspect, t.anchor, t.wary = 0, nil, nil, false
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
	if t.holding() {
		t.hold(now)
	} else {
		t.climb(now, queued)
	}
}

func (t *tuner) climb(now time.Duration, queued bool) {
	r := t.round
	if len(r.calls) == 0 && t.suspect != nil {
		t.limit = min(t.limit, t.carried(now))
		return
	}
	best := t.best(now)
	cmp, done := r.versus(best, now), r.doneShare(now)
	switch {
	case r.closed && queued && cmp.clearlyWorse():
		t.strike(now, best)
	case r.closed && (done >= 0.9 || done >= 0.5 && cmp.slower < 0.25 && t.strikes == 0 && !t.wary):
		t.advance(now, queued, cmp)
	case !queued || t.strikes > 0 || now-r.start < stalledAfter:
	case cmp.slower < 0.25 && now-max(r.start, t.raisedAt) >= max(stalledEvery, r.longest()):
		// The slots are taken by calls that don't end, and nothing shows distress. The origin may just be slow.
		t.limit, t.raisedAt = min(2*t.limit, maxLimit), now
	}
}

func (t *tuner) advance(now time.Duration, queued bool, cmp comparison) {
	r := t.round
	if t.suspect != nil && t.explainStrike(now) {
		return
	}
	t.history, t.suspect = append(t.history[max(0, len(t.history)-5):], r), nil
	switch {
	case !queued:
		ample := max(startLimit, 3*r.concurrency())
		t.begin(min(float64(t.limit), max(ample, 0.75*float64(t.limit))))
	case cmp.slower > 0.2+cmp.noise && cmp.gain < 0:
		t.begin(float64(r.limit))
	case cmp.slower > 0.2+cmp.noise: // the top may be near
		t.begin(1.5 * float64(r.limit))
	case t.strikes > 0:
		t.begin(2 * float64(t.limit))
	default:
		t.begin(max(float64(t.limit), 3*float64(r.limit)))
	}
}

// explainStrike handles the low round after a strike if it, too, was slow.
func (t *tuner) explainStrike(now time.Duration) (handled bool) {
	r, suspect := t.round, t.suspect
	switch cmp := r.versus(t.usual, now); {
	case cmp.slower < 0.3+cmp.noise:
		return false
	case t.wary && now-suspect.start < drainTime:
		// Other instances may still be crowding the origin. They back off as we did.
		t.begin(float64(r.limit))
	case cmp.slower > 0.3+2.5*cmp.noise && r.versus(suspect, now).slower > -0.2:
		// As slow with few calls as with many: load was not the cause.
		t.history, t.suspect, t.strikes, t.wary = []*round{r}, nil, 0, true
		t.begin(float64(suspect.limit))
	default:
		return false
	}
	return true
}

func (t *tuner) best(now time.Duration) (best *round) {
	for _, r := range t.history {
		if cmp := r.versus(best, now); !cmp.ok || cmp.gain > cmp.noise {
			best = r
		}
	}
	return best
}

func (t *tuner) strike(now time.Duration, best *round) {
	if t.strikes++; t.strikes >= 2 {
		t.anchor, t.step, t.wins, t.history, t.wary = best, 1/probeStep, 0, nil, true
		t.losses, t.rests = 0, 0
		t.begin(best.concurrency())
		return
	}
	if !t.wary || t.usual == nil || best.versus(t.usual, now).slower < 0 || now-t.usual.start > anchorLife {
		t.usual = best
	}
	t.suspect, t.history = t.round, nil
	t.begin(min(best.concurrency(), t.usual.concurrency()) / 2)
}

// carried is how many calls at once give the present throughput at the usual latency (Little's law).
func (t *tuner) carried(now time.Duration) int {
	perSecond := float64(t.finished-t.suspect.finished) / (now - t.suspect.start + 1).Seconds()
	logLatency, _, _ := t.usual.logLatency(t.usual.sampleKind(), t.usual.horizon(now))
	return max(startLimit/2, int(perSecond*math.Exp(logLatency)))
}

func (t *tuner) hold(now time.Duration) {
	r, anchor := t.round, t.anchor
	cmp, home := r.versus(anchor, now), math.Round(anchor.concurrency())
	atHome := r.limit == max(int(home), minLimit)
	switch {
	case !r.closed:
	case atHome && cmp.slower > 0.3+2.5*cmp.noise: // the origin has changed
		t.anchor, t.strikes = nil, 0
		t.strike(now, anchor)
	case !atHome && cmp.clearlyWorse():
		t.turnBack(home)
	case r.doneShare(now) < 0.9:
	case !r.queued:
		t.begin(home)
	case atHome:
		if !cmp.ok || cmp.slower < cmp.noise || now-anchor.start > anchorLife {
			t.anchor = r
		}
		if t.rests--; t.rests >= 0 {
			t.begin(home)
		} else {
			t.probe()
		}
	case cmp.gain <= 0:
		t.turnBack(home)
	case t.step > 1 && t.wins >= 3: // the origin has grown
		t.anchor, t.strikes, t.history = nil, 1, []*round{r}
		t.begin(2 * float64(t.limit))
	default:
		t.anchor, t.wins, t.losses = r, t.wins+1, 0
		if t.wins > 1 {
			t.step = min(max(math.Pow(t.step, 1.5), 0.5), 2)
		}
		t.probe()
	}
}

func (t *tuner) probe() {
	from := float64(t.limit)
	if t.step > 1 {
		t.begin(max(from+1, from*t.step))
	} else if t.begin(min(from-1, from*t.step)); t.limit == int(from) {
		t.step = probeStep // at the floor, the only way is up
	}
}

func (t *tuner) turnBack(home float64) {
	t.wins, t.losses, t.rests = 0, t.losses+1, min(t.losses, 2)
	if t.step > 1 {
		t.step = 1 / probeStep
	} else {
		t.step = probeStep
	}
	t.begin(home)
}
