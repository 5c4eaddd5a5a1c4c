package guard

import (
	"iter"
	"math"
	"slices"
	"time"
)

// elasticity is how fast latency may rise with concurrency, both on a log scale, for more
// concurrency to be worth having. At 0 the origin has room; at 1 its throughput is flat.
const elasticity = 0.8

type call struct {
	start, took time.Duration
	outcome     Outcome
	done        bool

	waited   time.Duration   // for its slot
	gone     <-chan struct{} // closed when its client leaves
	patience time.Duration   // how long that client stayed, if it has left
}

func (c *call) noteLeaver(now time.Duration) {
	select {
	case <-c.gone:
		c.gone, c.patience = nil, c.waited+now-c.start
	default:
	}
}

// A round is the calls admitted under one limit. They go on finishing after it has closed.
type round struct {
	start    time.Duration
	limit    int
	calls    []*call
	crowd    int  // sum of the calls running at each admission
	queued   bool // somebody had to wait
	closed   bool
	finished int // by the tuner's count, when the round began
}

func (r *round) concurrency() float64 {
	if r.queued || len(r.calls) == 0 {
		return float64(r.limit)
	}
	return float64(r.crowd) / float64(len(r.calls))
}

// doneShare is the share of calls that finished within the horizon.
func (r *round) doneShare(now time.Duration) float64 {
	done, horizon := 0, r.horizon(now)
	for _, c := range r.calls {
		if c.done && c.took <= horizon {
			done++
		}
	}
	return float64(done) / float64(max(1, len(r.calls)))
}

// sampleKind is Succeeded, unless nearly every answer was a 404. Those are never mixed with
// successes, being far quicker, but a flood of nothing else must still meet a cap.
func (r *round) sampleKind() Outcome {
	var count [TimedOut + 1]int
	for _, c := range r.calls {
		count[c.outcome]++
	}
	if count[NotFound] > 10*count[Succeeded] {
		return NotFound
	}
	return Succeeded
}

// hopeless reports whether the whole origin has slowed until many calls are too slow for their clients, even had they
// not queued. That is never so in an app that works, and clients can't bring it about by hanging up.
func (r *round) hopeless(healthy *round, now time.Duration) bool {
	const leastPatience = 500 * time.Millisecond
	late := 0
	for _, c := range r.calls {
		took := c.took
		if !c.done {
			took = now - c.start
		}
		if c.outcome == TimedOut || c.patience > leastPatience && took > c.patience {
			late++
		}
	}
	if healthy == nil {
		return late >= 2 && 4*late >= 3*len(r.calls)
	}
	return late >= 2 && 3*late >= len(r.calls) && r.against(healthy, now).slower > 0.7
}

// typical is the geometric mean of the round's latencies.
func (r *round) typical(now time.Duration) time.Duration {
	r = r.elders(now)
	mean, _, _ := r.logLatency(r.sampleKind(), r.horizon(now))
	return time.Duration(math.Exp(mean) * float64(time.Second))
}

// spread is the standard deviation of the round's log latencies, up to 1.
func (r *round) spread(now time.Duration) float64 {
	r = r.elders(now)
	_, variance, _ := r.logLatency(r.sampleKind(), r.horizon(now))
	return min(1, math.Sqrt(variance))
}

// longest is the latency of the slowest call that has finished.
func (r *round) longest() (took time.Duration) {
	for _, c := range r.calls {
		took = max(took, c.took)
	}
	return took
}

// uneven reports whether latencies differ so much that a few calls say little.
func (r *round) uneven() bool {
	if r == nil {
		return false
	}
	longest := r.longest()
	return slices.ContainsFunc(r.calls, func(c *call) bool { return c.done && 2*c.took < longest })
}

// elders is the round without its latest calls, if those are too young to say anything yet.
func (r *round) elders(now time.Duration) *round {
	n := len(r.calls)
	if n < 3 {
		return r
	}
	old := *r
	for least := (now - r.calls[n/3].start) / 2; n > 2 && now-r.calls[n-1].start < least; {
		n--
	}
	if old.calls = r.calls[:n]; old.horizon(now) == r.horizon(now) {
		return r
	}
	return &old
}

