//go:build unix

package postgres

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/avalanche/avalanche/internal/dbtest"
)

var (
	full     = flag.Bool("full", false, "run every scenario 5 times and hold it to its targets, not a short form of two")
	sets     = flag.String("set", "", "with -full, run only this set: tuning or fresh")
	runs     = flag.Int("runs", 5, "with -full, the runs of each scenario")
	bareRuns = flag.Int("bare-runs", 5, "with -full, the runs of each overload without the cache")
)

// scenarios is the first of the tuning set, unless all are asked for.
func scenarios[S any](bySet map[string][]S) (chosen map[string][]S, times int) {
	switch {
	case !*full:
		return map[string][]S{"short": bySet["tuning"][:1]}, 1
	case *sets != "":
		return map[string][]S{*sets: bySet[*sets]}, *runs
	}
	return bySet, *runs
}

// repeat does several runs at once, each with servers of its own. A run calls ready when those are up, and
// goes on when all are.
func repeat[R any](t *testing.T, times, atOnce int, run func(t *testing.T, seed uint64, ready func()) R) []R {
	results := make([]R, times)
	for first := 0; first < times; first += atOnce {
		var starting, running sync.WaitGroup
		starting.Add(min(atOnce, times-first))
		for i := first; i < min(first+atOnce, times); i++ {
			running.Go(func() {
				started := sync.OnceFunc(starting.Done)
				defer started()
				t.Run(fmt.Sprint(i), func(t *testing.T) { results[i] = run(t, uint64(i), func() { started(); starting.Wait() }) })
			})
		}
		running.Wait()
	}
	return results
}

type healthyResult struct {
	failed, bareFailed, requests int
	p99, bareP99                 time.Duration
}

func (r healthyResult) excess() time.Duration { return r.p99 - (r.bareP99*5/4 + 50*ms) }

func (h healthy) arrivals(seed uint64) (times []time.Duration, length time.Duration) {
	random, length := rand.New(rand.NewPCG(seed, 1)), 20*time.Second
	if !*full || h.event == coldStart {
		length = 8 * time.Second
	}
	perSecond := 0.6 * h.capacity()
	switch h.event {
	case bursts:
		perSecond /= 3
		for at := 3 * time.Second; at < length; at += 8 * time.Second {
			times = append(times, slices.Repeat([]time.Duration{at}, int(3*h.capacity()))...)
		}
	case slow:
		return slices.Repeat([]time.Duration{0}, 300), 0
	case coldStart:
		perSecond = min(perSecond, 150)
	}
	return append(times, arrivals(random, 0, length, perSecond)...), length
}

// run has both apps on one server where it has room for their pools, so that they meet the same lock or restart.
func (h healthy) run(t *testing.T, seed uint64, ready func()) healthyResult {
	h.signedIn = h.event == signedIn
	if h.event == slow {
		h.thinks = 5 * time.Second
	}
	db := startServer(t)
	bareDB := db
	if h.pool == 0 || 2*h.pool*h.instances >= dbtest.MaxConnections {
		bareDB = startServer(t)
	}
	cached, bare := h.start(t, db, true), h.start(t, bareDB, false)
	times, length := h.arrivals(seed)
	ready()
	began := time.Now()
	var wg sync.WaitGroup
	wg.Go(func() { cached.offer(seed, began, times, 0) })
	wg.Go(func() { bare.offer(seed, began, times, 0) })
	for at := 3 * time.Second; at < length; at += 8 * time.Second {
		time.Sleep(time.Until(began.Add(at)))
		switch h.event {
		case locks, signedIn:
			db.Exec(`BEGIN; LOCK products; SELECT pg_sleep(2); COMMIT`)
		case restart:
			db.Stop()
			time.Sleep(3 * time.Second)
			db.Restart()
		}
	}
	wg.Wait()
	failed := func(r request) bool { return !r.ok }
	return healthyResult{cached.count(failed), bare.count(failed), len(times), cached.p99(), bare.p99()}
}

