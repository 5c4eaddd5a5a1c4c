package queries

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/internal/sqlhost"
)

// stored is a result as an entry's value.
type stored struct {
	sqlhost.Result
	coarse []sqlhost.Tag // shared by all results of the statement
}

// AppendBinary refuses: rows hold such things as password hashes, and stay in this process.
func (*stored) AppendBinary([]byte) ([]byte, error) { return nil, errors.ErrUnsupported }

var everything = []ledger.Tag{ledger.Everything}

func (c *caller) fullKey(key []byte) []byte { return binary.AppendUvarint(key, c.cache.Policy.ID) }

func (c *caller) Hit(key []byte) sqlhost.Result {
	en, _ := c.Engine.Hit(c.cache.Policy, c.fullKey(key))
	if en == nil || en.Stamp() < c.cache.NotBefore {
		return nil
	}
	return c.use(en)
}

func (c *caller) use(en *engine.Entry) sqlhost.Result {
	value := en.Value.(*stored)
	if c.run.IsFill() && c.run.TagCount()+len(en.Tags) > maxExactTags {
		c.run.InheritLife(c.Engine, en)
		c.depend(c.run, sqlhost.Read{Tags: value.coarse})
	} else {
		c.run.Inherit(c.Engine, en)
	}
	return value.Result
}

func (c *caller) Holds(key []byte, result sqlhost.Result) bool {
	en := c.Engine.Peek(c.cache.Policy, string(c.fullKey(key)))
	condition, _ := c.Engine.ConditionOf(en)
	return condition == engine.Fresh && en.Value.(*stored).Result == result
}

func (c *caller) Fetch(ctx context.Context, key []byte, run func() (sqlhost.Result, sqlhost.Read)) sqlhost.Result {
	spec := &engine.Spec{Policy: c.cache.Policy, Key: string(c.fullKey(key)), Tags: everything}
	if c.cache.NotBefore > 0 {
		if old := c.Engine.Peek(spec.Policy, spec.Key); old != nil && old.Stamp() < c.cache.NotBefore {
			c.Engine.Evict(old)
		}
	}
	q, job := &query{host: c.Host, run: run}, &engine.Job{Spec: spec, Parallel: true}
	c.Engine.Fetch(ctx, q, job)
	switch {
	case q.ran:
	case job.Err == nil && job.Entry != nil && job.Entry.Stamp() >= c.cache.NotBefore:
		return c.use(job.Entry)
	default: // the caller gets the database's own answer, or its error
		run()
	}
	return nil
}

// query is one SELECT as the engine's origin.
type query struct {
	host *Host
	run  func() (sqlhost.Result, sqlhost.Read)
	ran  bool
}

func (*query) Mode() engine.Mode { return engine.Inline }

func (q *query) Fill(run *engine.Run, _ []engine.FillRequest) []engine.Result {
	q.ran = true
	result, read := q.run()
	if run.Report(guard.Neutral); result == nil { // each waiter then asks for itself
		why := engine.Uncacheable{Reason: reason.Of(reason.Uncacheable)}
		return []engine.Result{{Value: &stored{}, Uncacheable: why}}
	}
	q.host.depend(run, read)
	return []engine.Result{{Value: &stored{result, read.Coarse}}}
}
