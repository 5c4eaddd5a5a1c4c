//go:build unix

package sqltest

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/sqlcache/pgxcache"
)

// An edge is a read, and statements on one connection that change its result. The read is cached after each of them.
type edge struct{ drivers, name, setUp, read, statements string }

const (
	orphanage = "CREATE TABLE parts (id INT PRIMARY KEY, item_id INT, FOREIGN KEY (item_id) REFERENCES items (id))"
	orphans   = "SELECT p.id, i.id FROM parts p JOIN items i ON i.id = p.item_id"
	renaming  = "CREATE FUNCTION f() RETURNS INT MODIFIES SQL DATA BEGIN " + rename + "; RETURN 1; END"
)

var edges = []edge{
	{"pgx sqlite mariadb", "RETURNING through Exec", "", "SELECT count(*) FROM items", "INSERT INTO items (name) VALUES ('c') RETURNING id"},
	{"pgx", "a row leaves a partition", "CREATE TABLE jobs (id INT, done BOOL) PARTITION BY LIST (done) | CREATE TABLE open PARTITION OF jobs FOR VALUES IN (false) | " +
		"CREATE TABLE closed PARTITION OF jobs DEFAULT | INSERT INTO jobs VALUES (1, false)", "SELECT count(*) FROM open", "UPDATE jobs SET done = true"},
	{"mysql", "an orphan gets its parent", orphanage, orphans, "SET foreign_key_checks = 0 | INSERT INTO parts VALUES (1, 7) | SET foreign_key_checks = 1 | INSERT INTO items (id) VALUES (7)"},
	{"sqlite", "an orphan gets its parent", orphanage, orphans, "PRAGMA foreign_keys = 0 | INSERT INTO parts VALUES (1, 7) | PRAGMA foreign_keys = 1 | INSERT INTO items (id) VALUES (7)"},
	{"pgx", "an orphan gets its parent", orphanage, orphans, "SET session_replication_role = replica | INSERT INTO parts VALUES (1, 7) | INSERT INTO items (id) VALUES (7)"},
	{"sqlite", "savepoints of one name", "", firstName, "SAVEPOINT a | SAVEPOINT a | RELEASE a | " + rename + " | RELEASE a"},
	{"sqlite", "a savepoint in a script", "", firstName, "SAVEPOINT a; " + rename + " | RELEASE a"},
	{"mysql", "a transaction with an executable comment", "", firstName, "START TRANSACTION /*!40100 WITH CONSISTENT SNAPSHOT */ | " + rename + " | COMMIT"},
	{"mysql", "a procedure begins a transaction", "CREATE PROCEDURE p() START TRANSACTION", firstName, "CALL p() | " + rename + " | COMMIT"},
	{"mysql", "autocommit comes back", "", firstName, "SET autocommit = 0 | " + rename + " | SET autocommit = 1"},
	{"pgx mysql", "a chained transaction", "", firstName, "BEGIN | COMMIT AND CHAIN | " + rename + " | COMMIT"},
	{"mysql", "SET calls a function", renaming, firstName, "SET @n = f()"},
	{"mysql", "a query that can't be read calls a function", renaming, firstName, "SELECT /*!40001 ALL */ f()"},
	{"pgx", "a default calls a function", "CREATE FUNCTION f() RETURNS INT LANGUAGE sql AS $$" + rename + " RETURNING 1$$ | CREATE TABLE t (n INT DEFAULT f()) | INSERT INTO t VALUES (1)",
		firstName, "UPDATE t SET n = DEFAULT"},
	{"pgx", "a trigger selects into its row", "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN SELECT 9 INTO STRICT NEW.views; RETURN NEW; END$$ | " +
		"CREATE TRIGGER t BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION f()", "SELECT sum(views) FROM items", rename},
	{"pgx", "MERGE", "", firstName, "MERGE INTO items i USING (SELECT 1 AS id) s ON i.id = s.id WHEN MATCHED THEN UPDATE SET name = 'c'"},
	{"sqlite", "a string as an alias", "", "SELECT id, views AS 'v' FROM items WHERE v > 0", "UPDATE items SET views = 3 WHERE id = 2"},
	{"mysql", "a zero date is NULL", "CREATE TABLE t (id INT PRIMARY KEY, at DATE NOT NULL) | INSERT INTO t VALUES (1, '2020-01-01')",
		"SELECT id FROM t WHERE at IS NULL", "UPDATE IGNORE t SET at = '0000-00-00' WHERE id = 1"},
	{"pgx", "a cast changes a key", "CREATE TABLE t (ref_id TEXT)", "SELECT count(*) FROM t WHERE ref_id = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
		"INSERT INTO t VALUES ('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid)"},
	{"sqlite", "a unique index that heeds case", "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT COLLATE NOCASE) | CREATE UNIQUE INDEX i ON t (name COLLATE BINARY) | INSERT INTO t VALUES (1, 'a'), (2, 'b')",
		"SELECT id FROM t WHERE name = 'a'", "UPDATE t SET name = upper('a') WHERE id = 2"},
	{"mysql", "two minus signs", "", firstName, "UPDATE items SET name = 'c' WHERE id = 2 AND views = 1 --1 OR id = 1"},
}

