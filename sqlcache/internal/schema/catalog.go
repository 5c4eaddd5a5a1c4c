// Package schema reads what sqlcache must know of a database: its tables and their keys, and what else a write to
// one of them changes.
package schema

import (
	"slices"
	"strings"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Catalog does not change once it has been loaded. Every name in it is in lower case.
type Catalog struct {
	Dialect syntax.Dialect
	// Fingerprint differs for catalogs that differ.
	Fingerprint uint64
	// IsEmpty is set for the one that stands in while the real one is not known.
	IsEmpty bool
	// HidesTriggers is set if the user may not see them.
	HidesTriggers bool
	Tables        map[string]*Table
	Routines      map[string]*Routine
	Scope
}

// Scope has the tags that stand for a whole database.
type Scope struct {
	// All is carried by every read, and AnyWrite by those that are not understood.
	All, AnyWrite sqlhost.Tag
	// Reload says that the catalog has changed, and Recheck that it may have.
	Reload, Recheck sqlhost.Tag
}

// ScopeOf is the same for a primary and its replicas. A MySQL statement can reach all of a server's databases, and a
// SQLite file has many names, so those share one.
func ScopeOf(family syntax.Family, database string) Scope {
	if family != syntax.PostgreSQL {
		database = ""
	}
	base := hash(sqlhost.Tag(family), database)
	return Scope{hash(base, "all"), hash(base, "any write"), hash(base, "reload"), hash(base, "recheck")}
}

// Table is a table or a view. Those of one name in several schemas are one Table, and so are a table's partitions.
type Table struct {
	Name string
	// Tag stands for the whole table, and is the base of its other tags.
	Tag sqlhost.Tag
	// Spelled is its name as a statement must write it.
	Spelled string
	Columns []*Column
	// Keys are in the order of how well they narrow a read. Primary is among them, or nil.
	Keys    []*Key
	Primary *Key

	// View is the definition of a view, or empty if that is hidden.
	View   string
	IsView bool
	// Coarse says why rows can't be told apart, Uncached why results must not be kept, and Opaque why a read may
	// depend on any other table. UnknownWrites says why a write may change any. Each is empty if there is no reason.
	Coarse, Uncached, Opaque, UnknownWrites string
	NeverCache                              bool
	// NoRollback is set if a write shows at once, whatever its transaction does.
	NoRollback bool

	Children []*Reference
	Triggers []*Trigger

	schemas []string
	byName  map[string]*Column
}

// Column finds one by name, or returns nil.
func (t *Table) Column(name string) *Column { return t.byName[name] }

// Column is a column of a table.
type Column struct {
	Name, Spelled string
	Type
	// Index is its place in the table.
	Index                int
	Nullable, HasDefault bool
	// Computed is set if the database may change it at any update, and Serial if LastInsertId gives it.
	Computed, Serial bool
	Ignored          bool
	// Filters names those that hold its values.
	Filters []string
}

// Key is one column or several, whose values are worth a tag.
type Key struct {
	Columns []*Column
	// Index is its place in the table's Keys.
	Index  int
	Unique bool
	Tag    sqlhost.Tag
}

// Reference is a foreign key, as its parent sees it.
type Reference struct {
	Child *Table
	// From is in the child, and To in the parent.
	From, To []string
	// OnDelete and OnUpdate say whether such a write to the parent changes the child.
	OnDelete, OnUpdate bool
	// Enforced is set if no child can come before its parent. Only PostgreSQL is believed in that: MySQL and SQLite
	// leave the check to each connection, and so often have orphans.
	Enforced bool
}

// Trigger runs at some writes to its table.
type Trigger struct {
	Name string
	// Events has the verbs that fire it.
	Events string
	Routine
}

// Routine is a function or procedure of the app's, or what a trigger runs.
type Routine struct {
	Name string
	// Bodies has one for each routine of the name that may write. An empty one can't be read.
	Bodies []string
	// Native is set for an extension's function that touches no table, and Pure if it depends on its arguments alone.
	Native, Pure bool
	// Declared is set if the settings give Writes, which then takes the place of Bodies.
	Declared bool
	Writes   []string
}

// Table finds the one that a token names, or returns nil.
func (c *Catalog) Table(name syntax.Token) *Table {
	t := c.Tables[name.Text]
	if t == nil || !name.IsName() || name.Qualifier != "" && !slices.Contains(t.schemas, name.Qualifier) {
		return nil
	}
	return t
}

// Names reports whether a table or column has the name.
func (c *Catalog) Names(name string) bool {
	for _, t := range c.Tables {
		if t.Name == name || t.Column(name) != nil {
			return true
		}
	}
	return false
}

func quote(family syntax.Family, name string) string {
	mark := `"`
	if family != syntax.PostgreSQL {
		mark = "`"
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}
