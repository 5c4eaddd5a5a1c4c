package core

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/route"
)

// Next runs the rest of the framework's chain on the given writer and request.
type Next func(http.ResponseWriter, *http.Request) Outcome

// Outcome is what a framework knows about a handler's run beside what it wrote.
type Outcome struct {
	// Err is an error that the handler left for the framework to render.
	Err error
	// Status is what the framework will answer if the handler wrote nothing. With an Err, zero
	// means unknown, and the adapter should tell Exchange.Rendered; without one it means 200.
	Status int
	// Message is Err's text for the client, if Status and Message are enough to make it again.
	Message string
	// Doubtful says that the body may have broken off, though the framework has let no error through.
	Doubtful bool
}

// StatusError stands for an Outcome's Err that another instance stored.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string { return e.Message }

// Exchange is a request that memory could not answer at once.
type Exchange struct {
	mount     *Mount
	rule      *rule // nil for a write that has no rule of its own
	w         http.ResponseWriter
	r         *http.Request
	frame     Frame
	path      route.Path
	key       string
	bypass    reason
	parent    *engine.Run // of a mount above, or of a replay
	clearsURL bool
	waited    time.Duration // on Redis, of the one budget that a request has

	next    Next
	out     *capture // set once the handler has run here
	outcome Outcome
	head    *sentHead

	handled       *http.Request // that the handler got
	anonymous     bool
	statusGuessed bool // of the outcome's error
}

// Forward answers the request, calling next at most once and on the caller's goroutine.
// It returns the error that is left for the framework to render: the Outcome's, unless the cache
// has answered in the handler's place, or a stored one on a mount that ReturnsErrors.
func (x *Exchange) Forward(next Next) error {
	x.next = next
	if x.parent != nil {
		if handled, err := x.nested(); handled {
			return err
		}
	}
	if x.rule != nil && x.rule.Shadow {
		return x.shadow()
	}
	if x.bypass.kind != "" {
		return x.pass(x.bypass)
	}
	spec, why := x.spec()
	if why.kind != "" {
		return x.pass(why)
	}
	job := x.fetch(spec, "")
	if other := x.otherVariant(job); other != nil {
		variant := string(appendVariant(nil, other.vary, x.r.Header))
		variantSpec := *spec
		variantSpec.Key = x.variantKey(other)
		if !other.variants.admit(variant) {
			return x.pass(reason{"too-many-variants", other.vary[0]})
		}
		if job = x.fetch(&variantSpec, variant); x.otherVariant(job) != nil {
			return x.pass(reason{"too-many-variants", other.vary[0]})
		}
	}
	return x.answer(job)
}

func (x *Exchange) variantKey(other *response) string {
	return string(variantKey(nil, []byte(x.key), appendVariant(nil, other.vary, x.r.Header)))
}

// otherVariant returns the job's response if it was made for a request that differs from ours in a header it varies on.
func (x *Exchange) otherVariant(job *engine.Job) *response {
	if x.out != nil || job.Entry == nil || responseOf(job.Entry).suits(x.r) {
		return nil
	}
	return responseOf(job.Entry)
}

// fetch decides who would fill the key, and asks the engine.
func (x *Exchange) fetch(spec *engine.Spec, variant string) *engine.Job {
	rule, e := x.rule, x.rule.cache.engine
	if rule.Scope == nil {
		spec.Refresher = x.newReplay(spec, variant, false)
	}
	x.bypass = reason{}
	switch {
	case x.r.Method == http.MethodHead: // the router may have chosen another handler than for GET
		x.bypass = reason{kind: "head"}
	case rule.Public:
		x.bypass = rule.keying.identity(x.r, x.w.Header())
	}
	// A caller can walk away from a replay, as a soft timeout needs, but not from its own run.
	if x.bypass.kind != "" || rule.SoftTimeout > 0 && e.Peek(spec.Policy, spec.Key) != nil {
		job := x.ask(x.newReplay(spec, variant, true), spec, false)
		if x.bypass.kind != "" || !errors.Is(job.Err, engine.ErrUnable) {
			return job
		}
	}
	return x.ask((*inlineFill)(x), spec, true)
}

func (x *Exchange) ask(origin engine.Origin, spec *engine.Spec, parallel bool) *engine.Job {
	job := &engine.Job{Spec: spec, Background: isWarming(x.r.Context()), Parallel: parallel, Waited: x.waited}
	x.rule.cache.engine.Fetch(x.r.Context(), origin, job)
	x.waited = job.Waited
	return job
}

func (x *Exchange) answer(job *engine.Job) error {
	rule := x.rule
	own, _ := job.Own.(*response)
	if job.Source == engine.Filled {
		rule.watchKeys(x.r, x.w.Header())
	}
	if own != nil && (own.status == http.StatusUnauthorized || own.status == http.StatusForbidden) {
		if rule.Scope != nil {
			rule.advise(reason{kind: "auth-below-scope"}, "status", own.status)
		} else if rule.keying.identity(x.r, x.w.Header()).kind != "" {
			rule.advise(reason{kind: "auth-below"}, "status", own.status)
		}
	}
	switch {
	case x.out != nil && x.out.streaming:
		rule.countUnstored(engine.Filled, reason{kind: job.Obstacle.Reason})
		x.out.finishStream()
		return x.outcome.Err
	case x.out != nil && job.Obstacle.Reason != "":
		rule.countUnstored(engine.Filled, parseReason(job.Obstacle.Reason))
		return x.sendOwn(parseReason(job.Obstacle.Reason).status("miss"))
	case x.out != nil && job.Err == nil:
		rule.record.Count(engine.Filled)
		return x.sendOwn(statusStored)
	case errors.Is(job.Err, engine.ErrAbsent):
		rule.record.Count(engine.Filtered)
		sendStandIn(x.w, x.r, rule.NotFound, http.StatusNotFound, "avalanche; detail=filtered")
		return nil
	case errors.Is(job.Err, engine.ErrUnable):
		return x.pass(x.bypass)
	case job.Obstacle.Reason != "":
		return x.pass(parseReason(job.Obstacle.Reason))
	case job.Err != nil:
		return x.degrade(job.Err, job.Entry, own)
	}
	rule.record.CountEntry(job.Entry, job.Source)
	return x.sendEntry(job.Entry, sourceStatus[job.Source])
}

func (x *Exchange) sendEntry(en *engine.Entry, cacheStatus string) error {
	res := responseOf(en)
	return x.sendResponse(res, en, cacheStatus, res.age(en.AgeAt(x.rule.cache.engine.Clock.Now())))
}

func (x *Exchange) sendResponse(res *response, en *engine.Entry, cacheStatus, age string) error {
	status, body := x.rule.prepare(x.w, x.r, res, en, cacheStatus, age)
	if strings.HasSuffix(cacheStatus, detailStaleIfError) {
		x.w.Header().Set("Cache-Control", "no-store")
	}
	if res.raised != nil && x.mount.ReturnsErrors {
		return res.raised
	}
	send(x.w, status, body)
	return nil
}

// Anonymous reports whether the request given to Next had its caller's identity taken out.
// The adapter must then put the original back for middleware above.
func (x *Exchange) Anonymous() bool { return x.anonymous }
