// Package engine is the request path, with no knowledge of HTTP:
//
//	memory → Bloom filter → flight → Redis entry or lease → guard → origin → store
//
// Routes, loaders and cached queries all run on it.
package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/clock"
	"github.com/avalanche/avalanche/core/internal/filter"
	"github.com/avalanche/avalanche/core/internal/fleet"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/reason"
)

// Errors that a Job can end with, beside its origin's and the guard's.
var (
	ErrAbsent         = errors.New("the filter does not hold the id")
	ErrUnsure         = errors.New("the filter does not hold the id, but may be wrong")
	ErrUncacheable    = errors.New("the key's results can't be shared")
	ErrCannotFill     = errors.New("this caller can't fill the key")
	ErrTimeout        = errors.New("the origin did not answer in time")
	ErrFailed         = errors.New("the origin keeps failing")
	ErrTooManyWaiters = errors.New("too many callers wait for the key")
)

// Engine is safe for concurrent use once started.
type Engine struct {
	Clock  clock.Clock
	Ledger *ledger.Ledger
	Fleet  *fleet.Fleet // nil without Redis
	// SettleTime is how long after an invalidation the origin may still give old data. Set it before Start.
	SettleTime time.Duration
	// Unconfirmed counts the invalidations that ended with an error.
	Unconfirmed atomic.Uint64

	traces    atomic.Pointer[[]cachetrace.Trace]
	repeats   atomic.Int64 // changes that wait for the end of their request
	filters   []*filter.Filter
	memory    memory
	flights   flights
	refreshes refreshes

	attribution   attribution
	queryPolicies queryPolicies
	onCleared     atomic.Pointer[func(ledger.Tag)]

	// Close ends ctx at once, and foreground when the fills that callers wait for have had time to finish.
	ctx, foreground          context.Context
	cancel, cancelForeground context.CancelFunc
	closing                  sync.RWMutex
	tasks                    sync.WaitGroup
}

// New makes an engine with a memory tier of the given size.
func New(memoryBytes int64) *Engine {
	e := &Engine{Clock: clock.New()}
	e.Ledger = ledger.New(e.Clock)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.foreground, e.cancelForeground = context.WithCancel(context.Background())
	e.memory.init(memoryBytes)
	e.flights.byKey = map[string]*flight{}
	return e
}

// Connect adds Redis. Call it before AddFilter and Start.
func (e *Engine) Connect(o fleet.Options) {
	o.Clock, o.Apply = e.Clock, e.apply
	e.Fleet = fleet.New(o)
}

// AddFilter adds a Bloom filter. Call it before Start.
func (e *Engine) AddFilter(o filter.Options) *filter.Filter {
	o.Clock, o.Ledger, o.Fleet = e.Clock, e.Ledger, e.Fleet
	f := filter.New(o)
	e.filters = append(e.filters, f)
	return f
}

// Start begins the background work.
func (e *Engine) Start() {
	if e.Fleet != nil {
		e.Fleet.Start()
	}
	for _, f := range e.filters {
		e.Go(f.Run)
		if f.Options.Check != nil {
			e.Go(f.RunChecks)
		}
	}
	e.Go(e.maintain)
}

// Go runs a task whose context ends at Close. After Close it runs nothing and returns false.
func (e *Engine) Go(task func(context.Context)) bool {
	e.closing.RLock()
	defer e.closing.RUnlock()
	if e.Closed() {
		return false
	}
	e.tasks.Go(func() { task(e.ctx) })
	return true
}

// Closed reports whether Close has been called.
func (e *Engine) Closed() bool { return e.ctx.Err() != nil }

// The app's own functions may ignore their context, and Close must not hang on them.
const closeWait = 5 * time.Second

// Close cancels the background work, waits for it and empties the memory.
func (e *Engine) Close() {
	e.closing.Lock()
	e.cancel()
	e.closing.Unlock()
	done := make(chan struct{})
	go func() { e.tasks.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(closeWait):
	}
	e.cancelForeground()
	if e.Fleet != nil {
		e.Fleet.Close()
	}
	e.memory.close()
}

// Cause says why a job ended with an error, and when its caller may try again. It is Failed for the origin's own
// errors.
func Cause(err error) (_ reason.Kind, retryAfter time.Duration) {
	if refusal, ok := errors.AsType[*guard.Refusal](err); ok {
		return refusal.Reason, refusal.RetryAfter
	}
	switch {
	case errors.Is(err, ErrTimeout):
		return reason.Timeout, time.Second
	case errors.Is(err, ErrTooManyWaiters):
		return reason.Overloaded, time.Second
	case errors.Is(err, ErrUnsure):
		return reason.FilterUnsure, time.Second
	}
	return reason.Failed, time.Second
}
