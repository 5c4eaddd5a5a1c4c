package track

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

const (
	// Other programs change the schema too, so it is read this often, or a hundred times as seldom as that takes.
	reloadEvery = 30 * time.Second
	// Statements wait this long for a catalog, and then go on without.
	awaitLoad               = time.Second
	retryAfter, loadTimeout = time.Second, time.Minute
)

// catalogs keeps a database's catalog up to date.
//
// A tag's place depends on the catalog, so all instances must have the same one. A definition through sqlcache has
// them all read it again before their next statement. One by another program is found at the next reload, which a new
// instance brings forward. Whoever finds a difference clears all that was read from the database.
type catalogs struct {
	state atomic.Pointer[catalogState] // nil until the first connection

	loadMu  sync.Mutex
	loading *load
	failing bool
}

// A catalogState is replaced after each attempt to load.
type catalogState struct {
	identity schema.Identity
	// loaded is nil until a load has succeeded. empty stands in while it is outdated.
	loaded, empty     *planner
	outdated, doubted func() bool
	dueAt, retryAt    time.Time
}

type load struct {
	done  chan struct{}
	began time.Time
}

func (s *catalogState) isUsable() bool { return s.loaded != nil && !s.outdated() }

func (s *catalogState) isDue() bool {
	return (!s.isUsable() || s.doubted() || time.Until(s.dueAt) < 0) && time.Until(s.retryAt) < 0
}

// loadsInline is for SQLite, where a second connection may be another database, or lock the first one out.
func (s *catalogState) loadsInline() bool { return s.identity.Family == syntax.SQLite }

// SharesPool reports whether Borrow must take the app's own connections.
func (db *Database) SharesPool() bool {
	state := db.state.Load()
	return state == nil || state.loadsInline()
}

// identify notes the first connection's database. It reports whether a later one has the same.
func (db *Database) identify(id schema.Identity) (same bool) {
	db.loadMu.Lock()
	defer db.loadMu.Unlock()
	state := db.state.Load()
	if state != nil && (state.identity.Family != syntax.Other || id.Family == syntax.Other) {
		return state.identity.Dialect == id.Dialect && state.identity.Database == id.Database
	}
	if id.Family == syntax.Other {
		db.host.Logger().Warn("avalanche: sqlcache does not know this database, so any write clears all that was read",
			"fix", "It knows PostgreSQL, MySQL, MariaDB and SQLite.")
	}
	db.state.Store(&catalogState{identity: id, empty: db.newPlanner(schema.Empty(id))})
	return true
}

// plannerFor connects only if the catalog must be read.
func (db *Database) plannerFor(ctx context.Context, conn Conn) (*planner, error) {
	state := db.state.Load()
	if state != nil && state.isUsable() && (!state.loadsInline() || !state.isDue()) {
		return state.loaded, nil
	}
	s, err := conn.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return db.refresh(ctx, s), nil
}

func (db *Database) refresh(ctx context.Context, s *Session) *planner {
	state := db.state.Load()
	switch {
	case state.loadsInline():
		if s.tx == nil && !s.ownNames && state.isDue() {
			if l, isOurs := db.joinLoad(); isOurs {
				db.finishLoad(ctx, l, func(use func(schema.Querier) error) error { return use(s.ask) })
			} else {
				l.await(ctx)
			}
		}
	case !state.isUsable() && state.isDue():
		db.startLoad().await(ctx)
	}
	if state = db.state.Load(); state.isUsable() {
		return state.loaded
	}
	return state.empty
}

func (l *load) await(ctx context.Context) {
	timer := time.NewTimer(time.Until(l.began.Add(awaitLoad)))
	defer timer.Stop()
	select {
	case <-l.done:
	case <-timer.C:
	case <-ctx.Done():
	}
}

func (db *Database) joinLoad() (_ *load, isOurs bool) {
	db.loadMu.Lock()
	defer db.loadMu.Unlock()
	if isOurs = db.loading == nil; isOurs {
		db.loading = &load{make(chan struct{}), time.Now()}
	}
	return db.loading, isOurs
}

// startLoad uses a connection of its own, so that no caller's deadline or transaction meets the catalog's queries.
func (db *Database) startLoad() *load {
	l, isOurs := db.joinLoad()
	if isOurs {
		go db.finishLoad(context.Background(), l, func(use func(schema.Querier) error) error {
			ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
			defer cancel()
			return db.withSession(ctx, func(s *Session) error { return use(s.ask) })
		})
	}
	return l
}

func (db *Database) withSession(ctx context.Context, use func(*Session) error) error {
	return db.borrow(ctx, func(conn Conn) error {
		s, err := conn.Connect(ctx)
		if err != nil {
			return err
		}
		return use(s)
	})
}

func (db *Database) finishLoad(ctx context.Context, l *load, connect func(func(schema.Querier) error) error) {
	defer close(l.done)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
	defer cancel()
	old := db.state.Load()
	next, scope := *old, old.empty.catalog.Scope
	outdated, doubted := db.host.Watch(scope.Reload), db.host.Watch(scope.Recheck)
	var catalog *schema.Catalog
	err := connect(func(ask schema.Querier) (err error) {
		catalog, err = schema.Load(ctx, ask, old.identity, db.settings)
		return err
	})
	if err != nil {
		next.retryAt = time.Now().Add(max(retryAfter, time.Since(l.began)))
	} else {
		next.outdated, next.doubted = outdated, doubted
		next.dueAt = time.Now().Add(max(reloadEvery, 100*time.Since(l.began)))
		if old.loaded == nil || old.loaded.catalog.Fingerprint != catalog.Fingerprint {
			next.loaded = db.newPlanner(catalog)
		}
	}
	db.state.CompareAndSwap(old, &next)
	if old.loaded != nil && next.loaded != old.loaded {
		db.publish(ctx, everything(scope))
	} else if next.loaded != old.loaded {
		go db.publish(context.Background(), sqlhost.Write{Grids: []sqlhost.Grid{sqlhost.Single(scope.Recheck)}})
	}
	db.endLoad(err, next.loaded != old.loaded, catalog)
}

func (db *Database) endLoad(err error, isNew bool, catalog *schema.Catalog) {
	db.loadMu.Lock()
	defer db.loadMu.Unlock()
	if log := db.host.Logger(); err != nil && !db.failing {
		log.Warn("avalanche: sqlcache could not read the database's catalog, and will try again", "error", err)
	} else if isNew {
		if names := catalog.Unmatched(db.settings); names != nil {
			log.Warn("avalanche: the settings for SQL name columns that don't exist", "columns", names)
		}
	}
	db.loading, db.failing = nil, err != nil
}

// isCurrent reports whether tags that a planner has made still mean the same to everyone.
func (db *Database) isCurrent(p *planner) bool {
	state := db.state.Load()
	return state.loaded == p && state.isUsable()
}
