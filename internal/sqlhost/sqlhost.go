// Package sqlhost is what sqlcache and the cache need of each other. sqlcache knows SQL and turns it into tags.
// The cache, which is the host, knows who is asking, and keeps results and invalidations.
package sqlhost

import (
	"context"
	"log/slog"
	"time"
)

// Host is a cache.
type Host interface {
	Settings() Settings
	Logger() *slog.Logger
	// Attach adds a database to the statistics and the filters. It runs maintain once a second, until detach is called
	// or the cache is closed.
	Attach(db Database, maintain func(context.Context)) (detach func())
	// Caller finds out on whose behalf a statement runs.
	Caller(ctx context.Context) Caller
	// Publish invalidates what a commit has changed, and waits for the other instances within the Redis budget.
	Publish(ctx context.Context, w Write)
	// Now is a place in the order of invalidations.
	Now() Moment
	// Watch returns a function that reports whether a tag has been invalidated since the call.
	Watch(tag Tag) (changed func() bool)
}

// Moment is a place in the order of invalidations. The zero Moment is none.
type Moment int64

// Settings are those of core.SQL, with every name in lower case.
type Settings struct {
	IgnoreColumns []Column
	NeverCache    []string
	Relations     []Relation
	Routines      map[string][]string // the tables that each writes
	NoTriggers    bool
	Verify        bool
	Filters       map[string]Column // by the filter's name
}

// Column names a column.
type Column struct{ Table, Name string }

// Relation is a foreign key that the app keeps itself.
type Relation struct{ Child, Parent Column }

// Write is what a commit has changed.
type Write struct {
	Grids []Grid
	// IDs are tags such as "post:42", for filters.
	IDs []string
	// Tables is for observers.
	Tables []string
}

// Caller is a fill, another request, or unknown. An unknown caller stands for every fill in flight.
type Caller interface {
	// IsFill reports whether the caller is known, and others may get what it makes.
	IsFill() bool
	// Listens reports whether Depend and Fail would have any effect.
	Listens() bool
	// Depend records a read.
	Depend(Read)
	// Fail records that a statement has failed.
	Fail(Failure)
	// Wrote records a write, after which nothing is answered from memory.
	Wrote()

	// CachesQueries reports whether the next two may be called.
	CachesQueries() bool
	// Hit returns a result from memory, and depends on it. It returns nil if there is none.
	Hit(key []byte) Result
	// Fetch calls run and stores its result, unless another caller is doing so. It then returns that caller's result,
	// and depends on it. Otherwise it returns nil. run returns nil for a result that can't be stored.
	Fetch(ctx context.Context, key []byte, run func() (Result, Read)) Result
	// Holds reports whether result is still the valid one for key.
	Holds(key []byte, result Result) bool
}

// Read is what a result depends on.
type Read struct {
	// Tags are exact. Coarse has a few for each table, which cover them.
	Tags, Coarse []Tag
	// Snapshot is when the read's transaction began, if it had one.
	Snapshot Moment
	// Uncommitted is set if it may have seen writes that are then rolled back.
	Uncommitted bool
	// Replica is set if it may have missed a recent commit.
	Replica bool
	// NeverCache is set if it read a table that the settings name.
	NeverCache bool
}

// Failure is how a statement went wrong.
type Failure uint8

// Only an Outage counts against the breaker: junk input or a missing table must not close a route.
const (
	Refused Failure = iota
	Outage
	Retrying  // an Outage, unless Recovered follows
	Recovered // a statement has succeeded
)

// Result is a query's rows.
type Result interface{ Size() int }

// Database is a handle that sqlcache has opened.
type Database interface {
	Statements() []Statement
	// Cleared says that an entry has been removed because of a tag.
	Cleared(Tag)
	// Lookup calls add with each value of a column or, unless among is nil, each that is among those.
	// found is false if the database has no such table.
	Lookup(ctx context.Context, c Column, among []string, add func(string)) (found bool, err error)
}

// Statement has the fields of core.StatementStats.
type Statement struct {
	Text                 string
	Writes               bool
	Hits, Runs, Failures uint64
	Time                 time.Duration
	Cleared, Differed    uint64
	Problem, Fix         string
}
