package plan

import (
	"maps"
	"slices"

	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Write is what a statement changes.
type Write struct {
	catalog *schema.Catalog
	// everything is set if it may change any table, and reload if it may change the catalog.
	everything, reload bool
	// tables are changed in ways that are unknown.
	tables []*schema.Table

	// The rest is for the one table whose rows are followed, if there is one. An upsert has two steps.
	table    *schema.Table
	steps    []step
	returns  bool
	returned map[*schema.Column]output
	// oneRow is set if LastInsertId is that of the only row.
	oneRow bool
}

// A step is one verb's work.
type step struct {
	verb string
	// fixed has the values of the rows before it or, for an insert, after it.
	fixed map[*schema.Column]list
	// set has an update's columns, with their new values where those are known.
	set map[*schema.Column]list
	// wasNull has those of them that the condition says are NULL.
	wasNull []*schema.Column
}

// Everything returns a Write that knows not even tables.
func (w *Write) Everything() *Write {
	return &Write{catalog: w.catalog, everything: true, reload: w.reload}
}

// ChangesCatalog reports whether the statement may.
func (w *Write) ChangesCatalog() bool { return w != nil && w.reload }

func (w *Write) addCoarsely(other *Write) {
	if other == nil {
		return
	}
	w.everything, w.reload = w.everything || other.everything, w.reload || other.reload
	for _, t := range append(slices.Clip(other.tables), other.table) {
		if t != nil && !slices.Contains(w.tables, t) {
			w.tables = append(w.tables, t)
		}
	}
}

// planWrite returns nil if the rows can't be followed.
func planWrite(e *effects, s *syntax.Write) *Write {
	t := e.catalog.Table(s.Table)
	if t == nil || t.Coarse != "" || t.IsView {
		return nil
	}
	w := &Write{catalog: e.catalog, table: t, returns: s.Returning != nil}
	src := &source{table: t, alias: s.Alias, roles: make([]role, len(t.Columns))}
	sc := &scope{sources: []*source{src}}
	first := step{verb: s.Verb}
	if s.Verb == "insert" {
		if first.fixed = insertedValues(t, s); first.fixed == nil {
			return nil
		}
		for _, name := range e.addConsequences(t, "insert", nil) {
			delete(first.fixed, t.Column(name))
		}
		w.steps, w.oneRow = []step{first}, len(s.Rows) == 1 && !s.Selected && s.Set == nil
		first = step{verb: "update", fixed: map[*schema.Column]list{}}
		for _, name := range s.Conflict {
			// SQLite's index may ignore case although its column does not.
			if c := t.Column(name); c != nil && (c.Class != schema.Text || e.catalog.Dialect.Family != syntax.SQLite) {
				first.fixed[c] = w.steps[0].fixed[c]
			}
		}
	} else {
		(&reader{nulls: map[*syntax.Token]bool{}}).fixColumns(&syntax.Select{Where: s.Where}, sc)
		first.fixed = src.fixed
	}
	if s.Verb == "delete" {
		e.addConsequences(t, "delete", nil)
		w.steps = []step{first}
	} else if s.Set != nil {
		if !first.assign(e, s.Set, sc) {
			return nil
		}
		w.steps = append(w.steps, first)
	}
	w.returned = outputsOf(t, s.Returning, func(name syntax.Token) *schema.Column { return sc.resolve(name).column },
		func(qualifier string) bool { return qualifier == "" || src.isCalled(qualifier) })
	return w
}

var null = list{tokens: []syntax.Token{{Kind: syntax.Word, Text: "null"}}}

// insertedValues is nil if the statement names a column that the table lacks.
func insertedValues(t *schema.Table, s *syntax.Write) map[*schema.Column]list {
	columns, values := t.Columns, map[*schema.Column]list{}
	if s.Columns != nil {
		columns = nil
		for _, name := range s.Columns {
			columns = append(columns, t.Column(name))
		}
	}
	if slices.Contains(columns, nil) {
		return nil
	} else if s.Table.Text != t.Name { // a partition may have another order, and defaults of its own
		return values
	}
	for _, c := range t.Columns {
		i := slices.Index(columns, c)
		if i < 0 && c.Nullable && !c.HasDefault && !c.Serial && !c.Computed {
			values[c] = null
		} else if i >= 0 && !c.Computed && len(s.Rows) <= maxValues {
			values[c] = columnOf(s.Rows, i, len(columns))
		}
	}
	return values
}

func columnOf(rows [][]syntax.Tokens, i, width int) (values list) {
	for _, row := range rows {
		if len(row) != width {
			return list{}
		}
		value, ok := row[i].Value()
		if values.tokens = append(values.tokens, value); !ok {
			return list{}
		}
	}
	return values
}

// assign reports false if an assignment is not to a column of the table.
func (s *step) assign(e *effects, assignments []syntax.Assignment, sc *scope) bool {
	src := sc.sources[0]
	s.set = map[*schema.Column]list{}
	names := []string{}
	for _, a := range assignments {
		c := src.table.Column(a.Column.Text)
		if c == nil || a.Column.Qualifier != "" && !src.isCalled(a.Column.Qualifier) {
			return false
		}
		value, isValue := a.Value.Value()
		_, repeated := s.set[c]
		switch {
		case len(a.Value) == 1 && sc.resolve(a.Value[0]).column == c: // it stays as it is
		case isValue && !repeated:
			s.set[c], names = list{tokens: []syntax.Token{value}}, append(names, c.Name)
			if src.roles[c.Index]&needsNull != 0 {
				s.wasNull = append(s.wasNull, c)
			}
		default:
			s.set[c], names = list{}, append(names, c.Name)
		}
	}
	for _, name := range e.addConsequences(src.table, "update", names) {
		if c := src.table.Column(name); c != nil {
			s.set[c] = list{}
		}
	}
	for _, c := range src.table.Columns {
		if c.Computed && len(s.set) > 0 {
			s.set[c] = list{}
		}
	}
	maps.DeleteFunc(s.set, func(c *schema.Column, _ list) bool { return c.Ignored })
	return true
}
