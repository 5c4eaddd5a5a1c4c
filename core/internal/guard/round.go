package guard

import (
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

// longest is the latency of the slowest call that has finished.
func (r *round) longest() (took time.Duration) {
	for _, c := range r.calls {
		took = max(took, c.took)
	}
	return took
}

// uneven reports whether latencies differ so much that a few calls say little.
func (r *round) uneven() bool {
	return r.longest() > 0 && slices.ContainsFunc(r.calls, func(c *call) bool { return c.done && 2*c.took < r.longest() })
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

// logLatency is the mean of ln(seconds), and the variance of that mean, with slower calls counted at
// the horizon. On a log scale a few very slow calls don't drown the rest.
func (r *round) logLatency(kind Outcome, horizon time.Duration) (mean, variance float64, ok bool) {
	// Shorter times say more of the scheduler than of the origin.
	const resolution = 200 * time.Microsecond
	var n, sum, squares float64
	for _, c := range r.calls {
		took := horizon
		if c.done {
			if c.outcome != kind && c.outcome != TimedOut {
				continue
			}
			took = min(took, c.took)
		}
		x := math.Log((took + resolution).Seconds())
		n, sum, squares = n+1, sum+x, squares+x*x
	}
	if n < 2 {
		return 0, 0, false
	}
	mean = sum / n
	return mean, max(0, squares/n-mean*mean) / (n - 1), true
}

// A comparison says how a round differs from an earlier one, on a log scale.
type comparison struct {
	slower float64
	gain   float64 // above 0, the change in concurrency was worth the change in latency
	noise  float64 // the standard error of both
	ok     bool
}

// versus cuts both rounds off at one horizon, so unfinished calls bias neither.
func (r *round) versus(base *round, now time.Duration) comparison {
	if base == nil {
		return comparison{}
	}
	kind, horizon := base.sampleKind(), min(r.horizon(now), base.horizon(now))
	mean, variance, ok := r.logLatency(kind, horizon)
	baseMean, baseVariance, baseOK := base.logLatency(kind, horizon)
	if !ok || !baseOK {
		return comparison{}
	}
	slower := mean - baseMean
	wider := math.Log(r.concurrency() / base.concurrency())
	return comparison{slower, elasticity*wider - slower, math.Sqrt(variance + baseVariance), true}
}

func (c comparison) clearlyWorse() bool { return c.slower > max(0.15, 2.5*c.noise) && c.gain < -0.05 }
