package guard

import "time"

const (
	stalledAfter, stalledEvery = 400 * time.Millisecond, 100 * time.Millisecond
	// After this long without a queue, a slower latency is the origin's ordinary one.
	healthyLife = 30 * time.Second
)

// An ascent is what one climb has seen.
type ascent struct {
	history  []*round
	base     *round // the largest round at the climb's first latency
	stayed   bool   // the last round was slower, perhaps by chance, and is being repeated
	raisedAt time.Duration
}

// doubts is what has gone wrong since the last calm. Each makes the climb more careful, since
// other instances may be backing off, and the room that they leave is not ours to take.
type doubts struct {
	slowed   bool   // some round has been repeated
	struckAt int    // the limit at the first strike, until we are well past it
	suspect  *round // that strike, until the low round after it is judged
	usual    *round // the best round before it
	excused  bool   // it was put down to the origin having become slower, which is done only once
}

func (d *doubts) struck() bool { return d.struckAt > 0 || d.excused }

func (t *tuner) climb(now time.Duration, queued bool) {
	r := t.round
	if !r.closed && !queued {
		return
	}
	if len(r.calls) == 0 && t.suspect != nil {
		if t.suspect.versus(t.usual, now).slowerBy(1, 1) {
			t.limit = min(t.limit, t.carried(now))
		}
		return
	}
	best := t.best(now)
	cmp, done := r.against(best, now), r.doneShare(now)
	switch {
	case r.closed && r.hopeless(t.healthy, now):
		t.queuedAt = now // the limit may have let everybody in
		t.strike(now, t.healthy)
	case r.closed && queued && !t.struck() && r.against(t.healthy, now).slowerBy(0.8, 2):
		t.strike(now, t.healthy)
	case r.closed && queued && t.inDistress(now, cmp):
		t.strike(now, best)
	case r.closed && (done >= 0.9 || done >= 0.5 && cmp.slower < 0.25 && (cmp.ok || t.struckAt == 0)):
		t.advance(now, queued, cmp)
	case !queued || t.struckAt > 0 || cmp.slowerBy(0.25, 0.5):
	case now-r.start >= stalledAfter && now-t.raisedAt >= max(stalledEvery, r.longest()) && t.distressWouldShow(now, best):
		// The slots are taken by calls that don't end, and nothing shows distress. The origin may just be slow.
		t.limit, t.raisedAt = min(2*t.limit, maxLimit), now
		if best == nil && r.longest() > 0 {
			t.history, t.healthy = append(t.history, r), r
			t.begin(float64(t.limit))
		}
	}
}

func (t *tuner) inDistress(now time.Duration, versusBest comparison) bool {
	// Among many instances, latency hardly follows our own concurrency. So once in doubt, any clear rise counts.
	risen := t.round.against(t.base, now).slowerBy(0.3, 3)
	return risen && (t.struck() || t.slowed) || versusBest.clearlyWorse() && !t.struck()
}

// distressWouldShow reports whether the round has run for longer than calls used to take.
func (t *tuner) distressWouldShow(now time.Duration, best *round) bool {
	switch {
	case best == nil, t.excused && !best.uneven() && !t.usual.uneven(): // with even latencies, the excuse is sound
		return true
	case len(t.round.calls) == 0:
		return !t.stayed && !t.excused
	}
	return t.round.elders(now).horizon(now) > best.typical(now)*3/2
}

func (t *tuner) advance(now time.Duration, queued bool, cmp comparison) {
	r, repeated := t.round, t.stayed
	if t.suspect != nil && !r.versus(t.usual, now).ok && now-r.start < stuckAfter {
		r.closed = false // none of its calls was a sample
		return
	}
	if t.suspect != nil && t.loadWasNoCause(now) {
		t.ascent, t.struckAt, t.excused = ascent{history: []*round{r}}, 0, true
		t.begin(float64(t.suspect.limit))
		t.suspect = nil
		return
	}
	slower, worthwhile := cmp.slowerBy(0.2, 1), cmp.gain >= cmp.noise
	if queued && repeated && cmp.slowerBy(0.2, 1.5) && !worthwhile {
		t.strike(now, t.best(now))
		return
	}
	t.rebase(now, queued)
	t.history, t.suspect, t.stayed = append(t.history[max(0, len(t.history)-5):], r), nil, false
	switch {
	case !queued:
		ample := max(startLimit, 3*r.concurrency())
		t.begin(min(float64(t.limit), max(ample, 0.75*float64(t.limit))))
	case slower && !worthwhile:
		t.stayed, t.slowed = true, true
		t.begin(float64(r.limit))
	case slower: // the top may be near
		t.begin(1.5 * float64(r.limit))
	case t.struckAt > 0 || t.slowed:
		if t.struckAt > 0 && r.limit >= 2*t.struckAt {
			t.struckAt, t.healthy = 0, t.base
		}
		t.begin(2 * float64(t.limit))
	default:
		t.begin(max(float64(t.limit), 3*float64(r.limit)))
	}
}

// rebase lets the round become a yardstick, unless a creeping latency could hide behind it.
func (t *tuner) rebase(now time.Duration, queued bool) {
	r := t.round
	if t.base == nil || !queued || len(r.calls) > len(t.base.calls) && r.versus(t.base, now).slower < 0.1 {
		t.base = r
	}
	if t.healthy == nil {
		t.healthy = r
	} else if age := now - t.healthy.start; !queued && (age > healthyLife || age > time.Second && r.versus(t.healthy, now).slower < 0.3) {
		t.healthy = r
	}
}

// loadWasNoCause reports whether the low round after a strike was about as slow as the strike.
func (t *tuner) loadWasNoCause(now time.Duration) bool {
	usual, suspect := t.round.versus(t.usual, now), t.round.versus(t.suspect, now)
	// The larger the slowdown, the less a somewhat quicker low round says against it.
	leeway := max(0.2, min(usual.slower-1, 2*usual.noise, -suspect.wider*elasticity/2))
	return usual.slowerBy(0.3, 2) && suspect.slower > -leeway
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
	if best == nil {
		best = t.round
	}
	t.ascent = ascent{}
	switch {
	case t.excused && t.usual.concurrency() < best.concurrency():
		t.startSwaying(now, t.usual)
	case t.struck():
		t.startSwaying(now, best)
	default:
		t.struckAt, t.suspect, t.usual = t.round.limit, t.round, best
		low := best.concurrency() // while it may be chance, for which a healthy origin should not pay much
		if best == t.round || t.round.versus(best, now).slowerBy(0.2, 2.5) {
			low /= 2
		}
		t.begin(max(low, min(startLimit/2, float64(t.struckAt)/3))) // enough calls to judge by
	}
}

// carried is how many calls at once give the present throughput at the usual latency (Little's law).
func (t *tuner) carried(now time.Duration) int {
	finished := time.Duration(t.finished - t.suspect.finished)
	return max(startLimit/2, int(finished*t.usual.typical(now)/(now-t.suspect.start+1)))
}
