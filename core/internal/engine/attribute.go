package engine

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/avalanche/avalanche/core/internal/goroutine"
	"github.com/avalanche/avalanche/core/internal/reason"
)

// attribution knows which run or request each goroutine works for, since most apps pass their queries no context.
type attribution struct {
	on     atomic.Bool
	owners goroutine.Local[Owner]

	mu    sync.Mutex
	fills map[*Run]struct{}
	count atomic.Int64 // of fills
}

// An Owner is a run, or a request that has none.
type Owner struct {
	run     *Run
	request *http.Request
	ended   atomic.Bool
	wrote   atomic.Bool
}

// Wrote reports whether NoteWrite was called for the owner. It takes nil.
func (o *Owner) Wrote() bool { return o != nil && o.wrote.Load() }

// NoteWrite says that the calling goroutine has sent a write through sqlcache.
func (e *Engine) NoteWrite() {
	if o := e.attribution.current(); o != nil {
		o.wrote.Store(true)
	}
}

func (o *Owner) hasEnded() bool {
	return o.ended.Load() || o.run == nil && o.request.Context().Err() != nil
}

// StartAttributing makes all later runs and requests mark their goroutines.
func (e *Engine) StartAttributing() { e.attribution.on.Store(true) }

// Attributing reports whether StartAttributing has been called.
func (e *Engine) Attributing() bool { return e.attribution.on.Load() }

func (a *attribution) current() *Owner {
	if o := a.owners.Value(); o != nil && !o.hasEnded() {
		return o
	}
	return nil
}

// Enter marks the calling goroutine as working for a request and, unless that is nil, its run. A fill that the
// goroutine works for already comes first, and the result is then nil.
func (e *Engine) Enter(r *http.Request, run *Run) *Owner {
	a := &e.attribution
	if !a.on.Load() {
		return nil
	}
	if outer := a.current(); outer != nil && (run == nil || outer.run.IsFill()) {
		return nil
	}
	o := &Owner{run: run, request: r}
	a.owners.Bind(r.Context(), o)
	return o
}

// Leave undoes Enter. It does nothing with nil.
func (e *Engine) Leave(o *Owner) {
	if o != nil {
		o.ended.Store(true)
		e.attribution.owners.Unbind(o)
	}
}

// LeaveRequest is Leave for a caller that could not keep Enter's result.
func (e *Engine) LeaveRequest(r *http.Request) {
	if a := &e.attribution; a.on.Load() {
		if o := a.owners.Value(); o != nil && o.request == r && o.run == nil {
			e.Leave(o)
		}
	}
}

// callOrigin runs a fill on a marked goroutine.
func (e *Engine) callOrigin(run *Run, requests []FillRequest) []Result {
	a := &e.attribution
	if run.policy.Local {
		return run.Origin.Fill(run, requests)
	}
	if !a.on.Load() {
		results := run.Origin.Fill(run, requests)
		if a.on.Load() { // its handler has opened the database, and what it read is unknown
			run.ForbidStore(reason.UnknownQueries)
		}
		return results
	}
	o := &Owner{run: run}
	a.owners.Bind(run, o)
	defer e.Leave(o)
	a.list(run, true)
	defer a.list(run, false)
	return run.Origin.Fill(run, requests)
}

func (a *attribution) list(fill *Run, inFlight bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fills == nil {
		a.fills = map[*Run]struct{}{}
	}
	if inFlight {
		a.fills[fill] = struct{}{}
	} else {
		delete(a.fills, fill)
	}
	a.count.Store(int64(len(a.fills)))
}

// Attribute returns the run that a call is part of, from its context or else its goroutine. Without one, known says
// whether the call is part of some request all the same.
func (e *Engine) Attribute(ctx context.Context) (_ *Run, known bool) {
	run := RunOf(ctx)
	if !e.Attributing() || run.IsFill() {
		return run, run != nil
	}
	if o := e.attribution.current(); o != nil && o.run != nil {
		return o.run, true
	} else if o != nil {
		return run, true
	}
	return run, ctx.Err() == nil && ctx.Value(http.ServerContextKey) != nil && ctx.Done() != nil
}

// HasFills reports whether EachFill may find any.
func (e *Engine) HasFills() bool { return e.attribution.count.Load() > 0 }

// EachFill visits the fills in flight.
func (e *Engine) EachFill(visit func(*Run)) {
	a := &e.attribution
	a.mu.Lock()
	defer a.mu.Unlock()
	for run := range a.fills {
		visit(run)
	}
}
