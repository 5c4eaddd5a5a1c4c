//go:build unix

package sqltest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/internal/load"
	"github.com/avalanche/avalanche/internal/redistest"
	"github.com/avalanche/avalanche/sqlcache"
	"github.com/avalanche/avalanche/sqlcache/pgxcache"
)

// instant answers statements about items at once, so that what is added to them is not lost in a database's noise.
type instant struct{ bare }

type instantConn struct{ driver.Conn }

type oneRow struct{ done bool }

func (i instant) Connect(context.Context) (driver.Conn, error) {
	conn, err := i.inner.Open(i.dsn)
	return instantConn{conn}, err
}

func (c instantConn) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), nil
}

func (c instantConn) QueryContext(_ context.Context, query string, _ []driver.NamedValue) (driver.Rows, error) {
	if strings.HasPrefix(query, "SELECT id, name") {
		return new(oneRow), nil
	}
	return nil, driver.ErrSkip
}

func (*oneRow) Columns() []string { return []string{"id", "name"} }
func (*oneRow) Close() error      { return nil }

func (r *oneRow) Next(dest []driver.Value) error {
	if r.done {
		return io.EOF
	}
	dest[0], dest[1], r.done = int64(1), "a", true
	return nil
}

const byID = "SELECT id, name FROM items WHERE id = $1 AND name IS NOT NULL ORDER BY id LIMIT 1"

// loop runs a benchmark's loop inside a member's request.
func (in *instance) loop(b *testing.B, name, method string, each func(i int) error) {
	b.Run(name, func(b *testing.B) {
		in.send(method, in.page(func() string {
			for i := 0; b.Loop(); i++ {
				if err := each(i); err != nil {
					b.Fatal(err)
				}
			}
			return ""
		}).name, true)
	})
}

func BenchmarkAdded(b *testing.B) {
	d := newDatabase(b, dbtest.Start(b, "sqlite")).withItems()
	in, connector := d.start(core.Config{}), instant{bare{d.plain.Driver(), d.dsn}}
	var id int
	var name string
	for _, side := range []struct {
		name string
		db   *sql.DB
	}{{"plain", sql.OpenDB(connector)}, {"sqlcache", sqlcache.OpenDB(in.cache, connector)}} {
		db := side.db
		b.Cleanup(func() { _ = db.Close() })
		read := func(i int) error { return db.QueryRow(byID, i).Scan(&id, &name) }
		in.loop(b, "read/"+side.name, "POST", read)
		in.loop(b, "inlined/"+side.name, "POST", func(i int) error {
			return db.QueryRow(strings.Replace(byID, "$1", fmt.Sprint(i), 1)).Scan(&id, &name)
		})
		in.loop(b, "miss/"+side.name, "GET", read)
		in.loop(b, "write/"+side.name, "POST", func(i int) error {
			_, err := db.Exec("UPDATE items SET name = $1 WHERE id = $2", "a", i)
			return err
		})
	}
}

func BenchmarkRows(b *testing.B) {
	d := newDatabase(b, dbtest.StartPostgres(b)).withItems()
	d.exec(d.plain, "INSERT INTO items (name) SELECT md5(n::text) FROM generate_series(1, 1000) n")
	in, ctx := d.start(core.Config{}), context.Background()
	pool, err := pgxpool.New(ctx, d.dsn)
	must(b, err)
	native := pgxcache.New(in.cache, pool)
	defer native.Close()
	var id int
	var name string
	for side, db := range map[string]*sql.DB{"PostgreSQL": d.plain, "cached": in.db} {
		in.loop(b, "one/sql/"+side, "GET", func(int) error { return db.QueryRow(byID, 1).Scan(&id, &name) })
		in.loop(b, "thousand/sql/"+side, "GET", func(int) error {
			rows, err := db.Query("SELECT id, name FROM items ORDER BY id")
			for err == nil && rows.Next() {
				err = rows.Scan(&id, &name)
			}
			return err
		})
	}
	in.loop(b, "one/pgx/PostgreSQL", "GET", func(int) error { return pool.QueryRow(ctx, byID, 1).Scan(&id, &name) })
	in.loop(b, "one/pgx/cached", "GET", func(int) error { return native.QueryRow(ctx, byID, 1).Scan(&id, &name) })
}

// BenchmarkNewInstance fills pages, writes other rows for 65 s, and then starts a second instance.
func BenchmarkNewInstance(b *testing.B) {
	redis := redistest.StartOne(b)
	d, cfg := newDatabase(b, dbtest.StartPostgres(b)), core.Config{RedisURL: redis.URL}
	d.exec(d.plain, `CREATE TABLE posts (id SERIAL PRIMARY KEY, author_id INT, blog_id INT, slug TEXT UNIQUE, title TEXT, body TEXT,
		created_at TIMESTAMP, updated_at TIMESTAMP, deleted_at TIMESTAMP)`, "INSERT INTO posts (title) SELECT n FROM generate_series(1, 10000) n")
	const page = "SELECT id, title FROM posts WHERE id = $1" // of which only the last is written
	read := func(in *instance) {
		for id := 1; id <= 100; id++ {
			in.pages.Store(fmt.Sprint(id), func() string { return text(in.db, page, id) })
			if got := in.send("GET", fmt.Sprint(id), false).Body.String(); got != text(d.plain, page, id) {
				b.Fatalf("got %q", got)
			}
		}
	}
	first := d.start(cfg)
	first.db.SetMaxOpenConns(8)
	read(first)
	var writes atomic.Int64
	began := time.Now()
	load.OpenLoop(1000, load.After(65*time.Second), func(i int) {
		statement, id := "UPDATE posts SET author_id = $1, blog_id = $1, title = $2, body = $2, created_at = now(), updated_at = now(), deleted_at = NULL WHERE id = $3", 100+i%9900
		if i%2 == 1 {
			statement, id = "INSERT INTO posts (author_id, slug, blog_id) VALUES ($1, $2, $3) RETURNING id", i%50
		}
		if !strings.HasPrefix(text(first.db, statement, i%1000, fmt.Sprint("post-", i), id), "error") {
			writes.Add(1)
		}
	})
	b.ReportMetric(float64(writes.Load())/time.Since(began).Seconds(), "writes/s")
	began = time.Now()
	second := d.start(cfg)
	b.ReportMetric(float64(time.Since(began).Milliseconds()), "ms-to-start")
	read(second)
	b.ReportMetric(float64(100-second.runs.Load()), "of-99-used")
	b.ReportMetric(float64(first.cache.Stats().Redis.Bytes)/(1<<20), "MiB-in-Redis")
}
