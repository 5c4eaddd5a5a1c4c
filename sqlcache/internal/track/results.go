package track

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

const (
	maxKey = 16 << 10
	// A difference counts if no invalidation has explained it in this time.
	verifyAfter = time.Second
)

func (c *Call) mayCache() bool {
	if c.Write != nil || c.Read == nil || !c.Read.Cacheable || c.unfit || !c.caller.CachesQueries() {
		return false
	}
	s := c.conn.Session()
	return !c.OwnResults && (s == nil || s.mayShare())
}

// Capture answers from memory if it can, and else calls read, which runs the statement.
// A result from memory is shared with other callers.
func (c *Call) Capture(read func() (Result, error)) (own Result, err error) {
	session := c.db.sessionKey.Load()
	if s := c.conn.Session(); s != nil {
		session = s.key
	}
	var key []byte
	if c.mayCache() {
		key = c.key(session)
	}
	if key == nil {
		return c.run(read)
	}
	shared := c.caller.Hit(key)
	if shared == nil && !c.record.isWorthStoring() {
		return c.run(read)
	} else if shared == nil {
		shared = c.caller.Fetch(c.ctx, key, func() (sqlhost.Result, sqlhost.Read) {
			own, err = c.run(read)
			if err != nil || !own.Complete() || !own.Shareable() || !c.mayCache() || c.session.key != session {
				return nil, sqlhost.Read{}
			}
			return own, c.read
		})
	}
	if shared == nil {
		return own, err
	}
	c.record.hits.Add(1)
	if c.db.settings.Verify {
		return c.verify(key, shared.(Result), read)
	}
	report(c.caller, nil)
	return shared.(Result), nil
}

// key is nil if a value can't be told from others, or means another thing at each moment.
func (c *Call) key(session uint64) []byte {
	key := binary.BigEndian.AppendUint64(append(make([]byte, 0, 64), "\x00sql\x00"...), session)
	key = binary.AppendUvarint(key, c.id) // which no other handle has
	for _, literal := range c.literals {
		key = c.appendText(key, 'l', literal)
	}
	for i, args := 0, c.values.Args; i < len(args); i++ {
		if n := c.Read.Sets[i]; n > 0 {
			key, i = c.appendSet(key, args[i:i+n]), i+n-1
		} else {
			key = c.appendValue(key, args[i].Value)
		}
	}
	if len(key) > maxKey {
		return nil
	}
	return key
}

func (c *Call) appendSet(key []byte, args []driver.NamedValue) []byte {
	items, all := make([][]byte, len(args)), make([]byte, 0, 8*len(args))
	for i, arg := range args {
		start := len(all)
		if all = c.appendValue(all, arg.Value); all == nil || key == nil {
			return nil
		}
		items[i] = all[start:]
	}
	slices.SortFunc(items, bytes.Compare)
	return append(key, bytes.Join(items, nil)...)
}

func (c *Call) appendValue(key []byte, value driver.Value) []byte {
	if key == nil {
		return nil
	}
	switch v := value.(type) {
	case nil:
		return append(key, 'n')
	case int:
		return binary.AppendVarint(append(key, 'i'), int64(v))
	case int64:
		return binary.AppendVarint(append(key, 'i'), v)
	case uint64:
		return binary.AppendUvarint(append(key, 'u'), v)
	case float64:
		return binary.BigEndian.AppendUint64(append(key, 'f'), math.Float64bits(v))
	case bool:
		return fmt.Append(key, v)
	case string:
		return c.appendText(key, 's', v)
	case []byte:
		if v == nil {
			return append(key, 'N')
		}
		return c.appendText(key, 'b', string(v))
	case time.Time:
		return c.appendText(key, 't', v.String())
	}
	v := reflect.ValueOf(value)
	if v.Type().PkgPath() != "" || v.Kind() == reflect.Pointer { // a driver may have a way of its own with the type
		key = c.appendText(key, 'T', v.Type().String())
	}
	normal, err := driver.DefaultParameterConverter.ConvertValue(value)
	if err == nil && (normal == nil || reflect.TypeOf(normal) != v.Type()) {
		return c.appendValue(key, normal)
	} else if v.Kind() != reflect.Array && (v.Kind() != reflect.Slice || v.IsNil()) || v.Len() > maxKey {
		return nil
	}
	key = binary.AppendUvarint(append(key, '['), uint64(v.Len()))
	for i := range v.Len() {
		key = c.appendValue(key, v.Index(i).Interface())
	}
	return key
}

func (c *Call) appendText(key []byte, kind byte, text string) []byte {
	if key == nil || len(text) > maxKey || c.planner.catalog.Dialect.Family == syntax.PostgreSQL && namesAMoment(text) {
		return nil
	}
	return append(binary.AppendUvarint(append(key, kind), uint64(len(text))), text...)
}

// namesAMoment reports whether PostgreSQL may read a text as a time that depends on the present.
func namesAMoment(text string) bool {
	if len(text) < 3 || len(text) > 40 {
		return false
	}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r|0x20 < 'a' || r|0x20 > 'z' }) {
		for _, moment := range [...]string{"now", "today", "tomorrow", "yesterday"} {
			if strings.EqualFold(word, moment) {
				return !strings.Contains(text, "-"+word) && !strings.Contains(text, word+"-") // as in a slug
			}
		}
	}
	return false
}

// verify gives the caller the database's own answer.
func (c *Call) verify(key []byte, cached Result, read func() (Result, error)) (Result, error) {
	own, err := c.run(read)
	if err != nil || own.Err() != nil || own.Complete() && slices.Equal(c.lines(own), c.lines(cached)) {
		return own, err
	}
	time.AfterFunc(verifyAfter, func() {
		if c.caller.Holds(key, cached) && c.record.differed.Add(1) == 1 {
			c.db.host.Logger().Error("avalanche: a cached result differs from the database's", "statement", c.Text,
				"fix", "Look for a write that does not pass sqlcache, an ignored column, or a wrong relation or "+
					"routine.")
		}
	})
	return own, nil
}

func (c *Call) lines(r Result) []string {
	lines := make([]string, r.Len())
	for row := range lines {
		var line []byte
		for column := range r.Columns() {
			line = fmt.Appendf(line, "%#v ", r.Value(row, column))
		}
		lines[row] = string(line)
	}
	if !c.Read.Ordered {
		slices.Sort(lines)
	}
	return append(lines, r.Columns()...)
}
