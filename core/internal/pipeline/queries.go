package pipeline

import (
	"net/http"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/internal/sqlhost"
)

// attributeQueries tells sqlcache who the handler's statements are for, and whether they may be answered from memory.
func (x *Exchange) attributeQueries(req *http.Request) *engine.Owner {
	e, rule := x.engine(), x.rule
	if !e.Attributing() {
		return nil
	}
	run := engine.RunOf(req.Context())
	if run == nil || rule == nil || rule.Queries == nil || !isSafe(req.Method) && !rule.ReadOnly ||
		rule.Record.Off.Load() {
		return e.Enter(req, run)
	}
	tags := x.urlTags()
	for i, tag := range tags {
		tags[i] = queriesOf(tag)
	}
	if tags, why := x.appendRuleTags(tags); !why.Given() {
		at, _ := e.Ledger.LastInvalidated(tags, 0, true)
		run.Queries.Allow(&engine.QueryCache{Policy: rule.Queries, NotBefore: ledger.Seq(at)})
	}
	return e.Enter(req, run)
}

// queriesOf stands for the results that a URL's pages are built from. The URL's own tag can't, since every write to
// its path removes that, and sqlcache has then cleared what it must.
func queriesOf(url ledger.Tag) ledger.Tag { return ledger.Tag(sqlhost.Cell(sqlhost.Tag(url), 0, 1)) }

// QueryRemovals are the changes after which URLs' handlers run their queries again.
func QueryRemovals(urls []ledger.Tag) (changes []ledger.Change) {
	for _, tag := range urls {
		changes = append(changes, ledger.Committed(sqlhost.Single(sqlhost.Tag(queriesOf(tag)))))
	}
	return changes
}
