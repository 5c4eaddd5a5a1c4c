package plan

import (
	"database/sql/driver"
	"slices"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Read is what a query depends on.
type Read struct {
	// Cacheable is false if the result may depend on more than the tables and the values.
	Cacheable bool
	// NeverCache is set if the settings name one of its tables.
	NeverCache bool
	Ordered    bool
	// Sets has, by the index of its first argument, the length of each IN list whose order does not matter.
	Sets map[int]int
	// Coarse has tags that any write to its tables emits.
	Coarse []sqlhost.Tag

	catalog *schema.Catalog
	unknown bool
	sources []*source
	offset  syntax.Tokens
}

// UnknownRead depends on every write.
func UnknownRead(c *schema.Catalog) *Read {
	r := &Read{catalog: c, unknown: true}
	r.Coarse = r.coarseTags()
	return r
}

func (r *Read) coarseTags() []sqlhost.Tag {
	tags := []sqlhost.Tag{r.catalog.All}
	if r.unknown {
		return append(tags, r.catalog.AnyWrite)
	}
	for _, src := range r.sources {
		tags = appendAnyWrite(append(tags, src.table.Tag), src.table)
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

func appendAnyWrite(tags []sqlhost.Tag, t *schema.Table) []sqlhost.Tag {
	return append(tags, sqlhost.Cell(t.Tag, inRow(nil), anyColumn), sqlhost.Cell(t.Tag, outRow(nil), anyColumn))
}

// Tags returns what one call's result depends on. rows is nil unless the whole result is known.
func (r *Read) Tags(v Values, rows Rows) []sqlhost.Tag {
	if r.unknown {
		return r.Coarse
	}
	tags := append(make([]sqlhost.Tag, 0, 16), r.catalog.All)
	skips := len(r.offset) > 0
	if len(r.offset) == 1 {
		offset, _ := normal(v.raw(r.offset[0]))
		skips = offset != driver.Value(int64(0))
	}
	for _, src := range r.sources {
		if tags = append(tags, src.table.Tag); src.coarse {
			tags = appendAnyWrite(tags, src.table)
		} else {
			tags = src.appendTags(tags, v, rows, skips)
		}
	}
	return tags
}

// anchor returns the best key whose values are known, or nil. count is how many it has, or more.
func (s *source) anchor(v Values) (_ *schema.Key, values []sqlhost.Tag, count int) {
	if s.fixed == nil {
		return nil, nil, 0
	}
	for _, key := range s.table.Keys {
		count = 1
		values, known := keyTags(key, func(c *schema.Column) []driver.Value {
			all := v.resolve(s.fixed[c], c)
			count *= len(all)
			return all
		})
		if known {
			return key, values, count
		}
	}
	return nil, nil, 0
}

func (s *source) appendTags(tags []sqlhost.Tag, v Values, rows Rows, skips bool) []sqlhost.Tag {
	anchor, values, count := s.anchor(v)
	in := func(column int) { tags = append(tags, sqlhost.Cell(s.table.Tag, inRow(anchor), column)) }
	out := func(column int) { tags = append(tags, sqlhost.Cell(s.table.Tag, outRow(anchor), column)) }
	returned, hasKeys := s.returnedKeys(rows)
	if tags = append(append(tags, values...), returned...); hasKeys {
		out(lostColumn)
	}
	// If each value of a unique key has found its row, no other can enter until one of those has changed.
	if hasKeys && anchor != nil && anchor.Unique && len(returned) == count {
		return tags
	}
	if !s.joinsOldRows {
		in(rowColumn)
	}
	if !hasKeys || skips {
		out(rowColumn)
	}
	for i, role := range s.roles {
		c := s.table.Columns[i]
		if !hasKeys && role != 0 || skips && role&^shown != 0 {
			out(changeOf(c))
		}
		switch {
		// Without keys, out covers every update but one that moves a row from another value of the anchor.
		case role&filters != 0 && (hasKeys || anchor != nil && slices.Contains(anchor.Columns, c)):
			in(changeOf(c))
		case role&needsNull != 0 && hasKeys:
			in(nullOf(c))
		}
	}
	return tags
}

func (s *source) returnedKeys(rows Rows) (tags []sqlhost.Tag, known bool) {
	if s.keyAt == nil || rows == nil || rows.Len() > maxValues {
		return nil, false
	}
	key := s.table.Primary
	tags = slices.Repeat([]sqlhost.Tag{key.Tag}, rows.Len())
	for i, c := range key.Columns {
		at := s.keyAt[i].find(rows.Columns())
		if at < 0 {
			return nil, false
		}
		for row := range tags {
			if tags[row], known = c.Extend(tags[row], rows.Value(row, at)); !known {
				return nil, false
			}
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags), true
}
