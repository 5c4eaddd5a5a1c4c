package sqlcache

import (
	"context"
	"database/sql/driver"

	"github.com/avalanche/avalanche/sqlcache/internal/plan"
	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// exec follows a statement that send runs.
func (c *conn) exec(
	ctx context.Context, text string, args []driver.NamedValue, send func() (driver.Result, error),
) (driver.Result, error) {
	call, err := c.db.Start(ctx, c, text, args)
	if err == nil {
		err = call.Begin()
	}
	if err != nil {
		return nil, err
	}
	result, err := send()
	var outcome plan.Outcome
	if err == nil && result != nil && call.Write != nil {
		affected, unknown := result.RowsAffected()
		outcome.Affected, outcome.Counted = affected, unknown == nil
		if call.NeedsLastID() {
			outcome.LastID, _ = result.LastInsertId()
		}
	}
	call.Finish(outcome, err)
	return result, err
}

// query answers from memory, or follows a statement that send runs.
func (c *conn) query(
	ctx context.Context, text string, args []driver.NamedValue, send func() (driver.Rows, error),
) (driver.Rows, error) {
	call, err := c.db.Start(ctx, c, text, args)
	if err != nil {
		return nil, err
	}
	if call.Captures() {
		var rest driver.Rows
		captured, err := call.Capture(func() (_ track.Result, err error) {
			if rest, err = send(); err != nil {
				return nil, err
			}
			r := readAhead(rest)
			if r.complete || r.err != nil {
				rest = nil
			}
			return r, nil
		})
		if err != nil {
			return nil, err
		}
		return &rows{ahead: captured.(*result), rest: rest, call: call}, nil
	}
	if err := call.Begin(); err != nil {
		return nil, err
	}
	inner, err := send()
	if call.Finish(plan.Outcome{}, err); err != nil || !call.Follows() {
		return inner, err
	}
	return &rows{rest: inner, call: call}, nil
}

// stmt is a prepared statement.
type stmt struct {
	conn  *conn
	text  string
	inner driver.Stmt
	on    *track.Session // whose connection inner belongs to
}

func (s *stmt) prepare(ctx context.Context) error {
	if s.on == s.conn.session {
		return nil
	}
	inner, err := prepareOn(ctx, s.conn.inner, s.text)
	if err == nil {
		s.inner, s.on = inner, s.conn.session
	}
	return err
}

func (s *stmt) Close() error {
	if s.on != s.conn.session {
		return nil
	}
	return s.inner.Close()
}

func (s *stmt) NumInput() int { return s.inner.NumInput() }

func (s *stmt) CheckNamedValue(arg *driver.NamedValue) error {
	if checker, ok := s.inner.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(arg)
	}
	return check(s.conn.inner, arg)
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.exec(ctx, s.text, args, func() (driver.Result, error) {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
		return execStmt(ctx, s.inner, args)
	})
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(ctx, s.text, args, func() (driver.Rows, error) {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
		return queryStmt(ctx, s.inner, args)
	})
}

// Exec and Query complete driver.Stmt. database/sql calls only their forms with a context.
func (s *stmt) Exec([]driver.Value) (driver.Result, error) { return nil, driver.ErrSkip }
func (s *stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, driver.ErrSkip }
