//go:build unix

package sqltest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/integration/internal/testapp"
	"github.com/avalanche/avalanche/internal/dbtest"
)

const (
	firstName = "SELECT name FROM items WHERE id = 1"
	rename    = "UPDATE items SET name = 'c' WHERE id = 1"
)

func TestFills(t *testing.T) {
	cases(t, dbtest.Drivers, map[string]func(*database){
		"a write clears its own row and no other": func(d *database) {
			in := d.withItems().start(core.Config{})
			first, second := in.query(firstName).shows("a"), in.query("SELECT id, name FROM items WHERE id = ?", 2).shows("2,b")
			missing := in.query("SELECT id FROM items WHERE id = 4").shows("")
			d.exec(in.db, rename, "UPDATE items SET name = 'x' WHERE id = 9")
			second.isCached(true, true)
			missing.isCached(true, true)
			first.shows("c").isCached(true, true)
			d.exec(in.db, "INSERT INTO items (name) VALUES ('d'), ('e')")
			second.isCached(true, true)
			missing.shows("4")
		},
		"a page depends on a query that was a hit": func(d *database) {
			in := d.withItems().start(core.Config{})
			in.query(firstName).shows("a")
			other := in.query(firstName).shows("a")
			if runs := in.totals().Runs; runs != 1 {
				d.Errorf("%d runs", runs)
			}
			d.exec(in.db, rename)
			other.shows("c")
		},
		"without CacheQueries only the page is kept": func(d *database) {
			in := d.withItems().start(core.Config{Rules: []core.Rule{{Route: pagesRule.Route, TTL: time.Hour}}})
			p := in.query(firstName).shows("a").isCached(true, false)
			d.exec(in.db, rename)
			p.shows("c")
		},
		"a loader passes its rows on to a page": func(d *database) {
			in := d.withItems().start(core.Config{})
			names, err := core.NewLoader(in.cache, core.LoaderConfig[int, string]{Name: "name", Rule: core.Rule{TTL: time.Hour},
				Load: func(context.Context, int) (string, error) { return text(in.db, firstName), nil }})
			must(d, err)
			p := in.page(func() string { name, _ := names.Get(context.Background(), 1); return name }).shows("a").isCached(true, true)
			d.exec(in.db, rename)
			p.shows("c")
		},
		"reads on other goroutines count": func(d *database) {
			in, jobs := d.withItems().start(core.Config{}), make(chan chan string)
			defer close(jobs)
			go func() {
				for answer := range jobs {
					answer <- text(in.db, firstName)
				}
			}()
			byWorker := in.page(func() string { answer := make(chan string); jobs <- answer; return <-answer }).shows("a")
			byChild := in.page(func() (shown string) {
				var child sync.WaitGroup
				child.Go(func() { shown = text(in.db, "SELECT id, name FROM items WHERE id = 1") })
				child.Wait()
				return shown
			}).shows("1,a")
			byWorker.isCached(true, false)
			d.exec(in.db, "UPDATE items SET name = 'x' WHERE id = 2")
			byChild.isCached(true, true)
			byWorker.shows("a")
			d.exec(in.db, rename)
			byWorker.shows("c")
			byChild.shows("1,c")
		},
		"a failed query is no page": func(d *database) {
			in := d.start(core.Config{})
			p := in.page(func() string { return fmt.Sprint("found ", !strings.HasPrefix(text(in.db, firstName), "error")) })
			for range 50 { // which must not open the breaker either
				p.shows("found false")
			}
			if status := in.send("GET", p.name, false).Header().Get("Cache-Status"); !strings.Contains(status, "query-failed") {
				d.Error(status)
			}
			d.withItems()
			p.shows("found true")
		},
		"what a transaction has written is not kept": func(d *database) {
			in := d.withItems().start(core.Config{})
			tx, err := in.db.Begin()
			must(d, err)
			if in.page(func() string { return text(tx, firstName) }).shows("a").isCached(true, false); !strings.Contains(in.logged(), "in a transaction") {
				d.Errorf("no advice in %q", in.logged())
			}
			d.exec(tx, rename)
			var on querier = tx
			p := in.page(func() string { return text(on, firstName) }).shows("c")
			must(d, tx.Rollback())
			on = in.db
			p.shows("a")
		},
		"a write's own reads go to the database": func(d *database) {
			in := d.withItems().start(core.Config{Rules: []core.Rule{{Route: "/pages/{name}", TTL: time.Hour, CacheQueries: true}}})
			p := in.query(firstName).shows("a")
			d.exec(d.plain, rename)
			if got := in.send("POST", p.name, true).Body.String(); got != "c" {
				d.Errorf("got %q", got)
			}
		},
		"a read-only POST is answered from memory until it writes": func(d *database) {
			in := d.withItems().start(core.Config{Rules: []core.Rule{{Route: "POST /pages/{name}", TTL: time.Hour, CacheQueries: true, ReadOnly: true}}})
			search, mutation := in.query(firstName), in.page(func() string {
				d.exec(in.db, "DELETE FROM items WHERE id = 2")
				return text(in.db, firstName)
			})
			in.send("POST", search.name, false)
			d.exec(d.plain, rename)
			if got := in.send("POST", search.name, true).Body.String() + in.send("POST", mutation.name, true).Body.String(); got != "ac" {
				d.Errorf("got %q", got)
			}
		},
		"an invalidation by hand reaches the queries": func(d *database) {
			rule := pagesRule
			rule.Tags = []string{"page:{name}"}
			in := d.withItems().start(core.Config{Rules: []core.Rule{rule}})
			p := in.query(firstName).shows("a")
			for i, invalidate := range []func() error{
				func() error { return in.cache.Invalidate(d.Context(), "page:"+p.name) },
				func() error { return in.cache.InvalidateURL(d.Context(), "/pages/"+p.name) },
				func() error { in.send("PUT", p.name, true); return nil },
				func() error { return in.cache.InvalidateRule(d.Context(), rule.Route) },
				func() error { return in.cache.InvalidateAll(d.Context()) },
				func() error { return in.cache.Switch(rule.Route, false) },
			} {
				d.exec(d.plain, fmt.Sprintf("UPDATE items SET name = '%d'", i))
				must(d, invalidate())
				p.shows(fmt.Sprint(i))
			}
		},
		"a write to a page's path that passes sqlcache leaves its other queries": func(d *database) {
			in, writes := d.withItems().start(core.Config{}), false
			p := in.page(func() string {
				if writes {
					d.exec(in.db, "DELETE FROM items WHERE id = 2")
					return ""
				}
				return text(in.db, "SELECT id FROM items WHERE id = 1")
			}).shows("1")
			writes = true
			in.send("PUT", p.name, true)
			writes = false
			if p.shows("1"); in.totals().Runs != 1 {
				d.Errorf("%+v", in.totals())
			}
		},
		"what depends on the moment or takes locks is not cached": func(d *database) {
			in := d.withItems().start(core.Config{})
			for _, query := range d.own([]string{
				"SELECT id, CURRENT_TIMESTAMP FROM items", "pgx sqlite: SELECT id FROM items ORDER BY random()", "mysql: SELECT rand() FROM items",
				"sqlite: SELECT datetime('now') FROM items", "pgx: SELECT 'now'::timestamptz FROM items", "pgx: SELECT user FROM items",
				"mysql: SELECT @who FROM items", "pgx mysql: SELECT id FROM items FOR UPDATE", "mysql: SELECT id FROM items LOCK IN SHARE MODE", "SELECT 1",
			}) {
				p := in.query(query)
				if shown := p.guest(); strings.HasPrefix(shown, "error") {
					d.Error(shown)
				}
				p.isCached(true, false)
			}
		},
		"a temporary table is its connection's": func(d *database) {
			in := d.withItems().start(core.Config{})
			in.query(firstName).shows("a")
			conn, err := in.db.Conn(d.Context())
			must(d, err)
			defer func() { must(d, conn.Close()) }()
			d.exec(conn, "CREATE TEMPORARY TABLE items (id INT, name VARCHAR(40))", "INSERT INTO items VALUES (1, 'temporary')")
			own := in.page(func() string { return text(conn, firstName) })
			for range 2 {
				if shared, got := in.query(firstName).member(), own.member(); shared != "a" || got != "temporary" {
					d.Errorf("got %q and %q", shared, got)
				}
			}
		},
		"a long result is whole, and a page of many rows is still cleared": func(d *database) {
			in := d.withItems().start(core.Config{})
			for range 14 {
				d.exec(d.plain, "INSERT INTO items (name) SELECT name FROM items")
			}
			const all = "SELECT * FROM items ORDER BY id"
			whole := in.query(all).shows(text(d.plain, all)).isCached(true, false)
			byRow := func(db *sql.DB) (shown string) {
				for id := 1; id <= 3000; id += 2 {
					shown += text(db, d.spell("SELECT id, name FROM items WHERE id IN (?, ?) ORDER BY id"), id, id+1)
				}
				return shown
			}
			each := in.page(func() string { return byRow(in.db) }).shows(byRow(d.plain)).isCached(true, true)
			d.exec(in.db, "UPDATE items SET name = 'z' WHERE id = 2999")
			whole.shows(text(d.plain, all))
			each.shows(byRow(d.plain))
		},
		"a hot row is still cached in a flood of others": func(d *database) {
			in := d.withItems().start(core.Config{})
			byID := func(id int) string { return text(in.db, d.spell("SELECT name FROM items WHERE id = ?"), id) }
			in.page(func() string {
				for id := range 5000 {
					byID(100 + id)
				}
				for range 1000 {
					byID(1)
				}
				return ""
			}).member()
			if sum := in.totals(); sum.Hits < 850 {
				d.Errorf("%+v", sum)
			}
		},
		"a crowd makes one query": func(d *database) {
			in := d.withItems().start(core.Config{})
			p := in.query(firstName)
			var crowd sync.WaitGroup
			for range 50 {
				crowd.Go(func() { p.member() })
			}
			if crowd.Wait(); in.totals().Runs != 1 {
				d.Errorf("%+v", in.totals())
			}
		},
	})
}

