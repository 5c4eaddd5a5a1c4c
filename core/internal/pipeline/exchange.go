package pipeline

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/adapter"
	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/header"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/response"
)

// Exchange is a request that Begin has not answered: a miss, a bypass, a write or a replay. Forward takes it one of
// these ways:
//
//	bypass ───────────────────────────────────────────→ handler, on the request as it came
//	look up ─ in memory or Redis, or another's fill ──→ send the entry
//	        ├ fill by a replay (replay.go) ─ stored ──→ send the entry
//	        │                              └ not shareable → bypass
//	        ├ fill from its own request (ownfill.go) ─→ send what the handler wrote
//	        └ refused or failed (degrade.go) ─────────→ stale entry, fallback, the failure itself, or 503
type Exchange struct {
	request
	rule             *Rule // nil for a write that has no rule of its own
	routed           routerMatch
	cachedRouteState *routeState // set by routeState
	keying           *reqkey.Keying
	scope            string
	key              string
	view             reqkey.View
	bypassReason     reason.Reason // why it must bypass the cache, if that is known
	parent           *engine.Run   // of a mount above, or of a replay
	visit            *warmVisit    // set for a warm-up request
	clearsURL        bool          // it is a write to a cached path
	waited           time.Duration // on Redis, of the one budget that a request has
	next             adapter.Next

	stage stage
	handlerRun
	fill
}

// stage is how far the handler has come on this request. A replay is another request, with an Exchange of its own.
type stage uint8

const (
	notRun   stage = iota
	buffered       // it has run, and nothing has been sent
	headSent       // it has run, and only its body is left to send
	streamed       // what it writes goes straight to the client
)

// handlerRun is set once the stage is past notRun.
type handlerRun struct {
	handled       *http.Request // that the handler got
	out           *response.Capture
	owner         *engine.Owner // of its queries; may be nil
	outcome       adapter.Outcome
	meaning       response.Meaning
	queryFailed   bool        // which is why its meaning is LooksFailed
	statusGuessed bool        // of the outcome's error
	unsent        []byte      // the body, at headSent
	answeredBelow atomic.Bool // by another mount
	unconfirmed   bool        // not every instance has confirmed its invalidations
}

// fill is set if the handler's response is one that others may get.
type fill struct {
	form      reqkey.Form
	sent      *http.Request      // as the caller or the guest sent it
	renewed   *response.Response // the old response, if the request was conditional on it
	abandoned bool
}

func (x *Exchange) engine() *engine.Engine { return x.mount.engine }
func (x *Exchange) now() time.Duration     { return x.engine().Clock.Now() }

// Filling implements adapter.Exchange.
func (x *Exchange) Filling() bool { return x.sent != nil }

// Forward implements adapter.Exchange.
func (x *Exchange) Forward(next adapter.Next) error {
	x.next = next
	x.visit, _ = x.r.Context().Value(warmVisitKey{}).(*warmVisit)
	if a := attemptOf(x.r.Context()); a != nil && !a.arrived.Load() { // it is a replay of ours
		if a.replay.mount != x.mount {
			return next(x.w, x.r).Err // a mount further down may be the one that sent it
		}
		return x.serveReplay(a)
	}
	if x.parent != nil {
		if handled, err := x.nested(); handled {
			return err
		}
	}
	if x.rule != nil && x.rule.Shadow {
		return x.shadow()
	}
	if x.bypassReason.Given() {
		return x.bypass(x.bypassReason)
	}
	spec, why := x.spec()
	if why.Given() {
		return x.bypass(why)
	}
	job, why := x.lookUp(spec)
	if why.Given() {
		return x.bypass(why)
	}
	return x.answer(job)
}

