//go:build unix

package sqltest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/sqlcache"
	"github.com/avalanche/avalanche/sqlcache/pgxcache"
)

func open(t testing.TB, cache *core.Cache, d *database) *sql.DB {
	db, err := sqlcache.Open(cache, d.driver, d.dsn)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

// bare hides all of a driver's optional interfaces, as a wrapper may.
type bare struct {
	inner driver.Driver
	dsn   string
}

func (b bare) Driver() driver.Driver { return b.inner }

func (b bare) Connect(context.Context) (driver.Conn, error) {
	conn, err := b.inner.Open(b.dsn)
	return struct{ driver.Conn }{conn}, err
}

// spoiler changes the bytes that it is given, which a Scanner may.
type spoiler struct{}

func (spoiler) Scan(value any) error {
	data, _ := value.([]byte)
	clear(data)
	return nil
}

func describe(db *sql.DB, query string, args ...any) string {
	rows, err := db.Query(query, args...)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = rows.Close() }()
	types, _ := rows.ColumnTypes()
	var shown string
	var values, spoilers []any
	for _, t := range types {
		shown += fmt.Sprintf("%+v\n", *t)
		values, spoilers = append(values, new(any)), append(spoilers, spoiler{})
	}
	for rows.Next() {
		err := rows.Scan(values...)
		for _, value := range values {
			shown += fmt.Sprintf("%#v ", *value.(*any))
		}
		shown += fmt.Sprintln(err, rows.Scan(spoilers...))
	}
	return fmt.Sprint(shown, rows.Err())
}

type state int

func (state) String() string { return "1" }

func TestDrivers(t *testing.T) {
	cases(t, dbtest.Drivers, map[string]func(*database){
		"types, values and errors are the driver's": func(d *database) {
			d.exec(d.plain, d.own([]string{
				"pgx: CREATE TABLE things (id BIGINT, name VARCHAR(9), data BYTEA, price NUMERIC(6, 2), made TIMESTAMP, ok BOOLEAN, weight REAL)",
				"mysql sqlite: CREATE TABLE things (id BIGINT, name VARCHAR(9), data BLOB, price NUMERIC(6, 2), made DATETIME, ok BOOLEAN, weight FLOAT)",
				"INSERT INTO things VALUES (1, 'a', 'xyz', 1.50, '2027-01-02 03:04:05', true, 0.25), (2, '', '', NULL, NULL, NULL, NULL)",
			})...)
			in := d.start(core.Config{})
			query := d.spell("SELECT * FROM things WHERE id >= ? ORDER BY id")
			for _, args := range [][]any{{1}, {uint8(2)}, {new(2)}, {sql.NullInt64{}}, {state(1)}, {"1"}} {
				in.page(func() string { return describe(in.db, query, args...) }).shows(describe(d.plain, query, args...)).isCached(true, true)
			}
			for _, args := range [][]any{{}, {struct{}{}}} {
				in.page(func() string { return describe(in.db, query, args...) }).shows(describe(d.plain, query, args...))
			}
		},
		"a wrapped driver": func(d *database) {
			in := d.withItems().start(core.Config{})
			db := sqlcache.OpenDB(in.cache, bare{d.plain.Driver(), d.dsn})
			defer func() { must(d, db.Close()) }()
			p := in.page(func() string { return text(db, d.spell("SELECT name FROM items WHERE id = ?"), 1) }).shows("a").isCached(true, true)
			tx, err := db.Begin()
			must(d, err)
			d.exec(tx, rename)
			must(d, tx.Commit())
			p.shows("c")
		},
		"the driver's own connection": func(d *database) {
			in := d.withItems().start(core.Config{})
			p := in.query(firstName).shows("a")
			conn, err := in.db.Conn(d.Context())
			must(d, err)
			must(d, conn.Raw(func(wrapped any) error {
				raw, err := wrapped.(interface{ Raw() (driver.Conn, error) }).Raw()
				if err == nil {
					_, err = raw.(driver.ExecerContext).ExecContext(d.Context(), rename, nil)
				}
				return err
			}))
			must(d, conn.Close())
			p.shows("c")
		},
		"a pool of one": func(d *database) {
			in := d.start(core.Config{})
			in.db.SetMaxOpenConns(1)
			d.exec(in.db, "CREATE TABLE items (id INT PRIMARY KEY, name TEXT)", "INSERT INTO items VALUES (1, 'a')")
			in.query(firstName).shows("a").isCached(true, true)
		},
	})
}

func TestSQLiteInMemory(t *testing.T) {
	d := &database{TB: t, driver: "sqlite", dsn: ":memory:"}
	in := d.start(core.Config{})
	in.db.SetMaxOpenConns(1)
	d.plain = in.db
	d.withItems()
	own := in.query(firstName).shows("a").isCached(true, true)
	d.exec(in.db, rename)
	own.shows("c")
}

