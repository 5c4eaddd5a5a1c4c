package core

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/avalanche/avalanche/core/internal/queries"
	"github.com/avalanche/avalanche/internal/sqlhost"
)

// SQL holds the settings of the databases that package sqlcache opens.
type SQL struct {
	// IgnoreColumns lists columns whose updates invalidate nothing, such as "posts.view_count" or "*.updated_at".
	IgnoreColumns []string
	// NeverCache lists tables that other programs write. Nothing that has read one of them is stored.
	NeverCache []string
	// Relations lists foreign keys that the app keeps although the database does not, such as
	// "comments.post_id -> posts.id". A new post then leaves joins with comments alone.
	Relations []string
	// Routines says what triggers, functions and procedures write, where their bodies don't show it.
	Routines []Routine
	// NoTriggers says that a MySQL database has none, for a user who lacks the privilege to see them.
	NoTriggers bool
	// Verify asks the database again after each cached query, and reports any difference. It is for staging.
	Verify bool
}

// Routine is a trigger, function or procedure.
type Routine struct {
	// Name is as in the database, without its schema.
	Name string
	// Writes lists every table that it may change, a trigger's own included. Empty means none.
	Writes []string
}

// SQLStats describes the statements that have passed through sqlcache on this instance.
type SQLStats struct {
	// Statements are in the order of their Time, the costliest first.
	Statements []StatementStats `json:"statements"`
	// Unattributed counts the reads whose caller was unknown, and that therefore tagged every fill in flight.
	Unattributed uint64 `json:"unattributed"`
}

// StatementStats describes the statements that differ only in their values.
type StatementStats struct {
	// Text has no values.
	Text   string `json:"text"`
	Writes bool   `json:"writes"`
	// Hits counts answers from memory, and Runs those from the database, Failures included.
	Hits     uint64 `json:"hits"`
	Runs     uint64 `json:"runs"`
	Failures uint64 `json:"failures"`
	// Time is how long the runs took in all.
	Time time.Duration `json:"time"`
	// Cleared counts the pages, values and results that a write has removed from this instance, a little late.
	Cleared uint64 `json:"cleared"`
	// Differed counts the wrong answers that SQL.Verify has found.
	Differed uint64 `json:"differed"`
	// Problem says why the statement is handled coarsely or never cached, and Fix what could be done.
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// SQLHost is for package sqlcache. Apps don't need it.
func (c *Cache) SQLHost() sqlhost.Host { return c.queries }

func (c *Cache) newSQLHost() *queries.Host {
	settings, _ := sqlSettings(&c.config) // which checkConfig has passed
	return &queries.Host{Options: queries.Options{
		Engine: c.engine, Log: c.log, SQL: settings, RedisBudget: c.redisBudget(),
		AnyReadMayLag: c.config.SettleTime > 0,
	}}
}

func sqlSettings(cfg *Config) (sqlhost.Settings, error) {
	var c checker
	column := func(text, field string) sqlhost.Column {
		table, name, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ".")
		c.that(table != "" && name != "" && !strings.ContainsAny(name, ".,*"), field,
			"%q is not a table and a column, such as posts.id", text)
		return sqlhost.Column{Table: table, Name: name}
	}
	tables := func(texts []string) (names []string) {
		for _, text := range texts {
			c.that(text != "" && !strings.ContainsAny(text, ".,*"), "SQL", "%q is not a table's name alone", text)
			names = append(names, strings.ToLower(text))
		}
		return names
	}
	s := sqlhost.Settings{
		NeverCache: tables(cfg.SQL.NeverCache), NoTriggers: cfg.SQL.NoTriggers, Verify: cfg.SQL.Verify,
		Routines: map[string][]string{}, Filters: map[string]sqlhost.Column{},
	}
	for _, text := range cfg.SQL.IgnoreColumns {
		s.IgnoreColumns = append(s.IgnoreColumns, column(text, "SQL"))
	}
	for _, text := range cfg.SQL.Relations {
		child, parent, found := strings.Cut(text, "->")
		c.that(found, "SQL", "%q is not a relation, such as comments.post_id -> posts.id", text)
		s.Relations = append(s.Relations, sqlhost.Relation{Child: column(child, "SQL"), Parent: column(parent, "SQL")})
	}
	for i, r := range cfg.SQL.Routines {
		name := strings.ToLower(r.Name)
		_, repeated := s.Routines[name]
		c.that(name != "" && !repeated, "SQL", "routine number %d needs a name of its own", i+1)
		s.Routines[name] = tables(r.Writes)
	}
	for _, f := range cfg.Filters {
		if f.Column != "" {
			s.Filters[f.Name] = column(f.Column, "Filters")
		}
	}
	return s, c.err
}

// fromColumn gives a filter that names a Column its functions.
func (c *Cache) fromColumn(f Filter) Filter {
	if column, ok := c.queries.SQL.Filters[f.Name]; ok {
		f.Load = func(ctx context.Context, add func(string)) error { return c.queries.Lookup(ctx, column, nil, add) }
		f.Check = func(ctx context.Context, ids []string, add func(string)) error {
			return c.queries.Lookup(ctx, column, ids, add)
		}
	}
	return f
}

func (c *Cache) sqlStats() *SQLStats {
	databases := c.queries.Databases()
	if len(databases) == 0 {
		return nil
	}
	s := &SQLStats{Unattributed: c.queries.Unattributed.Load()}
	for _, db := range databases {
		for _, statement := range db.Statements() {
			s.Statements = append(s.Statements, StatementStats(statement))
		}
	}
	slices.SortFunc(s.Statements, func(a, b StatementStats) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(a.Text, b.Text))
	})
	return s
}
