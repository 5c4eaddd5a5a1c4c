package sqlcache

import (
	"bytes"
	"database/sql/driver"
	"reflect"
	"time"
	"unique"

	"github.com/avalanche/avalanche/sqlcache/internal/track"
)

// result is rows that have been read ahead. It implements track.Result, and does not change once it has been read.
type result struct {
	names  []string
	types  []unique.Handle[columnType]
	values []driver.Value // row after row
	count  int
	size   int

	complete, hasOddValue bool
	err                   error
}

// columnType is what driver.Rows may tell of a column.
type columnType struct {
	name, databaseType                   string
	scanType                             reflect.Type
	length, precision, scale             int64
	nullable                             bool
	hasLength, hasPrecision, hasNullable bool
}

func typeOf(inner driver.Rows, i int) columnType {
	t := columnType{scanType: reflect.TypeFor[any]()}
	if r, ok := inner.(driver.RowsColumnTypeScanType); ok {
		t.scanType = r.ColumnTypeScanType(i)
	}
	if r, ok := inner.(driver.RowsColumnTypeDatabaseTypeName); ok {
		t.databaseType = r.ColumnTypeDatabaseTypeName(i)
	}
	if r, ok := inner.(driver.RowsColumnTypeLength); ok {
		t.length, t.hasLength = r.ColumnTypeLength(i)
	}
	if r, ok := inner.(driver.RowsColumnTypeNullable); ok {
		t.nullable, t.hasNullable = r.ColumnTypeNullable(i)
	}
	if r, ok := inner.(driver.RowsColumnTypePrecisionScale); ok {
		t.precision, t.scale, t.hasPrecision = r.ColumnTypePrecisionScale(i)
	}
	return t
}

// What a value takes in memory beside its bytes: an interface, and what that points to.
const valueOverhead = 40

// readAhead closes the rows, unless it stops at the limit.
func readAhead(inner driver.Rows) *result {
	described := inner
	if wrapped, ok := inner.(*rows); ok {
		described = wrapped.rest
	}
	names := inner.Columns()
	r := &result{names: make([]string, len(names)), types: make([]unique.Handle[columnType], len(names))}
	for i, name := range names {
		t := typeOf(described, i)
		t.name = name
		r.types[i] = unique.Make(t)
		r.names[i], r.size = r.types[i].Value().name, r.size+24
	}
	for row := make([]driver.Value, len(names)); r.size <= track.MaxResult; r.count++ {
		if err := inner.Next(row); err != nil {
			if r.err = inner.Close(); !isEnd(err) {
				r.err = err
			}
			r.complete = r.err == nil
			break
		}
		r.add(row)
	}
	return r
}

func (r *result) add(row []driver.Value) {
	r.size++ // so that rows without columns end too
	for _, value := range row {
		switch v := value.(type) {
		case []byte: // which the driver may use again
			value, r.size = bytes.Clone(v), r.size+len(v)
		case string:
			r.size += len(v)
		case nil, int64, uint64, float64, float32, bool, time.Time:
		default:
			r.hasOddValue = true
		}
		r.values, r.size = append(r.values, value), r.size+valueOverhead
	}
}

func (r *result) Columns() []string                  { return r.names }
func (r *result) Len() int                           { return r.count }
func (r *result) Value(row, column int) driver.Value { return r.values[row*len(r.names)+column] }
func (r *result) Size() int                          { return r.size + 128 }
func (r *result) Complete() bool                     { return r.complete }
func (r *result) Err() error                         { return r.err }
func (r *result) Shareable() bool                    { return !r.hasOddValue }
