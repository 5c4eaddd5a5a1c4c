package pipeline

import (
	"net/http"
	"slices"
	"strings"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/response"
)

// runShared runs the handler for a response that others may get.
func (x *Exchange) runShared(
	req *http.Request, run *engine.Run, wanted engine.FillRequest, onStream func(reason.Kind),
) {
	x.addValidators(req, wanted)
	x.runHandler(req, cachetrace.Miss, x.rule.MaxBody, onStream)
	if x.routedDifferently() {
		if spec, why := x.spec(); !why.Given() {
			run.AddTags(spec.Tags...)
		}
	}
}

// runHandler calls the rest of the chain, and buffers its response up to limit. A panic is counted as ifPanics.
func (x *Exchange) runHandler(req *http.Request, ifPanics cachetrace.Answer, limit int, onStream func(reason.Kind)) {
	x.stage = buffered
	x.out = response.NewCapture(x.w, x.r, limit, func(why reason.Kind) {
		x.stage = streamed
		onStream(why)
	})
	if x.Filling() {
		x.out.Run = engine.RunOf(req.Context())
	}
	returned := false
	defer func() {
		if returned {
			return
		}
		if attemptOf(req.Context()) == nil {
			x.count(ifPanics, reason.Of(reason.Failed))
		}
		// A recoverer's 500 needs the headers of middleware below us, such as CORS.
		ofThePage := func(name string) bool { return name == "Set-Cookie" || strings.HasPrefix(name, "Content-") }
		x.out.Changes().Without(ofThePage).Apply(x.w.Header())
	}()
	x.owner = x.attributeQueries(req)
	defer x.engine().Leave(x.owner)
	x.handled = req
	x.outcome, returned = x.next(x.out, req), true
	x.out.Finish()
	if x.outcome.Err != nil && x.outcome.Status == 0 && x.rule != nil {
		x.outcome.Status, x.statusGuessed = x.rule.routes.errorStatuses.lookup(x.outcome.Err)
	}
}

// status is what the client will get, or 0 if that depends on an error that we have not seen rendered yet.
func (x *Exchange) status() int {
	switch {
	case x.out.Status != 0:
		return x.out.Status
	case x.outcome.Status == 0 && x.outcome.Err == nil:
		return http.StatusOK
	}
	return x.outcome.Status
}

// readMeaning notes what the app has said of the response, or else what its body says.
func (x *Exchange) readMeaning(run *engine.Run) {
	switch status := x.status(); {
	case run.Declared(engine.DeclaredFailed):
		x.meaning = response.Failure
	case run.Declared(engine.QueryFailed):
		x.meaning, x.queryFailed = response.LooksFailed, true
	case run.Declared(engine.DeclaredMissing) && status < 500:
		x.meaning = response.Missing
	case status < 200 || status >= 300 || x.rule == nil || x.stage == streamed:
	default:
		if x.meaning = x.rule.Envelope.Read(x.out.Body); x.meaning == response.Success && x.outcome.Err != nil {
			x.meaning = response.LooksFailed
		}
	}
}

func (x *Exchange) guardOutcome() guard.Outcome {
	switch status := x.status(); {
	case status >= 500, x.meaning == response.Failure:
		return guard.Failed
	case isNotFound(status), x.meaning == response.Missing:
		return guard.NotFound
	case status >= 400, status == 0, x.meaning == response.LooksFailed:
		return guard.Neutral
	}
	return guard.Succeeded
}

func isNotFound(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }

// addValidators makes the request conditional on the old entry.
func (x *Exchange) addValidators(req *http.Request, wanted engine.FillRequest) {
	old := wanted.Old
	if old == nil || !x.rule.FollowHeaders || old.Null {
		return
	}
	res := response.Of(old)
	mismatch := res.AppendMismatch(nil, x.keying, x.sent, &x.form.Traits, x.view.Server,
		res.Form.Traits.Differences(&x.form.Traits))
	if len(mismatch) > 0 && (!wanted.Refresh || x.sent == x.r) { // a replay that refreshes stands for the old request
		return
	}
	if res.ETag != "" && !res.MadeETag {
		req.Header["If-None-Match"], x.renewed = []string{res.ETag}, res
	}
	if modified := res.Fields.Get("Last-Modified"); modified != nil {
		req.Header["If-Modified-Since"], x.renewed = slices.Clone(modified), res
	}
}
