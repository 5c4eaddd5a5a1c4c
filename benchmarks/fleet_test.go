package benchmarks

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gincache "github.com/chenyahui/gin-cache"
	"github.com/chenyahui/gin-cache/persist"
	"github.com/gin-gonic/gin"
	redisv8 "github.com/go-redis/redis/v8"
	"github.com/redis/go-redis/v9"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/internal/bench"
	"github.com/avalanche/avalanche/internal/redistest"
)

const ms = time.Millisecond

// A contender is a cache with default settings, on a Redis if one is given.
type contender struct {
	name string
	open func(b testing.TB, redisAddr string, ttl time.Duration) (middleware gin.HandlerFunc, stop func())
}

var (
	theirs = contender{"gin-cache", func(_ testing.TB, redisAddr string, ttl time.Duration) (gin.HandlerFunc, func()) {
		if redisAddr == "" {
			store := persist.NewMemoryStore(ttl)
			return gincache.CacheByRequestURI(store, ttl), func() { _ = store.Cache.Close() }
		}
		client := redisv8.NewClient(&redisv8.Options{Addr: redisAddr})
		return gincache.CacheByRequestURI(persist.NewRedisStore(client), ttl), func() { _ = client.Close() }
	}}
	ours = contender{"avalanche", func(b testing.TB, redisAddr string, ttl time.Duration) (gin.HandlerFunc, func()) {
		cfg := avalanche.Config{Rules: []avalanche.Rule{{Route: publicRule.Route, TTL: ttl, Public: true}}}
		if redisAddr != "" {
			cfg.Redis = redis.NewClient(&redis.Options{Addr: redisAddr})
			b.Cleanup(func() { _ = cfg.Redis.Close() })
		}
		cache := bench.Cache(b, cfg)
		return avalanche.Gin(cache), func() { _ = cache.Close() }
	}}
)

func both(b *testing.B, run func(*testing.B, contender)) {
	for _, c := range []contender{theirs, ours} {
		b.Run(c.name, func(b *testing.B) { run(b, c) })
	}
}

// An instance is a gin app whose requests arrive in process, as if from an http.Server. Start is never called.
type instance struct {
	server *http.Server
	stop   func()
}

// start runs work before each handler run.
func (c contender) start(b testing.TB, redisAddr string, ttl time.Duration, work func()) *instance {
	middleware, stop := c.open(b, redisAddr, ttl)
	stop = sync.OnceFunc(stop)
	b.Cleanup(stop)
	return &instance{&http.Server{Handler: bench.Gin(oneKiB, middleware, func(*gin.Context) { work() })}, stop}
}

func (c contender) fleet(b testing.TB, redisAddr string, ttl time.Duration, work func()) (all []*instance) {
	for range 4 {
		all = append(all, c.start(b, redisAddr, ttl, work))
	}
	time.Sleep(100 * ms) // for the connections
	return all
}

var template = httptest.NewRequest(http.MethodGet, "/", nil)

func (in *instance) get(ctx context.Context, id int) *bench.Client {
	r := template.WithContext(context.WithValue(ctx, http.ServerContextKey, in.server))
	r.RequestURI = "/products/" + strconv.Itoa(id)
	r.URL = new(*template.URL)
	r.URL.Path = r.RequestURI
	var client bench.Client
	client.Do(in.server.Handler, r)
	return &client
}

func crowd(n int, each func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { each(i) })
	}
	wg.Wait()
}

func BenchmarkStampede(b *testing.B) {
	both(b, func(b *testing.B, c contender) {
		var runs atomic.Int64
		fleet := c.fleet(b, redistest.Start(b).Addr, time.Second, func() { runs.Add(1); time.Sleep(50 * ms) })
		for _, state := range []string{"cold", "expired"} {
			runs.Store(0)
			crowd(1000, func(i int) { fleet[i%4].get(b.Context(), 1) })
			b.ReportMetric(float64(runs.Load()), "runs-"+state)
			time.Sleep(3 * time.Second)
		}
	})
}

// BenchmarkRedisRead has a new instance read entries that another stored, each once.
// The contenders take turns, so that the machine's drift favours neither, and the medians are reported.
func BenchmarkRedisRead(b *testing.B) {
	const entries, rounds = 30_000, 9
	addr := redistest.Start(b).Addr
	var runs atomic.Int64
	readAll := func(c contender, callers int) (perSecond float64) {
		in := c.start(b, addr, time.Hour, func() { runs.Add(1) })
		defer in.stop()
		began := time.Now()
		crowd(callers, func(caller int) {
			var client bench.Client
			r := bench.Request("/", nil)
			for id := caller; id < entries; id += callers {
				r.RequestURI = "/products/" + strconv.Itoa(id)
				r.URL.Path = r.RequestURI
				client.Do(in.server.Handler, r)
			}
		})
		return entries / time.Since(began).Seconds()
	}
	readAll(theirs, 16)
	readAll(ours, 16)
	for _, callers := range []int{1, 64} {
		rates := map[string][]float64{}
		for range rounds {
			for _, c := range []contender{theirs, ours} {
				rates[c.name] = append(rates[c.name], readAll(c, callers))
			}
		}
		reportMedians(b, rates, "-"+strconv.Itoa(callers)+"-callers-reads/s")
	}
	if runs.Load() != 2*entries {
		b.Errorf("%d reads were misses", runs.Load()-2*entries)
	}
}

func reportMedians(b *testing.B, samples map[string][]float64, unit string) {
	for name, all := range samples {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], name+unit)
	}
}
