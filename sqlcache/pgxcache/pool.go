// Package pgxcache is sqlcache for a native pgx pool, as sqlc uses it.
//
//	db := pgxcache.New(cache, pool)
//	queries := store.New(db) // in place of store.New(pool)
//
// Statements that go to the pool itself are not seen, so all writes must use db.
package pgxcache

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// Pool has the methods of a [pgxpool.Pool] that run statements. A cached query takes no connection from the pool,
// unless that has an AfterConnect, whose types are needed to scan it.
type Pool struct {
	pool *pgxpool.Pool
	db   *track.Database
	// config is for the connections that read the catalog and the filters.
	config *pgxpool.Config
}

// New makes no connection.
func New(cache *core.Cache, pool *pgxpool.Pool) *Pool {
	p := &Pool{pool: pool, config: pool.Config()}
	p.db = track.New(cache.SQLHost(), p.borrow)
	p.db.Attach()
	return p
}

// Close closes the pool too.
func (p *Pool) Close() {
	p.db.Close()
	p.pool.Close()
}

// Ping is the pool's.
func (p *Pool) Ping(ctx context.Context) error { return p.pool.Ping(ctx) }

// borrow takes a connection from the pool if one is free. Otherwise the callers that hold them all may be waiting
// for us, so it opens another.
func (p *Pool) borrow(ctx context.Context, use func(track.Conn) error) error {
	c := &conn{Pool: p}
	if p.pool.Stat().IdleConns() == 0 {
		config := p.config.Copy()
		config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
		own, err := pgxpool.NewWithConfig(ctx, config)
		if err != nil {
			return err
		}
		defer own.Close()
		c.Pool = &Pool{pool: own, db: p.db}
	}
	defer c.release()
	return use(c)
}

// Exec is the pool's.
func (p *Pool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	c := &conn{Pool: p}
	defer c.release()
	return c.exec(ctx, sql, args)
}

// Query is the pool's.
func (p *Pool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	c := &conn{Pool: p}
	return c.query(ctx, sql, args, c.release)
}

// QueryRow is the pool's.
func (p *Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := p.Query(ctx, sql, args...) // whose error the rows have too
	return row{rows}
}

// CopyFrom is the pool's. It clears all that was read from the table.
func (p *Pool) CopyFrom(
	ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource,
) (int64, error) {
	c := &conn{Pool: p}
	defer c.release()
	return c.copyFrom(ctx, table, columns, rows)
}

// SendBatch is the pool's. Its queries are not cached, and its writes are published when its results are closed.
func (p *Pool) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	c := &conn{Pool: p}
	return c.sendBatch(ctx, batch, c.release)
}

// Begin is the pool's.
func (p *Pool) Begin(ctx context.Context) (pgx.Tx, error) { return p.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx is the pool's.
func (p *Pool) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	c := &conn{Pool: p}
	session, err := c.Connect(ctx)
	if err == nil {
		began := session.Begin(ctx)
		t := &tx{conn: c}
		if t.Tx, err = c.pooled.BeginTx(ctx, options); err == nil {
			began(false)
			return t, nil
		}
	}
	p.db.Report(ctx, err)
	c.release()
	return nil, err
}
