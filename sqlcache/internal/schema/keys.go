package schema

import (
	"slices"
	"strings"

	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Each key costs every insert a tag.
const maxKeys = 16

// chooseKeys takes unique keys first, then integers and UUIDs that are indexed or refer to something, then indexed
// text. Every instance must choose alike, so the settings have no say.
func (l *loader) chooseKeys() {
	for _, flag := range []string{"primary", "unique"} {
		for _, ix := range l.ordered {
			if ix.flags.has(flag) {
				key := ix.table.addKey(ix.columns...)
				if key != nil { // in SQLite, an index may heed case although its column does not
					key.Unique = l.Dialect.Family != syntax.SQLite ||
						!slices.ContainsFunc(key.Columns, func(c *Column) bool { return c.Class == Folded })
				}
				// SQLite lets a primary key be NULL, and such a row's reads then get tags as if they returned no keys.
				if flag == "primary" {
					ix.table.Primary = key
				}
			}
		}
	}
	for name, t := range l.Tables {
		for _, c := range t.Columns {
			if name == t.Name && strings.HasSuffix(c.Name, "_id") {
				t.addKey(c)
			}
		}
	}
	for _, isNumber := range []bool{true, false} {
		for _, ix := range l.ordered {
			for _, c := range ix.columns {
				if c != nil && (c.Class == Integer || c.Class == UUID) == isNumber {
					ix.table.addKey(c)
				}
			}
		}
	}
}

// addKey returns nil if the columns can't make one.
func (t *Table) addKey(columns ...*Column) *Key {
	if i := slices.IndexFunc(t.Keys, func(k *Key) bool { return slices.Equal(k.Columns, columns) }); i >= 0 {
		return t.Keys[i]
	}
	if len(t.Keys) == maxKeys ||
		slices.ContainsFunc(columns, func(c *Column) bool { return c == nil || c.Class == "" }) {
		return nil
	}
	key := &Key{Columns: columns, Index: len(t.Keys), Tag: t.Tag}
	for _, c := range columns {
		key.Tag = hash(key.Tag, c.Name)
	}
	t.Keys = append(t.Keys, key)
	return key
}
