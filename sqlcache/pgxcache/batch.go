package pgxcache

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/avalanche/avalanche/sqlcache/internal/plan"
	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

type batchResults struct {
	pgx.BatchResults
	conn  *conn
	ctx   context.Context
	calls []*track.Call
	done  func() // nil once it has been closed
	tx    *tx    // if the batch has begun one, which then has the connection
}

// sendBatch calls done when it needs the connection no longer.
func (c *conn) sendBatch(ctx context.Context, batch *pgx.Batch, done func()) pgx.BatchResults {
	b := &batchResults{conn: c, ctx: ctx, done: done}
	session, err := c.Connect(ctx)
	for _, queued := range batch.QueuedQueries {
		if err == nil {
			var call *track.Call
			call, err = c.begin(ctx, queued.SQL, queued.Arguments)
			b.calls = append(b.calls, call)
		}
	}
	if err != nil {
		c.db.Report(ctx, err)
		done()
		return pgx.FailedBatchResults(batch, err)
	}
	began := session.Begin(ctx)
	if b.BatchResults = c.pooled.SendBatch(ctx, batch); b.BatchResults.Tx() != nil {
		began(false)
		b.tx, b.calls, b.done = &tx{Tx: b.BatchResults.Tx(), conn: c}, b.calls[1:], func() {}
	}
	return b
}

func (b *batchResults) Tx() pgx.Tx {
	if b.tx == nil {
		return nil
	}
	return b.tx
}

func (b *batchResults) Close() error {
	err := b.BatchResults.Close()
	session := b.conn.session
	if b.done == nil || session == nil {
		return err
	}
	session.Together(b.ctx, err, func() {
		for _, call := range b.calls {
			call.Finish(plan.Outcome{}, err)
		}
	})
	b.done()
	b.done = nil
	return err
}
