package guard

import (
	"math"
	"time"
)

const (
	shortestBeat = 200 * time.Millisecond
	// The level moves by this much, on a log scale, for each unit of worth, and at most by longestStep.
	stride, longestStep = 0.08, 0.35
	// The evidence, as log likelihood ratios, at which callers are shed and at which a new climb starts.
	lackWhenFull, roomToClimb = 2, 6
)

// A sway holds the limit a little below a level for one beat and a little above it for the next, and moves
// the level the way that paid. One instance's own experiments would barely move a shared origin's
// latency, so each would always find that more is better. But beats are counted on the wall clock:
// all instances and rules sway together without a word between them, and each sees what all of them do.
type sway struct {
	level   float64
	latency time.Duration // of late, which sets the length of a beat
	spread  float64       // of log latency, which sets the width

	began, closes, ends time.Duration
	high                bool
	first, second       *round // the two beats before this one

	streak     int     // sure findings in a row: above 0 for more, below for less
	room, lack float64 // the evidence that more concurrency pays, and that it does not
	full       bool
}

func (t *tuner) startSwaying(now time.Duration, from *round) {
	t.sway = &sway{level: from.concurrency(), latency: from.typical(now), spread: from.spread(now), began: now}
	t.suspect = nil
	t.begin(t.sway.level)
	t.nextBeat(now)
}

func (t *tuner) keepBeat(now time.Duration) {
	s, r := t.sway, t.round
	// By Little's law, since slow calls outlast their beat.
	took, finished := now-s.began, t.finished-r.finished
	latency := time.Duration(float64(took) * r.concurrency() / float64(finished+1))
	switch {
	case now >= s.ends:
		if took > s.latency {
			s.latency = (s.latency + min(4*s.latency, latency)) / 2
		}
		t.nextBeat(now)
	case len(r.calls) > 8*r.limit && 8*r.typical(now) < s.latency: // the origin is back, and the beat far too long
		s.latency = r.typical(now)
		t.nextBeat(now)
	}
}

func (t *tuner) nextBeat(now time.Duration) {
	s, r := t.sway, t.round
	if s.judge(r, t.healthy, now); s.room >= roomToClimb {
		t.sway, t.ascent, t.doubts = nil, ascent{history: []*round{r}, base: r}, doubts{struckAt: 2 * t.limit}
		t.begin(2 * float64(t.limit))
		return
	}
	beat := s.beat()
	wall := time.Duration(time.Now().UnixNano())
	s.began, s.ends, s.high = now, now+beat-wall%beat, wall/beat%2 == 1
	s.closes = s.ends - min(beat/3, s.latency*3/2) // so that its calls end under its own limit

	width := s.width()
	low := max(minLimit, math.Round(s.level*math.Exp(-width/2)-0.25))
	if s.high {
		t.begin(max(low+1, low*math.Exp(width)))
	} else {
		t.begin(low)
	}
}

// beat is a power of two times the shortest, so that instances that see much the same latency agree on it.
func (s *sway) beat() time.Duration {
	beat := shortestBeat
	if s.spread > 0.3 { // for more calls to judge by
		beat *= 2
	}
	for beat < 3*s.latency {
		beat *= 2
	}
	return beat
}

// width is the gap between the low limit and the high one, on a log scale and before rounding.
func (s *sway) width() float64 { return 0.12 + s.spread/4 }

// judge moves the level by what the beat that has just ended shows.
func (s *sway) judge(r, healthy *round, now time.Duration) {
	cmp := r.versus(s.second, now)
	switch {
	case len(r.calls) < 2:
		s.first, s.second = nil, nil
		return
	case r.hopeless(healthy, now), r.queued && r.against(s.second, now).slowerBy(1, 2.5): // the origin has changed
		s.level = max(minLimit, min(s.level, r.concurrency())*math.Exp(-max(0.7, 0.7*cmp.slower)))
		s.first, s.second, s.streak, s.room = nil, nil, 0, 0
		s.full = s.full || r.hopeless(healthy, now)
		return
	case cmp.ok:
		s.spread = (s.spread + r.spread(now)) / 2
		s.learn(s.second.versus(s.first, now), s.second.versus(r, now), r.versus(s.first, now))
	}
	s.first, s.second = s.second, r
}

// learn compares a beat with those on both sides of it, which cancels any trend.
func (s *sway) learn(before, after, trend comparison) {
	wider := (before.wider + after.wider) / 2
	if !before.ok || !after.ok || s.high && wider > -0.05 || !s.high && wider < 0.05 {
		return // too few callers came to follow the limit
	}
	// Above 0, more concurrency is worth having.
	worth := (before.gain + after.gain) / 2 / wider
	doubt := math.Sqrt(0.75) * (before.noise + after.noise) / 2 / math.Abs(wider)
	switch {
	case worth > 1.5*doubt:
		s.streak = max(0, s.streak) + 1
	case worth < -1.5*doubt:
		s.streak = min(0, s.streak) - 1
	default:
		s.streak = 0
	}
	evidence := clamp(elasticity*(worth-elasticity/2)/(doubt*doubt+1e-9), 1)
	s.room, s.lack = max(0, s.room+evidence), max(0, s.lack-evidence)
	s.full = s.full || s.lack >= lackWhenFull || worth < -4*doubt && s.streak < -1
	if trend.slowerBy(0.1, 2) {
		s.room = 0
	}
	haste := max(1, math.Abs(wider)/s.width()) // small limits come in coarse steps
	if trend.gain > trend.noise {              // the last steps have paid
		haste *= math.Pow(2, max(0, math.Abs(float64(s.streak))-3))
	}
	step := clamp(stride*haste*clamp(worth, elasticity+2*doubt), longestStep)
	s.level = max(minLimit, s.level*math.Exp(step))
}

func clamp(x, bound float64) float64 { return min(max(x, -bound), bound) }
