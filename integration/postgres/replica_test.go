//go:build unix

package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/internal/load"
	"github.com/avalanche/avalanche/internal/redistest"
	"github.com/avalanche/avalanche/nethttpmw"
)

func poolOf(t testing.TB, s *dbtest.Server) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), s.DSN)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

const rows = 20

// afterWrites writes the rows once each, while they are read from the replica through 4 instances. It returns how
// long after its write an old row was last served, and the runs after the writes.
func afterWrites(t *testing.T, primary, replica *pgxpool.Pool, settle time.Duration) (lastOld time.Duration, allRuns int64) {
	var runs [rows]atomic.Int64
	mux, url := http.NewServeMux(), redistest.StartOne(t).URL
	version := func(pool *pgxpool.Pool, statement string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			id, _ := strconv.Atoi(r.PathValue("id"))
			var n int
			if err := pool.QueryRow(r.Context(), statement, id).Scan(&n); err != nil {
				t.Error(err)
			}
			if r.Method == http.MethodGet {
				runs[id].Add(1)
			}
			w.Header().Set("Version", fmt.Sprint(n))
			w.WriteHeader(http.StatusOK)
		}
	}
	mux.Handle("GET /item/{id}", version(replica, "SELECT version FROM items WHERE id = $1"))
	mux.Handle("PUT /item/{id}", version(primary, "UPDATE items SET version = version + 1 WHERE id = $1 RETURNING version"))
	var instances []*httptest.Server
	for range 4 {
		cache, err := core.New(core.Config{
			RedisURL: url, RedisBudget: time.Second, SettleTime: settle, Logger: slog.New(slog.DiscardHandler),
			Rules: []core.Rule{{Route: "GET /item/{id}", TTL: time.Hour}},
		})
		must(t, err)
		instance := httptest.NewServer(nethttpmw.New(cache)(mux))
		defer func() { instance.Close(); must(t, cache.Close()) }()
		instances = append(instances, instance)
	}
	send := func(method string, instance, id int) (version int) {
		req, _ := http.NewRequest(method, fmt.Sprint(instances[instance%4].URL, "/item/", id), nil)
		req.Host = "shop.test"
		if res, err := instances[instance%4].Client().Do(req); err != nil {
			t.Error(err)
		} else {
			version, _ = strconv.Atoi(res.Header.Get("Version"))
			_ = res.Body.Close()
		}
		return version
	}

	var mu sync.Mutex
	var clients sync.WaitGroup
	for id := range rows {
		clients.Go(func() {
			send(http.MethodGet, id, id)
			time.Sleep(time.Duration(id) * 20 * time.Millisecond)
			runs[id].Store(0)
			written, at := send(http.MethodPut, id, id), time.Now()
			load.OpenLoop(40, load.After(4*time.Second), func(i int) {
				if since := time.Since(at); send(http.MethodGet, i, id) < written {
					mu.Lock()
					defer mu.Unlock()
					lastOld = max(lastOld, since)
				}
			})
			mu.Lock()
			defer mu.Unlock()
			allRuns += runs[id].Load()
		})
	}
	clients.Wait()
	return lastOld, allRuns
}

func TestAWriteIsSeenAlthoughReadsGoToADelayedReplica(t *testing.T) {
	server := startServer(t)
	server.Exec(`CREATE TABLE items AS SELECT id, 0 AS version FROM generate_series(0, 99) id`)
	primary, replica := poolOf(t, server), poolOf(t, server.StartReplica(500*time.Millisecond))

	lastOld, runs := afterWrites(t, primary, replica, 0)
	t.Logf("an old row was last served %v after its write; %d runs for %d rows", lastOld.Round(time.Millisecond), runs, rows)
	if lastOld >= 3*time.Second || runs > 2*rows+2 { // a reader that this machine stalls during a write makes a run of its own
		t.Error("want none after 3 s, and at most one run more than the first")
	}
	if lastOld, runs = afterWrites(t, primary, replica, core.Off); lastOld < 3*time.Second {
		t.Errorf("without SettleTime, old rows lasted only %v, with %d runs: is the replica delayed?", lastOld, runs)
	}
}
