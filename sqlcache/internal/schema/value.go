package schema

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/avalanche/avalanche/internal/sqlhost"
)

// Class says which values the database takes for equal.
type Class string

// A column without a class is no part of any key.
const (
	Integer Class = "integer"
	UUID    Class = "uuid"
	Text    Class = "text"
	Folded  Class = "folded" // text that ignores case
)

// Type is a column's class, and what fits in it.
type Type struct {
	Class Class
	// Limit is the highest integer, or the most bytes, that the database would not cut down. Zero means no limit.
	Limit int64
}

// Append appends one spelling for all values that the column takes for equal. It reports false if it can't tell which
// those are. v is not nil.
func (t Type) Append(b []byte, v driver.Value) (_ []byte, known bool) {
	var room [64]byte
	var text []byte
	switch v := v.(type) {
	case int64:
		return strconv.AppendInt(b, v, 10), t.Class == Integer && (t.Limit == 0 || v >= 0 && v <= t.Limit)
	case uint64:
		b, known = t.Append(b, int64(v))
		return b, known && v <= math.MaxInt64
	case float64:
		b, known = t.Append(b, int64(v))
		return b, known && v == math.Trunc(v) && math.Abs(v) < 1<<53
	case string:
		text = append(room[:0], v...)
	case []byte:
		text = v
	default:
		return b, false
	}
	switch t.Class {
	case Integer:
		n, err := strconv.ParseInt(string(text), 10, 64)
		b, known = t.Append(b, n)
		return b, known && err == nil && n < 1<<53 && n > -1<<53 // MySQL compares text with a number as floats
	case UUID:
		return appendUUID(b, text)
	}
	if text = bytes.TrimRight(text, " \x00"); t.Class == "" || t.Limit > 0 && int64(len(text)) > t.Limit {
		return b, false
	}
	if t.Class == Text {
		return append(b, text...), true
	}
	// Collations differ on all but plain ASCII: ß may equal ss, and a control character nothing.
	for _, c := range text {
		if c < ' ' || c > '~' {
			return b, false
		} else if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		b = append(b, c)
	}
	return b, true
}

// appendUUID also takes the 16 bytes themselves.
func appendUUID(b, text []byte) (_ []byte, known bool) {
	var id [16]byte
	switch {
	case len(text) == len(id) && bytes.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }):
		copy(id[:], text)
	case len(text) == 36 && bytes.Count(text, []byte("-")) == 4:
		if _, err := hex.Decode(id[:], bytes.ReplaceAll(text, []byte("-"), nil)); err != nil {
			return b, false
		}
	default:
		return b, false
	}
	for i, part := range [][]byte{id[:4], id[4:6], id[6:8], id[8:10], id[10:]} {
		if i > 0 {
			b = append(b, '-')
		}
		b = hex.AppendEncode(b, part)
	}
	return b, true
}

// Extend adds one column's value to the tag of a key. It reports false as Append does.
func (t Type) Extend(tag sqlhost.Tag, v driver.Value) (_ sqlhost.Tag, known bool) {
	var room [80]byte
	b, known := t.Append(binary.BigEndian.AppendUint64(room[:0], uint64(tag)), v)
	return sqlhost.Tag(xxhash.Sum64(b)), known
}

func hash(base sqlhost.Tag, name string) sqlhost.Tag {
	tag, _ := Type{Class: Text}.Extend(base, name)
	return tag
}
