package benchmarks

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	gincache "github.com/chenyahui/gin-cache"
	"github.com/chenyahui/gin-cache/persist"
	"github.com/gin-gonic/gin"

	"github.com/avalanche/avalanche/internal/load"
	"github.com/avalanche/avalanche/internal/redistest"
)

func storeTogether(b testing.TB, fleet []*instance, keys int) {
	crowd(50, func(worker int) {
		for id := worker; id < keys; id += 50 {
			fleet[id%len(fleet)].get(b.Context(), id)
		}
	})
}

// peakOf returns the most events in any of the consecutive slices of a span, and their total.
func peakOf(events *load.Counts, from time.Time, span, slice time.Duration) (peak, total int) {
	for at := time.Duration(0); at < span; at += slice {
		peak = max(peak, events.Between(from.Add(at), from.Add(at+slice)))
	}
	return peak, events.Between(from, from.Add(span))
}

func BenchmarkMassExpiry(b *testing.B) {
	both(b, func(b *testing.B, c contender) {
		const span = 18 * time.Second
		var runs load.Counts
		fleet := c.fleet(b, redistest.Start(b).Addr, 5*time.Second, runs.Add)
		storeTogether(b, fleet, 1000)
		began := time.Now()
		load.OpenLoop(8000, load.After(span), func(i int) { fleet[i%4].get(b.Context(), rand.IntN(1000)) })
		_, peak := runs.Range(began, began.Add(span), 100*ms)
		b.ReportMetric(float64(peak), "peak-runs/100ms")
		b.ReportMetric(float64(runs.Between(began, began.Add(span))), "runs")
	})
}

// fixedTTLStore stands in for gin-cache's memory store, whose expiry loop spins while simulated time stands still.
type fixedTTLStore map[string]storedUntil

type storedUntil struct {
	response *gincache.ResponseCache
	until    time.Time
}

func (s fixedTTLStore) Get(key string, value any) error {
	if !time.Now().Before(s[key].until) {
		return persist.ErrCacheMiss
	}
	*value.(**gincache.ResponseCache) = s[key].response
	return nil
}

func (s fixedTTLStore) Set(key string, value any, ttl time.Duration) error {
	s[key] = storedUntil{value.(*gincache.ResponseCache), time.Now().Add(ttl)}
	return nil
}

func (s fixedTTLStore) Delete(key string) error {
	delete(s, key)
	return nil
}

// Simulated time can't include a Redis server, so this is one instance, in memory.
// It is a test only because synctest needs one. Reads go on at 8,000 a second from 30 to 75 minutes.
func TestMassExpiryOverAnHour(t *testing.T) {
	if testing.Short() {
		t.Skip("22 million requests")
	}
	var peaks, totals []int
	simulated := contender{theirs.name, func(_ testing.TB, _ string, ttl time.Duration) (gin.HandlerFunc, func()) {
		return gincache.CacheByRequestURI(fixedTTLStore{}, ttl), func() {}
	}}
	for _, c := range []contender{simulated, ours} {
		synctest.Test(t, func(t *testing.T) {
			const keys, span = 10_000, 75 * time.Minute
			var runs load.Counts
			in := c.start(t, "", time.Hour, runs.Add)
			for id := range keys {
				in.get(t.Context(), id)
			}
			time.Sleep(ms)
			began := time.Now()
			for time.Sleep(30 * time.Minute); time.Since(began) < span; time.Sleep(10 * ms) {
				for range 80 {
					in.get(t.Context(), rand.IntN(keys))
				}
			}
			in.stop()
			peak, total := peakOf(&runs, began, span, 100*ms)
			t.Logf("%s: a peak of %d runs in 100 ms, and %d in all", c.name, peak, total)
			peaks, totals = append(peaks, peak), append(totals, total)
		})
	}
	if 10*peaks[1] > peaks[0] || 2*totals[1] > 3*totals[0] {
		t.Error("want a tenth of the peak, for at most 1.5 times the total")
	}
}

func BenchmarkHotKey(b *testing.B) {
	both(b, func(b *testing.B, c contender) {
		const span = 15 * time.Second
		var runs, sent, waited atomic.Int64
		var running load.Counts // the ends of handler runs
		fleet := c.fleet(b, redistest.Start(b).Addr, time.Second, func() { runs.Add(1); time.Sleep(20 * ms); running.Add() })
		fleet[0].get(b.Context(), 1)
		runs.Store(0)
		load.OpenLoop(2000, load.After(span), func(i int) {
			began := time.Now()
			fleet[i%4].get(b.Context(), 1)
			// A request waited for the handler if it took over 2 ms, and a run ended meanwhile.
			if sent.Add(1); time.Since(began) > 2*ms && running.Between(began, time.Now()) > 0 {
				waited.Add(1)
			}
		})
		b.ReportMetric(100*float64(waited.Load())/float64(sent.Load()), "%-waited")
		b.ReportMetric(float64(runs.Load())/span.Seconds(), "runs/ttl")
	})
}

func BenchmarkRollingRestart(b *testing.B) {
	both(b, func(b *testing.B, c contender) {
		var totals []float64
		for _, restart := range []bool{false, true} {
			var runs atomic.Int64
			var live [4]atomic.Pointer[instance]
			addr, work := redistest.Start(b).Addr, func() { runs.Add(1); time.Sleep(5 * ms) }
			fleet := c.fleet(b, addr, 5*time.Second, work)
			for i := range live {
				live[i].Store(fleet[i])
				if restart {
					time.AfterFunc(time.Duration(2+3*i)*time.Second, func() {
						old := live[i].Swap(c.start(b, addr, 5*time.Second, work))
						time.Sleep(100 * ms) // for its last requests
						old.stop()
					})
				}
			}
			storeTogether(b, fleet, 1000)
			runs.Store(0)
			load.OpenLoop(8000, load.After(14*time.Second), func(i int) { live[i%4].Load().get(b.Context(), rand.IntN(1000)) })
			totals = append(totals, float64(runs.Load()))
			for i := range live {
				live[i].Load().stop()
			}
		}
		b.ReportMetric(totals[0], "runs-steady")
		b.ReportMetric(100*(totals[1]/totals[0]-1), "%-more-with-restarts")
	})
}
