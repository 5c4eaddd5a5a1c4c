package engine

import (
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/avalanche/avalanche/core/internal/ledger"
)

// Queries is what a run's SQL has told it, and what its rule allows that SQL.
type Queries struct {
	allowed atomic.Pointer[QueryCache]
	// Wrote is set after a write, Retrying while a statement is tried again, and ReadReplica after a read that may lag.
	Wrote, Retrying, ReadReplica atomic.Bool
}

// QueryCache is where a run's queries are cached.
type QueryCache struct {
	Policy *Policy
	// NotBefore is the last invalidation by hand of the run's page. That says that something has changed where sqlcache
	// could not see it, so older results won't do.
	NotBefore ledger.Seq
}

// Allow lets the run's queries be answered from memory.
func (q *Queries) Allow(c *QueryCache) { q.allowed.Store(c) }

// Cache is nil if the run's queries must go to the database.
func (q *Queries) Cache() *QueryCache {
	if q.Wrote.Load() {
		return nil
	}
	return q.allowed.Load()
}

// Stamp is where the ledger stood before the run began.
func (r *Run) Stamp() ledger.Seq { return r.stamp }

// TagCount is how many tags the origin has added.
func (r *Run) TagCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.tags)
}

// Stamp is where the ledger stood before the entry's fill.
func (en *Entry) Stamp() ledger.Seq { return en.stamp.Filled() }

// Evict takes an entry out of memory.
func (e *Engine) Evict(en *Entry) { e.memory.change(en, otter.InvalidateOp) }

// queryPolicies are shared by rules with the same lifetime, and so are their results.
type queryPolicies struct {
	mu     sync.Mutex
	byLife map[[2]Life]*Policy
}

// QueryPolicy returns the policy for the results of a rule's queries.
func (e *Engine) QueryPolicy(rule *Policy) *Policy {
	q := &e.queryPolicies
	q.mu.Lock()
	defer q.mu.Unlock()
	life := [2]Life{{Fresh: rule.TTL}, {Fresh: rule.Longest(false).Fresh}}
	if q.byLife == nil {
		q.byLife = map[[2]Life]*Policy{}
	}
	if q.byLife[life] == nil {
		q.byLife[life] = &Policy{
			TTL: rule.TTL, JitterShare: rule.JitterShare, JitterSpan: rule.JitterSpan, EarlyRefresh: true,
			Local: true, ID: uint64(len(q.byLife)), Counters: new(Counters),
		}
	}
	return q.byLife[life]
}

// OnCleared sets a function that hears which SQL tag has removed an entry.
func (e *Engine) OnCleared(hear func(ledger.Tag)) { e.onCleared.Store(&hear) }

// noteCleared is for an entry that is leaving memory. It takes nil.
func (e *Engine) noteCleared(en *Entry) {
	if hear := e.onCleared.Load(); hear != nil && en != nil {
		if tag, found := e.Ledger.RemovedByCommit(&en.stamp, en.Tags); found {
			(*hear)(tag)
		}
	}
}
