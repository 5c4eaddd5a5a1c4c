package plan

import (
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Session is what a statement does to its connection.
type Session struct {
	Control Control
	// Savepoint is the name that a Save or a Release gives.
	Savepoint string
	// MayCommit is set if its writes, or those before it, may show at once.
	MayCommit bool
	// OwnResults is set if the connection's queries may from now on give other results than the rest of the pool's.
	// OwnNames is set if they may even mean other tables, or be read otherwise.
	OwnResults, OwnNames bool
	// NewIdentity is set if what schema.Identity says may have changed. DirtyReads is as there, but for good.
	NewIdentity, DirtyReads bool
}

// Control is a statement's part in a transaction.
type Control uint8

// Chain is a Commit or a Rollback, and then a Begin. Save and Release matter in SQLite, where they can do the same.
const (
	NoControl Control = iota
	Begin
	Commit
	Rollback
	Chain
	Save
	Release
)

// follow adds the next statement of a script.
func (s *Session) follow(next Session) {
	switch {
	case next.Control == Release && s.Control == Chain && next.Savepoint == s.Savepoint:
		s.Control, s.Savepoint = NoControl, ""
	case next.Control == NoControl, next.Control == Release, next.Control == Save && s.Control == Chain:
	case next.Control == Commit, next.Control == Rollback:
		s.Control = Commit
	default:
		s.Control, s.Savepoint = Chain, next.Savepoint
	}
	s.MayCommit = s.MayCommit || next.MayCommit || next.Control != NoControl
	s.OwnResults, s.OwnNames = s.OwnResults || next.OwnResults, s.OwnNames || next.OwnNames
	s.NewIdentity, s.DirtyReads = s.NewIdentity || next.NewIdentity, s.DirtyReads || next.DirtyReads
}

// addCommand plans what is neither a query nor a write of rows. Its text is left out, since a bare word may be a value.
func (p *Plan) addCommand(ts syntax.Tokens) {
	c, verb, family := p.Catalog, ts[0], p.Catalog.Dialect.Family
	if p.Text = "…"; verb.Kind == syntax.Word {
		p.Text = verb.Text + " …"
	}
	p.DirtyReads = ts.Has("uncommitted") && family == syntax.MySQL
	switch {
	case verb.Is("begin") && !ts.Has("atomic"), verb.Is("start") && ts.At(1).Is("transaction"):
		p.Control = Begin
	case verb.Is("commit", "end", "rollback", "abort") && !ts.Has("prepared"):
		p.Control = endOf(ts)
	case verb.Is("savepoint") && family == syntax.SQLite:
		p.Control, p.Savepoint = Save, ts[len(ts)-1].Text
	case verb.Is("release") && family == syntax.SQLite:
		p.Control, p.Savepoint = Release, ts[len(ts)-1].Text
	case verb.Is("set", "reset", "pragma") && !ts.At(1).Is("statement"):
		p.addSetting(ts)
	case verb.Is("use", "attach", "detach", "discard"):
		p.OwnResults, p.NewIdentity = true, verb.Is("use")
	case verb.Is("show", "fetch", "describe", "desc"), verb.Is("explain") && !mentions(ts, "analyze", "analyse"):
		p.Read = UnknownRead(c)
	case verb.Is("savepoint", "release"):
	case verb.Is(harmlessVerbs...), verb.Is("analyze") && !ts.Has(writeVerbs...),
		verb.Is("prepare") && ts.Has("as", "from"):
		p.MayCommit = family == syntax.MySQL
	case verb.Is("create", "alter", "drop", "rename", "grant", "revoke"):
		p.addDefinition(ts)
	default:
		p.note("it is not understood, so it clears all that was read from the database", "")
		p.Read, p.Write = UnknownRead(c), &Write{catalog: c, everything: true, reload: verb.Is("do")}
		p.OneResult, p.MayCommit, p.DirtyReads = false, true, verb.Is("xa")
		p.OwnResults, p.NewIdentity = true, true
	}
	if verb.Is("set", "declare") {
		e := &effects{catalog: c, problem: &p.Problem}
		e.addCalls(ts)
		p.addEffects(e)
	}
}

func endOf(ts syntax.Tokens) Control {
	switch {
	case ts.Has("to"): // a savepoint's writes stay on the list, which does no harm
		return NoControl
	case ts.Has("chain") && !ts.Has("no"):
		return Chain
	case ts[0].Is("commit", "end"):
		return Commit
	}
	return Rollback
}

// addDefinition clears nothing for a new table or index, which many apps ask for at every start. If the catalog then
// differs, that does.
func (p *Plan) addDefinition(ts syntax.Tokens) {
	what := ts[1:].Skip("or", "replace", "unique", "global", "local", "unlogged")
	onlyAdds := ts[0].Is("create") && what.At(0).Is("table", "index") && !ts.Has("replace", "select", "as")
	p.Write = &Write{catalog: p.Catalog, everything: !onlyAdds, reload: true}
	p.MayCommit = p.Catalog.Dialect.Family != syntax.PostgreSQL
	for _, t := range what[:min(len(what), 5)] {
		isTemporary := t.Is("temp", "temporary") || t.Qualifier == "temp" || t.Qualifier == "pg_temp"
		p.OwnNames = p.OwnNames || ts[0].Is("create") && isTemporary
	}
}

var (
	harmlessVerbs = []string{
		"listen", "unlisten", "notify", "vacuum", "checkpoint", "lock", "unlock", "deallocate", "declare", "close",
		"move", "reindex", "comment",
	}
	// These change no result that is given.
	harmlessSettings = []string{
		"transaction", "constraints", "statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout",
		"application_name", "work_mem", "synchronous_commit", "client_min_messages", "wait_timeout",
		"max_execution_time", "max_statement_time", "innodb_lock_wait_timeout", "journal_mode", "busy_timeout",
		"synchronous", "cache_size", "temp_store", "mmap_size", "optimize", "wal_checkpoint", "table_info",
		"table_xinfo", "index_list", "index_info", "foreign_key_list", "user_version", "foreign_keys",
		"defer_foreign_keys", "foreign_key_checks", "unique_checks",
	}
	// These change what a statement does.
	deepSettings = []string{"session_replication_role", "writable_schema", "completion_type"}
	// schema.Identity has these.
	knownSettings = []string{
		"sql_mode", "standard_conforming_strings", "autocommit", "tx_isolation", "transaction_isolation",
	}
)

func (p *Plan) addSetting(ts syntax.Tokens) {
	isPragma, family := ts[0].Is("pragma"), p.Catalog.Dialect.Family
	if isPragma {
		p.Read = UnknownRead(p.Catalog)
	}
	name := ts[1:].Skip("session", "characteristics", "as").At(0)
	isLocal := name.Is("local") && family == syntax.PostgreSQL // and so ends with its transaction
	p.OwnResults = !isLocal && (!isPragma || len(ts) > 2) && (!name.Is(harmlessSettings...) || ts.Has(","))
	p.OwnNames = mentions(ts, deepSettings...)
	p.NewIdentity = mentions(ts, knownSettings...) && p.OwnResults
	p.MayCommit = mentions(ts, "autocommit")
}

func mentions(ts syntax.Tokens, names ...string) bool {
	for run := range ts.Deep() {
		for _, t := range run {
			if t.Kind = syntax.Word; t.Is(names...) {
				return true
			}
		}
	}
	return false
}