func TestPostgreSQLsOtherDrivers(t *testing.T) {
	cases(t, []string{"pgx"}, map[string]func(*database){
		"lib/pq": func(d *database) {
			d.withItems().driver = "postgres"
			in := d.start(core.Config{})
			p := in.query("SELECT id, name FROM items WHERE id = ANY($1) ORDER BY id", "{1,7}").shows("1,a")
			d.exec(in.db, "DELETE FROM items WHERE id = 2")
			p.isCached(true, true)
			tx, err := in.db.Begin()
			must(d, err)
			stmt, err := tx.Prepare(`COPY "items" ("id", "name") FROM STDIN`)
			must(d, err)
			_, first := stmt.Exec(7, "g")
			_, last := stmt.Exec()
			must(d, errors.Join(first, last, stmt.Close(), tx.Commit()))
			p.shows("1,a;7,g")
		},
		"a pgx pool": func(d *database) {
			ctx, in := context.Background(), d.withItems().start(core.Config{})
			d.exec(d.plain, "ALTER TABLE items ADD key UUID UNIQUE DEFAULT gen_random_uuid(), ADD doc JSONB DEFAULT '{\"a\": [1]}'")
			pool, err := pgxpool.New(ctx, d.dsn+" pool_max_conns=1")
			must(d, err)
			db := pgxcache.New(in.cache, pool)
			defer db.Close()
			type item struct {
				ID  int
				Key pgtype.UUID
				Doc map[string]any
			}
			type queries interface {
				Query(context.Context, string, ...any) (pgx.Rows, error)
				QueryRow(context.Context, string, ...any) pgx.Row
			}
			render := func(q queries) string {
				rows, _ := q.Query(ctx, "SELECT id, key, doc FROM items WHERE id = ANY($1) ORDER BY id", []int{1, 3, 4, 5, 6, 7})
				items, err := pgx.CollectRows(rows, pgx.RowToStructByName[item])
				rows, _ = q.Query(ctx, "SELECT * FROM items WHERE key = $1", items[0].Key)
				first, _ := pgx.CollectRows(rows, pgx.RowToMap)
				return fmt.Sprint(items, err, first, q.QueryRow(ctx, "SELECT name FROM items WHERE id = $1", 99).Scan(new(string)))
			}
			p := in.page(func() string { return render(db) }).shows(render(pool))
			insert := func(id int) *pgx.Batch {
				batch := new(pgx.Batch)
				if id == 7 {
					batch.BeginTx(pgx.TxOptions{})
				}
				batch.Queue("INSERT INTO items (id) VALUES ($1)", id)
				return batch
			}
			for i, write := range []func() error{
				func() error { _, err := db.Exec(ctx, rename); return err },
				func() error { return db.QueryRow(ctx, "INSERT INTO items DEFAULT VALUES RETURNING id").Scan(new(int)) },
				func() error { return db.SendBatch(ctx, insert(4)).Close() },
				func() error {
					_, err := db.CopyFrom(ctx, pgx.Identifier{"items"}, []string{"id"}, pgx.CopyFromRows([][]any{{5}}))
					return err
				},
				func() error {
					return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
						defer p.member() // which must not wait for the pool's only connection
						return pgx.BeginFunc(ctx, tx, func(inner pgx.Tx) error { return inner.SendBatch(ctx, insert(6)).Close() })
					})
				},
				func() error {
					results := db.SendBatch(ctx, insert(7))
					return errors.Join(results.Close(), results.Tx().Commit(ctx))
				},
				func() error {
					_, err := db.Exec(ctx, "DELETE FROM items WHERE id = @id", pgx.NamedArgs{"id": 3})
					return err
				},
			} {
				before := render(pool)
				if must(d, write()); render(pool) == before {
					d.Errorf("write %d has changed nothing", i)
				}
				p.shows(render(pool)).isCached(true, true)
			}
			_, err = db.Exec(ctx, "UPDATE items SET views = 1 WHERE id = $1", 2)
			must(d, err)
			p.isCached(true, true)
			if failed := db.QueryRow(ctx, "SELECT 1/0").Scan(new(int)); failed == nil || pool.Stat().AcquiredConns() != 0 {
				d.Errorf("%v, and %d connections are in use", failed, pool.Stat().AcquiredConns())
			}
		},
		"tables of one name in two schemas": func(d *database) {
			d.withItems().exec(d.plain, "CREATE SCHEMA other", "CREATE TABLE other.items AS SELECT 1 AS id, 'z' AS name")
			in := d.start(core.Config{})
			conn, err := in.db.Conn(d.Context())
			must(d, err)
			defer func() { must(d, conn.Close()) }()
			d.exec(conn, "SET search_path = other")
			pages := []page{in.query(firstName).shows("a"), in.page(func() string { return text(conn, firstName) }).shows("z")}
			d.exec(conn, rename)
			if got := []string{pages[0].guest(), pages[1].guest()}; !slices.Equal(got, []string{"a", "c"}) {
				d.Errorf("got %q", got)
			}
		},
		"a caller's deadline holds while another fills": func(d *database) {
			in := d.withItems().start(core.Config{})
			in.query("SELECT count(*) FROM items").shows("2")
			lock, err := d.plain.Begin()
			must(d, err)
			d.exec(lock, "LOCK items")
			patient := make(chan string)
			go func() { patient <- in.query(firstName).member() }()
			hasty := in.page(func() string {
				ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
				defer cancel()
				return fmt.Sprint(errors.Is(in.db.QueryRowContext(ctx, firstName).Scan(new(string)), context.DeadlineExceeded))
			}).member()
			must(d, lock.Rollback())
			if got := hasty + <-patient; got != "truea" {
				d.Errorf("got %q", got)
			}
		},
	})
}
