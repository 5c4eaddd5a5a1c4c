package pipeline

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/reason"
	"github.com/avalanche/avalanche/core/internal/response"
)

// degrade answers a request whose fill failed or was refused: with permitted stale, else the fallback,
// else the failed run's response, else 503.
func (x *Exchange) degrade(job *engine.Job) error {
	rule, stale, cause := x.rule, job.Entry, job.Err
	failed, _ := cmp.Or(job.Own, job.Failure).(*response.Response)
	kind, retryAfter := engine.Cause(cause)
	ranHere, replayFailed := x.stage != notRun && kind == reason.Failed, x.stage == notRun && failed != nil
	looksFailed := errors.Is(cause, errLooksFailed)
	fallback, hasFallback := rule.fallbackFor(x.r)
	switch {
	case x.r.Context().Err() != nil && x.stage == notRun:
		kind = reason.Cancelled
		x.count(cachetrace.Cancelled, reason.Of(kind))
	case stale != nil && x.suitedBy(response.Of(stale)) && (!ranHere || x.status() != 0 || rule.hidesUnknownError()):
		x.countDegraded(kind, failed)
		res, cacheStatus := response.Of(stale), statusStaleIfError
		if stale.OtherRelease {
			cacheStatus = statusOtherRelease
		}
		return x.sendResponse(res, stale, cacheStatus, res.FormatAge(stale.AgeAt(x.now())))
	case replayFailed && x.ownRequestMaySucceed(failed):
		return x.bypassAfterFailure()
	case hasFallback && !looksFailed && !errors.Is(cause, errUnrendered):
		x.countDegraded(kind, failed)
		fallback.send(x.w, x.r, http.StatusOK, statusFallback(kind))
		return nil
	case replayFailed &&
		(failed.Personal || !x.suitedBy(failed) || (failed.Panicked || failed.Partial) && job.Own != nil):
		return x.bypass(reason.Of(reason.Error)) // only the app can say what this caller should see of it
	case ranHere, replayFailed && !failed.Partial:
		cacheStatus := statusFailed
		if looksFailed {
			why := reason.Of(reason.ErrorIn200)
			if errors.Is(cause, errQueryFailed) {
				why = reason.Of(reason.QueryFailed)
			}
			x.countUnstored(cachetrace.Miss, why)
			cacheStatus = statusUnstored(why)
		} else {
			x.count(cachetrace.Miss, reason.Of(reason.Failed))
		}
		if ranHere {
			return x.sendOwn(cacheStatus)
		}
		return x.sendResponse(failed, nil, cacheStatus, "")
	default:
		x.count(cachetrace.Shed, reason.Of(kind))
	}
	refuse(x.w, x.r, http.StatusServiceUnavailable, kind, retryAfter)
	return nil
}

// ownRequestMaySucceed reports whether the replay may have failed for lack of something that the caller has.
// An error inside a 200 is also how some apps refuse a guest.
func (x *Exchange) ownRequestMaySucceed(failed *response.Response) bool {
	return !x.routeState().failureIsOrigins(x.now()) || failed.Meaning != response.Success && x.hasIdentity()
}

func (x *Exchange) bypassAfterFailure() error {
	why := reason.Of(reason.ReplayFailed)
	err := x.bypass(why)
	switch {
	case x.stage == notRun:
	case x.guardOutcome() == guard.Succeeded:
		x.routeState().noteWastedReplay(why, false, x.now())
	default:
		x.routeState().ownFailedToo(x.now())
	}
	return err
}

// fallbackFor returns the rule's Fallback. One for a write must not look like a success unless it says so itself.
func (r *Rule) fallbackFor(req *http.Request) (fallback Substitute, ok bool) {
	if fallback = r.Fallback; req.Method == http.MethodGet || req.Method == http.MethodHead {
		return fallback, fallback.Given()
	}
	fallback.Status = cmp.Or(fallback.Status, http.StatusServiceUnavailable)
	return fallback, r.OwnFallback
}

func (x *Exchange) countDegraded(why reason.Kind, failed *response.Response) {
	x.count(cachetrace.Degraded, reason.Of(why))
	err := x.outcome.Err
	if failed != nil {
		err = failed.Err
	}
	if err != nil {
		x.rule.Record.LogHiddenError(err)
	}
}

func refuse(w http.ResponseWriter, r *http.Request, status int, why reason.Kind, retryAfter time.Duration) {
	w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(retryAfter.Seconds()))))
	Substitute{}.send(w, r, status, statusRefused(why))
}

// Substitute is an answer that is not the handler's, and that nobody may store.
type Substitute struct {
	Status            int
	ContentType, Body string
	Handler           http.Handler
}

// Given reports whether anything is set.
func (answer Substitute) Given() bool {
	return answer.Status != 0 || answer.Body != "" || answer.Handler != nil
}

// send uses status unless the answer has its own.
func (answer Substitute) send(w http.ResponseWriter, r *http.Request, status int, cacheStatus string) {
	h, body := w.Header(), []byte(answer.Body)
	status = cmp.Or(answer.Status, status)
	if answer.Handler != nil {
		out := &response.Recorder{Head: h}
		answer.Handler.ServeHTTP(out, r)
		status, body = cmp.Or(out.Status, status), out.Body.Bytes()
	} else {
		if !answer.Given() {
			body = []byte(http.StatusText(status) + "\n")
		}
		h.Set("Content-Type", cmp.Or(answer.ContentType, http.DetectContentType(body)))
	}
	h.Set("Cache-Control", "no-store")
	h.Set(response.CacheStatus, cacheStatus)
	response.Send(w, status, body)
}
