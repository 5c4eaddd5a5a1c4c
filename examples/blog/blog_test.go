//go:build unix

package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"gorm.io/gorm/logger"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/sqlcache"
)

const users, posts = 200, 1000

var requests = flag.Int("requests", 40_000, "in each run of BenchmarkQueries")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is the blog on a socket, with or without the cache.
type site struct {
	logger.Interface
	*httptest.Server
	cache *avalanche.Cache
	db    *sql.DB
	asked atomic.Uint64 // statements of GORM's
}

func (s *site) Trace(context.Context, time.Time, func() (string, int64), error) { s.asked.Add(1) }

// start takes nil for no cache.
func start(t testing.TB, driver, dsn string, cfg *avalanche.Config) *site {
	gin.SetMode(gin.ReleaseMode)
	s, r := &site{Interface: logger.Discard}, gin.New()
	var err error
	if cfg == nil {
		s.db, err = sql.Open(driver, dsn)
	} else {
		cfg.Rules = rules
		s.cache, err = avalanche.New(*cfg)
		must(t, err)
		t.Cleanup(func() { must(t, s.cache.Close()) })
		s.db, err = sqlcache.Open(s.cache, driver, dsn)
		r.Use(avalanche.Gin(s.cache))
	}
	must(t, err)
	orm, err := openORM(driver, s.db)
	must(t, err)
	must(t, seed(orm, users, posts))
	orm.Logger = s
	(&blog{orm}).route(r)
	s.Server = httptest.NewServer(r)
	s.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = 64
	t.Cleanup(func() { s.Close(); must(t, s.db.Close()) })
	return s
}

// queries counts the statements that have reached the database since the start.
func (s *site) queries() uint64 {
	count := s.asked.Load()
	if s.cache != nil {
		for _, statement := range s.cache.Stats().SQL.Statements {
			count -= statement.Hits
		}
	}
	return count
}

type request struct{ method, path, form, token string }

func (s *site) send(r request) string {
	req, _ := http.NewRequest(r.method, s.URL+"/api"+r.path, strings.NewReader(r.form))
	if r.token != "" {
		req.Header.Set("Authorization", "Token "+r.token)
	}
	if r.form != "" {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	res, err := s.Client().Do(req)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = res.Body.Close() }()
	body, _ := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", string(body))
}

// traffic has Zipf's law in who asks and what for. Half of the reads are signed in.
func traffic(seed uint64, writeShare float64) func() request {
	random := rand.New(rand.NewPCG(seed, 2))
	zipf := func(n uint64) func() uint64 {
		z := rand.NewZipf(random, 1.1, 1, n-1)
		return func() uint64 { return z.Uint64() + 1 }
	}
	user, post, tag, page := zipf(users), zipf(posts), zipf(tagCount), zipf(20)
	return func() request {
		r := request{method: "GET", token: fmt.Sprint("token-", user())}
		slug, name, n := fmt.Sprint("/posts/post-", post()), fmt.Sprint("/users/user-", user()), random.IntN(100)
		if random.Float64() < writeShare {
			r.method, r.path, r.form = write(n, slug, name, random)
			return r
		}
		if random.IntN(2) == 0 {
			r.token = ""
		}
		switch {
		case n < 20:
			r.path = fmt.Sprint("/posts?page=", page()-1)
		case n < 30:
			r.path = fmt.Sprint("/posts?tag=tag-", tag())
		case n < 35 && r.token != "":
			r.path = "/posts?feed=1"
		case n < 65:
			r.path = slug
		case n < 85:
			r.path = slug + "/comments"
		case n < 95:
			r.path = name
		default:
			r.path = "/tags"
		}
		return r
	}
}

func write(n int, slug, name string, random *rand.Rand) (method, path, form string) {
	word := random.Uint64()
	switch {
	case n < 35:
		return "POST", slug + "/like", ""
	case n < 45:
		return "DELETE", slug + "/like", ""
	case n < 70:
		return "POST", slug + "/comments", fmt.Sprint("body=", word)
	case n < 73:
		return "DELETE", fmt.Sprint("/comments/", 1+random.IntN(3*posts)), ""
	case n < 81:
		return "POST", name + "/follow", ""
	case n < 84:
		return "DELETE", name + "/follow", ""
	case n < 90:
		return "POST", "/posts", fmt.Sprint("slug=new-", word, "&title=New&tag=tag-", 1+random.IntN(tagCount))
	case n < 96:
		return "PUT", slug, fmt.Sprint("title=", word)
	case n < 97:
		return "DELETE", fmt.Sprint("/posts/post-", 1+random.IntN(posts)), ""
	}
	return "PUT", "/me", fmt.Sprint("bio=", word)
}

