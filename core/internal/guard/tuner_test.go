package guard

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/avalanche/avalanche/core/internal/clock"
	"github.com/avalanche/avalanche/internal/simorigin"
)

var (
	seeds    = flag.Int("seeds", 1, "runs of each simulation of the cap")
	patience = flag.Duration("patience", time.Second, "of the clients of a simulated fleet")
)

const ms = time.Millisecond

type workload func(r *rand.Rand, at time.Duration) time.Duration

// A trial offers open-loop load to cold caps under simulated time.
type trial struct {
	perSecond  float64
	length     time.Duration
	deadline   time.Duration
	hangUpFrom time.Duration // if set, clients stay for only 600 ms from then on
	burstFrom  time.Duration // if set, the load is ten times as high from then on
	instances  int
	outcome    Outcome
	origin     *simorigin.Origin
	work       workload
	each       func(at time.Duration, limit int)
}

type tally struct {
	inTime, inLastThird, shed int
	longestWait               time.Duration
}

func (tr trial) run(seed int) (got tally) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	c, r := clock.New(), rand.New(rand.NewPCG(uint64(seed), 1))
	guards := make([]Guard, max(1, tr.instances))
	for i := range guards {
		guards[i].Lane = NewCap(c, 0).Lane(0)
	}
	for c.Now() < tr.length {
		gap := time.Duration(r.ExpFloat64() / tr.perSecond * float64(time.Second))
		if tr.burstFrom > 0 && c.Now() > tr.burstFrom {
			gap /= 10
		}
		time.Sleep(gap)
		asked, g := c.Now(), &guards[r.IntN(len(guards))]
		work := tr.work(r, asked)
		if limit, _, _ := g.Lane.Load(); tr.each != nil {
			tr.each(asked, limit)
		}
		deadline := tr.deadline
		if tr.hangUpFrom > 0 && asked > tr.hangUpFrom {
			deadline = 600 * ms
		}
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			permit, err := g.Enter(ctx, Ask{Gone: ctx.Done()})
			waited := c.Now() - asked
			if err == nil {
				tr.origin.Do(work)
				permit.Leave(max(Succeeded, tr.outcome))
			}
			mu.Lock()
			defer mu.Unlock()
			got.longestWait = max(got.longestWait, waited)
			if err != nil {
				got.shed++
			} else if ctx.Err() == nil && c.Now() <= tr.length {
				got.inTime++
				if c.Now() > tr.length*2/3 {
					got.inLastThird++
				}
			}
		})
	}
	wg.Wait()
	time.Sleep(time.Second)
	return got
}

func simulate(t *testing.T, name string, body func(t *testing.T, seed int)) {
	t.Run(name, func(t *testing.T) {
		for seed := range *seeds {
			t.Run("", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { body(t, seed) }) })
		}
	})
}

func even(work time.Duration) workload {
	return func(r *rand.Rand, _ time.Duration) time.Duration {
		return time.Duration((0.9 + 0.2*r.Float64()) * float64(work))
	}
}

// unevenly spreads each call's work exponentially.
func unevenly(work workload) workload {
	return func(r *rand.Rand, at time.Duration) time.Duration {
		return time.Duration(r.ExpFloat64() * float64(work(r, at)))
	}
}

func TestAnOverloadedOriginStaysNearItsBest(t *testing.T) {
	for _, c := range []struct {
		best    int
		work    time.Duration
		thrash  float64
		uneven  bool
		outcome Outcome
		atLeast float64
	}{
		{best: 8, work: 20 * ms, thrash: 1, atLeast: 0.85},
		{best: 8, work: 10 * ms, thrash: 2, atLeast: 0.8},
		{best: 8, work: 20 * ms, thrash: 0, atLeast: 0.85},
		{best: 8, work: 20 * ms, thrash: 1, uneven: true, atLeast: 0.7},
		{best: 8, work: 20 * ms, thrash: 1, outcome: NotFound, atLeast: 0.85},
		{best: 8, work: 100 * ms, thrash: 1, atLeast: 0.7},
		{best: 2, work: 10 * ms, thrash: 1, atLeast: 0.65},
		{best: 5, work: 20 * ms, thrash: 1, atLeast: 0.75},
		{best: 20, work: 40 * ms, thrash: 1, atLeast: 0.75},
		{best: 50, work: 50 * ms, thrash: 1, atLeast: 0.75},
	} {
		simulate(t, fmt.Sprintf("%+v", c), func(t *testing.T, seed int) {
			capacity, work := float64(c.best)/c.work.Seconds(), even(c.work)
			if c.uneven {
				work = unevenly(work)
			}
			got := trial{
				perSecond: 5 * capacity, length: 15 * time.Second, deadline: time.Second,
				outcome: c.outcome, origin: simorigin.New(c.best, c.thrash), work: work,
			}.run(seed)
			share := float64(got.inTime) / (15 * capacity)
			if t.Logf("seed %d: %.0f%% of capacity", seed, 100*share); share < c.atLeast {
				t.Errorf("want %.0f%%", 100*c.atLeast)
			}
		})
	}
}