func isRefusal(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func (x *Exchange) hasIdentity() bool { return x.keying.Identity(x.r, x.w.Header()).Given() }

// answer sends what the engine has found or filled, or else finds another way.
func (x *Exchange) answer(job *engine.Job) error {
	own, _ := job.Own.(*response.Response)
	why := job.Uncacheable.Reason // that the result was not stored
	if job.Source == cachetrace.Miss {
		x.rule.Record.WatchKeys(x.keying, x.r, x.w.Header())
	}
	if own != nil && isRefusal(own.Status) && !x.keying.Scoped && x.hasIdentity() {
		x.rule.Record.Advise(reason.Of(reason.AuthBelow), slog.Int("status", own.Status))
	}
	switch {
	case x.stage == streamed:
		x.countUnstored(cachetrace.Miss, why)
		return x.finishStream()
	case x.stage != notRun && why.Given():
		x.countUnstored(cachetrace.Miss, why)
		return x.sendOwn(statusUnstored(why))
	case x.stage != notRun && job.Err == nil:
		x.count(cachetrace.Miss, why)
		return x.sendOwn(statusStored)
	case errors.Is(job.Err, engine.ErrAbsent):
		x.count(cachetrace.Filtered, reason.Of(reason.Filtered))
		x.rule.NotFound.send(x.w, x.r, http.StatusNotFound, statusRefused(reason.Filtered))
		return nil
	case errors.Is(job.Err, engine.ErrCannotFill):
		return x.bypassAfterLookup(cmp.Or(x.bypassReason, reason.Of(reason.ReplayRefused)))
	case (why.Kind == reason.NoCache || why.Kind == reason.NotFound) && own != nil && x.suitedBy(own):
		x.countUnstored(cachetrace.Miss, why) // anyone may have it now, though not later
		return x.sendResponse(own, nil, statusUnstored(why), "")
	case why.Given():
		return x.bypassAfterLookup(why)
	case job.Err != nil:
		return x.degrade(job)
	}
	x.count(job.Entry.AnswerFrom(job.Source), why)
	res, age := response.Of(job.Entry), ""
	if job.Source != cachetrace.Miss || job.Entry.Age != 0 { // a new response has an Age only if it came with one
		age = res.FormatAge(job.Entry.AgeAt(x.now()))
	}
	return x.sendResponse(res, job.Entry, statusOfSource[job.Source], age)
}

// sendResponse sends a response that may have been made for another request. en is its entry, or nil.
func (x *Exchange) sendResponse(res *response.Response, en *engine.Entry, cacheStatus, age string) error {
	status, body := res.Prepare(x.w, x.r, &x.view, x.rule.Gzip, cacheStatus, age)
	if cacheStatus == statusStaleIfError || cacheStatus == statusOtherRelease {
		x.w.Header().Set("Cache-Control", "no-store")
	}
	if !res.Unwritten {
		response.Send(x.w, status, body)
	}
	if en != nil && res.HasGrown() {
		x.engine().Reweigh(en)
	}
	return res.Err
}

// sendOwn sends the caller the response that its own fill produced.
func (x *Exchange) sendOwn(cacheStatus string) error {
	out := x.out
	switch {
	case x.stage == headSent:
		if len(x.unsent) > 0 {
			_, _ = x.w.Write(x.unsent) // an error means that the client has gone
		}
		return x.outcome.Err
	// The handler would have answered the request's conditions, had we not hidden them from it.
	case x.view.Conditional && out.Status == http.StatusOK && x.outcome.Err == nil && !out.IsIncomplete() &&
		out.Trailers() == nil:
		own := &response.Response{Status: out.Status, Fields: out.Fields, Body: out.Body,
			ETag: header.First(out.Fields.Get("Etag"))}
		return x.sendResponse(own, nil, cacheStatus, "")
	}
	return x.sendBuffered(cacheStatus)
}

// sendBuffered sends the buffered response as the handler wrote it.
func (x *Exchange) sendBuffered(cacheStatus string) error {
	x.addStatus(cacheStatus)
	x.out.SendBuffered()
	return x.outcome.Err
}

func (x *Exchange) finishStream() error {
	x.out.FinishStream()
	return x.outcome.Err
}
