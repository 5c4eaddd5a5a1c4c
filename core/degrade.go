package core

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
)

// degrade answers a request whose handler failed or was refused: with permitted stale, else the fallback,
// else the failed run's own response if this caller led it, else 503.
func (x *Exchange) degrade(cause error, stale *engine.Entry, failed *response) error {
	rule := x.rule
	word, retryAfter := describeFailure(cause)
	ranHere := x.out != nil && word == "failed"
	switch {
	case x.r.Context().Err() != nil && x.out == nil:
		rule.record.Count(engine.Cancelled)
		word = "cancelled"
	case stale != nil && responseOf(stale).suits(x.r) && (!ranHere || x.status() != 0 || rule.hidesUnknownError(stale)):
		x.countDegraded()
		return x.sendEntry(stale, statusHit+detailStaleIfError)
	case rule.Fallback.given() && !errors.Is(cause, errUnrendered):
		x.countDegraded()
		sendStandIn(x.w, x.r, rule.Fallback, http.StatusOK, `avalanche; detail="fallback `+word+`"`)
		return nil
	case ranHere:
		rule.record.Count(engine.Filled)
		return x.sendOwn("avalanche; fwd=miss; detail=failed")
	case failed != nil && failed.unrendered:
		return x.pass(reason{kind: "error"})
	case failed != nil && (failed.status >= 500 || failed.raised != nil):
		rule.record.Count(engine.Filled)
		failed.status = cmp.Or(failed.status, http.StatusInternalServerError)
		return x.sendResponse(failed, nil, "avalanche; fwd=miss; detail=failed", "")
	default:
		rule.record.Count(engine.Shed)
	}
	refuse(x.w, x.r, http.StatusServiceUnavailable, word, retryAfter)
	return nil
}

// countDegraded also logs the error that the app now won't see, once a second at most.
func (x *Exchange) countDegraded() {
	rec, second := x.rule.record, time.Now().Unix()
	if rec.Count(engine.Degraded); x.outcome.Err != nil && rec.lastErrorLogged.Swap(second) != second {
		x.rule.cache.log.Warn("avalanche: a handler failed, and the cache answered in its place", "rule", x.rule.Name, "error", x.outcome.Err)
	}
}

func describeFailure(err error) (word string, retryAfter time.Duration) {
	if refusal, ok := errors.AsType[*guard.Refusal](err); ok {
		return refusal.Reason, refusal.RetryAfter
	}
	switch {
	case errors.Is(err, engine.ErrTimeout):
		return "timeout", time.Second
	case errors.Is(err, engine.ErrCrowded):
		return "overloaded", time.Second
	}
	return "failed", time.Second
}

func refuse(w http.ResponseWriter, r *http.Request, status int, why string, retryAfter time.Duration) {
	w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(retryAfter.Seconds()))))
	sendStandIn(w, r, Response{}, status, "avalanche; detail="+why)
}

// sendStandIn sends an answer that is not the handler's, and that nobody may store.
func sendStandIn(w http.ResponseWriter, r *http.Request, answer Response, status int, cacheStatus string) {
	h, body := w.Header(), []byte(answer.Body)
	status = cmp.Or(answer.Status, status)
	if answer.Handler != nil {
		out := &recorder{header: h}
		answer.Handler.ServeHTTP(out, r)
		status, body = cmp.Or(out.status, status), out.body.Bytes()
	} else {
		if !answer.given() {
			body = []byte(http.StatusText(status) + "\n")
		}
		h.Set("Content-Type", cmp.Or(answer.ContentType, http.DetectContentType(body)))
	}
	h.Set("Cache-Control", "no-store")
	h.Set(cacheStatusHeader, cacheStatus)
	send(w, status, body)
}
