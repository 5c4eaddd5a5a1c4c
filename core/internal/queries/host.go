// Package queries is the cache's side of sqlcache: it tags fills with what they read, keeps query results, and
// publishes commits.
package queries

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/clock"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/pipeline"
	"github.com/avalanche/avalanche/internal/sqlhost"
)

// Options has no defaults of its own.
type Options struct {
	Engine      *engine.Engine
	Log         *slog.Logger
	SQL         sqlhost.Settings
	RedisBudget time.Duration
	// AnyReadMayLag is set if replicas may hide behind a handle, as they do behind a proxy.
	AnyReadMayLag bool
}

// Host implements sqlhost.Host.
type Host struct {
	Options
	// Unattributed counts the reads of unknown callers that met a fill in flight.
	Unattributed atomic.Uint64

	mu        sync.Mutex
	databases []sqlhost.Database
}

// Settings implements sqlhost.Host.
func (h *Host) Settings() sqlhost.Settings { return h.SQL }

// Logger implements sqlhost.Host.
func (h *Host) Logger() *slog.Logger { return h.Log }

// Attach implements sqlhost.Host.
func (h *Host) Attach(db sqlhost.Database, maintain func(context.Context)) (detach func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.databases = append(slices.Clip(h.databases), db)
	h.Engine.StartAttributing()
	h.Engine.OnCleared(func(tag ledger.Tag) {
		for _, db := range h.Databases() {
			db.Cleared(sqlhost.Tag(tag))
		}
	})
	attached, cancel := context.WithCancel(context.Background())
	h.Engine.Go(func(ctx context.Context) {
		defer context.AfterFunc(ctx, cancel)()
		for clock.Sleep(attached, time.Second) {
			maintain(attached)
		}
	})
	return func() {
		cancel()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.databases = slices.DeleteFunc(slices.Clone(h.databases), func(d sqlhost.Database) bool { return d == db })
	}
}

// Databases lists those that are attached.
func (h *Host) Databases() []sqlhost.Database {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.databases
}

// Publish implements sqlhost.Host. What Redis can't take now stays queued, and its going away has raised an alarm.
func (h *Host) Publish(ctx context.Context, w sqlhost.Write) {
	what := engine.Invalidation{Changes: make([]ledger.Change, 0, len(w.Grids))}
	if len(w.IDs) > 0 {
		what.Changes = pipeline.TagChanges(ledger.Remove, w.IDs)
	}
	what.Tags, what.Tables = w.IDs, w.Tables
	for _, grid := range w.Grids {
		what.Changes = append(what.Changes, ledger.Committed(grid))
	}
	_ = h.Engine.Invalidate(context.WithoutCancel(ctx), nil, what, h.RedisBudget)
}

// Now implements sqlhost.Host.
func (h *Host) Now() sqlhost.Moment { return sqlhost.Moment(max(1, h.Engine.Ledger.Now())) }

// Watch implements sqlhost.Host.
func (h *Host) Watch(tag sqlhost.Tag) (changed func() bool) {
	stamp, tags := new(ledger.Stamp), []ledger.Tag{ledger.Tag(tag)}
	stamp.Set(h.Engine.Ledger.Now())
	return func() bool { return h.Engine.Ledger.Check(stamp, tags) != ledger.Valid }
}

// The app opens its database after the cache, so a filter's first load waits this long for it.
const attachWithin = 5 * time.Second

// Lookup is sqlhost.Database's, on every database that has the table.
func (h *Host) Lookup(ctx context.Context, c sqlhost.Column, among []string, add func(string)) error {
	for deadline := time.Now().Add(attachWithin); ; {
		var anyFound bool
		for _, db := range h.Databases() {
			found, err := db.Lookup(ctx, c, among, add)
			if err != nil {
				return err
			}
			anyFound = anyFound || found
		}
		if anyFound {
			return nil
		}
		if among != nil || time.Now().After(deadline) || !clock.Sleep(ctx, 50*time.Millisecond) {
			return errors.Join(fmt.Errorf("no database that sqlcache has opened has a table %s", c.Table), ctx.Err())
		}
	}
}
