package track

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/plan"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// Conn is a driver's connection, which need not have been opened yet.
type Conn interface {
	// Session is nil until Connect has succeeded.
	Session() *Session
	// Connect makes the connection ready for a statement.
	Connect(ctx context.Context) (*Session, error)
}

// Session is the state of one open connection. Like that, it is used by one goroutine at a time.
type Session struct {
	db  *Database
	ask schema.Querier
	// key is equal for sessions that give the same results.
	key uint64
	// These are as in plan.Session.
	ownNames, newIdentity, dirtyReads bool
	// id is as the server last gave it.
	id schema.Identity

	tx *transaction
}

// A transaction holds its writes back until they are committed.
type transaction struct {
	began sqlhost.Moment
	// managed is set if the driver ends it. savepoint names the one that began it, in SQLite.
	managed   bool
	savepoint string
	namesakes int // inner savepoints of that name
	// unsure is set if it may have ended unseen. Its writes are then published at once, as well as at its end.
	unsure bool
	// exposed is set if a fill may have read its writes, so that a rollback is a change too.
	exposed            bool
	dirtyReads, hasSet bool
	writes             pending
}

// NewSession asks a new connection who it is.
func (db *Database) NewSession(ctx context.Context, ask schema.Querier) (*Session, error) {
	var family syntax.Family
	if state := db.state.Load(); state != nil {
		family = state.identity.Family
	}
	id, err := schema.Identify(ctx, ask, family)
	if err != nil && isLost(err) {
		return nil, err
	}
	if err != nil { // the app's own statements may work all the same
		id = schema.Identity{}
	}
	s := &Session{db: db, ask: ask, id: id, key: xxhash.Sum64String(id.Session), ownNames: !db.identify(id)}
	if !s.ownNames {
		db.sessionKey.Store(s.key)
	}
	return s, nil
}

// Begin is called before the driver begins a transaction, and its result once that has succeeded.
func (s *Session) Begin(ctx context.Context) (began func(readsUncommitted bool)) {
	s.db.refresh(ctx, s)
	tx := &transaction{began: s.db.host.Now(), managed: true}
	return func(readsUncommitted bool) {
		if outer := s.tx; outer != nil { // MySQL has committed it, and PostgreSQL goes on with it
			tx.began, tx.writes = outer.began, outer.writes
			s.publish(ctx, &tx.writes, nil)
		}
		s.tx, tx.dirtyReads = tx, readsUncommitted && s.id.Family == syntax.MySQL
	}
}

// Commit is called once the driver's has returned. The writes are published even after an error, which may only be
// that of a lost answer.
func (s *Session) Commit(ctx context.Context, err error) { s.end(ctx, true, err) }

// Rollback is called once the driver's has returned.
func (s *Session) Rollback(ctx context.Context) { s.end(ctx, false, nil) }

// Together publishes as one the writes of the calls that finish makes, which the database has run as a batch.
func (s *Session) Together(ctx context.Context, err error, finish func()) {
	if s.tx != nil {
		finish()
		return
	}
	s.tx = &transaction{}
	finish()
	s.end(ctx, true, err)
}

// Closed is called once the connection has been closed, which rolls back.
func (s *Session) Closed() { s.end(context.Background(), false, sql.ErrConnDone) }

// Bypassed is called after the app has used the driver's own connection.
func (s *Session) Bypassed(ctx context.Context) {
	empty := s.db.state.Load().empty
	s.changeResults()
	s.wrote(ctx, empty, everything(empty.catalog.Scope), nil)
}

// changeResults gives the session a key of its own, so that it shares no result with others or with its past.
func (s *Session) changeResults() {
	s.db.altered.Store(true)
	if s.key = rand.Uint64(); s.tx != nil {
		s.tx.hasSet = true
	}
}

func (s *Session) end(ctx context.Context, committed bool, err error) {
	tx := s.tx
	if s.tx = nil; tx == nil {
		return
	}
	if tx.hasSet { // which PostgreSQL undoes with its transaction
		s.changeResults()
	}
	if committed || tx.unsure || tx.exposed {
		s.publish(ctx, &tx.writes, err)
	}
}

func (s *Session) publish(ctx context.Context, writes *pending, err error) {
	if len(writes.Grids) == 0 {
		return
	}
	changes, scope := writes.Write, writes.planner.catalog.Scope
	// Tags that were made from another catalog mean nothing to the reads.
	if writes.mixed || !s.db.isCurrent(writes.planner) && (err != nil || s.db.refresh(ctx, s) != writes.planner) {
		changes.Grids = append(slices.Clip(changes.Grids), sqlhost.Single(scope.All))
	}
	s.db.publish(ctx, changes)
	if err != nil && isLost(err) {
		s.db.addDoubt(changes, scope)
	}
}

// wrote is called after a write has returned, with any error.
func (s *Session) wrote(ctx context.Context, by *planner, changes sqlhost.Write, err error) {
	if s.tx != nil {
		s.tx.writes.add(by, changes)
	}
	if s.tx == nil || s.tx.unsure {
		s.publish(ctx, &pending{Write: changes, planner: by}, err)
	}
}

