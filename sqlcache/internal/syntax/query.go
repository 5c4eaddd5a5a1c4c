package syntax

import (
	"errors"
	"slices"
)

// ErrForm is for a statement outside the subset that is understood.
var ErrForm = errors.New("its form is not among those that are understood")

// Query is a statement or subquery that returns rows.
type Query struct {
	With []CommonTable
	// Select is nil for a compound query, whose Parts are queries in turn, and for a list of VALUES.
	Select *Select
	Parts  []Tokens
	// Rest has the expressions that belong to no SELECT.
	Rest Tokens
}

// CommonTable is an item of WITH.
type CommonTable struct {
	Name string
	Body Tokens
}

// Select is one SELECT.
type Select struct {
	Items []Tokens
	From  []Source
	Where Tokens
	// Rest is GROUP BY, HAVING, LIMIT and so on. Order is ORDER BY.
	Rest, Order Tokens
	// Merges is set if a row of the result may stand for several, through DISTINCT or a grouping.
	Merges bool
	// Offset is empty if no rows are skipped.
	Offset Tokens
	// Irregular is set for joins in which a condition need not hold for every row, or columns are merged.
	Irregular bool
}

// Source is an item of FROM.
type Source struct {
	// Table is the zero Token for a subquery or a function, which is then in Derived.
	Table   Token
	Derived Tokens
	Alias   string
	// Nullable is set on the right of a LEFT JOIN.
	Nullable bool
	On       Tokens
}

// IsQuery reports whether the inside of a group is a subquery rather than an expression.
func (ts Tokens) IsQuery() bool {
	return ts.At(0).Is("with", "table") || ts.At(0).Is("values") && ts.At(1).IsParens() ||
		ts.Has("select", "union", "intersect", "except")
}

// CutWith takes a WITH clause off the start.
func (ts Tokens) CutWith() (with []CommonTable, rest Tokens, _ error) {
	if !ts.At(0).Is("with") {
		return nil, ts, nil
	}
	for ts = ts[1:].Skip("recursive"); ; ts = ts[1:] {
		head, body, _ := ts.Cut("as")
		if body = body.Skip("not", "materialized"); !head.At(0).IsName() || len(head) > 2 || !body.At(0).IsParens() {
			return nil, nil, ErrForm
		}
		with, ts = append(with, CommonTable{head[0].Text, body[0].Inner}), body[1:]
		if !ts.At(0).Is(",") {
			return with, ts, nil
		}
	}
}

// ParseQuery reads one level of a query.
func (d Dialect) ParseQuery(ts Tokens) (q Query, err error) {
	if q.With, ts, err = ts.CutWith(); err != nil {
		return q, err
	}
	switch {
	case ts.Has("union", "intersect", "except"):
		for _, part := range ts.Split("union", "intersect", "except") {
			q.Parts = append(q.Parts, part.Skip("all", "distinct"))
		}
	case ts.At(0).IsParens():
		q.Parts, q.Rest = []Tokens{ts[0].Inner}, ts[1:]
	case ts.At(0).Is("values"):
		q.Rest = ts[1:]
	case ts.At(0).Is("select"):
		q.Select, err = d.parseSelect(ts[1:])
	default:
		err = ErrForm
	}
	return q, err
}

// clauseAt names the clause that starts at a token, if any does. Only words that the dialect reserves may count:
// a column that was taken for a clause would cut an OR off its condition.
func (d Dialect) clauseAt(ts Tokens, i int) string {
	switch t := ts[i]; {
	case t.Is("from") && ts.At(i-1).Is("distinct") && ts.At(i-2).Is("is", "not"):
	case t.Is("group", "order", "for") && ts.At(i-1).Is("for"), t.Is("for") && ts.At(i+1).Is("join", "order", "group"):
	case t.Is("from", "where", "having", "limit", "into"), t.Is("group", "order") && ts.At(i+1).Is("by"),
		t.Is("offset", "window") && d.Family == PostgreSQL, t.Is("for", "fetch") && d.Family != SQLite,
		t.Is("lock") && d.Family == MySQL:
		return t.Text
	}
	return ""
}