// Instances that each looked only at their own concurrency would push one another upwards until nothing was answered.
func TestAFleetFindsTheBestOfASharedOrigin(t *testing.T) {
	for _, c := range []struct {
		instances, best int
		thrash          float64
		uneven          bool
		atLeast         float64 // over the last third
	}{
		{instances: 4, best: 32, thrash: 1, atLeast: 0.75},
		{instances: 4, best: 16, thrash: 1, atLeast: 0.75},
		{instances: 16, best: 64, thrash: 1, atLeast: 0.75},
		{instances: 4, best: 32, thrash: 0.5, uneven: true, atLeast: 0.5},
		{instances: 10, best: 100, thrash: 0.3, uneven: true, atLeast: 0.5},
		{instances: 16, best: 64, thrash: 0.5, uneven: true, atLeast: 0.2},
	} {
		simulate(t, fmt.Sprintf("%+v", c), func(t *testing.T, seed int) {
			const length = 30 * time.Second
			capacity, work := float64(c.best)/(50*ms).Seconds(), even(50*ms)
			if c.uneven {
				work = unevenly(work)
			}
			got := trial{perSecond: 5 * capacity, length: length, deadline: *patience, instances: c.instances, origin: simorigin.New(c.best, c.thrash), work: work}.run(seed)
			share, lastThird := float64(got.inTime)/(capacity*length.Seconds()), float64(got.inLastThird)/(capacity*length.Seconds()/3)
			if t.Logf("seed %d: %.0f%%, then %.0f%% of capacity", seed, 100*share, 100*lastThird); lastThird < c.atLeast {
				t.Errorf("want %.0f%%", 100*c.atLeast)
			}
		})
	}
}

func TestClientsThatHangUpDoNotLowerTheLimit(t *testing.T) {
	simulate(t, "2s", func(t *testing.T, seed int) {
		lowest := maxLimit
		trial{
			perSecond: 100, length: 20 * time.Second, deadline: time.Minute, hangUpFrom: 10 * time.Second, origin: simorigin.New(1e9, 0), work: even(2 * time.Second),
			each: func(at time.Duration, limit int) {
				if at > 10*time.Second {
					lowest = min(lowest, limit)
				}
			},
		}.run(seed)
		if lowest < 200 {
			t.Errorf("200 calls run at once, and the limit fell to %d", lowest)
		}
	})
}

func TestAHealthyOriginLosesNothing(t *testing.T) {
	mix := func(share float64, slow time.Duration) workload {
		return func(r *rand.Rand, _ time.Duration) time.Duration {
			if r.Float64() < share {
				return slow
			}
			return 5 * ms
		}
	}
	from := func(first, then time.Duration) workload {
		return func(_ *rand.Rand, at time.Duration) time.Duration {
			if at > 3*time.Second {
				return then
			}
			return first
		}
	}
	for name, work := range map[string]workload{
		"200ms":                 mix(1, 200*ms),
		"3s":                    mix(1, 3*time.Second),
		"5% take 1s":            mix(0.05, time.Second),
		"20% take 3s":           mix(0.2, 3*time.Second),
		"50% take 300ms":        mix(0.5, 300*ms),
		"20ms to 200ms":         from(20*ms, 200*ms),
		"200ms to 600ms":        from(200*ms, 600*ms),
		"5ms to 1s":             from(5*ms, time.Second),
		"uneven, 20ms to 200ms": unevenly(from(20*ms, 200*ms)),
		"uneven, 5ms to 500ms":  unevenly(from(5*ms, 500*ms)),
		"uneven, 50ms to 500ms": unevenly(from(50*ms, 500*ms)),
		"2 to 500ms": func(r *rand.Rand, _ time.Duration) time.Duration {
			return 2*ms + time.Duration(r.Int64N(int64(498*ms)))
		},
		"10ms and 500ms in turn": func(_ *rand.Rand, at time.Duration) time.Duration {
			return []time.Duration{10 * ms, 500 * ms}[at/(2*time.Second)%2]
		},
		"a pause": func(_ *rand.Rand, at time.Duration) time.Duration {
			if at > 3*time.Second && at < 3500*ms {
				return 3550*ms - at
			}
			return 50 * ms
		},
	} {
		simulate(t, name, func(t *testing.T, seed int) {
			got := trial{perSecond: 1000, length: 12 * time.Second, deadline: time.Minute, origin: simorigin.New(1e9, 0), work: work}.run(seed)
			t.Logf("seed %d: longest wait %v", seed, got.longestWait.Round(ms))
			if got.shed > 0 {
				t.Errorf("%d shed", got.shed)
			}
		})
	}
}