func TestOnServers(t *testing.T) {
	cases(t, []string{"pgx", "mysql"}, map[string]func(*database){
		"an old snapshot is not kept": func(d *database) {
			in := d.withItems().start(core.Config{})
			tx, err := in.db.BeginTx(d.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
			must(d, err)
			var on querier = tx
			text(tx, firstName)
			d.exec(in.db, rename)
			p := in.page(func() string { return text(on, firstName) }).shows("a")
			must(d, tx.Commit())
			on = in.db
			p.shows("c")
		},
		"it starts without the database, and serves hits without it": func(d *database) {
			d.withItems().server.Stop()
			in := d.start(core.Config{})
			p := in.page(func() string { return strings.SplitN(text(in.db, firstName), ":", 2)[0] }).shows("error")
			if in.cache.Stats().Rules[0].Failures == 0 || in.db.Ping() == nil {
				d.Error("nothing has failed")
			}
			d.server.Restart()
			p.shows("a")
			d.server.Stop()
			p.shows("a")
			d.server.Restart()
			d.exec(in.db, rename)
			p.shows("c")
		},
		"a write that commits after its caller has given up is seen": func(d *database) {
			in := d.withItems().start(core.Config{})
			p := in.query(firstName).shows("a")
			lock, err := d.plain.Begin()
			must(d, err)
			d.exec(lock, "UPDATE items SET views = 1")
			ctx, cancel := context.WithTimeout(d.Context(), 100*time.Millisecond)
			defer cancel()
			if _, err := in.db.ExecContext(ctx, rename); !errors.Is(err, context.DeadlineExceeded) {
				d.Fatal(err)
			}
			p.shows("a")
			must(d, lock.Rollback())
			d.exec(d.plain, rename) // pgx has cancelled its own, so this stands for one whose cancellation came too late
			eventually(d, "it is seen", func() bool { return p.guest() == "c" && p.member() == "c" })
		},
	})
}

func TestAReplicasRowsAreReadAgain(t *testing.T) {
	primary := newDatabase(t, dbtest.StartPostgres(t)).withItems()
	replica := *primary
	replica.dsn = strings.Replace(primary.server.StartReplica(500*time.Millisecond).DSN, "postgres", "test1", 1)
	in := replica.start(core.Config{})
	writer := open(t, in.cache, primary)
	p := in.query(firstName).shows("a")
	fromPrimary := in.page(func() string { return text(writer, firstName) })
	primary.exec(writer, rename)
	p.shows("a")
	fromPrimary.shows("c")
	eventually(t, "the write is seen", func() bool { return p.guest() == "c" && p.member() == "c" })
	fromPrimary.isCached(true, true)
	if runs := in.totals().Runs; runs > 4 {
		t.Errorf("%d runs, where the primary's read needed no second one", runs)
	}
}

func TestEveryRouterAttributesQueries(t *testing.T) {
	server := dbtest.Start(t, "sqlite")
	for _, router := range testapp.Routers {
		d := newDatabase(t, server).withItems()
		in, reading, read := d.start(core.Config{}), make(chan bool), make(chan bool)
		app := httptest.NewServer(testapp.New(router, []testapp.Layer{{Cache: in.cache}},
			testapp.Route{Pattern: "GET /pages/{name}", Handler: func(w http.ResponseWriter, _ *http.Request) {
				if in.runs.Add(1) == 1 {
					reading <- true
					<-read
				}
				_, _ = fmt.Fprint(w, text(in.db, "SELECT id, name FROM items WHERE id = 1"))
			}},
			testapp.Route{Pattern: "GET /other", Handler: func(http.ResponseWriter, *http.Request) { text(in.db, "SELECT * FROM items") }},
		))
		get := func(path string) string {
			res, err := http.Get(app.URL + path)
			if err != nil {
				return err.Error()
			}
			defer func() { _ = res.Body.Close() }()
			body, _ := io.ReadAll(res.Body)
			return string(body)
		}
		go func() { <-reading; get("/other"); read <- true }() // whose read is none of the fill's
		got := get("/pages/1")
		d.exec(in.db, "DELETE FROM items WHERE id = 2")
		got += get("/pages/1")
		d.exec(in.db, rename)
		if got += get("/pages/1"); got != "1,a1,a1,c" || in.runs.Load() != 2 {
			t.Errorf("%s: got %q in %d runs", router, got, in.runs.Load())
		}
		app.Close()
	}
}
