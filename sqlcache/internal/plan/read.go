package plan

import (
	"slices"
	"strings"

	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// A query with more tables and subqueries than this, those of views included, is not understood.
const maxSources = 256

// source is one use of a table in a query.
type source struct {
	table *schema.Table // nil for a subquery, view or function
	alias string
	roles []role // by column
	fixed map[*schema.Column]list
	// coarse is set if any write to the table may change the result.
	coarse bool
	// joinsOldRows is set if a foreign key keeps a new row out of the result.
	joinsOldRows bool
	// keyAt says where the result has the primary key's columns. It is nil if they don't show which rows were used.
	keyAt []output
}

// role is what a column does in a query.
type role uint8

const (
	shown     role = 1 << iota
	filters        // it decides which rows are used, or their order
	needsNull      // it does so by a condition IS NULL alone
)

// scope is the sources of one SELECT.
type scope struct {
	sources []*source
	outer   *scope
	// aliases are the names that it gives to items. If one of them filters, itemsFilter is set.
	aliases     map[string]bool
	itemsFilter bool
	gathers     bool
}

type reader struct {
	*Read
	problem *Problem
	common  []string // the names that WITH has given
	nulls   map[*syntax.Token]bool
	count   int
}

func planRead(c *schema.Catalog, ts syntax.Tokens, problem *Problem) *Read {
	r := &reader{Read: &Read{catalog: c, Cacheable: true}, problem: problem, nulls: map[*syntax.Token]bool{}}
	r.query(ts, nil, true)
	for run := range ts.Deep() {
		if locks(run) {
			r.neverCache("it takes locks")
		}
	}
	if len(r.sources) == 0 { // such a query is a health check, or asks about the session
		r.Cacheable = false
	}
	r.Coarse, r.Sets = r.coarseTags(), setsOf(ts)
	return r.Read
}

// setsOf finds the IN lists of parameters that follow one another and are used nowhere else. Some ORMs fill them from
// a map, in another order each time.
func setsOf(ts syntax.Tokens) map[int]int {
	uses, sets := map[int]int{}, map[int]int{}
	for run := range ts.Deep() {
		for _, t := range run {
			if t.Kind == syntax.Parameter {
				uses[t.Index]++
			}
		}
	}
	for run := range ts.Deep() {
		for i, t := range run {
			if !t.IsParens() || !run.At(i-1).Is("in") || len(t.Inner) < 3 || uses[-1] > 0 {
				continue
			}
			items, first, count := t.Inner.Split(","), t.Inner[0].Index, 0
			for _, item := range items {
				if len(item) == 1 && item[0].Kind == syntax.Parameter && item[0].Index == first+count &&
					uses[first+count] == 1 {
					count++
				}
			}
			if count == len(items) {
				sets[first] = count
			}
		}
	}
	return sets
}

func (r *reader) neverCache(cause string) {
	r.Cacheable = r.Cacheable && cause == ""
	r.problem.note(cause, "")
}

func (r *reader) giveUp(cause, fix string) {
	if !r.unknown {
		*r.problem = Problem{cause + ", so it is not cached and any write clears its page", fix}
	}
	r.unknown, r.Cacheable = true, false
}

func (r *reader) query(ts syntax.Tokens, outer *scope, isTop bool) {
	q, err := r.catalog.Dialect.ParseQuery(ts)
	if r.count += 1 + len(q.With); q.Select != nil {
		r.count += len(q.Select.From)
	}
	if err != nil || r.count > maxSources {
		r.giveUp(syntax.ErrForm.Error(), fixForm)
		return
	}
	for _, common := range q.With {
		r.common = append(r.common, common.Name)
	}
	for _, common := range q.With {
		r.query(common.Body, outer, false)
	}
	for _, part := range q.Parts {
		r.query(part, outer, false)
	}
	if r.walk(q.Rest, &scope{outer: outer}, filters); q.Select != nil {
		r.selectFrom(q.Select, &scope{outer: outer, aliases: map[string]bool{}}, isTop)
	}
}

func (r *reader) selectFrom(s *syntax.Select, sc *scope, isTop bool) {
	for _, from := range s.From {
		sc.sources = append(sc.sources, r.newSource(from))
	}
	if !s.Irregular {
		r.fixColumns(s, sc)
	}
	for _, item := range s.Items {
		if last := item[len(item)-1]; len(item) > 1 && last.IsName() {
			sc.aliases[last.Text] = true
		} else if last.Kind == syntax.Literal && len(item) > 1 && item[len(item)-2].Kind != syntax.Symbol {
			sc.itemsFilter = true // a string may be an alias too
		}
	}
	for _, from := range s.From {
		r.walk(from.Derived, sc, filters)
		r.walk(from.On, sc, filters)
	}
	r.walk(s.Where, sc, filters)
	r.walk(s.Rest, sc, filters)
	sc.gathers = false // only what follows can gather
	for _, term := range s.Order.Split(",") {
		r.walk(term, sc, filters)
		// A number, or a name that is no column, means an item.
		sc.itemsFilter = sc.itemsFilter ||
			!term.At(1).IsParens() && len(sc.candidates(term[0])) == 0 && !term[0].Is("case")
	}
	itemRole := shown
	if sc.itemsFilter {
		itemRole |= filters
	}
	for _, item := range s.Items {
		if r.walk(item, sc, itemRole); item[len(item)-1].Is("*") {
			for _, src := range sc.sources {
				src.markAll(itemRole)
			}
		}
	}
	if s.Irregular { // NATURAL names no columns
		for _, src := range sc.sources {
			src.markAll(filters)
		}
	}
	if isTop {
		r.Ordered, r.offset = len(s.Order) > 0, s.Offset
	}
	for i, src := range sc.sources {
		if isTop && !s.Merges && !s.Irregular && !sc.gathers && !s.From[i].Nullable {
			src.findKey(s.Items, sc)
		}
	}
}

func (r *reader) newSource(from syntax.Source) *source {
	src, t := &source{alias: from.Alias}, r.catalog.Table(from.Table)
	isCommon := from.Table.Qualifier == "" && slices.Contains(r.common, from.Table.Text)
	switch {
	case from.Derived != nil:
	case t == nil && !isCommon:
		r.giveUp("it reads a table that is not in the catalog", "")
	case t == nil:
	case isCommon: // which of the two it means depends on where it stands
		r.addTable(t).coarse = true
	case t.IsView:
		r.addTable(t)
	default:
		src = r.addTable(t)
		src.alias, src.coarse = from.Alias, src.coarse || from.Table.Text != t.Name // a partition filters unseen
	}
	return src
}

func (r *reader) addTable(t *schema.Table) *source {
	src := &source{table: t, roles: make([]role, len(t.Columns)), coarse: t.Coarse != "" || t.IsView}
	r.sources, r.NeverCache = append(r.sources, src), r.NeverCache || t.NeverCache
	r.neverCache(t.Uncached)
	r.problem.note(t.Coarse, "")
	if t.Opaque != "" {
		r.giveUp(t.Opaque, "")
	} else if t.IsView {
		ts, err := r.catalog.Dialect.Read(t.View)
		if r.catalog.Dialect.Family == syntax.SQLite {
			_, ts, _ = ts.Cut("as")
		}
		if err != nil || len(ts) == 0 {
			r.giveUp("the view "+t.Name+" can't be read", "On MySQL, grant SHOW VIEW.")
			return src
		}
		// Its literals are not the statement's.
		for run := range ts.Deep() {
			for i := range run {
				if run[i].IsValue() {
					run[i].Kind, run[i].Index = syntax.Parameter, -1
				}
			}
		}
		common := r.common
		r.common = nil
		r.query(ts.Split(";")[0], nil, false)
		r.common = common
	}
	return src
}

func (s *source) markAll(as role) {
	for i := range s.roles {
		s.roles[i] |= as
	}
}

// walk notes every name in an expression that could be a column.
func (r *reader) walk(ts syntax.Tokens, sc *scope, as role) {
	for i, t := range ts {
		if isVolatile(r.catalog, ts, i) {
			r.neverCache("it depends on the moment or the session")
		}
		switch {
		case t.IsParens() && t.Inner.IsQuery():
			r.query(t.Inner, sc, false)
		case t.Kind == syntax.Group:
			r.walk(t.Inner, sc, as)
		case t.IsName() && ts.At(i+1).IsParens():
			r.call(t, sc)
		case t.IsName() && ts.At(i-1).Is("::", "as", "collate"):
		case r.nulls[&ts[i]]:
		case t.IsName(), t.Kind == syntax.Star:
			r.name(t, sc, as)
		}
	}
}

func (r *reader) call(name syntax.Token, sc *scope) {
	kind := classify(r.catalog, name)
	sc.gathers = sc.gathers || kind != scalar || name.Is("over")
	switch kind {
	case volatile:
		r.neverCache("it calls " + name.Text + ", which may depend on the moment or the session")
	case reads:
		r.giveUp("it calls "+name.Text+", which may read any table", "Use a view or a subquery instead.")
	}
}

func (r *reader) name(t syntax.Token, sc *scope, as role) {
	resolved := false
	for at := sc; at != nil; at, as = at.outer, as|filters {
		at.itemsFilter = at.itemsFilter || as&filters != 0 && t.Qualifier == "" && at.aliases[t.Text]
		for _, src := range at.sources {
			if t.Qualifier == "" && t.Text == src.alias { // a whole row, in PostgreSQL
				src.markAll(as)
				resolved = true
			}
			if t.Qualifier != "" && !src.isCalled(t.Qualifier) {
				continue
			}
			switch {
			case src.table == nil:
				resolved = resolved || t.Qualifier != ""
			case t.Kind == syntax.Star:
				src.markAll(as)
				resolved = true
			case src.table.Column(t.Text) != nil:
				src.roles[src.table.Column(t.Text).Index] |= as
				resolved = true
			case hiddenColumns[t.Text]:
				src.coarse, resolved = true, true
				r.neverCache("it reads a system column")
			}
		}
	}
	if table := r.catalog.Table(t); !resolved && table != nil && !slices.Contains(r.common, t.Text) {
		if !slices.ContainsFunc(r.sources, func(s *source) bool { return s.table == table && s.coarse }) {
			r.addTable(table).coarse = true // as after IN, in SQLite
		}
	} else if !resolved && t.Qualifier != "" {
		r.giveUp("it names a column that is not in the catalog", "")
	}
}

func (s *source) isCalled(qualifier string) bool {
	return qualifier[strings.LastIndexByte(qualifier, '.')+1:] == s.alias
}

func (s *source) findKey(items []syntax.Tokens, sc *scope) {
	if s.table == nil || s.table.Primary == nil {
		return
	}
	outputs := outputsOf(s.table, items, func(name syntax.Token) *schema.Column {
		if found := sc.resolve(name); found.source == s {
			return found.column
		}
		return nil
	}, func(qualifier string) bool {
		return qualifier == "" || !slices.ContainsFunc(sc.sources, func(other *source) bool {
			return other.isCalled(qualifier) != (other == s)
		})
	})
	for _, c := range s.table.Primary.Columns {
		at, found := outputs[c]
		if s.keyAt = append(s.keyAt, at); !found {
			s.keyAt = nil
			return
		}
	}
}
