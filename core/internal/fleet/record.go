package fleet

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/avalanche/avalanche/core/internal/ledger"
)

// Retention is how many of the latest changes the log keeps.
const Retention = 100_000

// A record of the log may have the fields "w", the instance that awaits confirmations, and "t", Redis's time in
// milliseconds. The first release neither writes nor reads them. Its first field, "c", is:
//
//	8 bytes   the nonce of the record before it, or zeros; a mismatch shows that history broke
//	8 bytes   its own nonce, which it keeps when it is published again
//	1 byte    the format
//	13 bytes  for each change: kind, family (4) and tag (8), big-endian
//
// Its id is the id before it plus its number of changes, so trimming by id bounds the log's size. Eight changes
// of the kind Commit count as one, so that the log reaches back as far for writes through sqlcache as for others.
// A new log starts at Redis's clock in microseconds, above the ids of any log that was lost.
const (
	recordFormat     = 1
	recordHead       = 17
	changeSize       = 13
	changesPerRecord = 256
)

var appendFunction = callFunction + `
local function last() return call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1] end
local function append(payload, writer)
  local time = call('TIME')
  local before, now, nonce = last(), time[1] * 1000000 + time[2], string.rep('\0', 8)
  local id = now
  if before then
    id, nonce = tonumber(before[1]:match('^%d+')), (before[2][2] .. string.rep('\0', 16)):sub(9, 16)
  end
  local count = 0
  for i = 10, #payload, 13 do
    count = count + (payload:byte(i) == ` + strconv.Itoa(int(ledger.Commit)) + ` and 0.125 or 1)
  end
  id = id + math.max(1, math.ceil(count))
  local oldest = string.format('%.0f', math.max(0, id - ` + strconv.Itoa(Retention) + `))
  call('XADD', KEYS[1], 'MINID', '~', oldest, string.format('%.0f-0', id),
    'c', nonce .. payload, 'w', writer, 't', string.format('%.0f', now / 1000))
end
`

var appendScript = appendFunction + `for i = 2, #ARGV do append(ARGV[i], ARGV[1]) end return 0`

// Position is a place in the log. The zero Position is none.
type Position struct{ ID, Nonce uint64 }

type record struct {
	Position
	before  uint64
	changes []ledger.Change
	writer  string
	made    time.Duration // on Redis's clock, or 0 if it is unknown
}

func encodeRecord(nonce uint64, changes []ledger.Change) string {
	payload := append(binary.BigEndian.AppendUint64(nil, nonce), recordFormat)
	for _, c := range changes {
		payload = binary.BigEndian.AppendUint32(append(payload, byte(c.Kind)), uint32(c.Family))
		payload = binary.BigEndian.AppendUint64(payload, uint64(c.Tag))
	}
	return string(payload)
}

// decodeRecord reads what it can't understand as a break, since it may have held invalidations.
func decodeRecord(id, value string) record {
	var r record
	id, _, _ = strings.Cut(id, "-")
	r.ID, _ = strconv.ParseUint(id, 10, 64)
	data := []byte(value)
	if len(data) >= recordHead {
		r.before, r.Nonce = binary.BigEndian.Uint64(data), binary.BigEndian.Uint64(data[8:])
	}
	if len(data) < recordHead || data[recordHead-1] != recordFormat || (len(data)-recordHead)%changeSize != 0 {
		r.changes = []ledger.Change{{Kind: ledger.Break}}
		return r
	}
	for data = data[recordHead:]; len(data) > 0; data = data[changeSize:] {
		r.changes = append(r.changes, ledger.Change{
			Kind:   ledger.Kind(data[0]),
			Family: ledger.Family(binary.BigEndian.Uint32(data[1:])),
			Tag:    ledger.Tag(binary.BigEndian.Uint64(data[5:])),
		})
	}
	return r
}

func recordOf(message redis.XMessage) record {
	value, _ := message.Values["c"].(string)
	r := decodeRecord(message.ID, value)
	r.writer, _ = message.Values["w"].(string)
	made, _ := message.Values["t"].(string)
	millis, _ := strconv.ParseInt(made, 10, 64)
	r.made = time.Duration(millis) * time.Millisecond
	return r
}
