package sqlcache

import (
	"bytes"
	"cmp"
	"database/sql/driver"
	"io"
	"reflect"
	"slices"

	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// rows gives those that have been read ahead, and then the driver's. Either part may be nil.
type rows struct {
	ahead *result
	at    int
	rest  driver.Rows

	// These hear when rest is closed. Either may be nil.
	call *track.Call
	stmt driver.Stmt
	err  error
}

// Columns is a copy where it is shared, since some libraries change it.
func (r *rows) Columns() []string {
	if r.ahead != nil {
		return slices.Clone(r.ahead.names)
	}
	return r.rest.Columns()
}

func (r *rows) Next(dest []driver.Value) error {
	if r.ahead != nil && r.at < r.ahead.count {
		for i := range dest {
			dest[i] = r.ahead.Value(r.at, i)
			if data, ok := dest[i].([]byte); ok { // a Scanner gets these very bytes
				dest[i] = bytes.Clone(data)
			}
		}
		r.at++
		return nil
	}
	if r.rest == nil {
		return cmp.Or(r.ahead.err, io.EOF)
	}
	return r.note(r.rest.Next(dest))
}

func (r *rows) note(err error) error {
	if err != nil && !isEnd(err) {
		r.err = err
	}
	return err
}

func (r *rows) Close() error {
	if r.rest == nil && r.call.IsLazy() { // an error that Next has not reached would not have happened
		return nil
	} else if r.rest == nil {
		return r.ahead.err
	}
	err := r.note(r.rest.Close())
	if r.stmt != nil {
		_ = r.stmt.Close()
	}
	if r.call != nil {
		r.call.End(r.err)
	}
	return err
}

func (r *rows) HasNextResultSet() bool {
	sets, ok := r.rest.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	if sets, ok := r.rest.(driver.RowsNextResultSet); ok {
		r.ahead = nil
		return r.note(sets.NextResultSet())
	}
	return io.EOF
}

func (r *rows) typeOf(i int) columnType {
	if r.ahead != nil {
		return r.ahead.types[i].Value()
	}
	return typeOf(r.rest, i)
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type   { return r.typeOf(i).scanType }
func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.typeOf(i).databaseType }

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	t := r.typeOf(i)
	return t.length, t.hasLength
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	t := r.typeOf(i)
	return t.nullable, t.hasNullable
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	t := r.typeOf(i)
	return t.precision, t.scale, t.hasPrecision
}
