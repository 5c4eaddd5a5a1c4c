package plan

import (
	"slices"
	"strings"

	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

var (
	writeVerbs = []string{"insert", "update", "delete", "replace", "merge", "truncate", "copy"}
	rowVerbs   = []string{"insert", "update", "delete"}
)

// No real statement has more verbs than this at one level of brackets.
const maxVerbs = 8

// effects collects the tables that a statement changes in ways that are not followed row by row: through cascades,
// triggers and functions, or by a form that is not understood.
type effects struct {
	catalog *schema.Catalog
	problem *Problem

	tables                  []*schema.Table
	everything              bool
	setsSession, noRollback bool
	mayBegin                bool // a transaction, which it leaves open

	written map[[2]string]bool // by table and verb
	called  map[*schema.Routine]bool
}

func (e *effects) unknown(cause, fix string) {
	if !e.everything { // the worst problem is the one to tell
		*e.problem = Problem{cause + ", so it clears all that was read from the database", fix}
	}
	e.everything = true
}

func (e *effects) addTable(t *schema.Table, verbs ...string) {
	if !slices.Contains(e.tables, t) {
		e.tables = append(e.tables, t)
	}
	if t.Coarse != "" { // an insert may replace a row
		verbs = slices.Concat(verbs, rowVerbs)
	}
	for _, verb := range verbs {
		if e.written == nil {
			e.written = map[[2]string]bool{}
		}
		if key := [2]string{t.Name, verb}; !e.written[key] {
			e.written[key] = true
			e.addConsequences(t, verb, nil)
		}
	}
}

// addConsequences follows a write to a table. changed is nil if any column may change. It returns the columns that
// triggers set in the written row itself.
func (e *effects) addConsequences(t *schema.Table, verb string, changed []string) (set []string) {
	e.noRollback = e.noRollback || t.NoRollback
	if t.UnknownWrites != "" {
		e.unknown(t.UnknownWrites, "")
	}
	if e.catalog.HidesTriggers {
		e.unknown("the database's user may not see triggers",
			"Grant it TRIGGER on the database, or set SQL.NoTriggers.")
	}
	for _, trigger := range t.Triggers {
		set = append(set, e.addTrigger(t, trigger, verb)...)
	}
	for _, ref := range t.Children {
		moves := changed == nil || slices.ContainsFunc(ref.To, func(name string) bool {
			return slices.Contains(changed, name) || slices.Contains(set, name) || t.Column(name) == nil ||
				t.Column(name).Computed
		})
		if verb == "truncate" {
			e.addTable(ref.Child, verb)
		} else if verb == "delete" && ref.OnDelete || verb == "update" && ref.OnUpdate && moves {
			e.addTable(ref.Child, "update", verb)
		}
	}
	return set
}

func (e *effects) addTrigger(t *schema.Table, trigger *schema.Trigger, verb string) (set []string) {
	body, err := e.catalog.Dialect.Read(trigger.Bodies[0])
	fires := strings.Contains(trigger.Events, verb)
	if e.catalog.Dialect.Family == syntax.SQLite { // whose body is the whole CREATE TRIGGER
		head, _, _ := body.Cut("on")
		_, body, _ = body.Cut("begin")
		fires = err != nil || head.Has(verb)
	}
	switch {
	case !fires:
	case trigger.Declared:
		e.addDeclared(&trigger.Routine)
	case err != nil || len(body) == 0:
		e.unknown("the trigger "+trigger.Name+" can't be read", fixRoutine)
	default:
		e.addBody(trigger.Name, body)
		if e.catalog.Dialect.Family != syntax.SQLite {
			return e.assignedColumns(t, body)
		}
	}
	return nil
}

// assignedColumns lists those of NEW that a trigger may set. If it may set any, the table is added instead.
func (e *effects) assignedColumns(t *schema.Table, body syntax.Tokens) (set []string) {
	for _, statement := range body.Split(";") {
		fillsVariables := statement.Has("call", "diagnostics", "for", "foreach") ||
			statement.Has("into") && (!statement.Has("insert") || statement.Has("returning"))
		for run := range statement.Deep() {
			for i, token := range run {
				next := run.At(i + 1)
				switch {
				case token.Is("return") && (!next.Is("new", "old", "null") || i+2 < len(run)),
					token.IsName() && token.Text == "new" && !run.At(i-1).Is("return"),
					strings.HasPrefix(token.Qualifier, "new."), token.Qualifier == "old" && next.Is(":="):
					e.addTable(t, "update")
				case token.Qualifier == "new" && (fillsVariables || next.Is("=", ":=") || next.Text == "["):
					set = append(set, token.Text)
				}
			}
		}
	}
	return set
}

func (e *effects) addDeclared(r *schema.Routine) {
	for _, name := range r.Writes {
		if t := e.catalog.Tables[name]; t != nil {
			e.addTable(t, rowVerbs...)
		} else {
			e.unknown("SQL.Routines says that "+r.Name+" writes "+name+", which is no table here", "Correct the name.")
		}
	}
}

func (e *effects) addBody(name string, body syntax.Tokens) {
	for _, statement := range body.Split(";") {
		if statement.Has("execute", "prepare", "create", "alter", "drop", "refresh", "rename", "load") ||
			statement.At(0).Is("do") {
			e.unknown("the body of "+name+" runs statements that are not understood", fixRoutine)
			e.setsSession = true
		}
		e.mayBegin = e.mayBegin && !statement.Has("commit") || statement.Has("start")
		e.setsSession = e.setsSession || changesSession(e.catalog.Dialect.Family, statement)
		e.addWrites(statement)
		e.addCalls(statement)
	}
}

func changesSession(family syntax.Family, statement syntax.Tokens) bool {
	i := statement.Index("set", "reset")
	if i < 0 || i > 0 && !statement[i-1].Is("begin", "then", "else", "loop", "do") {
		return false
	}
	if family == syntax.MySQL { // where most set a variable of the routine's own
		return mentions(statement, "session", "names", "time_zone", "sql_select_limit", "group_concat_max_len") ||
			mentions(statement, knownSettings...)
	}
	return !statement.At(i+1).Is("local", "constraints")
}

// addCalls follows the routines that a statement calls.
func (e *effects) addCalls(ts syntax.Tokens) {
	for run := range ts.Deep() {
		for i, name := range run {
			isProcedure := run.At(i - 1).Is("call")
			if !name.IsName() || !isProcedure && (!run.At(i+1).IsParens() || run.At(i-1).Is("into")) {
				continue
			}
			switch r := e.catalog.Routines[name.Text]; {
			case r != nil:
				e.addRoutine(r)
			case isProcedure, isForeignRoutine(e.catalog, name):
				e.unknown("the routine "+name.Text+" is not in the catalog", fixRoutine)
			case e.catalog.IsEmpty && classify(e.catalog, name) == reads:
				e.unknown("the catalog is not known", "")
			case name.Text == "set_config":
				arguments := run[i+1].Inner
				e.setsSession = e.setsSession || !arguments.At(len(arguments)-1).Is("true")
			}
		}
	}
}

func (e *effects) addRoutine(r *schema.Routine) {
	if e.called[r] {
		return
	} else if e.called == nil {
		e.called = map[*schema.Routine]bool{}
	}
	e.called[r] = true
	e.addDeclared(r)
	for _, text := range r.Bodies {
		body, err := e.catalog.Dialect.Read(text)
		if err != nil || len(body) == 0 {
			e.unknown("the routine "+r.Name+" can't be read", fixRoutine)
			e.setsSession, e.mayBegin = true, true
		}
		e.addBody(r.Name, body)
	}
}

// addWrites finds the targets of a statement's verbs, whatever its form.
func (e *effects) addWrites(statement syntax.Tokens) {
	for run := range statement.Deep() {
		count, merge := 0, run.Index("merge")
		for i, verb := range run {
			isClause := run.At(i-1).Is("for", "key", "or") || run.At(i+1).Is("set") ||
				run.At(i-1).Is("then") && merge >= 0 && merge < i
			isFunction := run.At(i+1).IsParens() && verb.Is("insert", "replace", "truncate")
			// These are no reserved words, so they may be columns.
			isColumn := verb.Is("merge") && !run.At(i+1).Is("into") ||
				verb.Is("copy", "truncate", "replace") && i > 0 &&
					!run[i-1].Is("then", "else", "begin", "loop", "do") &&
					!run.At(i+1).Is("into", "table")
			if !verb.Is(writeVerbs...) || isClause || isFunction || isColumn {
				continue
			}
			if count++; count > maxVerbs {
				e.unknown(syntax.ErrForm.Error(), fixForm)
				return
			}
			e.addTargets(verb.Text, run[i+1:])
		}
	}
}

func (e *effects) addTargets(verb string, ts syntax.Tokens) {
	verbs, isMySQL := []string{verb}, e.catalog.Dialect.Family == syntax.MySQL
	if !slices.Contains(rowVerbs, verb) || ts.Has("replace", "update") {
		verbs = append(verbs, rowVerbs...)
	}
	if verb == "delete" {
		_, ts, _ = ts.Cut("from")
	}
	ts = ts.Skip("into", "only", "table", "or", "ignore", "replace", "abort", "fail", "rollback",
		"low_priority", "delayed")
	targets := []syntax.Token{ts.At(0)}
	if verb == "truncate" || isMySQL && (verb == "update" || verb == "delete") { // each table in the list may be one
		list, _, _ := ts.Cut("where")
		list, _, _ = list.Cut("set")
		for i, t := range list {
			if t.Is(",", "join", "straight_join", "using") && !list.At(i+1).Inner.IsQuery() {
				targets = append(targets, list[i+1:].Skip("only").At(0))
			}
		}
	}
	for _, name := range targets {
		if t := e.catalog.Table(name); t != nil {
			e.addTable(t, verbs...)
		} else {
			e.unknown("it writes to a table that is not in the catalog", "")
		}
	}
}
