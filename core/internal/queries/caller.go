package queries

import (
	"context"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/internal/sqlhost"
)

// A fill that has this many tags gets coarse ones for its further reads.
const maxExactTags = engine.MaxTags / 2

// caller implements sqlhost.Caller.
type caller struct {
	*Host
	run   *engine.Run // may be nil
	known bool
	cache *engine.QueryCache
}

// Caller implements sqlhost.Host.
func (h *Host) Caller(ctx context.Context) sqlhost.Caller {
	c := &caller{Host: h}
	if c.run, c.known = h.Engine.Attribute(ctx); c.run != nil && !h.Engine.Closed() {
		c.cache = c.run.Queries.Cache()
	}
	return c
}

func (c *caller) IsFill() bool        { return c.run.IsFill() }
func (c *caller) Listens() bool       { return c.run.IsFill() || !c.known && c.Engine.HasFills() }
func (c *caller) CachesQueries() bool { return c.cache != nil }

func (c *caller) Wrote() {
	if c.Engine.NoteWrite(); c.run != nil {
		c.run.Queries.Wrote.Store(true)
	}
}

func (c *caller) Depend(read sqlhost.Read) {
	switch {
	case c.run.IsFill():
		if read.Uncommitted {
			c.run.ForbidStore(reason.Uncommitted)
		}
		if c.run.TagCount()+len(read.Tags) > maxExactTags {
			read.Tags = read.Coarse
		}
		c.depend(c.run, read)
		if read.NeverCache {
			c.run.ForbidStore(reason.OptedOut)
		}
	case c.Listens():
		c.Unattributed.Add(1)
		read.Tags = read.Coarse
		c.Engine.EachFill(func(fill *engine.Run) { c.depend(fill, read) })
	}
}

func (h *Host) depend(fill *engine.Run, read sqlhost.Read) {
	tags := make([]ledger.Tag, len(read.Tags))
	for i, tag := range read.Tags {
		tags[i] = ledger.Tag(tag)
	}
	fill.AddTags(tags...)
	if read.Replica || h.AnyReadMayLag {
		fill.Queries.ReadReplica.Store(true)
	}
	// The fill's stamp covers only what has been invalidated since it began.
	if began := ledger.Seq(read.Snapshot); began != 0 && began < fill.Stamp() {
		var stamp ledger.Stamp
		if stamp.Set(began); h.Engine.Ledger.Check(&stamp, tags) != ledger.Valid {
			fill.ForbidStore(reason.Uncommitted)
		}
	}
}

func (c *caller) Fail(how sqlhost.Failure) {
	switch failed := how <= sqlhost.Outage; {
	case !c.run.IsFill() && failed:
		c.run.Declare(engine.QueryFailed) // a caller's own request must not pass for a success where a guest's fails
		if c.Listens() {
			c.Engine.EachFill(func(fill *engine.Run) { fill.Declare(engine.QueryFailed) })
		}
	case !c.run.IsFill():
	case how == sqlhost.Refused:
		c.run.Declare(engine.QueryFailed)
	case how == sqlhost.Outage:
		c.run.Declare(engine.QueryFailed | engine.DeclaredFailed)
	default:
		c.run.Queries.Retrying.Store(how == sqlhost.Retrying)
	}
}