// clauses splits a run, whose start is under the empty name.
func (d Dialect) clauses(ts Tokens) (map[string]Tokens, error) {
	all, name, start := map[string]Tokens{}, "", 0
	for i := range ts {
		if next := d.clauseAt(ts, i); next != "" {
			if _, repeated := all[next]; repeated || next == name {
				return nil, ErrForm
			}
			all[name], name, start = ts[start:i], next, i+1
		}
	}
	all[name] = ts[start:]
	return all, nil
}

func (d Dialect) parseSelect(ts Tokens) (*Select, error) {
	c, err := d.clauses(ts)
	if err != nil || c["into"] != nil || c["for"] != nil && !c["for"].At(0).Is("update", "share", "no", "key") {
		return nil, ErrForm
	}
	s := &Select{Where: c["where"], Order: c["order"].Skip("by")}
	s.Merges = c[""].Has("distinct", "distinctrow", "sql_calc_found_rows") ||
		c["group"] != nil || c["having"] != nil
	s.Items = c[""].Skip("all", "distinct", "distinctrow").Split(",")
	s.Rest = slices.Concat(c["group"], c["having"], c["window"], c["limit"], c["offset"], c["fetch"])
	if i := ts.Index("offset"); i >= 0 {
		s.Offset = ts[i+1:]
		if s.Offset.At(0).IsValue() && s.Offset.At(1).Is("limit", "row", "rows", "fetch") {
			s.Offset = s.Offset[:1]
		}
	} else if skipped, _, found := c["limit"].Cut(","); found {
		s.Offset = skipped
	}
	if from := c["from"]; len(from) == 1 && from[0].Is("dual") && d.Family == MySQL {
		return s, nil
	}
	return s, s.parseFrom(c["from"], false)
}

var joinWords = []string{"join", "straight_join", "inner", "cross", "left", "right", "full", "outer", "natural"}

func startsJoin(ts Tokens, i int) bool {
	if ts[i].Is(",") {
		return true
	}
	next := ts[i:min(i+4, len(ts))]
	return next[:len(next)-len(next.Skip(joinWords...))].Has("join", "straight_join") // LEFT is a function too
}

func (s *Select) parseFrom(ts Tokens, nullable bool) error {
	for join := Tokens(nil); len(ts) > 0; {
		n := 1
		for n < len(ts) && !startsJoin(ts, n) {
			n++
		}
		s.Irregular = s.Irregular || join.Has("right", "full", "natural")
		if err := s.parseSource(ts[:n], nullable || join.Has("left")); err != nil {
			return err
		}
		rest := ts[n:].Skip(",").Skip(joinWords...)
		join, ts = ts[n:len(ts)-len(rest)], rest
	}
	return nil
}

func (s *Select) parseSource(ts Tokens, nullable bool) error {
	ts, on, _ := ts.Skip("lateral", "only").Cut("on")
	if before, columns, found := ts.Cut("using"); found {
		ts, on, s.Irregular = before, columns, true
	}
	if on.Has("on", "using") {
		return ErrForm
	}
	source, first := Source{Nullable: nullable, On: on}, ts.At(0)
	switch {
	case first.IsParens() && !first.Inner.IsQuery():
		// Brackets around the first joins change nothing, and PostgreSQL prints views with them.
		s.Irregular = s.Irregular || len(s.From) > 0
		if s.Rest = append(s.Rest, on...); len(ts) > 1 {
			return ErrForm
		}
		return s.parseFrom(first.Inner, nullable)
	case first.IsParens():
		source.Derived, ts = ts[:1], ts[1:]
	case first.IsName() && ts.At(1).IsParens():
		source.Derived, source.Alias, ts = ts[:2], first.Text, ts[2:]
	case first.IsName():
		source.Table, source.Alias, ts = first, first.Text, ts[1:]
	default:
		return ErrForm
	}
	if ts = ts.Skip("with", "ordinality", "as"); ts.At(0).IsName() && !ts.At(1).Is("index", "key") {
		source.Alias, ts = ts[0].Text, ts[1:]
	}
	for ts.At(0).Is("use", "force", "ignore") && ts.At(1).Is("index", "key") && ts.At(2).IsParens() {
		ts = ts[3:]
	}
	if source.Derived != nil && ts.At(0).IsParens() { // names for its columns
		ts = ts[1:]
	}
	if s.From = append(s.From, source); len(ts) > 0 {
		return ErrForm
	}
	return nil
}
