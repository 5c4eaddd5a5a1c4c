package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// conn opens its connection, and lets the driver test one that was idle, only when a statement must be sent.
// So a hit costs the database nothing, and is served while that is down.
type conn struct {
	*source
	inner   driver.Conn
	session *track.Session
	// checkout is the context that it was last taken from the pool with. It is nil once the driver has seen that.
	checkout context.Context
	exposed  bool // by Raw
}

func (c *conn) Session() *track.Session { return c.session }

func (c *conn) Connect(ctx context.Context) (*track.Session, error) {
	checkout := c.checkout
	if c.checkout = nil; checkout != nil {
		ctx = withValuesOf{ctx, checkout}
	}
	resetter, ok := c.inner.(driver.SessionResetter)
	if ok && checkout != nil && errors.Is(resetter.ResetSession(ctx), driver.ErrBadConn) {
		_ = c.Close() // as database/sql would have done before anyone had it
		c.inner, c.session = nil, nil
	}
	if c.inner != nil {
		return c.session, nil
	}
	inner, err := c.source.inner.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c.inner = inner
	if c.session, err = c.db.NewSession(ctx, c.ask); err != nil {
		_, c.inner = inner.Close(), nil
	}
	return c.session, err
}

// withValuesOf shows the driver's hooks the values that they would have seen as the connection left the pool.
type withValuesOf struct {
	context.Context
	checkout context.Context
}

func (c withValuesOf) Value(key any) any {
	if value := context.WithoutCancel(c.checkout).Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

func (c *conn) ResetSession(ctx context.Context) error {
	c.checkout = ctx
	return nil
}

// IsValid is called as the connection goes back to the pool. One that is not open does not take the place of one that
// is.
func (c *conn) IsValid() bool {
	if c.exposed {
		c.exposed = false
		c.session.Bypassed(context.Background())
	}
	c.checkout = nil
	validator, ok := c.inner.(driver.Validator)
	return c.inner != nil && (!ok || validator.IsValid())
}

// Raw returns the driver's own connection, for a function given to [sql.Conn.Raw]. What is done with it is unknown,
// so all that was read from the database is cleared when the connection goes back to the pool.
func (c *conn) Raw() (driver.Conn, error) {
	_, err := c.Connect(context.Background())
	c.exposed = err == nil
	return c.inner, err
}

func (c *conn) Close() error {
	if c.inner == nil {
		return nil
	}
	err := c.inner.Close()
	c.session.Closed()
	return err
}

func (c *conn) Ping(ctx context.Context) error {
	if _, err := c.Connect(ctx); err != nil {
		return err
	}
	if pinger, ok := c.inner.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return nil
}

// CheckNamedValue leaves an argument as it is. The driver converts it later, if the statement is sent.
func (c *conn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.exec(ctx, query, args, func() (driver.Result, error) { return execOn(ctx, c.inner, query, args) })
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, query, args, func() (driver.Rows, error) { return queryOn(ctx, c.inner, query, args) })
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (_ driver.Stmt, err error) {
	s := &stmt{conn: c, text: query}
	if _, err = c.Connect(ctx); err == nil {
		err = s.prepare(ctx)
	}
	if c.db.Report(ctx, err); err != nil {
		return nil, err
	}
	return s, nil
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	session, err := c.Connect(ctx)
	if err != nil {
		c.db.Report(ctx, err)
		return nil, err
	}
	began := session.Begin(ctx)
	inner, err := beginOn(ctx, c.inner, opts)
	if c.db.Report(ctx, err); err != nil {
		return nil, err
	}
	began(sql.IsolationLevel(opts.Isolation) == sql.LevelReadUncommitted)
	return &tx{inner, c, ctx}, nil
}

type tx struct {
	inner driver.Tx
	conn  *conn
	ctx   context.Context
}

func (t *tx) Commit() error {
	err := t.inner.Commit()
	t.conn.session.Commit(t.ctx, err)
	t.conn.db.Report(t.ctx, err)
	return err
}

func (t *tx) Rollback() error {
	err := t.inner.Rollback()
	t.conn.session.Rollback(t.ctx)
	return err
}
