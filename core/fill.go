package core

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
)

// inlineFill fills a key from its caller's own request, stripped of all that is not in the key.
type inlineFill Exchange

func (*inlineFill) Mode() engine.Mode { return engine.Inline }

func (f *inlineFill) ruleAndPath() (*rule, string) {
	path, _ := receivedURL(f.r)
	return f.rule, path
}

// sentHead is a response whose head has gone out ahead of its body.
type sentHead struct{ body []byte }

func (f *inlineFill) Fill(run *engine.Run, orders []engine.Order) []engine.Result {
	x := (*Exchange)(f)
	result := x.runShared(x.rule.keying.anonymize(run, x.r, x.w.Header()), run, orders[0], func(why string) {
		run.LetGo(why)
		context.AfterFunc(x.r.Context(), run.Cancel) // it is this client's alone now
		x.dropHiddenCookies()
		x.out.fields = x.out.fields.withStatus(reason{kind: why}.status("miss"))
	})
	run.Finish()
	if res, ok := result.Value.(*response); ok && result.Err == nil && result.Obstacle.Reason == "" && res.raised == nil && !run.TimedOut() {
		x.sendHead(res, &result)
	}
	return []engine.Result{result}
}

// runShared runs the handler for a response that others may get, and judges the result.
func (x *Exchange) runShared(req *http.Request, run *engine.Run, order engine.Order, onStream func(string)) engine.Result {
	x.anonymous = true
	old := x.rule.addValidators(req, order.Old)
	x.runHandler(req, engine.Filled, x.rule.MaxBody, onStream)
	run.Report(x.guardOutcome())
	if x.out.streaming {
		return engine.Result{Obstacle: engine.Obstacle{Reason: "stream", Stream: true}}
	}
	if x.routedDifferently() {
		if spec, why := x.spec(); why.kind == "" {
			run.AddTags(spec.Tags...)
		}
	}
	return x.judge(run, order, old)
}

func (x *Exchange) runHandler(req *http.Request, source engine.Source, limit Bytes, onStream func(string)) {
	x.out = newCapture(x.w, x.r, limit, onStream)
	returned := false
	defer func() {
		if returned {
			return
		}
		if x.rule != nil && attemptOf(req.Context()) == nil {
			x.rule.record.Count(source) // the panic skips the code that would have
		}
		// A recoverer's 500 needs the headers of middleware below us, such as CORS.
		x.out.changes().without(func(name string) bool { return name == "Set-Cookie" || strings.HasPrefix(name, "Content-") }).apply(x.w.Header())
	}()
	x.handled = req
	x.outcome, returned = x.next(x.out, req), true
	x.out.seal()
	if x.outcome.Err != nil && x.outcome.Status == 0 && x.rule != nil {
		x.outcome.Status, x.statusGuessed = x.rule.record.errorStatuses.lookup(x.outcome.Err)
	}
}

// status is what the client will get, or 0 if that depends on an error that we have not seen rendered yet.
func (x *Exchange) status() int {
	switch {
	case x.out.status != 0:
		return x.out.status
	case x.outcome.Status == 0 && x.outcome.Err == nil:
		return http.StatusOK
	}
	return x.outcome.Status
}

func (x *Exchange) guardOutcome() guard.Outcome {
	switch status := x.status(); {
	case status >= 500:
		return guard.Failed
	case isNotFound(status):
		return guard.NotFound
	case status >= 400, status == 0:
		return guard.Neutral
	}
	return guard.Succeeded
}

func isNotFound(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }

// addValidators makes the request conditional on the old entry, and returns that entry's response if it did.
func (r *rule) addValidators(req *http.Request, old *engine.Entry) *response {
	if old == nil || !r.FollowHeaders || old.Null || !responseOf(old).suits(req) {
		return nil
	}
	res, conditional := responseOf(old), false
	if res.etag != "" && !res.madeETag {
		req.Header["If-None-Match"], conditional = []string{res.etag}, true
	}
	if modified := res.fields.get("Last-Modified"); modified != nil {
		req.Header["If-Modified-Since"], conditional = slices.Clone(modified), true
	}
	if !conditional {
		return nil
	}
	return res
}

// sendHead sends the leader's head before the response is stored: middleware above may wait for that moment to mint a cookie.
func (x *Exchange) sendHead(res *response, result *engine.Result) {
	x.dropHiddenCookies()
	x.out.fields.without(func(name string) bool { return !isPerRequest(name) || res.fields.has(name) }).apply(x.w.Header())
	status, body := x.rule.prepare(x.w, x.r, res, nil, statusStored, "")
	x.head = &sentHead{body}
	x.commit(status, len(body) > 0, res, result)
}

func (x *Exchange) commit(status int, hasBody bool, res *response, result *engine.Result) {
	x.w.WriteHeader(status)
	if hasBody {
		_, _ = x.w.Write(nil) // gin holds the status back until a write
	}
	if why := x.rule.mintedAbove(x.w.Header(), res); why.kind != "" {
		result.Obstacle.Reason = why.String()
	}
}

// sendOwn sends the leader the response that its own run produced.
func (x *Exchange) sendOwn(cacheStatus string) error {
	if x.head != nil {
		if len(x.head.body) > 0 {
			_, _ = x.w.Write(x.head.body) // an error means that the client has gone
		}
		return x.outcome.Err
	}
	x.dropHiddenCookies()
	out, h := x.out, x.r.Header
	// The handler would have answered these, had we not hidden them from it.
	asksLess := h["Range"] != nil || h["If-None-Match"] != nil || h["If-Modified-Since"] != nil
	if asksLess && out.status == http.StatusOK && x.outcome.Err == nil && !x.isIncomplete() && out.trailers() == nil {
		own := &response{status: out.status, fields: out.fields, body: out.body, etag: first(out.fields.get("Etag"))}
		return x.sendResponse(own, nil, cacheStatus, "")
	}
	return x.release(cacheStatus)
}

func (x *Exchange) release(cacheStatus string) error {
	x.out.fields = x.out.fields.withStatus(cacheStatus)
	x.out.release()
	return x.outcome.Err
}

// dropHiddenCookies keeps a handler that saw no session from replacing the caller's.
func (x *Exchange) dropHiddenCookies() {
	for i, f := range x.out.fields {
		if f.name == "Set-Cookie" {
			x.out.fields[i].values = slices.DeleteFunc(f.values, func(line string) bool { return x.rule.keying.hidCookie(line, x.r.Header["Cookie"]) })
		}
	}
}
