package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
)

// These call a driver by the best of its optional interfaces, as database/sql would.

func prepareOn(ctx context.Context, c driver.Conn, query string) (driver.Stmt, error) {
	if preparer, ok := c.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, query)
	}
	return c.Prepare(query)
}

func beginOn(ctx context.Context, c driver.Conn, opts driver.TxOptions) (driver.Tx, error) {
	if beginner, ok := c.(driver.ConnBeginTx); ok {
		return beginner.BeginTx(ctx, opts)
	} else if opts != (driver.TxOptions{}) {
		return nil, errors.New("sql: the driver supports no options for a transaction")
	}
	return c.Begin() //nolint:staticcheck // it is all that this driver has
}

func check(c driver.Conn, arg *driver.NamedValue) error {
	if checker, ok := c.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(arg)
	}
	return driver.ErrSkip
}

func convert(c driver.Conn, given []driver.NamedValue) ([]driver.NamedValue, error) {
	args := make([]driver.NamedValue, 0, len(given))
	for _, arg := range given {
		arg.Ordinal = len(args) + 1
		args = append(args, arg)
		last := &args[len(args)-1]
		err := check(c, last)
		if errors.Is(err, driver.ErrSkip) {
			last.Value, err = driver.DefaultParameterConverter.ConvertValue(last.Value)
		}
		if errors.Is(err, driver.ErrRemoveArgument) {
			args = args[:len(args)-1]
		} else if err != nil {
			return nil, fmt.Errorf("sql: converting argument $%d type: %w", arg.Ordinal, err)
		}
	}
	return args, nil
}

func execOn(ctx context.Context, c driver.Conn, query string, args []driver.NamedValue) (driver.Result, error) {
	args, err := convert(c, args)
	if err != nil {
		return nil, err
	}
	if execer, ok := c.(driver.ExecerContext); ok {
		if result, err := execer.ExecContext(ctx, query, args); !errors.Is(err, driver.ErrSkip) {
			return result, err
		}
	}
	s, err := prepareFor(ctx, c, query, args)
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.Close() }()
	return execStmt(ctx, s, args)
}

func queryOn(ctx context.Context, c driver.Conn, query string, args []driver.NamedValue) (driver.Rows, error) {
	args, err := convert(c, args)
	if err != nil {
		return nil, err
	}
	if queryer, ok := c.(driver.QueryerContext); ok {
		if inner, err := queryer.QueryContext(ctx, query, args); !errors.Is(err, driver.ErrSkip) {
			return inner, err
		}
	}
	s, err := prepareFor(ctx, c, query, args)
	if err != nil {
		return nil, err
	}
	inner, err := queryStmt(ctx, s, args)
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return &rows{rest: inner, stmt: s}, nil
}

func prepareFor(ctx context.Context, c driver.Conn, query string, args []driver.NamedValue) (driver.Stmt, error) {
	s, err := prepareOn(ctx, c, query)
	if err == nil && s.NumInput() >= 0 && s.NumInput() != len(args) {
		want := s.NumInput()
		_ = s.Close()
		return nil, fmt.Errorf("sql: expected %d arguments, got %d", want, len(args))
	}
	return s, err
}

func execStmt(ctx context.Context, s driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	if execer, ok := s.(driver.StmtExecContext); ok {
		return execer.ExecContext(ctx, args)
	}
	values, err := unnamed(args)
	if err != nil {
		return nil, err
	}
	return s.Exec(values) //nolint:staticcheck // it is all that this driver has
}

func queryStmt(ctx context.Context, s driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if queryer, ok := s.(driver.StmtQueryContext); ok {
		return queryer.QueryContext(ctx, args)
	}
	values, err := unnamed(args)
	if err != nil {
		return nil, err
	}
	return s.Query(values) //nolint:staticcheck // it is all that this driver has
}

func unnamed(args []driver.NamedValue) (values []driver.Value, _ error) {
	for _, arg := range args {
		if arg.Name != "" {
			return nil, errors.New("sql: the driver supports no named parameters")
		}
		values = append(values, arg.Value)
	}
	return values, nil
}

// ask is the connection's schema.Querier.
func (c *conn) ask(ctx context.Context, query string, row func([]string), texts ...string) error {
	args := make([]driver.NamedValue, len(texts))
	for i, text := range texts {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: text}
	}
	inner, err := queryOn(ctx, c.inner, query, args)
	if err != nil {
		return err
	}
	values, line := make([]driver.Value, len(inner.Columns())), make([]string, len(inner.Columns()))
	for err = inner.Next(values); err == nil; err = inner.Next(values) {
		for i, value := range values {
			var text sql.NullString
			_ = text.Scan(value) // which takes every kind of value
			line[i] = text.String
		}
		row(line)
	}
	if closing := inner.Close(); isEnd(err) {
		return closing
	}
	return err
}

// isEnd compares as database/sql does: an error that only wraps io.EOF is a lost connection.
func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // see above
