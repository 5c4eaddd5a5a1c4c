// Package track follows the statements of one database handle, whatever its driver. It answers queries from memory,
// tags fills with what they read, and publishes what is committed.
package track

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
)

// Borrow calls use with a connection that no statement of the app's is waiting on.
type Borrow func(ctx context.Context, use func(Conn) error) error

// Database is safe for concurrent use.
type Database struct {
	host     sqlhost.Host
	settings sqlhost.Settings
	borrow   Borrow
	detach   func()

	// sessionKey is that of the latest connection, and stands for those that have not been opened yet.
	sessionKey atomic.Uint64
	altered    atomic.Bool
	catalogs
	records records

	mu     sync.Mutex
	doubts []doubt
}

// New makes no connection.
func New(host sqlhost.Host, borrow Borrow) *Database {
	return &Database{host: host, settings: host.Settings(), borrow: borrow}
}

// Attach starts the background work, which may use Borrow.
func (db *Database) Attach() { db.detach = db.host.Attach(db, db.maintain) }

// HasAlteredSessions reports whether any may differ from a new one.
func (db *Database) HasAlteredSessions() bool { return db.altered.Load() }

// Close ends it.
func (db *Database) Close() {
	db.detach()
	db.publishDoubts(context.Background(), time.Now().Add(doubtFor))
}

func (db *Database) maintain(ctx context.Context) {
	db.publishDoubts(ctx, time.Now())
	if state := db.state.Load(); state != nil && !state.loadsInline() && state.isDue() {
		db.startLoad()
	}
}

// A doubt is a write whose answer was lost. The server may commit it after its caller has given up, so it is published
// again at growing intervals.
type doubt struct {
	changes   sqlhost.Write
	lost, due time.Time
}

const doubtFor, maxDoubts = time.Minute, 256

func (db *Database) addDoubt(changes sqlhost.Write, scope schema.Scope) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if len(db.doubts) == maxDoubts {
		db.doubts, changes = nil, everything(scope)
	}
	db.doubts = append(db.doubts, doubt{changes, time.Now(), time.Now()})
}

func (db *Database) publishDoubts(ctx context.Context, now time.Time) {
	var due sqlhost.Write
	db.mu.Lock()
	kept := db.doubts[:0]
	for _, d := range db.doubts {
		age := now.Sub(d.lost)
		if !now.Before(d.due) {
			due.Grids, d.due = append(due.Grids, d.changes.Grids...), now.Add(age/2)
		}
		if age < doubtFor {
			kept = append(kept, d)
		}
	}
	db.doubts = kept
	db.mu.Unlock()
	db.publish(ctx, due)
}

func (db *Database) publish(ctx context.Context, changes sqlhost.Write) {
	if len(changes.Grids) > 0 {
		db.host.Publish(ctx, changes)
	}
}

func everything(scope schema.Scope) sqlhost.Write {
	return sqlhost.Write{Grids: []sqlhost.Grid{sqlhost.Single(scope.All)}, Tables: []string{"*"}}
}
