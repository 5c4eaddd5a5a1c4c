package plan

import (
	"database/sql/driver"
	"slices"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Outcome is what the database has said of a write. The zero Outcome says nothing.
type Outcome struct {
	// Counted is set if Affected is known.
	Counted  bool
	Affected int64
	// LastID is zero if it is unknown.
	LastID int64
	// Rows is nil unless all that the write has returned is known.
	Rows Rows
}

// NeedsLastID reports whether Outcome.LastID is of use.
func (w *Write) NeedsLastID() bool { return w.oneRow }

// Changes returns what one call has changed.
func (w *Write) Changes(v Values, o Outcome) (changes sqlhost.Write) {
	changes.Grids = make([]sqlhost.Grid, 0, 8)
	if w.reload {
		changes.Grids = append(changes.Grids, sqlhost.Single(w.catalog.Reload))
	}
	if w.everything {
		changes.Grids, changes.Tables = append(changes.Grids, sqlhost.Single(w.catalog.All)), []string{"*"}
		return changes
	}
	if w.returns { // and then some drivers count no rows
		if o = (Outcome{Rows: o.Rows}); o.Rows != nil {
			o.Counted, o.Affected = true, int64(o.Rows.Len())
		}
	}
	for _, t := range w.tables {
		changes.Grids, changes.Tables = append(changes.Grids, sqlhost.Single(t.Tag)), append(changes.Tables, t.Name)
	}
	if w.table != nil && (!o.Counted || o.Affected > 0) && !slices.Contains(w.tables, w.table) {
		call, before := rowChanges{Write: w, values: v, outcome: o, to: &changes}, len(changes.Grids)
		for _, s := range w.steps {
			call.add(s)
		}
		if len(changes.Grids) > before {
			changes.Tables = append(changes.Tables, w.table.Name)
		}
	}
	if len(changes.Tables) > 0 {
		changes.Grids = append(changes.Grids, sqlhost.Single(w.catalog.AnyWrite))
	}
	return changes
}

// rowChanges is one call of a write whose rows are followed.
type rowChanges struct {
	*Write
	values  Values
	outcome Outcome
	to      *sqlhost.Write
}

func (r *rowChanges) add(s step) {
	columns, rows := append(make([]int, 0, 32), anyColumn), make([]int, 0, 16)
	for c, l := range s.set {
		if r.keeps(s, c) {
			continue
		}
		if columns = append(columns, changeOf(c)); c.Nullable && r.mayBeNull(l) {
			columns = append(columns, nullOf(c))
		}
	}
	if s.verb != "update" {
		columns = append(columns, rowColumn)
	} else if len(columns) == 1 {
		return
	}
	before := func(c *schema.Column) []driver.Value { return r.before(s, c) }
	after := func(c *schema.Column) []driver.Value { return r.after(s, c) }
	for i := -1; i < len(r.table.Keys); i++ {
		var key *schema.Key // the anchor * comes first
		if i >= 0 {
			key = r.table.Keys[i]
		}
		moves := s.verb != "update" || key != nil && slices.ContainsFunc(key.Columns, s.sets)
		oldKnown := s.verb == "insert" || r.addValues(key, before)
		if !oldKnown {
			rows = append(rows, outRow(key))
		}
		if !oldKnown && key != nil && key == r.table.Primary {
			columns = append(columns, lostColumn)
		}
		if !moves && !oldKnown || moves && s.verb != "delete" && !r.addValues(key, after) {
			rows = append(rows, inRow(key))
		}
	}
	r.to.Grids = sqlhost.AppendGrids(r.to.Grids, r.table.Tag, rows, columns)
	for _, c := range r.table.Columns {
		if c.Filters != nil && (s.verb == "insert" || s.sets(c)) {
			r.announce(c, after(c))
		}
	}
}

func (s step) sets(c *schema.Column) bool {
	_, found := s.set[c]
	return found
}

// keeps reports whether a column gets the value which the condition says it has, as when an ORM saves a whole row.
func (r *rowChanges) keeps(s step, c *schema.Column) bool {
	if s.fixed[c].tokens == nil && !slices.Contains(s.wasNull, c) {
		return false
	}
	value := r.values.resolve(s.set[c], c)
	if value == nil || value[0] == nil {
		return value != nil && slices.Contains(s.wasNull, c)
	}
	n, isInteger := value[0].(int64)
	old := r.values.resolve(s.fixed[c], c)
	return isInteger && c.Class == schema.Integer && len(old) == 1 && old[0] == driver.Value(n)
}

func (r *rowChanges) mayBeNull(l list) bool {
	if l.tokens == nil {
		return true
	}
	switch value := r.values.raw(l.tokens[0]).(type) {
	case int, int64, uint, string, bool, float64, time.Time:
		return false
	case unknownValue:
		return l.tokens[0].Kind != syntax.Literal
	default:
		value, known := normal(value)
		data, isBytes := value.([]byte)
		return value == nil || !known || isBytes && data == nil
	}
}

func (r *rowChanges) addValues(key *schema.Key, valuesOf func(*schema.Column) []driver.Value) (known bool) {
	if key == nil {
		return false
	}
	tags, known := keyTags(key, valuesOf)
	for _, tag := range tags {
		r.to.Grids = append(r.to.Grids, sqlhost.Single(tag))
	}
	return known
}

func (r *rowChanges) before(s step, c *schema.Column) []driver.Value {
	if values := r.values.resolve(s.fixed[c], c); values != nil || s.sets(c) {
		return values
	}
	return r.returnedValues(c)
}

func (r *rowChanges) after(s step, c *schema.Column) []driver.Value {
	if values := r.returnedValues(c); values != nil {
		return values
	}
	if s.sets(c) {
		return r.values.resolve(s.set[c], c)
	}
	values := r.values.resolve(s.fixed[c], c)
	if s.verb != "insert" || !c.Serial {
		return values
	}
	// For MySQL, zero asks for the next id as NULL does.
	if values != nil && !slices.ContainsFunc(values, func(v driver.Value) bool {
		text, known := c.Append(nil, v)
		return !known || string(text) == "0"
	}) {
		return values
	}
	if r.oneRow && r.outcome.Affected == 1 && r.outcome.LastID != 0 {
		return []driver.Value{r.outcome.LastID}
	}
	return nil
}

func (r *rowChanges) returnedValues(c *schema.Column) (values []driver.Value) {
	at, found := r.returned[c]
	rows := r.outcome.Rows
	if !found || rows == nil || rows.Len() > maxValues {
		return nil
	}
	if column := at.find(rows.Columns()); column >= 0 {
		for row := range rows.Len() {
			values = append(values, rows.Value(row, column))
		}
	}
	return values
}

// announce adds new values to the column's filters. Those that are unknown are found by the filter's own check.
func (r *rowChanges) announce(c *schema.Column, values []driver.Value) {
	for _, value := range values {
		if text, known := c.Append(nil, value); known {
			for _, name := range c.Filters {
				r.to.IDs = append(r.to.IDs, name+":"+string(text))
			}
		}
	}
}