// compare sends each read to both sites, and each write to the cached one.
// It returns the share of the queries that the cache has let through, writes included.
func compare(t testing.TB, count int, writeShare float64, plain, cached *site) float64 {
	next, ofWrites := traffic(1, writeShare), uint64(0)
	for range count {
		r := next()
		before := cached.asked.Load()
		got := cached.send(r)
		if r.method != "GET" {
			ofWrites += cached.asked.Load() - before
		} else if want := plain.send(r); got != want {
			t.Fatalf("%v\ngot  %s\nwant %s", r, got, want)
		}
		if !strings.HasPrefix(got, "200") && !strings.HasPrefix(got, "404") {
			t.Fatalf("%v: %s", r, got)
		}
	}
	return float64(cached.queries()) / float64(plain.queries()+ofWrites)
}

func TestTheBlogAnswersAsItDoesWithoutTheCache(t *testing.T) {
	drivers := dbtest.Drivers
	if testing.Short() {
		drivers = drivers[:1]
	}
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) {
			dsn := dbtest.Start(t, driver).NewDatabase()
			cached := start(t, driver, dsn, &avalanche.Config{})
			if share := compare(t, 600, 0.1, start(t, driver, dsn, nil), cached); share > 0.6 {
				t.Errorf("it made %.0f%% of the queries", 100*share)
			}
		})
	}
}

// clearByTable adds triggers that change nothing, but for which sqlcache must clear a whole table at each write.
func clearByTable(t testing.TB, db *sql.DB) {
	for _, table := range []string{"users", "posts", "comments", "tags", "post_tags", "likes", "follows"} {
		for _, verb := range []string{"insert", "update", "delete"} {
			_, err := db.Exec(fmt.Sprintf("CREATE TRIGGER %s_%s AFTER %[2]s ON %[1]s BEGIN DELETE FROM %[1]s WHERE 0; END", table, verb))
			must(t, err)
		}
	}
}

// BenchmarkQueries counts from a cold start, and compares every body.
func BenchmarkQueries(b *testing.B) {
	server := dbtest.Start(b, "sqlite")
	for _, percent := range []float64{1, 5, 20} {
		for _, clears := range []string{"rows", "tables"} {
			b.Run(fmt.Sprint(percent, "%writes/", clears), func(b *testing.B) {
				dsn := server.NewDatabase()
				cached := start(b, "sqlite", dsn, &avalanche.Config{})
				if clears == "tables" {
					clearByTable(b, cached.db)
				}
				b.ReportMetric(100*compare(b, *requests, percent/100, start(b, "sqlite", dsn, nil), cached), "%queries")
			})
		}
	}
}

// BenchmarkThroughput has 8 clients take turns between the two sites on one PostgreSQL, a second each.
func BenchmarkThroughput(b *testing.B) {
	server := dbtest.StartPostgres(b)
	for name, cfg := range map[string]*avalanche.Config{"usual": {}, "nothing-hits": {Memory: 16 << 10}} {
		b.Run(name, func(b *testing.B) {
			dsn := server.NewDatabase()
			sites := []*site{start(b, "pgx", dsn, cfg), start(b, "pgx", dsn, nil)}
			var answered [2]atomic.Int64
			const turns = 40
			for turn := range uint64(turns) {
				var clients sync.WaitGroup
				for client := range uint64(8) {
					clients.Go(func() {
						for next, ends := traffic(turn*8+client, 0.01), time.Now().Add(time.Second); time.Now().Before(ends); {
							if r := next(); strings.HasPrefix(sites[turn%2].send(r), "5") {
								b.Errorf("%v has failed", r)
							}
							answered[turn%2].Add(1)
						}
					})
				}
				clients.Wait()
			}
			cached, plain := float64(answered[0].Load()), float64(answered[1].Load())
			b.ReportMetric(cached/(turns/2), "cached/s")
			b.ReportMetric(plain/(turns/2), "plain/s")
			b.ReportMetric(cached/plain, "ratio")
			b.ReportMetric(100*(float64(sites[0].queries())/cached)/(float64(sites[1].queries())/plain), "%queries")
		})
	}
}
