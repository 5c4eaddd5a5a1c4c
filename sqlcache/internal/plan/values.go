package plan

import (
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// A key with more values than this in one statement counts as unknown.
const maxValues = 256

// Values are those of one call.
type Values struct {
	Args     []driver.NamedValue
	Literals []string
}

// Rows is a result, as far as it has been read.
type Rows interface {
	Columns() []string
	Len() int
	Value(row, column int) driver.Value
}

// unknownValue is what no column's type takes.
type unknownValue struct{}

// normal converts an argument as database/sql does by default. It reports false where a driver may do otherwise.
func normal(arg driver.Value) (driver.Value, bool) {
	if driver.IsValue(arg) {
		return arg, true
	}
	switch arg := arg.(type) {
	case [16]byte:
		return arg[:], true
	case driver.Valuer:
	case fmt.Stringer: // which pgx prefers to the underlying value
		return unknownValue{}, false
	}
	v, err := driver.DefaultParameterConverter.ConvertValue(arg)
	if err != nil {
		return unknownValue{}, false
	}
	return v, true
}

// Fit reports whether the arguments are those of the statement's parameters, in order. They are not if some are
// named, or are options for the driver.
func (p *Plan) Fit(v Values) bool {
	return len(v.Args) == p.parameters && !slices.ContainsFunc(v.Args, func(a driver.NamedValue) bool {
		return a.Name != ""
	})
}

func (v Values) raw(t syntax.Token) driver.Value {
	switch {
	case t.Is("null"):
		return nil
	case t.Kind == syntax.Parameter && t.Index >= 0 && t.Index < len(v.Args):
		return v.Args[t.Index].Value
	case t.Kind != syntax.Literal || t.Index >= len(v.Literals):
		return unknownValue{}
	}
	text := v.Literals[t.Index]
	if text[0] == '\'' && !strings.Contains(text, `\`) {
		return strings.ReplaceAll(text[1:len(text)-1], "''", "'")
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	return unknownValue{}
}

// list is the tokens that give a column's possible values. The zero list means that they are unknown.
type list struct {
	tokens  []syntax.Token
	isArray bool
}

// casts has the types that leave a value of a class as it is.
var casts = map[string]schema.Class{
	"int": schema.Integer, "integer": schema.Integer, "bigint": schema.Integer, "int4": schema.Integer,
	"int8": schema.Integer, "uuid": schema.UUID, "text": schema.Text, "varchar": schema.Text,
}

// resolve returns nil if the values are unknown or too many.
func (v Values) resolve(l list, c *schema.Column) []driver.Value {
	var all []driver.Value
	changes := func(t syntax.Token) bool { return t.Qualifier != "" && casts[t.Qualifier] != c.Class }
	if slices.ContainsFunc(l.tokens, changes) {
		return nil
	} else if l.isArray {
		all = elements(v.raw(l.tokens[0]), c)
	} else if len(l.tokens) <= maxValues {
		for _, t := range l.tokens {
			all = append(all, v.raw(t))
		}
	}
	for i, value := range all {
		all[i], _ = normal(value)
	}
	return all
}

func elements(array driver.Value, c *schema.Column) (all []driver.Value) {
	if value, ok := normal(array); ok {
		// An array that lib/pq has written, which needs no more parsing as long as it has only numbers or UUIDs.
		text, isText := value.(string)
		if !isText || c.Class != schema.Integer && c.Class != schema.UUID || strings.Count(text, ",") >= maxValues {
			return nil
		}
		for item := range strings.SplitSeq(strings.Trim(text, "{}"), ",") {
			all = append(all, strings.Trim(item, `"`))
		}
	} else if slice := reflect.ValueOf(array); slice.Kind() == reflect.Slice && slice.Len() <= maxValues {
		for i := range slice.Len() {
			all = append(all, slice.Index(i).Interface())
		}
	}
	return all
}

// keyTags returns a tag for each value that a key may have. valuesOf returns nil for a column that is unknown.
// No read is anchored at NULL, so that has no tag.
func keyTags(key *schema.Key, valuesOf func(*schema.Column) []driver.Value) (_ []sqlhost.Tag, known bool) {
	tags := []sqlhost.Tag{key.Tag}
	for _, c := range key.Columns {
		values := valuesOf(c)
		if values == nil || len(tags)*len(values) > maxValues {
			return nil, false
		}
		longer := make([]sqlhost.Tag, 0, len(tags)*len(values))
		for _, value := range values {
			if value == nil && c.Nullable { // elsewhere, the database puts something in its place
				continue
			}
			for _, tag := range tags {
				if tag, known = c.Extend(tag, value); !known {
					return nil, false
				}
				longer = append(longer, tag)
			}
		}
		slices.Sort(longer)
		tags = slices.Compact(longer)
	}
	return tags, true
}

// output says where a result has a column: at an index or, if that is negative, under a name that it has once.
type output struct {
	index int
	name  string
}

func (o output) find(columns []string) int {
	if o.index >= 0 && o.index < len(columns) {
		return o.index
	}
	matches := func(name string) bool { return o.index < 0 && strings.EqualFold(name, o.name) }
	if i := slices.IndexFunc(columns, matches); !slices.ContainsFunc(columns[i+1:], matches) {
		return i
	}
	return -1
}

// outputsOf finds a table's columns in a list of items. resolve returns the column that a name means, or nil, and
// isOwn says whether a star covers the table.
func outputsOf(
	t *schema.Table, items []syntax.Tokens, resolve func(syntax.Token) *schema.Column,
	isOwn func(qualifier string) bool,
) map[*schema.Column]output {
	outputs, counted := map[*schema.Column]output{}, true
	for i, item := range items {
		last := item[len(item)-1]
		if last.Is("*") || last.Kind == syntax.Star {
			counted = false
			for _, c := range t.Columns {
				if _, found := outputs[c]; !found && len(item) == 1 && isOwn(last.Qualifier) {
					outputs[c] = output{-1, c.Name}
				}
			}
		} else if c := resolve(item[0]); c != nil && (len(item) == 1 || len(item) == 3 && item[1].Is("as")) {
			if _, found := outputs[c]; counted && !found {
				outputs[c] = output{index: i}
			} else if !found {
				outputs[c] = output{-1, last.Text}
			}
		}
	}
	return outputs
}

// The places of a table's tags in its grid. Each key has two rows, and each column two: one for any change, and one
// for a change that may make it NULL.
const (
	anyColumn = 1 + iota // cell 0, 0 is the table's own tag
	rowColumn
	lostColumn
	firstColumn
)

func changeOf(c *schema.Column) int { return firstColumn + 2*c.Index }
func nullOf(c *schema.Column) int   { return changeOf(c) + 1 }
func outRow(key *schema.Key) int    { return inRow(key) + 1 }

// inRow takes nil for the anchor *.
func inRow(key *schema.Key) int {
	if key == nil {
		return 0
	}
	return 2 * (key.Index + 1)
}
