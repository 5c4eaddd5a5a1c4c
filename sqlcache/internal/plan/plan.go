// Package plan works out, once for each shape of statement, what it reads and writes. Given a call's values, a plan
// yields its tags. What is not understood gets a coarser tag, never none.
//
// A result changes only when a row enters it, or when a row that made it changes or leaves. For a key c of a table,
// and a column w, where "row" is a column that inserts and deletes change:
//
//	tag       a write emits it if                         a read carries it
//	c=v       the old or the new value of c is v          for its anchor's values, and each primary key returned
//	in(c,w)   w changes, and the new c is unknown         for each w that can make a row enter
//	out(c,w)  w changes, and the old c is unknown         if it returns no keys, for each w that it uses
//	lost(c)   the old c and the primary key are unknown   if it returns keys
//	table     no more than the table is known             always
//
// A read's anchor is a key whose value its conditions fix. Without one it is *, which no write knows.
package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Plan does not change once it has been made.
type Plan struct {
	Catalog *schema.Catalog
	// Text is the statement without its values.
	Text string
	// Read is nil if the statement's result depends on no data, and Write if it changes none.
	Read  *Read
	Write *Write
	// OneResult is set if it returns one set of rows at most.
	OneResult bool
	Session
	Problem

	parameters int
}

// Problem says why a statement is handled coarsely or never cached.
type Problem struct{ Cause, Fix string }

func (p *Problem) note(cause, fix string) {
	if p.Cause == "" && cause != "" {
		*p = Problem{cause, fix}
	}
}

const (
	fixForm    = "Simplify it, or split it into several."
	fixRoutine = "List the tables that it writes in SQL.Routines."
	longest    = 400 // bytes of a plan's Text
)

// Unread is the plan of a statement that could not even be split into tokens.
func Unread(c *schema.Catalog, text string, cause error) *Plan {
	verb := c.Dialect.FirstWord(text)
	p := &Plan{Catalog: c, Text: verb + " …", Problem: Problem{cause.Error(), fixForm}, Read: UnknownRead(c)}
	lower := strings.ToLower(text)
	isQuery := verb == "select" && !strings.Contains(strings.TrimRight(text, "; \t\r\n"), ";")
	for name, r := range c.Routines {
		isQuery = isQuery && (r.Bodies == nil && r.Writes == nil || !strings.Contains(lower, name))
	}
	if isQuery {
		return p
	}
	isCommand := verb != "select" && verb != "with" && !slices.Contains(writeVerbs, verb)
	p.Write = &Write{catalog: c, everything: true, reload: isCommand}
	p.MayCommit, p.OwnResults, p.NewIdentity = true, isCommand, isCommand
	if verb == "start" || verb == "begin" {
		p.Control = Chain
	}
	return p
}

// New plans a shape.
func New(c *schema.Catalog, shape string) *Plan {
	tokens, parameters, err := c.Dialect.Tokenize(shape)
	if err != nil {
		return Unread(c, shape, err)
	}
	statements := split(c.Dialect.Family, tokens)
	p := &Plan{Catalog: c, parameters: parameters, OneResult: true}
	if len(statements) == 1 {
		p.add(statements[0])
	} else {
		p.addScript(statements)
	}
	if len(p.Text) > longest {
		p.Text = strings.ToValidUTF8(p.Text[:longest], "") + "…"
	}
	return p
}

// split leaves out the bodies of triggers and routines, which have semicolons of their own.
func split(family syntax.Family, tokens syntax.Tokens) (statements []syntax.Tokens) {
	inBody := false
	for _, ts := range tokens.Split(";") {
		if inBody { // MySQL's blocks nest, and what follows them is covered as the definition clears everything
			inBody = family != syntax.SQLite || len(ts) > 1 || !ts[0].Is("end")
			continue
		}
		statements = append(statements, ts)
		inBody = family != syntax.PostgreSQL && ts[0].Is("create") && ts.Has("begin") &&
			ts.Has("trigger", "procedure", "function", "event")
	}
	return statements
}

// addScript knows only tables, since drivers differ in how they deal out a script's arguments.
func (p *Plan) addScript(statements []syntax.Tokens) {
	w := &Write{catalog: p.Catalog}
	p.OneResult, p.Read = false, UnknownRead(p.Catalog)
	for _, ts := range statements {
		one := &Plan{Catalog: p.Catalog}
		one.add(ts)
		w.addCoarsely(one.Write)
		p.follow(one.Session)
		p.note(one.Cause, one.Fix)
		p.Text = cmp.Or(p.Text, one.Text+"; …")
	}
	if w.everything || w.reload || len(w.tables) > 0 {
		p.Write = w
	}
	p.note("it has several statements", "Send them one by one.")
}

func (p *Plan) add(ts syntax.Tokens) {
	c, verb := p.Catalog, ts[0]
	if !verb.Is("select", "with", "values", "table", "call") && !verb.Is(writeVerbs...) && !verb.IsParens() {
		p.addCommand(ts)
		return
	}
	p.Text = ts.Format(func(name string) bool { return c.Dialect.Family != syntax.SQLite || c.Names(name) })
	e := &effects{catalog: c, problem: &p.Problem}
	w, err := c.Dialect.ParseWrite(ts)
	if err == nil {
		p.Write = planWrite(e, w)
	}
	if p.Write == nil {
		if e.addWrites(ts); len(e.tables) > 0 {
			p.note("its form is not among those that are understood, so it clears whole tables", fixForm)
		}
	}
	e.addCalls(ts)
	if ts.Has("into") && verb.Is("select") && c.Dialect.Family == syntax.PostgreSQL {
		e.unknown("it creates a table", "")
		p.OwnNames = ts.Has("temp", "temporary")
	}
	p.OneResult = !verb.Is("call")
	p.MayCommit = verb.Is("call") || verb.Is("truncate") && c.Dialect.Family == syntax.MySQL
	if p.addEffects(e); p.Write == nil {
		p.Read = planRead(c, ts, &p.Problem)
	} else {
		p.Read = UnknownRead(c)
	}
	if verb.Is("call") && e.mayBegin && c.Dialect.Family == syntax.MySQL {
		p.Control = Chain
	}
}

func (p *Plan) addEffects(e *effects) {
	if p.Write == nil && (e.everything || len(e.tables) > 0) {
		p.Write = &Write{catalog: p.Catalog}
	}
	if p.Write != nil {
		p.Write.everything, p.Write.tables = e.everything, e.tables
	}
	p.MayCommit, p.OwnResults = p.MayCommit || e.noRollback, p.OwnResults || e.setsSession
	p.NewIdentity = p.NewIdentity || e.setsSession && p.Catalog.Dialect.Family == syntax.MySQL
}
