package pgxcache

import (
	"bytes"
	"cmp"
	"database/sql/driver"
	"errors"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// typeMaps has maps like those of a new connection. Each is for one goroutine at a time.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// result is rows that have been read ahead, as the server sent them. It implements track.Result.
type result struct {
	fields   []pgconn.FieldDescription
	names    []string
	rows     [][][]byte
	tag      pgconn.CommandTag
	size     int
	complete bool
	err      error
}

func readAhead(inner pgx.Rows) *result {
	r := &result{fields: slices.Clone(inner.FieldDescriptions())}
	for _, field := range r.fields {
		r.names, r.size = append(r.names, field.Name), r.size+64+len(field.Name)
	}
	for r.size <= track.MaxResult {
		if !inner.Next() {
			r.tag, r.err = inner.CommandTag(), inner.Err()
			r.complete = r.err == nil
			break
		}
		r.rows, r.size = append(r.rows, cloneRow(inner.RawValues())), r.size+24
		for _, value := range inner.RawValues() {
			r.size += 32 + len(value)
		}
	}
	return r
}

func cloneRow(values [][]byte) [][]byte {
	row := make([][]byte, len(values))
	for i, value := range values {
		row[i] = bytes.Clone(value)
	}
	return row
}

func (r *result) Columns() []string { return r.names }
func (r *result) Len() int          { return len(r.rows) }
func (r *result) Size() int         { return r.size + 128 }
func (r *result) Complete() bool    { return r.complete }
func (r *result) Err() error        { return r.err }
func (r *result) Shareable() bool   { return true }

func (r *result) Value(row, column int) driver.Value {
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	field, raw := r.fields[column], r.rows[row][column]
	t, known := types.TypeForOID(field.DataTypeOID)
	if raw == nil {
		return nil
	} else if !known {
		return raw
	}
	value, err := t.Codec.DecodeDatabaseSQLValue(types, field.DataTypeOID, field.Format, raw)
	if err != nil {
		return err // which is no key's value
	}
	return value
}

// rows gives those that have been read ahead, and then pgx's. Either part may be nil.
type rows struct {
	ahead   *result
	at      int
	current [][]byte // nil once ahead is used up
	rest    pgx.Rows

	call *track.Call
	// conn is nil for a result from memory, and borrowed is then its type map.
	conn     *pgx.Conn
	borrowed *pgtype.Map
	done     func()
	err      error
	closed   bool
}

func (r *rows) Next() bool {
	if r.current = nil; r.closed {
		return false
	}
	if r.ahead != nil && r.at < len(r.ahead.rows) {
		r.current, r.at = cloneRow(r.ahead.rows[r.at]), r.at+1 // a scanner may keep the bytes
		return true
	}
	if r.rest != nil && r.rest.Next() {
		return true
	}
	r.Close()
	return false
}

func (r *rows) Close() {
	if r.closed {
		return
	}
	if r.closed = true; r.ahead != nil {
		r.err = cmp.Or(r.err, r.ahead.err)
	}
	if r.rest != nil {
		r.rest.Close()
		if r.err = cmp.Or(r.err, r.rest.Err()); r.call.Follows() {
			r.call.End(r.rest.Err())
		}
	}
	if r.borrowed != nil {
		typeMaps.Put(r.borrowed)
	}
	r.conn, r.borrowed = nil, nil
	r.done()
}

func (r *rows) Err() error { return r.err }

// Conn is nil, since what is done with a connection would not be seen.
func (r *rows) Conn() *pgx.Conn { return nil }

func (r *rows) TypeMap() *pgtype.Map {
	switch {
	case r.conn != nil:
		return r.conn.TypeMap()
	case r.borrowed == nil:
		r.borrowed = typeMaps.Get().(*pgtype.Map)
	}
	return r.borrowed
}

func (r *rows) CommandTag() (tag pgconn.CommandTag) {
	if r.rest != nil {
		return r.rest.CommandTag()
	} else if r.ahead != nil {
		return r.ahead.tag
	}
	return tag
}

func (r *rows) FieldDescriptions() []pgconn.FieldDescription {
	if r.ahead != nil {
		return slices.Clone(r.ahead.fields)
	} else if r.rest != nil {
		return r.rest.FieldDescriptions()
	}
	return nil
}

func (r *rows) RawValues() [][]byte {
	if r.current == nil && r.rest != nil {
		return r.rest.RawValues()
	}
	return r.current
}

var errNoRow = errors.New("pgxcache: there is no current row")

func (r *rows) Scan(dest ...any) (err error) {
	var scanner pgx.RowScanner
	if len(dest) == 1 {
		scanner, _ = dest[0].(pgx.RowScanner)
	}
	switch {
	case r.current == nil && r.rest != nil:
		err = r.rest.Scan(dest...)
	case r.current == nil:
		err = errNoRow
	case scanner != nil:
		err = scanner.ScanRow(r)
	default:
		err = pgx.ScanRow(r.TypeMap(), r.ahead.fields, r.current, dest...)
	}
	if err != nil {
		r.err = cmp.Or(r.err, err)
		r.Close()
	}
	return err
}

func (r *rows) Values() ([]any, error) {
	if r.current == nil && r.rest != nil {
		return r.rest.Values()
	}
	values, targets := make([]any, len(r.current)), make([]any, len(r.current))
	for i := range targets {
		targets[i] = &values[i]
	}
	return values, r.Scan(targets...)
}

// row is the first of some rows.
type row struct{ rows pgx.Rows }

func (r row) Scan(dest ...any) error {
	if !r.rows.Next() {
		return cmp.Or(r.rows.Err(), pgx.ErrNoRows)
	}
	_ = r.rows.Scan(dest...) // whose error the rows keep
	r.rows.Close()
	return r.rows.Err()
}
