package schema

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Querier runs a query on one connection, past the cache. It gives each row as text, with NULL empty.
type Querier func(ctx context.Context, query string, row func([]string), args ...string) error

// catalogQueries have the same columns in every dialect. Flags are words between spaces.
type catalogQueries struct {
	tables     string // schema, name, flags, the table that it is a part of, a view's definition
	columns    string // table, name, class, limit, flags; in order
	indexes    string // table, index, flags, column; in order
	references string // child, id, flags, column, parent, its column; in order
	triggers   string // table, name, verbs, function, body
	routines   string // name, flags, body
}

var queriesOf = map[syntax.Family]catalogQueries{
	syntax.PostgreSQL: postgresCatalog, syntax.MySQL: mysqlCatalog, syntax.SQLite: sqliteCatalog,
}

type loader struct {
	*Catalog
	settings sqlhost.Settings
	database string
	parents  map[string]string
	indexes  map[[2]string]*index
	ordered  []*index
	lastRef  *Reference
	lastID   string
}

type index struct {
	table   *Table
	flags   flags
	columns []*Column
}

type flags string

func (f flags) has(word string) bool { return slices.Contains(strings.Fields(string(f)), word) }

// Empty is the catalog in which no statement is understood.
func Empty(id Identity) *Catalog {
	return &Catalog{
		Dialect: id.Dialect, Scope: ScopeOf(id.Family, id.Database), IsEmpty: true,
		Tables: map[string]*Table{}, Routines: map[string]*Routine{},
	}
}

// Load reads a catalog.
func Load(ctx context.Context, ask Querier, id Identity, settings sqlhost.Settings) (*Catalog, error) {
	l := &loader{Catalog: Empty(id), settings: settings, database: id.Database,
		parents: map[string]string{}, indexes: map[[2]string]*index{}}
	q, digest := queriesOf[id.Family], xxhash.New()
	for _, step := range []struct {
		query string
		add   func([]string)
	}{
		{q.tables, l.addTable}, {q.columns, l.addColumn}, {q.indexes, l.addIndex}, {q.references, l.addReference},
		{q.triggers, l.addTrigger}, {q.routines, l.addRoutine},
	} {
		if step.query == "" {
			continue
		}
		err := ask(ctx, step.query, func(row []string) {
			_, _ = fmt.Fprintf(digest, "%q", row)
			step.add(row)
		})
		if err != nil {
			return nil, err
		}
		l.mergeParts()
	}
	if id.Family == syntax.MySQL && !settings.NoTriggers {
		visible, err := seesTriggers(ctx, ask, id.Database)
		if l.HidesTriggers = !visible; err != nil {
			return nil, err
		}
	}
	l.Fingerprint, l.IsEmpty = digest.Sum64(), q.tables == ""
	l.applySettings()
	l.chooseKeys()
	return l.Catalog, nil
}

func (l *loader) table(name string) *Table { return l.Tables[strings.ToLower(name)] }

func (l *loader) addTable(row []string) {
	schema, name, is := strings.ToLower(row[0]), strings.ToLower(row[1]), flags(row[2])
	t := l.Tables[name]
	if t == nil {
		t = &Table{Name: name, Tag: hash(hash(l.All, l.database), name), byName: map[string]*Column{}, View: row[4],
			Spelled: quote(l.Dialect.Family, row[0]) + "." + quote(l.Dialect.Family, row[1])}
		l.Tables[name] = t
	} else {
		// Which of them a statement means depends on its session.
		t.Coarse, t.Uncached = "several schemas have a table "+name, "several schemas have a table "+name
		if t.View != row[4] {
			t.Opaque = "several schemas have a view " + name
		}
	}
	t.schemas = append(t.schemas, schema)
	if row[3] != "" && !strings.EqualFold(row[3], name) {
		l.parents[name] = strings.ToLower(row[3])
	}
	t.IsView, t.NoRollback = t.IsView || is.has("view"), t.NoRollback || is.has("no-rollback")
	for _, reason := range []struct {
		flag, text string
		fields     []*string
	}{
		{"view", "it writes to the view %s", []*string{&t.UnknownWrites}},
		{"rules", "%s has rules, or several parents", []*string{&t.UnknownWrites}},
		{"secured", "%s has row security", []*string{&t.Uncached, &t.Opaque}},
		{"virtual", "%s is a virtual or foreign table", []*string{&t.Coarse, &t.Uncached, &t.Opaque}},
		{"merged", "%s stands for other tables", []*string{&t.Uncached, &t.Opaque, &t.UnknownWrites}},
		{"inherited", "other tables inherit from %s", []*string{&t.Coarse}},
		{"replaces", "%s replaces rows on a conflict", []*string{&t.Coarse}},
	} {
		for _, field := range reason.fields {
			if is.has(reason.flag) {
				*field = fmt.Sprintf(reason.text, name)
			}
		}
	}
}

// mergeParts makes each partition another name of its root.
func (l *loader) mergeParts() {
	for _, name := range slices.Sorted(maps.Keys(l.parents)) {
		part, rootName := l.Tables[name], name
		for depth := 0; l.parents[rootName] != "" && depth < 100; depth++ {
			rootName = l.parents[rootName]
		}
		if root := l.Tables[rootName]; root != nil && root != part {
			root.schemas, l.Tables[name] = append(root.schemas, part.schemas...), root
			root.Coarse, root.Uncached = cmp.Or(root.Coarse, part.Coarse), cmp.Or(root.Uncached, part.Uncached)
			root.Opaque, root.UnknownWrites = cmp.Or(root.Opaque, part.Opaque),
				cmp.Or(root.UnknownWrites, part.UnknownWrites)
		}
	}
	clear(l.parents)
}

