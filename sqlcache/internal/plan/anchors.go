package plan

import (
	"slices"

	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// place is a column of one source. The zero place is none.
type place struct {
	source *source
	column *schema.Column
}

// candidates lists the columns that a name may mean. A zero place is among them where it may mean something else.
func (sc *scope) candidates(name syntax.Token) (all []place) {
	if !name.IsName() {
		return nil
	}
	for at := sc; at != nil && (at == sc || name.Qualifier != ""); at = at.outer {
		for _, src := range at.sources {
			switch {
			case name.Qualifier != "" && !src.isCalled(name.Qualifier):
			case src.table != nil && src.table.Column(name.Text) != nil:
				all = append(all, place{src, src.table.Column(name.Text)})
			case name.Qualifier != "":
				all = append(all, place{})
			}
		}
	}
	return all
}

// resolve returns the column that a name means for certain.
func (sc *scope) resolve(name syntax.Token) place {
	if all := sc.candidates(name); len(all) == 1 && !name.Is("user", "true", "false", "null") &&
		!volatileWords[name.Text] {
		return all[0]
	}
	return place{}
}

// fixColumns finds the values that a SELECT's conditions give its columns, also through its joins.
func (r *reader) fixColumns(s *syntax.Select, sc *scope) {
	var links [][2]place // the first must equal the second
	add := func(condition syntax.Tokens, binds []*source) {
		for _, conjunct := range condition.Conjuncts() {
			for _, c := range conjunct.Comparisons() {
				at, other := sc.resolve(c.Column), sc.resolve(c.Other)
				for _, link := range [][2]place{{at, other}, {other, at}} {
					if link[1].source != nil && slices.Contains(binds, link[0].source) {
						links = append(links, link)
					}
				}
				switch {
				case !slices.Contains(binds, at.source):
				case c.IsNull && at.column.Nullable: // MySQL also takes a zero date for NULL
					at.source.roles[at.column.Index] |= needsNull
					r.nulls[&conjunct[0]] = true
				case c.Values != nil:
					at.fix(list{c.Values, c.IsArray})
				}
			}
		}
	}
	add(s.Where, sc.sources)
	for i, from := range s.From {
		if from.Nullable { // the rows on its left stay whether or not the condition holds
			add(from.On, sc.sources[i:i+1])
		} else {
			add(from.On, sc.sources)
		}
	}
	for range min(len(links), len(sc.sources)+1) {
		for _, link := range links {
			to, from := link[0], link[1]
			// Text is left out, since the two may differ in collation.
			if class := to.column.Class; class == from.column.Class &&
				(class == schema.Integer || class == schema.UUID) {
				to.fix(from.source.fixed[from.column])
			}
		}
	}
	for _, link := range links {
		link[0].source.joinsOldRows = link[0].source.joinsOldRows || isParent(link[0], link[1])
	}
}

func (p place) fix(values list) {
	if old, found := p.source.fixed[p.column]; values.tokens == nil || found && len(old.tokens) <= len(values.tokens) {
		return
	}
	if p.source.fixed == nil {
		p.source.fixed = map[*schema.Column]list{}
	}
	p.source.fixed[p.column] = values
}

func isParent(parent, child place) bool {
	from := child.source.table
	return from != parent.source.table && from.Coarse == "" &&
		slices.ContainsFunc(parent.source.table.Children, func(ref *schema.Reference) bool {
			return ref.Enforced && ref.Child == from && slices.Equal(ref.From, []string{child.column.Name}) &&
				slices.Equal(ref.To, []string{parent.column.Name})
		})
}
