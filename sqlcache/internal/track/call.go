package track

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/plan"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

var (
	errDialect    = errors.New("its connection reads quotes in a way of its own")
	inTransaction = plan.Problem{Cause: "it runs in a transaction, where nothing is cached", Fix: "Read outside it."}
)

// MaxResult is how many bytes of a result are read ahead. One that is longer is not cached.
const MaxResult = 1 << 20

// Result is a query's rows, as far as they have been read ahead.
type Result interface {
	plan.Rows
	sqlhost.Result
	// Complete reports whether all rows were read, and Err what has ended them early.
	Complete() bool
	Err() error
	// Shareable reports whether it holds nothing that a caller could change.
	Shareable() bool
}

// A Call is one execution of a statement. A driver's wrapper takes it one of two ways:
//
//	Start, and if Captures says so, Capture
//	Start, Begin, the statement itself, Finish
//
// If rows are still being read after that, and Follows says so, it calls End when they have been closed.
type Call struct {
	statement
	db      *Database
	planner *planner
	ctx     context.Context
	conn    Conn
	session *Session
	caller  sqlhost.Caller
	values  plan.Values
	unfit   bool // its arguments are not known
	began   time.Time
	read    sqlhost.Read
	changes sqlhost.Write
}

// Start plans a statement. It fails if it needs a connection and gets none.
func (db *Database) Start(ctx context.Context, conn Conn, text string, args []driver.NamedValue) (*Call, error) {
	c := &Call{db: db, ctx: ctx, conn: conn, caller: db.host.Caller(ctx)}
	var err error
	if c.planner, err = db.plannerFor(ctx, conn); err != nil {
		return nil, c.failToConnect(err)
	}
	s := conn.Session()
	if s.identifyAgain(ctx); s != nil && s.id.Dialect != c.planner.catalog.Dialect {
		c.shape = c.planner.newShape(plan.Unread(c.planner.catalog, text, errDialect))
	} else {
		c.statement = c.planner.lookUp(text, len(args) > 0)
	}
	if c.values = (plan.Values{Args: args, Literals: c.literals}); !c.Fit(c.values) {
		c.values.Args, c.unfit = nil, true
	}
	if c.Cause != "" && !c.planner.catalog.IsEmpty && !c.Write.ChangesCatalog() &&
		(c.Write != nil || c.caller.IsFill() || c.caller.CachesQueries()) {
		db.advise(c.shape, c.Problem)
	} else if s != nil && s.tx != nil && c.Read != nil && c.Read.Cacheable && c.caller.CachesQueries() {
		db.advise(c.shape, inTransaction)
	}
	return c, nil
}

// Captures reports whether the rows must be read ahead: to keep them, or for the keys that they hold.
func (c *Call) Captures() bool {
	return c.OneResult && (c.Read == nil || c.Write != nil || c.caller.IsFill() || c.mayCache())
}

// Follows reports whether it matters how rows end that have not been read ahead.
func (c *Call) Follows() bool { return c.Write != nil || !c.OneResult || c.caller.Listens() }

// IsLazy reports whether the database would have made only the rows that are asked for.
func (c *Call) IsLazy() bool {
	return c.Write == nil && c.planner.catalog.Dialect.Family == syntax.SQLite
}

// NeedsLastID reports whether Finish has any use for one.
func (c *Call) NeedsLastID() bool { return c.Write != nil && c.Write.NeedsLastID() }

// Begin makes the connection ready.
func (c *Call) Begin() (err error) {
	if c.session, err = c.conn.Connect(c.ctx); err != nil {
		return c.failToConnect(err)
	}
	c.session.starting(&c.Session)
	c.began = time.Now()
	return nil
}

func (c *Call) run(read func() (Result, error)) (Result, error) {
	if err := c.Begin(); err != nil {
		return nil, err
	}
	result, err := read()
	switch {
	case err != nil:
		c.Finish(plan.Outcome{}, err)
	case result.Complete():
		c.Finish(plan.Outcome{Rows: result}, nil)
	default:
		c.Finish(plan.Outcome{}, result.Err())
	}
	return result, err
}

// Finish records what the statement has read and written.
func (c *Call) Finish(outcome plan.Outcome, err error) {
	c.record.ran(time.Since(c.began), err)
	if report(c.caller, err); errors.Is(err, driver.ErrBadConn) { // which promises that nothing was sent
		return
	}
	s := c.session
	if c.Read != nil && (c.caller.Listens() || c.mayCache()) {
		read := c.Read
		if s.ownNames || !c.db.isCurrent(c.planner) {
			read = plan.UnknownRead(c.planner.catalog)
		}
		c.read = sqlhost.Read{Tags: read.Tags(c.values, outcome.Rows), Coarse: read.Coarse,
			NeverCache: c.Read.NeverCache}
		s.describe(&c.read, c.caller.IsFill())
		c.caller.Depend(c.read)
	}
	if write := c.Write; write != nil {
		if s.ownNames {
			write = write.Everything()
		}
		c.changes = write.Changes(c.values, outcome)
		c.db.records.blame(c.record, c.changes)
	}
	c.settle(err)
}

// End is Finish's second half once more, since a driver may run a statement only as its rows are read.
func (c *Call) End(err error) {
	if err != nil {
		report(c.caller, err)
	}
	c.settle(err)
}

func (c *Call) settle(err error) {
	c.session.apply(c.ctx, &c.Session, err)
	if c.Write != nil {
		c.caller.Wrote()
	}
	if len(c.changes.Grids) > 0 {
		c.session.wrote(c.ctx, c.planner, c.changes, err)
	}
}

func (c *Call) failToConnect(err error) error {
	if errors.Is(err, driver.ErrBadConn) || errors.Is(err, context.Canceled) {
		report(c.caller, err)
	} else {
		c.caller.Fail(sqlhost.Outage)
	}
	return err
}

// Report is for what can fail outside a Call: preparing a statement, and beginning or committing a transaction.
func (db *Database) Report(ctx context.Context, err error) { report(db.host.Caller(ctx), err) }
