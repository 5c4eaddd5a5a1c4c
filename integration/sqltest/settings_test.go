//go:build unix

package sqltest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/internal/redistest"
	"github.com/avalanche/avalanche/prommetrics"
)

func TestSettings(t *testing.T) {
	url := redistest.StartOne(t).URL
	cases(t, dbtest.Drivers, map[string]func(*database){
		"ignored columns, relations and tables never to cache, from a file": func(d *database) {
			file := filepath.Join(d.TempDir(), "rules.yaml")
			must(d, os.WriteFile(file, []byte(`
sql:
  ignore_columns: [items.views, items.veiws]
  never_cache: [Prices]
  relations: [parts.item_id -> items.id]
rules:
  - {route: "GET /pages/{name}", ttl: 1h, cache_queries: true}
`), 0o600))
			d.withItems().exec(d.plain, "CREATE TABLE parts (id INT PRIMARY KEY, item_id INT)", "CREATE TABLE prices (price INT)", "INSERT INTO parts VALUES (1, 1)")
			in := d.start(core.Config{RulesFile: file, Rules: []core.Rule{}})
			joined := in.query("SELECT items.* FROM items JOIN parts ON parts.item_id = items.id").shows("1,a,0")
			d.exec(in.db, "UPDATE items SET views = views + 1 WHERE id = 1", "INSERT INTO items (id, name) VALUES (7, 'c')")
			joined.isCached(true, true)
			d.exec(in.db, "UPDATE items SET views = 5, name = 'c' WHERE id = 1")
			joined.shows("1,c,5")
			prices := in.query("SELECT * FROM prices").shows("")
			d.exec(d.plain, "INSERT INTO prices VALUES (3)")
			prices.shows("3")
			if !strings.Contains(in.logged(), "items.veiws") {
				d.Errorf("the misspelt column was not logged:\n%s", in.logged())
			}
		},
		"a filter from a column": func(d *database) {
			rule := pagesRule
			rule.Filter = "item:{name}"
			cfg := core.Config{RedisURL: url, Namespace: d.Name(), Rules: []core.Rule{rule}, Filters: []core.Filter{{Name: "item", Column: "items.id"}}}
			in, other := d.withItems().start(cfg), d.start(cfg)
			status := func(id int) int {
				other.pages.Store(fmt.Sprint(id), func() string { return "" })
				return other.send("GET", fmt.Sprint(id), false).Code
			}
			eventually(d, "it rejects", func() bool { return status(5000+int(pageCount.Add(1))) == http.StatusNotFound })
			runs := other.runs.Load()
			for id := 10_000; id < 10_020; id++ {
				status(id)
			}
			d.exec(in.db, "INSERT INTO items (id) VALUES (10000)", "INSERT INTO items (id) SELECT 10000 + id FROM items WHERE id = 1")
			d.exec(d.plain, "INSERT INTO items (id) VALUES (10002)")
			if got := fmt.Sprint(other.runs.Load()-runs, status(1), status(10000), status(10001), status(10002), status(10003), status(1<<40)); got != "0 200 200 200 200 404 404" {
				d.Errorf("got %s\n%s", got, other.logged())
			}
			if repairs := other.cache.Stats().Filters[0].Repairs; repairs != 2 {
				d.Errorf("%d repairs, for two ids that the statements did not show", repairs)
			}
		},
		"Verify reports a write that went round": func(d *database) {
			in := d.withItems().start(core.Config{SQL: core.SQL{Verify: true}})
			wrong, right := in.query(firstName).shows("a"), in.query("SELECT id FROM items WHERE id = 2").shows("2")
			d.exec(d.plain, rename)
			if got := right.member() + wrong.member(); got != "2c" {
				d.Errorf("got %q", got)
			}
			eventually(d, "it is reported", func() bool { return strings.Contains(in.logged(), "differs") })
			must(d, testutil.CollectAndCompare(prommetrics.NewCollector(in.cache), strings.NewReader(`
# HELP avalanche_sql_differences_total Those of them that Verify found wrong.
# TYPE avalanche_sql_differences_total counter
avalanche_sql_differences_total 1
`), "avalanche_sql_differences_total"))
		},
		"statistics name statements and never values": func(d *database) {
			in := d.withItems().start(core.Config{})
			p := in.query(firstName).shows("a")
			d.exec(in.db, "UPDATE items SET name = 'hunter2' WHERE id IN (1, 31337) -- hunter2")
			p.shows("hunter2")
			for _, statement := range d.own([]string{
				`mysql sqlite: SELECT * FROM nowhere WHERE a = "hunter2"`, "pgx: SELECT * FROM nowhere WHERE a = $x$hunter2$x$", "SET app.token = hunter2", "FROB hunter2", "UPDATE items SET name = 'hunter2",
				"CREATE USER a PASSWORD 'hunter2' oops", "INSERT INTO nowhere VALUES (31337, x'31337a')", "SELECT 31337hunter2",
			}) {
				in.page(func() string { return text(in.db, statement)[:0] }).guest()
			}
			stats := fmt.Sprintf("%+v", *in.cache.Stats().SQL)
			for _, s := range in.cache.Stats().SQL.Statements {
				if (s.Cleared == 2) != (s.Text == "update items set name = ? where id in (?)") && !strings.HasSuffix(s.Text, "…") {
					d.Errorf("%+v", s)
				}
			}
			if all := stats + in.logged(); strings.Contains(all, "hunter2") || strings.Contains(all, "31337") ||
				!strings.Contains(in.logged(), "insert into nowhere") || !strings.Contains(stats, "not in the catalog") {
				d.Error(all)
			}
		},
		"a definition by another program is found when an instance starts": func(d *database) {
			cfg := core.Config{RedisURL: url, Namespace: d.Name()}
			old := d.withItems().start(cfg)
			const byViews = "SELECT id FROM items WHERE views = 5"
			old.query(byViews).shows("")
			time.Sleep(1500 * time.Millisecond) // for the reload that its own start has asked for
			d.exec(d.plain, "CREATE INDEX by_views ON items (views)")
			p := d.start(cfg).query(byViews).shows("")
			d.exec(old.db, "INSERT INTO items (id, views) VALUES (7, 5)")
			eventually(d, "the row is seen", func() bool { old.query(byViews).member(); return p.guest() == "7" })
			d.exec(old.db, "INSERT INTO items (id, views) VALUES (8, 5)")
			p.shows("7;8")
		},
		"a table that is there already clears nothing": func(d *database) {
			in := d.withItems().start(core.Config{})
			p := in.query(firstName).shows("a")
			d.exec(in.db, "CREATE TABLE IF NOT EXISTS items (id INT)")
			p.isCached(true, true)
		},
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	rule := func(r core.Rule) core.Config { return core.Config{Rules: []core.Rule{r}} }
	for want, cfg := range map[string]core.Config{
		"needs ReadOnly":           rule(core.Rule{Route: "POST /a", TTL: time.Hour, CacheQueries: true}),
		"is for a POST route":      rule(core.Rule{Route: "PUT /a", ReadOnly: true}),
		"CacheQueries needs one":   rule(core.Rule{Route: "GET /a", FollowHeaders: true, CacheQueries: true}),
		"Public: has no effect":    rule(core.Rule{Route: "POST /a", ReadOnly: true, Public: true}),
		"not a table and a column": {SQL: core.SQL{IgnoreColumns: []string{"views"}}},
		"not a table's name alone": {SQL: core.SQL{NeverCache: []string{"public.posts"}}},
		"not a relation":           {SQL: core.SQL{Relations: []string{"a.b = c.d"}}},
		"a name of its own":        {SQL: core.SQL{Routines: []core.Routine{{Name: "a"}, {Name: "A"}}}},
		"replaces Load and Check":  {Filters: []core.Filter{{Name: "a", Column: "a.id", Load: func(context.Context, func(string)) error { return nil }}}},
	} {
		if _, err := core.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheManualsFileLoads(t *testing.T) {
	page, err := os.ReadFile("../../docs/sql.md")
	must(t, err)
	file := filepath.Join(t.TempDir(), "rules.yaml")
	must(t, os.WriteFile(file, regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1], 0o600))
	if rules, err := core.CheckFile(file); len(rules) != 2 {
		t.Error(rules, err)
	}
}

func TestARoutineThatCannotBeReadIsDeclared(t *testing.T) {
	d := newDatabase(t, dbtest.StartPostgres(t)).withItems()
	d.exec(d.plain, "CREATE TABLE log (n INT)", "CREATE TABLE other (n INT)",
		"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN EXECUTE 'INSERT INTO log VALUES (1)'; RETURN NULL; END$$",
		"CREATE TRIGGER noted AFTER UPDATE ON items EXECUTE FUNCTION note()")
	for i, routines := range [][]core.Routine{nil, {{Name: "note", Writes: []string{"log"}}}} {
		in := d.start(core.Config{SQL: core.SQL{Routines: routines}})
		log, other := in.query("SELECT count(*) FROM log").shows(fmt.Sprint(i)), in.query("SELECT * FROM other").shows("")
		d.exec(in.db, rename)
		log.shows(fmt.Sprint(i + 1))
		other.isCached(routines != nil, true)
		if strings.Contains(in.logged(), "SQL.Routines") != (routines == nil) {
			t.Error(in.logged())
		}
	}
}

func TestWhatMySQLHides(t *testing.T) {
	cases(t, []string{"mysql"}, map[string]func(*database){
		"triggers, from a user without the privilege": func(d *database) {
			d.withItems().exec(d.plain, "CREATE TABLE log (n INT)", "CREATE TRIGGER noted AFTER UPDATE ON items FOR EACH ROW INSERT INTO log VALUES (1)",
				"CREATE USER app@localhost", "GRANT SELECT, INSERT, UPDATE ON "+text(d.plain, "SELECT DATABASE()")+".* TO app@localhost")
			d.dsn = strings.Replace(d.dsn, "root", "app", 1)
			in := d.start(core.Config{})
			p := in.query("SELECT count(*) FROM log").shows("0")
			d.exec(in.db, rename)
			if p.shows("1"); !strings.Contains(in.logged(), "NoTriggers") {
				d.Error(in.logged())
			}
		},
		"writes that no rollback undoes": func(d *database) {
			d.withItems().exec(d.plain, "CREATE TABLE log (n INT) ENGINE MyISAM")
			in := d.start(core.Config{})
			item, log := in.query(firstName).shows("a"), in.query("SELECT count(*) FROM log").shows("0")
			tx, err := in.db.Begin()
			must(d, err)
			d.exec(tx, "INSERT INTO log VALUES (1)")
			log.shows("1")
			d.exec(tx, rename, "LOCK TABLES items WRITE", "UNLOCK TABLES") // which commits
			item.shows("c")
			must(d, tx.Rollback())
		},
		"a transaction that nobody has begun": func(d *database) {
			in := d.withItems().start(core.Config{})
			p := in.query(firstName)
			conn, err := in.db.Conn(context.Background())
			must(d, err)
			d.exec(conn, "SET autocommit = 0")
			for _, name := range []string{"b", "c"} {
				d.exec(conn, "UPDATE items SET name = '"+name+"'")
				p.guest()
				d.exec(conn, "COMMIT")
				p.shows(name)
			}
			must(d, conn.Close())
		},
		"values that it cuts down, and comments that it runs": func(d *database) {
			d.exec(d.plain, "CREATE TABLE codes (n SMALLINT PRIMARY KEY, code VARCHAR(2) UNIQUE)")
			in := d.start(core.Config{})
			byNumber, byCode := in.query("SELECT n FROM codes WHERE n = 32767").shows(""), in.query("SELECT n FROM codes WHERE code = 'ab'").shows("")
			d.exec(in.db, "INSERT IGNORE INTO codes VALUES (99999, 'abc')")
			byNumber.shows("32767")
			byCode.shows("32767")
			d.exec(in.db, "DELETE FROM codes WHERE n = 1 /*! OR n > 1 */")
			byNumber.shows("")
		},
	})
}