func (d *database) pin(db *sql.DB) *sql.Conn {
	conn, err := db.Conn(context.Background())
	must(d, err)
	d.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestEdges(t *testing.T) {
	for _, driver := range dbtest.Drivers {
		all := map[string]func(*database){}
		for _, e := range edges {
			if !strings.Contains(e.drivers, driver) && (driver != "mysql" || !strings.Contains(e.drivers, "mariadb") || !dbtest.IsMariaDB()) {
				continue
			}
			all[e.name] = func(d *database) {
				if d.withItems(); e.setUp != "" {
					d.exec(d.plain, strings.Split(e.setUp, " | ")...)
				}
				in, before := d.start(core.Config{}), text(d.plain, e.read)
				p, conn := in.query(e.read).shows(before), d.pin(in.db)
				for statement := range strings.SplitSeq(e.statements, " | ") {
					d.exec(conn, statement)
					p.shows(text(d.plain, e.read))
				}
				if text(d.plain, e.read) == before {
					d.Error("nothing has changed")
				}
			}
		}
		cases(t, []string{driver}, all)
	}
}

// ownSession checks that a connection's own result and the others' don't mix, after statements that change it.
func ownSession(setUp, read string, statements ...string) func(*database) {
	return func(d *database) {
		d.withItems().exec(d.plain, strings.Split(setUp, " | ")...)
		in, usual := d.start(core.Config{}), text(d.plain, read)
		conn, plain := d.pin(in.db), d.pin(d.plain)
		d.exec(conn, statements...)
		d.exec(plain, statements...)
		own := in.page(func() string { return text(conn, read) })
		for range 2 {
			if got, want := own.member(), text(plain, read); got != want || want == usual {
				d.Errorf("got %q, want %q", got, want)
			}
			in.query(read).shows(usual)
		}
	}
}

type rewriter struct{}

func (rewriter) RewriteQuery(context.Context, *pgx.Conn, string, []any) (string, []any, error) {
	return rename, nil, nil
}

func TestSessions(t *testing.T) {
	cases(t, []string{"pgx"}, map[string]func(*database){
		"a function sets the role": ownSession("CREATE ROLE a | CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS $$BEGIN SET ROLE a; END$$", firstName, "SELECT f()"),
		"DO sets the time zone": ownSession("CREATE TABLE t AS SELECT now() AS at", "SELECT at::text FROM t",
			"DO $$BEGIN PERFORM set_config('TimeZone', 'Asia/Tokyo', false); END$$"),
		"a pgx pool after a rewriter and a SET": func(d *database) {
			d.withItems().exec(d.plain, "CREATE ROLE b")
			in, ctx := d.start(core.Config{}), context.Background()
			pool, err := pgxpool.New(ctx, d.dsn+" pool_max_conns=1")
			must(d, err)
			db := pgxcache.New(in.cache, pool)
			defer db.Close()
			p := in.page(func() (name string) { _ = db.QueryRow(ctx, firstName).Scan(&name); return name }).shows("a")
			_, err = db.Exec(ctx, "", rewriter{})
			must(d, err)
			p.shows("c")
			if _, err = db.Exec(ctx, "SET ROLE b"); err != nil || p.member() != "" {
				d.Errorf("a role without the privilege got %q (%v)", p.member(), err)
			}
		},
	})
	cases(t, []string{"mysql"}, map[string]func(*database){
		"a comment sets the time zone": ownSession("CREATE TABLE t (at TIMESTAMP) | INSERT INTO t VALUES (now())", "SELECT CAST(at AS CHAR) FROM t",
			"/*!40103 SET TIME_ZONE = '+09:00' */"),
		"dirty reads by the DSN": func(d *database) {
			d.withItems().dsn += map[bool]string{true: "&tx", false: "&transaction"}[dbtest.IsMariaDB()] + "_isolation=%27READ-UNCOMMITTED%27"
			in := d.start(core.Config{})
			tx, err := in.db.Begin()
			must(d, err)
			d.exec(tx, rename)
			p := in.query(firstName).shows("c")
			must(d, tx.Rollback())
			p.shows("a")
		},
		"the total of a query with a limit": func(d *database) {
			in := d.withItems().start(core.Config{})
			conn := d.pin(in.db)
			p := in.page(func() string {
				return text(conn, "SELECT SQL_CALC_FOUND_ROWS name, id FROM items ORDER BY id LIMIT 1") + " of " + text(conn, "SELECT FOUND_ROWS()")
			}).shows("a,1 of 2")
			d.exec(in.db, "DELETE FROM items WHERE id = 2")
			p.shows("a,1 of 1")
		},
		"quotes that are read otherwise hide their values": func(d *database) {
			in := d.withItems().start(core.Config{})
			d.exec(d.pin(in.db), "SET sql_mode = 'NO_BACKSLASH_ESCAPES'", `UPDATE items SET name = 'C:\' WHERE name = 'hunter2 #1'`)
			if seen := fmt.Sprint(in.cache.Stats().SQL.Statements) + in.logged(); strings.Contains(seen, "hunter2") {
				d.Error(seen)
			}
		},
	})
	cases(t, []string{"sqlite"}, map[string]func(*database){
		"an error in a row that nobody asks for": func(d *database) {
			in := d.withItems().start(core.Config{})
			in.page(func() (id string) {
				err := in.db.QueryRow("SELECT json(iif(id = 1, id, name)) FROM items ORDER BY id").Scan(&id)
				return fmt.Sprint(id, " ", err)
			}).shows("1 <nil>")
		},
	})
}
