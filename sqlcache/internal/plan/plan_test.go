package plan

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

var dialects = []syntax.Dialect{
	{Family: syntax.PostgreSQL}, {Family: syntax.MySQL, Backslashes: true, DoubleQuotedStrings: true}, {Family: syntax.SQLite},
}

// catalog answers the catalog's queries in their order. Those themselves are tested on real databases.
func catalog(t testing.TB, d syntax.Dialect, view, trigger string) *schema.Catalog {
	answers := [][][]string{
		{{"app", "posts", "", "", ""}, {"app", "likes", "", "", ""}, {"app", "recent", "view", "", view}},
		{
			{"posts", "id", "integer", "", "serial"}, {"posts", "title", "text", "", "nullable"}, {"posts", "score", "", "", ""},
			{"posts", "deleted_at", "", "", "nullable"}, {"likes", "user_id", "integer", "", ""}, {"likes", "post_id", "integer", "", ""},
		},
		{{"posts", "key", "primary", "id"}, {"likes", "key", "primary", "user_id"}, {"likes", "key", "primary", "post_id"}},
		{{"likes", "1", "enforced", "post_id", "posts", "id"}},
		{{"likes", "counted", "update", "", trigger}},
	}
	c, err := schema.Load(context.Background(), func(_ context.Context, _ string, row func([]string), _ ...string) error {
		if len(answers) > 0 {
			for _, fields := range answers[0] {
				row(fields)
			}
			answers = answers[1:]
		}
		return nil
	}, schema.Identity{Dialect: d, Database: "blog"}, sqlhost.Settings{NoTriggers: true})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// ids is a result of posts' ids alone.
type ids []int64

func (ids) Columns() []string               { return []string{"id"} }
func (r ids) Len() int                      { return len(r) }
func (r ids) Value(row, _ int) driver.Value { return r[row] }

func plan(c *schema.Catalog, text string) (*Plan, Values) {
	shape, literals, err := c.Dialect.AppendShape(nil, text)
	if err != nil {
		return Unread(c, text, err), Values{}
	}
	return New(c, string(shape)), Values{Literals: literals}
}

func clears(c *schema.Catalog, write, read string) bool {
	w, written := plan(c, write)
	r, asked := plan(c, read)
	if w.Write == nil {
		return false
	}
	tags := r.Read.Tags(asked, ids{1})
	return slices.ContainsFunc(w.Write.Changes(written, Outcome{}).Grids, func(g sqlhost.Grid) bool {
		return slices.ContainsFunc(slices.Collect(g.Tags()), func(tag sqlhost.Tag) bool { return slices.Contains(tags, tag) })
	})
}

// The randomised test shows that no write is missed. This shows that one does not clear too much.
func TestWhatAWriteLeavesAlone(t *testing.T) {
	for _, d := range dialects {
		c := catalog(t, d, "", "")
		for _, pair := range [][2]string{
			{"UPDATE posts SET title = 'a' WHERE id = 2", "SELECT id, title FROM posts ORDER BY score LIMIT 1 OFFSET 0"},
			{"UPDATE posts SET score = 1, deleted_at = NULL WHERE id = 2 AND deleted_at IS NULL", "SELECT id FROM posts WHERE deleted_at IS NULL"},
			{"UPDATE posts SET deleted_at = 5 WHERE id = 2", "SELECT id FROM posts WHERE deleted_at IS NULL"},
			{"UPDATE posts SET id = 2, title = 'a' WHERE id = 2", "SELECT id FROM posts ORDER BY id LIMIT 1"},
			{"INSERT INTO posts (title) VALUES ('a')", "SELECT id FROM posts WHERE id = 1"},
			{"INSERT INTO posts (title) VALUES ('a')", "SELECT p.id FROM posts p JOIN likes l ON l.post_id = p.id WHERE l.user_id = 1"},
			{"INSERT INTO likes VALUES (1, 2)", "SELECT count(*) FROM likes WHERE user_id = 1 AND post_id = 1"},
			{"INSERT INTO likes SELECT 1, 2 WHERE NOT EXISTS (SELECT 1 FROM likes)", "SELECT count(*) FROM likes WHERE post_id = 1"},
			{"DELETE FROM likes WHERE post_id = 2", "SELECT id, (SELECT count(*) FROM likes WHERE post_id = p.id) FROM posts p WHERE p.id = 1"},
		} {
			if clears(c, pair[0], pair[1]) {
				t.Errorf("%v: %q", d, pair)
			}
		}
	}
}

func TestWhereAStringOrCommentEnds(t *testing.T) {
	const start = "DELETE FROM posts WHERE id = 2 AND title "
	for condition, want := range map[string][3]bool{ // whether the OR is part of the statement, in each dialect
		`= 'a\' OR id = 1 -- '`:               {true, false, true},
		`= E'a\' OR id = 1 -- '`:              {false, false, true},
		`= 'a' /* /* */ OR id = 1 -- */`:      {false, true, true},
		`= 'a' /*! OR id = 1 */`:              {false, true, false},
		`= 1 --1 OR id = 1`:                   {false, true, false},
		"= 1 -- \r OR id = 1":                 {true, false, false},
		`= 1 # 1 OR id = 1`:                   {true, false, true},
		`= $a$ OR id = 1 OR $a$`:              {false, true, true},
		`= 'it''s OR id = 1' AND score = 1.5`: {false, false, false},
	} {
		for i, d := range dialects {
			if got := clears(catalog(t, d, "", ""), start+condition, "SELECT id FROM posts WHERE id = 1"); got != want[i] {
				t.Errorf("%v: %s: %v", d, condition, got)
			}
		}
	}
}

// Instances of two releases share these through Redis, so a change here would lose invalidations during a deploy.
func TestTheTagsThatAreStored(t *testing.T) {
	p, values := plan(catalog(t, dialects[0], "", ""), "UPDATE posts SET title = NULL WHERE id = 7")
	const want = "[{7d19f1a66e70fdef 100001} {3750935c78b67f83 3000c2} {a794846c57246955 100001}]"
	if got := fmt.Sprintf("%x", p.Write.Changes(values, Outcome{}).Grids); got != want {
		t.Error(got)
	}
}

func exercise(t *testing.T, c *schema.Catalog, text string) {
	began := time.Now()
	p, values := plan(c, text)
	values.Args = []driver.NamedValue{{Value: 1}, {Value: []int{1}}, {Value: nil}}
	if p.Read != nil && !slices.Contains(p.Read.Tags(values, ids{1}), c.All) {
		t.Error("a read does not depend on its database")
	}
	if p.Write != nil {
		p.Write.Changes(values, Outcome{Rows: ids{1}})
	}
	if first := c.Dialect.FirstWord(text); p.Write == nil && slices.Contains(rowVerbs, first) && strings.Contains(p.Text, "posts") && p.Cause == "" {
		t.Errorf("%q writes nothing", text)
	}
	if took := time.Since(began); took > 10*time.Second {
		t.Errorf("%.60q took %v", text, took)
	}
}

func TestLongStatementsTakeNoQuadraticTime(t *testing.T) {
	const size = 250 << 10
	for i, parts := range [][2]string{
		{"SELECT * FROM posts WHERE id IN (", "1,"}, {"SELECT * FROM posts p WHERE ", "p.id=p.id AND "}, {"SELECT 1 FROM ", "posts,"},
		{"SELECT 1 FROM ", "a,"}, {"SELECT ", "id a,"}, {"SELECT ", "(SELECT 1),"}, {"SELECT ", "("}, {"SELECT ", "a."}, {"", "update "}, {"SELECT CASE id ", "WHEN 1 THEN 1 "},
		{"", "DELETE FROM posts;"}, {"INSERT INTO likes VALUES ", "(1,2),"}, {"WITH ", "a AS (SELECT 1),"}, {"UPDATE posts SET ", "id=1,"},
		{"SELECT * FROM posts ORDER BY ", "id,"}, {"SELECT 1 FROM posts ", "JOIN posts ON id=id "}, {"SELECT ", `"a",`}, {"MERGE ", "THEN DELETE "},
	} {
		text := parts[0] + strings.Repeat(parts[1], size/len(parts[1])) + "1"
		for _, end := range []string{"", ")", " FROM posts"} {
			exercise(t, catalog(t, dialects[i%len(dialects)], "", ""), text+end)
		}
	}
}

func FuzzStatement(f *testing.F) {
	for _, seed := range []string{
		"SELECT p.*, count(*) OVER () FROM posts p LEFT JOIN likes l ON l.post_id = p.id AND l.user_id = $1 WHERE p.id = ANY($2) ORDER BY 2 LIMIT 1 OFFSET ?",
		"WITH a AS (SELECT * FROM recent) SELECT id FROM (a JOIN posts USING (id)) UNION (VALUES (1)) FOR UPDATE",
		"INSERT INTO posts AS p (id, title) VALUES (1, 'a'), (?, NULL) ON CONFLICT (id) DO UPDATE SET title = excluded.title RETURNING *",
		"UPDATE `likes` SET user_id = :a WHERE (user_id, post_id) IN ((1, 2)) AND [post_id] BETWEEN 1 AND 2; DELETE FROM \"app\".posts",
		"CREATE TRIGGER a AFTER UPDATE ON likes BEGIN NEW.post_id := 1; UPDATE posts SET score = f(1); END; SET autocommit = 0; PRAGMA foreign_keys = OFF",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, d := range dialects {
			c := catalog(t, d, text, text) // as a view's and a trigger's body too
			for _, statement := range []string{text, "SELECT * FROM recent", "UPDATE likes SET user_id = 1"} {
				exercise(t, c, statement)
			}
		}
	})
}