// identifyAgain is called before a statement is planned.
func (s *Session) identifyAgain(ctx context.Context) {
	// In PostgreSQL, our query would take the transaction's snapshot, or fail with it.
	if s == nil || !s.newIdentity || s.tx != nil && s.id.Family == syntax.PostgreSQL {
		return
	}
	id, err := schema.Identify(ctx, s.ask, s.id.Family)
	if s.newIdentity = false; err != nil { // assume the worst
		s.ownNames, s.id.ManualCommit, s.dirtyReads = true, true, true
		return
	}
	if s.id.ManualCommit && !id.ManualCommit { // which has committed
		s.end(ctx, true, nil)
	}
	s.id, s.ownNames = id, s.ownNames || !s.db.identify(id)
}

// mayShare reports whether the session sees only what has been committed, under the names that others use.
func (s *Session) mayShare() bool {
	return s.tx == nil && !s.ownNames && !s.id.ManualCommit && !s.id.DirtyReads && !s.dirtyReads
}

// starting is called before a statement is sent.
func (s *Session) starting(p *plan.Session) {
	if s.tx == nil && (s.id.ManualCommit || p.Control == plan.Chain && p.MayCommit) {
		s.tx = &transaction{began: s.db.host.Now(), unsure: true, savepoint: p.Savepoint}
	}
}

// apply is called after a statement has returned, and before its own writes are recorded.
func (s *Session) apply(ctx context.Context, p *plan.Session, err error) {
	if p.OwnResults {
		s.changeResults()
	}
	if p.OwnNames {
		s.db.altered.Store(true)
	}
	s.ownNames, s.dirtyReads = s.ownNames || p.OwnNames, s.dirtyReads || p.DirtyReads
	s.newIdentity = s.newIdentity || p.NewIdentity
	tx := s.tx
	if tx == nil {
		if (p.Control == plan.Begin || p.Control == plan.Save) && err == nil {
			s.tx = &transaction{began: s.db.host.Now(), savepoint: p.Savepoint}
		}
		return
	}
	isOwn := p.Savepoint == tx.savepoint && err == nil
	if p.Control == plan.Save && isOwn {
		tx.namesakes++
	}
	releases := p.Control == plan.Release && isOwn
	ends := p.Control == plan.Commit || p.Control == plan.Rollback || releases && tx.namesakes == 0
	if releases {
		tx.namesakes--
	}
	// After an error, PostgreSQL waits for a ROLLBACK. The others may have rolled back by themselves.
	mayHaveEnded := err != nil && s.id.Family != syntax.PostgreSQL
	switch {
	case ends && !tx.managed && !mayHaveEnded:
		s.end(ctx, p.Control != plan.Rollback, err)
	case ends, releases, p.Control == plan.Begin, p.Control == plan.Chain, p.MayCommit, mayHaveEnded:
		tx.unsure = true
		s.publish(ctx, &tx.writes, nil)
	}
}

// describe completes a read with what its session may have seen.
func (s *Session) describe(read *sqlhost.Read, byFill bool) {
	read.Replica, read.Uncommitted = s.id.Replica, s.dirtyReads || s.id.DirtyReads
	if tx := s.tx; tx != nil {
		hasWritten := len(tx.writes.Grids) > 0
		read.Snapshot, read.Uncommitted = tx.began, read.Uncommitted || tx.dirtyReads || hasWritten
		tx.exposed = tx.exposed || hasWritten && !byFill
	}
}

// A transaction with more grids than this clears whole tables instead.
const maxPending = 2048

// pending is writes that have not been published.
type pending struct {
	sqlhost.Write
	planner *planner
	mixed   bool // they were planned against several catalogs
	has     map[sqlhost.Grid]bool
}

func (p *pending) add(by *planner, changes sqlhost.Write) {
	if p.has == nil {
		p.has, p.planner = map[sqlhost.Grid]bool{}, by
	}
	p.mixed = p.mixed || by != p.planner
	if len(p.Grids) > maxPending && !slices.Contains(changes.Tables, "*") && len(changes.Tables) > 0 {
		changes.Grids, changes.IDs = []sqlhost.Grid{sqlhost.Single(by.catalog.AnyWrite)}, nil
		for _, name := range changes.Tables {
			changes.Grids = append(changes.Grids, sqlhost.Single(by.catalog.Tables[name].Tag))
		}
	}
	for _, grid := range changes.Grids {
		if !p.has[grid] {
			p.has[grid], p.Grids = true, append(p.Grids, grid)
		}
	}
	for _, name := range changes.Tables {
		if !slices.Contains(p.Tables, name) {
			p.Tables = append(p.Tables, name)
		}
	}
	p.IDs = append(p.IDs, changes.IDs[:min(len(changes.IDs), max(0, maxPending-len(p.IDs)))]...)
}