// horizon is the latency up to which the round is fully known.
func (r *round) horizon(now time.Duration) time.Duration {
	for i := len(r.calls) - 1; i >= 0; i-- {
		if !r.calls[i].done {
			return now - r.calls[i].start
		}
	}
	return math.MaxInt64
}

// latencies yields those of the calls of one kind and of timeouts, with slower calls counted at the horizon.
func (r *round) latencies(kind Outcome, horizon time.Duration) iter.Seq[time.Duration] {
	// Shorter times say more of the scheduler than of the origin.
	const resolution = 200 * time.Microsecond
	return func(yield func(time.Duration) bool) {
		for _, c := range r.calls {
			took := horizon
			if c.done {
				if c.outcome != kind && c.outcome != TimedOut {
					continue
				}
				took = min(took, c.took)
			}
			if !yield(took + resolution) {
				return
			}
		}
	}
}

// logLatency is the mean, variance and number of ln(seconds). On a log scale a few very slow calls don't drown the rest.
func (r *round) logLatency(kind Outcome, horizon time.Duration) (mean, variance, n float64) {
	var sum, squares float64
	for took := range r.latencies(kind, horizon) {
		x := math.Log(took.Seconds())
		n, sum, squares = n+1, sum+x, squares+x*x
	}
	if n < 2 {
		return 0, 0, 0
	}
	mean = sum / n
	return mean, max(0, squares/n-mean*mean) * n / (n - 1), n
}

// A comparison says how a round differs from an earlier one, on a log scale.
type comparison struct {
	wider, slower float64
	gain          float64 // above 0, the change in concurrency was worth the change in latency
	noise         float64 // the standard error of both
	ok            bool
}

// versus cuts both rounds off at one horizon, so unfinished calls bias neither.
func (r *round) versus(base *round, now time.Duration) comparison {
	if base == nil {
		return comparison{}
	}
	r = r.elders(now)
	kind, horizon := base.sampleKind(), min(r.horizon(now), base.horizon(now))
	mean, variance, n := r.logLatency(kind, horizon)
	baseMean, baseVariance, baseN := base.logLatency(kind, horizon)
	if n == 0 || baseN == 0 {
		return comparison{}
	}
	slower := mean - baseMean
	wider := math.Log(r.concurrency() / base.concurrency())
	return comparison{wider, slower, elasticity*wider - slower, math.Sqrt(max(variance, baseVariance) * (1/n + 1/baseN)), true}
}

func (c comparison) clearlyWorse() bool { return c.slower > max(0.15, 2.5*c.noise) && c.gain < -0.05 }

// slowerBy reports whether the round was slower by more than a margin plus so many standard errors.
func (c comparison) slowerBy(margin, errors float64) bool { return c.slower > margin+errors*c.noise }

// against is versus for a suspicion of overload, which slows every call. If the quick calls are as
// quick as they were, there are only more of the slow ones, and a lower limit would not help.
func (r *round) against(base *round, now time.Duration) comparison {
	cmp := r.versus(base, now)
	if cmp.slower > 0.15 {
		quickSlower := math.Log(r.quick(base.sampleKind(), now) / base.quick(base.sampleKind(), now))
		excess := max(0, cmp.slower-max(0, 4*quickSlower))
		cmp.slower, cmp.gain = cmp.slower-excess, cmp.gain+excess
	}
	return cmp
}

// quick is the latency, in seconds, within which an eighth of the calls ended, or at least how long that takes.
func (r *round) quick(kind Outcome, now time.Duration) float64 {
	r = r.elders(now)
	sorted := slices.Sorted(r.latencies(kind, r.horizon(now)))
	if len(sorted) == 0 {
		return r.typical(now).Seconds()
	}
	return sorted[len(sorted)/8].Seconds()
}
