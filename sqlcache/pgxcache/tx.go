package pgxcache

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// tx is a transaction or, with a parent, a savepoint.
type tx struct {
	pgx.Tx
	conn   *conn
	parent *tx
	ended  bool
	// exposed is set once the app has had the connection itself.
	exposed bool
}

func (t *tx) isOver() bool { return t.ended || t.parent != nil && t.parent.isOver() }

func (t *tx) Begin(ctx context.Context) (pgx.Tx, error) {
	inner, err := t.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &tx{Tx: inner, conn: t.conn, parent: t}, nil
}

func (t *tx) Commit(ctx context.Context) error {
	err := t.Tx.Commit(ctx)
	if t.end(ctx) {
		t.conn.session.Commit(ctx, err)
		t.conn.db.Report(ctx, err)
		t.conn.release()
	}
	return err
}

func (t *tx) Rollback(ctx context.Context) error {
	err := t.Tx.Rollback(ctx)
	if t.end(ctx) {
		t.conn.session.Rollback(ctx)
		t.conn.release()
	}
	return err
}

// end reports whether it has ended the whole transaction.
func (t *tx) end(ctx context.Context) bool {
	wasOpen := !t.isOver()
	if t.ended = true; wasOpen && t.exposed {
		t.conn.session.Bypassed(ctx)
	}
	return wasOpen && t.parent == nil
}

// Conn returns the connection itself. What is done with it is unknown, so the commit clears all that was read.
func (t *tx) Conn() *pgx.Conn {
	for at := t; at != nil; at = at.parent {
		at.exposed = true
	}
	return t.Tx.Conn()
}

func (t *tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if t.isOver() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.conn.exec(ctx, sql, args)
}

func (t *tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if t.isOver() {
		return &rows{err: pgx.ErrTxClosed, closed: true}, pgx.ErrTxClosed
	}
	return t.conn.query(ctx, sql, args, func() {})
}

func (t *tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := t.Query(ctx, sql, args...) // whose error the rows have too
	return row{rows}
}

func (t *tx) CopyFrom(
	ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource,
) (int64, error) {
	if t.isOver() {
		return 0, pgx.ErrTxClosed
	}
	return t.conn.copyFrom(ctx, table, columns, rows)
}

func (t *tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if t.isOver() {
		return pgx.FailedBatchResults(batch, pgx.ErrTxClosed)
	}
	return t.conn.sendBatch(ctx, batch, func() {})
}