func TestSomeSlowCallsThatClientsGiveUpOnShedNoOthers(t *testing.T) {
	simulate(t, "40%", func(t *testing.T, seed int) {
		const from = 5 * time.Second
		got := trial{
			perSecond: 200, length: 30 * time.Second, deadline: time.Minute, hangUpFrom: from, origin: simorigin.New(1e9, 0),
			work: func(r *rand.Rand, at time.Duration) time.Duration {
				if at > from && r.Float64() < 0.4 {
					return time.Second
				}
				return 20 * ms
			},
		}.run(seed)
		if share := float64(got.inLastThird) / (0.6 * 200 * 10); share < 0.9 {
			t.Errorf("%.0f%% of the quick calls were answered", 100*share)
		}
	})
}

func TestAnOriginThatTurnsVerySlowLosesNothing(t *testing.T) {
	for _, slow := range []time.Duration{3 * time.Second, 6 * time.Second} {
		simulate(t, slow.String(), func(t *testing.T, seed int) {
			got := trial{
				perSecond: 50, length: time.Minute, deadline: time.Minute, origin: simorigin.New(1e9, 0),
				work: func(_ *rand.Rand, at time.Duration) time.Duration {
					return []time.Duration{20 * ms, slow}[min(1, at/(5*time.Second))]
				},
			}.run(seed)
			if got.shed > 0 {
				t.Errorf("%d shed", got.shed)
			}
		})
	}
}

func TestASlowerOriginIsPutToTheTestOnlyOnce(t *testing.T) {
	simulate(t, "then a burst", func(t *testing.T, seed int) {
		const slows, bursts = 2 * time.Second, 10 * time.Second
		lowest := maxLimit
		trial{
			perSecond: 200, burstFrom: bursts, length: 13 * time.Second, deadline: time.Minute, origin: simorigin.New(1e9, 0),
			work: func(_ *rand.Rand, at time.Duration) time.Duration {
				return []time.Duration{10 * ms, 200 * ms}[min(1, at/slows)]
			},
			each: func(at time.Duration, limit int) {
				if at > bursts {
					lowest = min(lowest, limit)
				}
			},
		}.run(seed)
		if lowest < 40 {
			t.Errorf("the limit fell to %d", lowest)
		}
	})
}

func TestTheCapFollowsACollapseAndARecovery(t *testing.T) {
	for _, work := range []time.Duration{20 * ms, 200 * ms} {
		simulate(t, work.String(), func(t *testing.T, seed int) {
			const collapse, recovery = 4 * time.Second, 16 * time.Second
			origin := simorigin.New(1000, 0.3)
			time.AfterFunc(collapse, func() { origin.Resize(8) })
			time.AfterFunc(recovery, func() { origin.Resize(1000) })
			var fell, rose time.Duration
			trial{
				perSecond: 1000, length: 26 * time.Second, deadline: time.Second, origin: origin,
				work: func(*rand.Rand, time.Duration) time.Duration { return work },
				each: func(at time.Duration, limit int) {
					if at > collapse && at < recovery && limit > 16 && fell+time.Second > at-collapse {
						fell = at - collapse
					}
					if at > recovery && float64(limit) < 1000*work.Seconds() {
						rose = at - recovery
					}
				},
			}.run(seed)
			t.Logf("seed %d: down in %v, up in %v", seed, fell.Round(ms), rose.Round(ms))
			if fell > 5*time.Second || rose > 8*time.Second {
				t.Error("too slow")
			}
		})
	}
}

func TestTheCapRecoversFromAnOriginThatHung(t *testing.T) {
	for _, hang := range []time.Duration{4 * time.Second, time.Hour} {
		simulate(t, hang.String(), func(t *testing.T, seed int) {
			const hangs, recovers, length = 3 * time.Second, 23 * time.Second, 45 * time.Second
			got := trial{
				perSecond: 1000, length: length, deadline: time.Second, origin: simorigin.New(1e9, 0),
				work: func(_ *rand.Rand, at time.Duration) time.Duration {
					if at > hangs && at < recovers {
						return hang
					}
					return 20 * ms
				},
			}.run(seed)
			share := float64(got.inLastThird) / (1000 * length.Seconds() / 3)
			if t.Logf("seed %d: %.0f%% answered from 7 s after", seed, 100*share); share < 0.95 {
				t.Error("want 95%")
			}
		})
	}
}

func TestAQuietOriginThatTurnsSickStaysUseful(t *testing.T) {
	simulate(t, "best at 4", func(t *testing.T, seed int) {
		const healthy, sick, capacity = 2 * time.Second, 10 * time.Second, 50
		got := trial{
			perSecond: 300, length: healthy + sick, deadline: 2 * time.Second, origin: simorigin.New(4, 0.3),
			work: func(_ *rand.Rand, at time.Duration) time.Duration {
				return []time.Duration{5 * ms, 80 * ms}[min(1, at/healthy)]
			},
		}.run(seed)
		share := (float64(got.inTime) - 300*healthy.Seconds()) / (capacity * sick.Seconds())
		if t.Logf("seed %d: %.0f%% of capacity", seed, 100*share); share < 0.6 {
			t.Error("want 60%")
		}
	})
}
