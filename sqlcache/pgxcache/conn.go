package pgxcache

import (
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/avalanche/avalanche/sqlcache/internal/plan"
	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// conn takes a connection from the pool when a statement must be sent.
type conn struct {
	*Pool
	pooled  *pgxpool.Conn
	session *track.Session
}

func (c *conn) Session() *track.Session { return c.session }

func (c *conn) Connect(ctx context.Context) (_ *track.Session, err error) {
	if c.session != nil {
		return c.session, nil
	}
	if c.pooled == nil {
		if c.pooled, err = c.pool.Acquire(ctx); err != nil {
			return nil, err
		}
	}
	inner := c.pooled.Conn()
	data, key := inner.PgConn().CustomData(), fmt.Sprintf("avalanche %p", c.db)
	if c.session, _ = data[key].(*track.Session); c.session == nil {
		c.session, err = c.db.NewSession(ctx, querier{inner}.ask)
		data[key] = c.session
	}
	return c.session, err
}

func (c *conn) release() {
	if c.pooled == nil {
		return
	}
	abandoned := c.session != nil && c.pooled.Conn().PgConn().TxStatus() != 'I' // the pool closes such a one
	if c.pooled.Release(); abandoned {
		c.session.Closed()
	}
	c.pooled, c.session = nil, nil
}

type querier struct{ *pgx.Conn }

func (q querier) ask(ctx context.Context, query string, row func([]string), texts ...string) error {
	args := []any{pgx.QueryExecModeExec} // which has text results, and prepares nothing
	for _, text := range texts {
		args = append(args, text)
	}
	rows, _ := q.Query(ctx, query, args...)
	for rows.Next() {
		var line []string
		for _, value := range rows.RawValues() {
			line = append(line, string(value))
		}
		row(line)
	}
	return rows.Err()
}

func (c *conn) start(ctx context.Context, sql string, args []any) (*track.Call, error) {
	if c.db.HasAlteredSessions() { // so it matters which connection the pool would have given
		if _, err := c.Connect(ctx); err != nil {
			c.db.Report(ctx, err)
			return nil, err
		}
	}
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		switch arg.(type) {
		case pgx.NamedArgs, pgx.StrictNamedArgs:
		case pgx.QueryRewriter:
			sql = "EXECUTE rewritten" // which may be any statement
		}
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return c.db.Start(ctx, c, sql, named)
}

func (c *conn) begin(ctx context.Context, sql string, args []any) (*track.Call, error) {
	call, err := c.start(ctx, sql, args)
	if err != nil {
		return nil, err
	}
	return call, call.Begin()
}

func (c *conn) exec(ctx context.Context, sql string, args []any) (pgconn.CommandTag, error) {
	call, err := c.begin(ctx, sql, args)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	tag, err := c.pooled.Exec(ctx, sql, args...)
	call.Finish(plan.Outcome{Counted: err == nil, Affected: tag.RowsAffected()}, err)
	return tag, err
}

// query calls done when it needs the connection no longer.
func (c *conn) query(ctx context.Context, sql string, args []any, done func()) (pgx.Rows, error) {
	r := &rows{done: done}
	r.err = c.open(ctx, r, sql, args)
	if r.err != nil {
		r.Close()
	}
	return r, r.err
}

func (c *conn) open(ctx context.Context, r *rows, sql string, args []any) (err error) {
	if r.call, err = c.start(ctx, sql, args); err != nil {
		return err
	}
	if !r.call.Captures() {
		if err = r.call.Begin(); err == nil {
			r.rest, err = c.pooled.Query(ctx, sql, args...)
			r.call.Finish(plan.Outcome{}, err)
		}
		return err
	}
	captured, err := r.call.Capture(func() (track.Result, error) {
		inner, err := c.pooled.Query(ctx, sql, args...)
		if err != nil {
			return nil, err
		}
		ahead := readAhead(inner)
		if !ahead.complete && ahead.err == nil {
			r.rest = inner
		}
		return ahead, nil
	})
	if err != nil {
		return err
	}
	if r.ahead = captured.(*result); c.config.AfterConnect != nil {
		if _, err = c.Connect(ctx); err != nil {
			return err
		}
	}
	if c.pooled != nil {
		r.conn = c.pooled.Conn()
	}
	return nil
}

func (c *conn) copyFrom(
	ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource,
) (int64, error) {
	call, err := c.begin(ctx, "COPY "+table.Sanitize()+" FROM STDIN", nil)
	if err != nil {
		return 0, err
	}
	count, err := c.pooled.CopyFrom(ctx, table, columns, rows)
	call.Finish(plan.Outcome{}, err)
	return count, err
}
