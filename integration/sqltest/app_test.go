//go:build unix

package sqltest

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/nethttpmw"
	"github.com/avalanche/avalanche/sqlcache"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// database is an empty one, with a handle that the cache knows nothing of.
type database struct {
	testing.TB
	server      *dbtest.Server
	driver, dsn string
	plain       *sql.DB
}

func newDatabase(t testing.TB, server *dbtest.Server) *database {
	d := &database{TB: t, server: server, driver: server.Driver, dsn: server.NewDatabase()}
	var err error
	d.plain, err = sql.Open(d.driver, d.dsn)
	must(t, err)
	t.Cleanup(func() { _ = d.plain.Close() })
	return d
}

// cases runs each in a database of its own, on one server for each of drivers.
func cases(t *testing.T, drivers []string, all map[string]func(*database)) {
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) {
			server := dbtest.Start(t, driver)
			for name, test := range all {
				t.Run(name, func(t *testing.T) { test(newDatabase(t, server)) })
			}
		})
	}
}

// spell puts a statement into the database's dialect.
func (d *database) spell(statement string) string {
	statement = strings.NewReplacer(
		"SERIAL", map[string]string{"sqlite": "INTEGER", "mysql": "INT AUTO_INCREMENT", "pgx": "SERIAL"}[d.driver],
		"NOCASE_TEXT", map[string]string{"sqlite": "TEXT COLLATE NOCASE", "mysql": "VARCHAR(40)", "pgx": "citext"}[d.driver],
	).Replace(statement)
	for n := 1; d.driver == "pgx" && strings.Contains(statement, "?"); n++ {
		statement = strings.Replace(statement, "?", "$"+strconv.Itoa(n), 1)
	}
	return statement
}

type execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (d *database) exec(on execer, statements ...string) {
	d.Helper()
	for _, statement := range statements {
		if _, err := on.ExecContext(context.Background(), d.spell(statement)); err != nil {
			d.Fatalf("%s: %v", statement, err)
		}
	}
}

func (d *database) withItems() *database {
	d.exec(d.plain, "CREATE TABLE items (id SERIAL PRIMARY KEY, name VARCHAR(40), views INT DEFAULT 0)", "INSERT INTO items (name) VALUES ('a'), ('b')")
	return d
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// text runs a query without a context, as most apps do.
func text(on querier, query string, args ...any) string {
	return format(on.QueryContext(context.Background(), query, args...))
}

func format(rows *sql.Rows, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	defer func() { _ = rows.Close() }()
	names, _ := rows.Columns()
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	var lines []string
	for rows.Next() && err == nil {
		err = rows.Scan(targets...)
		var fields []string
		for _, value := range values {
			fields = append(fields, value.String)
		}
		lines = append(lines, strings.Join(fields, ","))
	}
	if err = cmp.Or(err, rows.Err()); err != nil {
		return "error: " + err.Error()
	}
	return strings.Join(lines, ";")
}

var pagesRule = core.Rule{Route: "GET /pages/{name}", TTL: time.Hour, CacheQueries: true}

// instance is one process of an app, whose pages are functions of the test's.
type instance struct {
	*database
	cache *core.Cache
	db    *sql.DB
	app   http.Handler
	pages sync.Map // of func() string, by name
	runs  atomic.Int64

	logMu sync.Mutex
	log   bytes.Buffer
}

func (in *instance) Write(line []byte) (int, error) {
	in.logMu.Lock()
	defer in.logMu.Unlock()
	return in.log.Write(line)
}

func (in *instance) logged() string {
	in.logMu.Lock()
	defer in.logMu.Unlock()
	return in.log.String()
}

func (d *database) start(cfg core.Config) *instance {
	in := &instance{database: d}
	cfg.Logger, cfg.RedisBudget = slog.New(slog.NewTextHandler(in, nil)), 10*time.Second
	if cfg.Rules == nil {
		cfg.Rules = []core.Rule{pagesRule}
	}
	var err error
	in.cache, err = core.New(cfg)
	must(d, err)
	in.db, err = sqlcache.Open(in.cache, d.driver, d.dsn)
	must(d, err)
	in.db.SetMaxIdleConns(8)
	d.Cleanup(func() { _, _ = in.db.Close(), in.cache.Close() })
	in.app = nethttpmw.New(in.cache)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in.runs.Add(1)
		page, _ := in.pages.Load(strings.TrimPrefix(r.URL.Path, "/pages/"))
		_, _ = fmt.Fprint(w, page.(func() string)())
	}))
	must(d, in.cache.Start(d.Context(), in.app))
	return in
}

func (in *instance) send(method, name string, signedIn bool) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/pages/"+name, nil)
	if signedIn {
		r.Header.Set("Authorization", "Bearer member")
	}
	in.app.ServeHTTP(w, r)
	return w
}

// page is one of an instance's.
type page struct {
	*instance
	name string
}

var pageCount atomic.Int64

func (in *instance) page(render func() string) page {
	p := page{in, fmt.Sprint("p", pageCount.Add(1))}
	in.pages.Store(p.name, render)
	return p
}

func (in *instance) query(query string, args ...any) page {
	return in.page(func() string { return text(in.db, in.spell(query), args...) })
}

func (p page) guest() string  { return p.send(http.MethodGet, p.name, false).Body.String() }
func (p page) member() string { return p.send(http.MethodGet, p.name, true).Body.String() }

// shows checks what a guest and a member get.
func (p page) shows(want string) page {
	p.Helper()
	if guest, member := p.guest(), p.member(); guest != want || member != want {
		p.Errorf("a guest got %.200q and a member %.200q, want %.200q", guest, member, want)
	}
	return p
}

// isCached checks whether a guest gets the page, and a member its queries, without the database.
func (p page) isCached(wantPage, wantQueries bool) page {
	p.Helper()
	runs := p.runs.Load()
	if p.guest(); (p.runs.Load() == runs) != wantPage {
		p.Errorf("the page is cached: %v", !wantPage)
	}
	before := p.totals().Runs
	if p.member(); (p.totals().Runs == before) != wantQueries {
		p.Errorf("its queries are cached: %v\n%s%+v", !wantQueries, p.logged(), p.cache.Stats().SQL)
	}
	return p
}

func (in *instance) totals() (sum core.StatementStats) {
	for _, s := range in.cache.Stats().SQL.Statements {
		if !s.Writes {
			sum.Hits, sum.Runs = sum.Hits+s.Hits, sum.Runs+s.Runs
		}
	}
	return sum
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came true that ", what)
		}
	}
}
