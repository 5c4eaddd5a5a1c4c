//go:build unix

package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/ginmw"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/internal/redistest"
)

const ms = time.Millisecond

// setup is an app and its clients. Every request is for a new URL, so the cache saves no query.
type setup struct {
	driver         string // "pgxpool" or "database/sql"
	pool           int    // 0 for no limit
	ignoresContext bool
	query          time.Duration // on average
	exponential    bool
	computes       bool // the query uses the processor instead of sleeping
	instances      int
	redis          bool
	rules          int
	patience       time.Duration
	signedIn       bool
	thinks         time.Duration // the handler's time away from the database
}

func (s setup) String() string {
	choose := func(condition bool, yes, no string) string { return map[bool]string{true: yes, false: no}[condition] }
	return fmt.Sprintf("%s, %s, %s, %s %v%s, %d instances%s, %d rules, clients wait %v",
		s.driver, choose(s.pool > 0, fmt.Sprint("pool ", s.pool), "no limit"), choose(s.ignoresContext, "no context", "context"),
		choose(s.exponential, "exponential", "even"), s.query, choose(s.computes, " of CPU", ""), s.instances, choose(s.redis, " on Redis", ""),
		s.rules, s.patience)
}

// capacity is how many sleeping queries a second the connections have room for.
func (s setup) capacity() float64 {
	return float64(min(cmp.Or(s.pool*s.instances, dbtest.MaxConnections), dbtest.MaxConnections)) / s.query.Seconds()
}

type queryFunc func(ctx context.Context, took time.Duration) error

func (s setup) connect(t testing.TB, db *dbtest.Server) queryFunc {
	const sleep = `SELECT pg_sleep($1) FROM products`
	const compute = `SELECT sum(sqrt(n)) FROM products, generate_series(1, ($1::float8 * 1e7)::int) n`
	statement := map[bool]string{false: sleep, true: compute}[s.computes]
	if s.driver == "pgxpool" {
		pool, err := pgxpool.New(context.Background(), fmt.Sprint(db.DSN, " pool_max_conns=", cmp.Or(s.pool, 100_000)))
		must(t, err)
		t.Cleanup(pool.Close)
		return func(ctx context.Context, took time.Duration) error {
			_, err := pool.Exec(ctx, statement, took.Seconds())
			return err
		}
	}
	pool, err := sql.Open("pgx", db.DSN)
	must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	if pool.SetMaxOpenConns(s.pool); s.pool > 0 {
		pool.SetMaxIdleConns(s.pool)
	}
	return func(ctx context.Context, took time.Duration) error {
		_, err := pool.ExecContext(ctx, statement, took.Seconds())
		return err
	}
}

type app struct {
	setup
	urls   []string
	client *http.Client
	ctx    context.Context // ends what is left when the run is over
	end    func()

	mu       sync.Mutex
	requests []request
	full     map[int64]bool // tenths of a second in which PostgreSQL refused a connection
}

type request struct {
	sent, took time.Duration
	ok         bool
}

func (s setup) start(t testing.TB, db *dbtest.Server, cached bool) *app {
	gin.SetMode(gin.ReleaseMode)
	// HTTP/2, since a connection for each waiting client would use up the file descriptors.
	var h2 http.Protocols
	h2.SetUnencryptedHTTP2(true)
	a := &app{setup: s, full: map[int64]bool{}, client: &http.Client{Transport: &http.Transport{Protocols: &h2}}}
	a.ctx, a.end = context.WithCancel(context.Background())
	config := core.Config{Logger: slog.New(slog.DiscardHandler)}
	for i := range s.rules {
		config.Rules = append(config.Rules, core.Rule{Route: fmt.Sprintf("GET /route%d/{id}", i), TTL: time.Minute})
	}
	if s.redis && cached {
		config.RedisURL = redistest.StartOne(t).URL
	}
	for range s.instances {
		router, query := gin.New(), s.connect(t, db)
		if cached {
			cache, err := core.New(config)
			must(t, err)
			t.Cleanup(func() { _ = cache.Close() })
			router.Use(ginmw.New(cache))
		}
		for i := range s.rules {
			router.GET(fmt.Sprintf("/route%d/:id", i), func(c *gin.Context) { a.handle(c, query) })
		}
		listener := httptest.NewUnstartedServer(router)
		listener.Config.Protocols, listener.Config.HTTP2 = &h2, &http.HTTP2Config{MaxConcurrentStreams: 100_000}
		listener.Start()
		a.get(listener.URL) // opens the connection
		t.Cleanup(func() { a.end(); a.client.CloseIdleConnections(); listener.CloseClientConnections(); listener.Close() })
		a.urls = append(a.urls, listener.URL)
	}
	return a
}

func (a *app) handle(c *gin.Context, query queryFunc) {
	ctx := map[bool]context.Context{false: c.Request.Context(), true: a.ctx}[a.ignoresContext]
	took, _ := time.ParseDuration(c.Query("takes"))
	time.Sleep(a.thinks)
	err := query(ctx, took)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "53300" {
		a.mu.Lock()
		a.full[time.Now().UnixMilli()/100] = true
		a.mu.Unlock()
	}
	c.String(map[bool]int{true: http.StatusOK, false: http.StatusInternalServerError}[err == nil], "product")
}

// arrivals are random times with the given rate, and the same for one seed.
func arrivals(random *rand.Rand, from, to time.Duration, perSecond float64) (times []time.Duration) {
	for at := from; ; times = append(times, at) {
		if at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)); at >= to {
			return times
		}
	}
}

// offer sends each request at its time, whether or not earlier ones have been answered.
// It waits for those sent from waitFrom on, and then hangs up on the rest.
func (a *app) offer(seed uint64, began time.Time, times []time.Duration, waitFrom time.Duration) {
	random := rand.New(rand.NewPCG(seed, 2))
	var all, awaited sync.WaitGroup
	for i, at := range slices.Sorted(slices.Values(times)) {
		share := 0.9 + 0.2*random.Float64()
		if a.exponential {
			share = random.ExpFloat64()
		}
		url := fmt.Sprintf("%s/route%d/%d?takes=%dus", a.urls[random.IntN(len(a.urls))], random.IntN(a.rules), i, int(share*float64(a.query.Microseconds())))
		time.Sleep(time.Until(began.Add(at)))
		map[bool]*sync.WaitGroup{false: &all, true: &awaited}[at >= waitFrom].Go(func() {
			ok := a.get(url)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.requests = append(a.requests, request{at, time.Since(began) - at, ok})
		})
	}
	awaited.Wait()
	a.end()
	all.Wait()
}

func (a *app) get(url string) bool {
	ctx, cancel := context.WithTimeout(a.ctx, a.patience)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if a.signedIn {
		req.Header.Set("Authorization", "Bearer ann")
	}
	res, err := a.client.Do(req)
	if err != nil {
		return false
	}
	defer func() { _ = res.Body.Close() }()
	_, err = io.Copy(io.Discard, res.Body)
	return err == nil && res.StatusCode == http.StatusOK
}

func (a *app) count(matches func(request) bool) (n int) {
	for _, r := range a.requests {
		if matches(r) {
			n++
		}
	}
	return n
}

// p99 is over all requests, also those that failed.
func (a *app) p99() time.Duration {
	slices.SortFunc(a.requests, func(x, y request) int { return cmp.Compare(x.took, y.took) })
	return a.requests[len(a.requests)*99/100].took.Round(ms)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t testing.TB) *dbtest.Server {
	s := dbtest.StartPostgres(t)
	s.Exec(`CREATE TABLE products AS SELECT 1 AS id`)
	return s
}