func TestAHealthyAppIsNoWorseOff(t *testing.T) {
	chosen, times := scenarios(healthySets)
	for set, all := range chosen {
		for i, h := range all {
			t.Run(fmt.Sprint(set, i), func(t *testing.T) {
				atOnce := times
				if h.pool == 0 || h.event == coldStart { // opening connections keeps the processors busy
					atOnce = 1
				}
				results := repeat(t, times, atOnce, h.run)
				failures := slices.MaxFunc(results, func(a, b healthyResult) int { return a.failed - a.bareFailed - b.failed + b.bareFailed })
				latency := slices.MaxFunc(results, func(a, b healthyResult) int { return int(a.excess() - b.excess()) })
				t.Logf("%s; %s\n%d of %d failed, and %d without the cache; p99 %v, and %v without",
					h.event, h.setup, failures.failed, failures.requests, failures.bareFailed, latency.p99, latency.bareP99)
				if failures.failed > failures.bareFailed || *full && latency.excess() > 0 {
					t.Error("want no more failures, and a p99 within 1.25 times plus 50 ms")
				}
			})
		}
	}
}

type overloadResult struct {
	share       float64
	failedAfter int
	full        time.Duration
}

const calm, settling = 4 * time.Second, 4 * time.Second

// measuredCapacity is for a query that uses the processor.
func (o overload) measuredCapacity(t *testing.T, db *dbtest.Server) float64 {
	query, began := o.connect(t, db), time.Now()
	var done atomic.Int64
	var wg sync.WaitGroup
	for range 2 * runtime.NumCPU() {
		wg.Go(func() {
			for ; time.Since(began) < 2*time.Second && query(t.Context(), o.query) == nil; done.Add(1) {
			}
		})
	}
	wg.Wait()
	return float64(done.Load()) / time.Since(began).Seconds()
}

func (o overload) run(t *testing.T, seed uint64, cached bool, ready func()) overloadResult {
	db, capacity, ends := startServer(t), o.capacity(), calm+map[bool]time.Duration{true: 20 * time.Second, false: 8 * time.Second}[*full]
	if o.computes {
		capacity = o.measuredCapacity(t, db)
	}
	a, random := o.start(t, db, cached), rand.New(rand.NewPCG(seed, 1))
	times := slices.Concat(arrivals(random, 0, calm, capacity/2), arrivals(random, calm, ends, o.times*capacity), arrivals(random, ends, ends+4*time.Second, capacity/2))
	ready()
	a.offer(seed, time.Now(), times, ends+time.Second)
	answered := a.count(func(r request) bool { return r.ok && r.sent+r.took > calm+settling && r.sent+r.took <= ends })
	return overloadResult{
		share:       float64(answered) / capacity / (ends - calm - settling).Seconds(),
		failedAfter: a.count(func(r request) bool { return !r.ok && r.sent >= ends+time.Second }),
		full:        time.Duration(len(a.full)) * 100 * ms,
	}
}

func (o overload) worst(t *testing.T, times int, cached bool) (worst overloadResult) {
	worst.share = 2
	atOnce := times
	if o.computes {
		atOnce = 1
	} else if o.pool == 0 || o.pool*o.instances > dbtest.MaxConnections { // refused connections keep the processors busy
		atOnce = 3
	}
	run := func(t *testing.T, seed uint64, ready func()) overloadResult { return o.run(t, seed, cached, ready) }
	for _, r := range repeat(t, times, atOnce, run) {
		worst = overloadResult{min(worst.share, r.share), max(worst.failedAfter, r.failedAfter), max(worst.full, r.full)}
	}
	return worst
}

func (r overloadResult) String() string {
	return fmt.Sprintf("%.0f%% of capacity, out of connections for %v, %d failed afterwards", 100*r.share, r.full, r.failedAfter)
}

func TestAnOverloadedDatabaseStaysUseful(t *testing.T) {
	chosen, times := scenarios(overloadSets)
	for set, all := range chosen {
		for i, o := range all {
			t.Run(fmt.Sprint(set, i), func(t *testing.T) {
				if t.Logf("%v times; %s", o.times, o.setup); *full && *bareRuns > 0 {
					t.Logf("without the cache: %v", o.worst(t, *bareRuns, false))
				}
				if times == 0 {
					return
				}
				got := o.worst(t, times, true)
				t.Logf("with the cache: %v", got)
				// The short form shares its machine with other work, so it only tells a guard from none.
				if got.share < map[bool]float64{true: 0.75, false: 0.4}[*full] || *full && (got.failedAfter > 0 || got.full > time.Second) {
					t.Error("want 75%, a second without connections at most, and no failure afterwards")
				}
			})
		}
	}
}