func (l *loader) addColumn(row []string) {
	t, name, is := l.table(row[0]), strings.ToLower(row[1]), flags(row[4])
	if t == nil || t.Name != strings.ToLower(row[0]) {
		return
	}
	if t.byName[name] != nil {
		t.Coarse = cmp.Or(t.Coarse, t.Name+" has columns whose names differ only in case")
		return
	}
	limit, _ := strconv.ParseInt(row[3], 10, 64)
	c := &Column{
		Name: name, Spelled: quote(l.Dialect.Family, row[1]), Type: Type{Class(row[2]), limit}, Index: len(t.Columns),
		Nullable: is.has("nullable"), HasDefault: is.has("default"), Computed: is.has("computed"),
		Serial: is.has("serial"),
	}
	t.Columns, t.byName[name] = append(t.Columns, c), c
}

func (l *loader) addIndex(row []string) {
	t, id := l.table(row[0]), [2]string{row[0], row[1]}
	if t == nil || t.Name != strings.ToLower(row[0]) {
		return
	}
	if l.indexes[id] == nil {
		l.indexes[id] = &index{table: t, flags: flags(row[2])}
		l.ordered = append(l.ordered, l.indexes[id])
	}
	l.indexes[id].columns = append(l.indexes[id].columns, t.Column(strings.ToLower(row[3])))
}

func (l *loader) addReference(row []string) {
	child, parent, is := l.table(row[0]), l.table(row[4]), flags(row[2])
	if child == nil || parent == nil {
		return
	}
	if id := row[0] + "\x00" + row[1]; id != l.lastID {
		ofWholeTables := child.Name == strings.ToLower(row[0]) && parent.Name == strings.ToLower(row[4])
		l.lastID, l.lastRef = id, &Reference{
			Child: child, OnDelete: is.has("on-delete"), OnUpdate: is.has("on-update"),
			Enforced: is.has("enforced") && ofWholeTables,
		}
		parent.Children = append(parent.Children, l.lastRef)
	}
	l.lastRef.From = append(l.lastRef.From, strings.ToLower(row[3]))
	l.lastRef.To = append(l.lastRef.To, strings.ToLower(row[5]))
}

func (l *loader) addTrigger(row []string) {
	t := l.table(row[0])
	if t == nil {
		return
	}
	trigger := &Trigger{Name: strings.ToLower(row[1]), Events: strings.ToLower(row[2])}
	trigger.Routine = Routine{Name: strings.ToLower(cmp.Or(row[3], row[1])), Bodies: []string{row[4]}}
	if !l.declare(&trigger.Routine, trigger.Name) {
		l.declare(&trigger.Routine, trigger.Routine.Name)
	}
	t.Triggers = append(t.Triggers, trigger)
}

func (l *loader) declare(r *Routine, name string) bool {
	r.Writes, r.Declared = l.settings.Routines[name]
	return r.Declared
}

func (l *loader) addRoutine(row []string) {
	name, is := strings.ToLower(row[0]), flags(row[1])
	r := l.Routines[name]
	if r == nil {
		r = &Routine{Name: name, Native: true, Pure: true}
		l.Routines[name] = r
	}
	r.Native, r.Pure = r.Native && is.has("native"), r.Pure && is.has("pure")
	if !is.has("read-only") {
		r.Bodies = append(r.Bodies, row[2])
	}
}

func (l *loader) column(c sqlhost.Column) *Column {
	if t := l.Tables[c.Table]; t != nil {
		return t.Column(c.Name)
	}
	return nil
}

func (l *loader) applySettings() {
	for name := range l.settings.Routines {
		l.Routines[name] = &Routine{Name: name}
		l.declare(l.Routines[name], name)
	}
	for name, t := range l.Tables {
		if slices.Contains(l.settings.NeverCache, name) {
			t.NeverCache, t.Uncached = true, name+" is in NeverCache"
		}
		for _, ignored := range l.settings.IgnoreColumns {
			if c := t.Column(ignored.Name); c != nil && (ignored.Table == name || ignored.Table == "*") {
				c.Ignored = true
			}
		}
	}
	for _, r := range l.settings.Relations {
		if l.column(r.Child) != nil && l.column(r.Parent) != nil {
			parent := l.Tables[r.Parent.Table]
			parent.Children = append(parent.Children, &Reference{
				Child: l.Tables[r.Child.Table], From: []string{r.Child.Name}, To: []string{r.Parent.Name},
				Enforced: true,
			})
		}
	}
	for name, column := range l.settings.Filters {
		if c := l.column(column); c != nil {
			c.Filters = append(c.Filters, name)
		}
	}
}

// Unmatched lists the settings that name a table of this database, and a column that it lacks.
func (c *Catalog) Unmatched(settings sqlhost.Settings) (names []string) {
	all := slices.Clone(settings.IgnoreColumns)
	for _, r := range settings.Relations {
		all = append(all, r.Child, r.Parent)
	}
	for _, column := range all {
		if t := c.Tables[column.Table]; t != nil && t.Column(column.Name) == nil {
			names = append(names, column.Table+"."+column.Name)
		}
	}
	return names
}
